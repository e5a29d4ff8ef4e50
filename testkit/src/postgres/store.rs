//! Any of the stores, and the section of a member's file that leads to it.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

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
            StoreKind::Endpoints => kubernetes(Role::Endpoints),
            StoreKind::ConfigMaps => kubernetes(Role::ConfigMaps),
        }
    }

    /// On Kubernetes, creates the members' pods in place of any earlier cluster's.
    pub(super) fn admit(&self, scope: &str, members: &[String]) -> Result<()> {
        let Self::Kubernetes { server, namespace, .. } = self else { return Ok(()) };
        server.kubectl(&namespace.name, &["delete", "pods", "--all"])?;
        let pods: Vec<_> = members.iter().map(String::as_str).collect();
        let labels = [("application", "postgres"), ("cluster-name", scope)];
        server.add_pods(&namespace.name, &pods, &labels)
    }

    /// Where clients connect.
    pub(super) fn addrs(&self) -> Vec<SocketAddr> {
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

    /// The part of a member's file that leads to `addrs`, and its kubeconfig if it needs one.
    pub(super) fn access(
        &self,
        index: usize,
        addrs: &[SocketAddr],
    ) -> Result<(Value, Option<PathBuf>)> {
        let section = match self {
            // Otherwise Patroni would discover the servers behind the proxies.
            Self::Etcd(_) => json!({"etcd3": {"hosts": addrs, "use_proxies": true}}),
            Self::Consul(_) => json!({"consul": {"host": addrs[index % addrs.len()]}}),
            Self::ZooKeeper(_) => json!({"zookeeper": {"hosts": addrs}}),
            Self::Kubernetes { server, namespace: Namespace { name, token, .. }, role } => {
                let section = json!({"kubernetes": {
                    "namespace": name,
                    "context": "test",
                    "labels": {"application": "postgres"},
                    "use_endpoints": *role == Role::Endpoints,
                    // Endpoints refuse loopback. Nothing dials this address.
                    "pod_ip": format!("192.0.2.{}", index + 1),
                    "ports": [{"name": "postgresql", "port": 5432}],
                }});
                return Ok((section, Some(server.kubeconfig(addrs[0], name, token)?)));
            }
        };
        Ok((section, None))
    }
}
