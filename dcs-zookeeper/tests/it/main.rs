//! The backend against real ZooKeeper servers.

mod conformance;
mod failover;
mod harness;
mod nodes;
mod security;
