//! `ha-postgres` with real servers.

mod ailing;
mod failover;
mod failsafe;
mod fencing;
mod quorum;
mod support;
mod switchover;
