//! Locks in any of the stores.

use std::sync::Arc;

use dcs_consul::{Consul, ConsulConfig};
use dcs_core::conformance::{Deletion, Harness};
use dcs_core::{LeaderLock, StoreError, async_trait};
use dcs_etcd::{Etcd, EtcdConfig};
use dcs_kubernetes::{ClusterConfig, Kubernetes, KubernetesConfig};
use dcs_zookeeper::{ZooKeeper, ZooKeeperConfig};
use testkit::Store;
use testkit::kubernetes::Role;

pub type Lock = Arc<dyn LeaderLock>;

/// Opens locks by name, all on one client.
pub type Client = Box<dyn Fn(&str) -> Result<Lock, StoreError> + Send>;

pub async fn connect(store: &Store) -> Result<Client, StoreError> {
    Ok(match store {
        Store::Etcd(servers) => {
            let etcd = Etcd::connect(EtcdConfig::new(servers.endpoints())).await?;
            Box::new(move |name| Ok(Arc::new(etcd.lock(name)?)))
        }
        Store::Consul(servers) => {
            let consul = Consul::connect(ConsulConfig::new(servers.endpoints())).await?;
            Box::new(move |name| Ok(Arc::new(consul.lock(name)?)))
        }
        Store::ZooKeeper(servers) => {
            let zookeeper = ZooKeeper::connect(ZooKeeperConfig::new(servers.endpoints())).await?;
            Box::new(move |name| Ok(Arc::new(zookeeper.lock(name)?)))
        }
        &Store::Kubernetes { ref namespace, role, .. } => {
            let kubernetes =
                Kubernetes::connect(KubernetesConfig::from_file(&namespace.kubeconfig)).await?;
            let cluster = move |name: &str| {
                let mut config = ClusterConfig::new(name);
                config.use_endpoints = role == Role::Endpoints;
                // Endpoints refuse loopback. Nothing dials this address.
                config.pod_ip = Some([192, 0, 2, 1].into());
                config
            };
            Box::new(move |name| match role {
                Role::Lease => Ok(Arc::new(kubernetes.lock(name)?)),
                _ => Ok(Arc::new(kubernetes.cluster(cluster(name))?.0)),
            })
        }
    })
}

/// As much of a harness as a measurement of takeovers needs.
pub struct NewClients(pub Store);

#[async_trait]
impl Harness for NewClients {
    async fn lock(&self, name: &str) -> Result<Lock, StoreError> {
        connect(&self.0).await?(name)
    }

    async fn delete(&self, _: &str, _: Deletion) {
        unreachable!("a measurement tampers with nothing");
    }

    async fn plant_foreign_key(&self, _: &str, _: &str) {
        unreachable!("a measurement tampers with nothing");
    }

    async fn remove_foreign_key(&self, _: &str) {
        unreachable!("a measurement tampers with nothing");
    }
}
