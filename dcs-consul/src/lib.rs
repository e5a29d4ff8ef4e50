#![doc = include_str!("../README.md")]

mod client;
mod cluster;
mod config;
mod errors;
mod http;
mod kv;
mod lock;
mod session;
mod tls;
mod watch;

pub use client::Consul;
pub use cluster::ConsulCluster;
pub use config::ConsulConfig;
pub use lock::ConsulLock;
