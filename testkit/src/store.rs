//! Any of the stores, for tests and measurements that treat them alike. Every call blocks.

use std::net::SocketAddr;

use anyhow::Result;

use crate::consul::{self, Consul};
use crate::etcd::{self, Etcd};
use crate::kubernetes::{ApiServer, Namespace, Role};
use crate::zookeeper::{self, ZooKeeper};
use crate::{Host, Process};

/// A kind of store.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum StoreKind {
    Etcd,
    Consul,
    ZooKeeper,
    /// Holds a lock, but no cluster.
    Lease,
    Endpoints,
    ConfigMaps,
}

/// A running store with stock settings.
#[derive(Debug)]
#[allow(missing_docs)]
pub enum Store {
    Etcd(Etcd),
    Consul(Consul),
    ZooKeeper(ZooKeeper),
    Kubernetes { server: Box<ApiServer>, namespace: Namespace, role: Role },
}

impl Store {
    /// Starts one server on each host.
    pub fn start(kind: StoreKind, hosts: &[Host]) -> Result<Self> {
        let etcd = || Etcd::start_with(etcd::Options { hosts: hosts.into(), ..Default::default() });
        let kubernetes = |role| {
            let server = Box::new(ApiServer::start_on(hosts[0].clone(), etcd()?)?);
            let namespace = server.namespace(role)?;
            Ok(Self::Kubernetes { server, namespace, role })
        };
        let hosts = hosts.to_vec();
        match kind {
            StoreKind::Etcd => etcd().map(Self::Etcd),
            StoreKind::Consul => {
                Consul::start_with(consul::Options { hosts, ..Default::default() })
                    .map(Self::Consul)
            }
            StoreKind::ZooKeeper => {
                ZooKeeper::start_with(zookeeper::Options { hosts, ..Default::default() })
                    .map(Self::ZooKeeper)
            }
            StoreKind::Lease => kubernetes(Role::Lease),
            StoreKind::Endpoints => kubernetes(Role::Endpoints),
            StoreKind::ConfigMaps => kubernetes(Role::ConfigMaps),
        }
    }

    /// Where clients connect.
    pub fn addrs(&self) -> Vec<SocketAddr> {
        match self {
            Self::Etcd(store) => store.members.iter().map(|member| member.addr).collect(),
            Self::Consul(store) => store.members.iter().map(|member| member.addr).collect(),
            Self::ZooKeeper(store) => store.members.iter().map(|member| member.addr).collect(),
            Self::Kubernetes { server, .. } => vec![server.addr],
        }
    }

    /// One server, to freeze, thaw or kill. For Kubernetes, a member of its etcd.
    pub fn server(&mut self, index: usize) -> &mut Process {
        match self {
            Self::Etcd(store) => &mut store.members[index].process,
            Self::Consul(store) => &mut store.members[index].process,
            Self::ZooKeeper(store) => &mut store.members[index].process,
            Self::Kubernetes { server, .. } => &mut server.etcd.members[index].process,
        }
    }

    /// Kills that [`server`](Self::server) if it runs, starts it again and waits until it serves.
    pub fn restart(&mut self, index: usize) -> Result<()> {
        match self {
            Self::Etcd(store) => store.restart(index),
            Self::Consul(store) => store.restart(index),
            Self::ZooKeeper(store) => store.restart(index),
            Self::Kubernetes { server, .. } => server.etcd.restart(index),
        }
    }

    /// The index of the [`server`](Self::server) that leads the others.
    pub fn leader(&self) -> Result<usize> {
        match self {
            Self::Etcd(store) => store.leader(),
            Self::Consul(store) => store.leader(),
            Self::ZooKeeper(store) => store.leader(),
            Self::Kubernetes { server, .. } => server.etcd.leader(),
        }
    }
}
