#![doc = include_str!("../README.md")]

mod client;
mod cluster;
mod config;
mod errors;
mod lock;
mod names;
mod native;
mod object;
mod pods;
#[cfg(test)]
mod properties;
mod records;
mod transport;
mod watch;

pub use client::{Kubernetes, KubernetesConfig};
pub use cluster::KubernetesCluster;
pub use config::{ClusterConfig, Port};
/// The version of `kube` whose `Client` [`Kubernetes::from_client`] takes.
pub use kube;
pub use lock::KubernetesLock;
