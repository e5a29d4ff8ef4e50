//! Failures told as scripts. In each, `A` leads at first, times are in `ttl`s, and the judge
//! requires one writer and no lost commit after every step.

mod bad_config;
mod defences;
mod eligibility;
mod failsafe;
mod fencing;
mod half_dead;
mod harness;
mod operators;
mod outdated;
mod races;
mod rejoining;
mod seeds;
mod store_trouble;
mod support;
mod synchronous;
mod wrong_data;
mod wrong_store;
