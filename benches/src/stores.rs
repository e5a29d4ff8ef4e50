//! The four stores, and a client of the library for any of them.

use std::sync::Arc;

use anyhow::Result;
use dcs_consul::{Consul, ConsulConfig};
use dcs_core::{ClusterStore, LeaderLock};
use dcs_etcd::{Etcd, EtcdConfig};
use dcs_kubernetes::{ClusterConfig, Kubernetes, KubernetesConfig};
use dcs_zookeeper::{ZooKeeper, ZooKeeperConfig};
use testkit::postgres::{Store, StoreKind};

pub const STORES: [(StoreKind, &str); 4] = [
    (StoreKind::Etcd, "etcd"),
    (StoreKind::Consul, "Consul"),
    (StoreKind::ZooKeeper, "ZooKeeper"),
    (StoreKind::ConfigMaps, "Kubernetes"),
];

/// One lock and one cluster's records, on a connection of their own.
pub struct Client {
    pub lock: Arc<dyn LeaderLock>,
    pub cluster: Arc<dyn ClusterStore>,
}

impl Client {
    pub async fn connect(store: &Store, name: &str) -> Result<Self> {
        Ok(match store {
            Store::Etcd(servers) => {
                let etcd = Etcd::connect(EtcdConfig::new(servers.endpoints())).await?;
                Self::of(etcd.lock(name)?, etcd.cluster(name)?)
            }
            Store::Consul(servers) => {
                let consul = Consul::connect(ConsulConfig::new(servers.endpoints())).await?;
                Self::of(consul.lock(name)?, consul.cluster(name)?)
            }
            Store::ZooKeeper(servers) => {
                let config = ZooKeeperConfig::new(servers.endpoints());
                let zookeeper = ZooKeeper::connect(config).await?;
                Self::of(zookeeper.lock(name)?, zookeeper.cluster(name)?)
            }
            Store::Kubernetes { server, namespace, .. } => {
                let mut config = KubernetesConfig::from_file(&server.admin_kubeconfig);
                config.namespace = Some(namespace.name.clone());
                let kubernetes = Kubernetes::connect(config).await?;
                Self::of(kubernetes.lock(name)?, kubernetes.cluster(ClusterConfig::new(name))?.1)
            }
        })
    }

    fn of(lock: impl LeaderLock + 'static, cluster: impl ClusterStore + 'static) -> Self {
        Self { lock: Arc::new(lock), cluster: Arc::new(cluster) }
    }
}
