//! The backend against real etcd servers.

mod conformance;
mod elections;
mod endpoints;
mod keys;
mod security;
mod support;
mod watches;
