//! The backend against real Consul servers.

mod conformance;
mod failover;
mod harness;
mod keys;
mod security;
