#![doc = include_str!("../README.md")]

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
mod names;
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
