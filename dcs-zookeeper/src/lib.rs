//! The [`dcs_core`] leader lock and cluster store on ZooKeeper 3.6 or later, in Patroni's layout.
//!
//! ```no_run
//! use dcs_core::Election;
//! use dcs_zookeeper::ZooKeeperLock;
//!
//! # async fn run_scheduler(_: dcs_core::Token) {}
//! # async fn run() -> Result<(), dcs_core::StoreError> {
//! let lock = ZooKeeperLock::connect(["127.0.0.1:2181"], "billing/scheduler").await?;
//! Election::new(lock, "node-a").lead(|term| run_scheduler(term.token())).await?;
//! # Ok(())
//! # }
//! ```
//!
//! [`ZooKeeper`] takes a [`ZooKeeperConfig`] with credentials, access lists and TLS, and opens any
//! number of locks and clusters. TLS needs the default feature `tls`. Turning it on in the settings
//! makes aws-lc-rs the process's rustls provider, unless it already has one.

use std::sync::{Mutex, MutexGuard, PoisonError};

mod acl;
mod client;
mod cluster;
mod config;
mod ensemble;
mod ephemeral;
mod errors;
mod link;
mod lock;
mod session;
mod tls;
mod tree;
mod watch;

pub use acl::Acl;
pub use client::ZooKeeper;
pub use cluster::ZooKeeperCluster;
pub use config::ZooKeeperConfig;
pub use lock::ZooKeeperLock;

/// Every value behind a mutex here is whole between any two statements.
fn unpoisoned<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(doctest)]
#[doc = include_str!("../README.md")]
struct Readme;
