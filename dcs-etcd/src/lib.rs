#![doc = include_str!("../README.md")]

mod client;
mod cluster;
mod config;
mod errors;
mod lock;
mod pool;
mod session;
#[cfg(feature = "tls")]
mod tls;

pub use client::Etcd;
pub use cluster::EtcdCluster;
pub use config::EtcdConfig;
pub use lock::EtcdLock;
