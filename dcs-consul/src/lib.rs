//! The [`dcs_core`] leader lock and cluster store on Consul, in Patroni's key layout.
//!
//! ```no_run
//! use dcs_consul::ConsulLock;
//! use dcs_core::Election;
//!
//! # async fn run_scheduler(_: dcs_core::Token) {}
//! # async fn run() -> Result<(), dcs_core::StoreError> {
//! let lock = ConsulLock::connect(["127.0.0.1:8500"], "billing/scheduler").await?;
//! Election::new(lock, "node-a").lead(|term| run_scheduler(term.token())).await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`Consul`] takes a [`ConsulConfig`] with an ACL token, TLS and a datacenter, and opens any number
//! of locks and clusters. TLS needs the default feature `tls`.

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

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
