//! `ha-postgres` with real servers.

mod ailing;
mod failover;
mod failsafe;
mod fencing;
mod haproxy;
mod patroni;
mod provisioning;
mod quorum;
mod support;
mod switchover;
