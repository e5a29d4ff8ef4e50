//! What a cluster's members need to reach their store.

use std::net::SocketAddr;
use std::path::PathBuf;

use anyhow::Result;
use serde_json::{Value, json};

use crate::Store;
use crate::kubernetes::{Namespace, Role};

impl Store {
    /// On Kubernetes, creates the members' pods in place of any earlier cluster's.
    pub(super) fn admit(&self, scope: &str, members: &[String]) -> Result<()> {
        let Self::Kubernetes { server, namespace, .. } = self else { return Ok(()) };
        server.kubectl(&namespace.name, &["delete", "pods", "--all"])?;
        let pods: Vec<_> = members.iter().map(String::as_str).collect();
        let labels = [("application", "postgres"), ("cluster-name", scope)];
        server.add_pods(&namespace.name, &pods, &labels)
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
