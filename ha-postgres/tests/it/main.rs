//! `ha-postgres` with real servers.

mod ailing;
mod archive;
mod failover;
mod failsafe;
mod fencing;
mod haproxy;
mod patroni;
mod program;
mod provisioning;
mod quorum;
mod released;
mod resource;
mod support;
mod switchover;
mod tls;
mod upgrade;
mod wrong_data;
