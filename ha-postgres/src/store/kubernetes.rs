//! The `kubernetes` section.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use dcs_core::StoreError;
use dcs_kubernetes::{ClusterConfig, Kubernetes, KubernetesConfig, Port};
use serde::Deserialize;

use super::{Backend, Store};
use crate::config::{Document, Invalid};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    namespace: Option<String>,
    context: Option<String>,
    labels: BTreeMap<String, String>,
    scope_label: Option<String>,
    role_label: Option<String>,
    leader_label_value: Option<String>,
    follower_label_value: Option<String>,
    standby_leader_label_value: Option<String>,
    tmp_role_label: Option<String>,
    bootstrap_labels: BTreeMap<String, String>,
    use_endpoints: bool,
    pod_ip: Option<String>,
    ports: Option<Vec<PortKeys>>,
}

#[derive(Deserialize)]
struct PortKeys {
    name: Option<String>,
    port: Option<u16>,
    protocol: Option<String>,
}

struct Settings {
    namespace: String,
    context: Option<String>,
    cluster: ClusterConfig,
}

pub(super) fn read(document: &Document, scope: &str) -> Result<Arc<dyn Backend>, Invalid> {
    let keys: Keys = document.section("kubernetes")?;
    let pod_ip = keys.pod_ip.map(|ip| ip.trim().parse()).transpose();
    let port = |keys: PortKeys| {
        let mut port = Port::default();
        (port.name, port.protocol) = (keys.name, keys.protocol);
        port.port = keys.port.unwrap_or(port.port);
        port
    };
    let mut cluster = ClusterConfig::new(scope);
    cluster.labels = keys.labels;
    cluster.scope_label = keys.scope_label.unwrap_or(cluster.scope_label);
    cluster.role_label = keys.role_label.unwrap_or(cluster.role_label);
    cluster.leader_label_value = keys.leader_label_value.unwrap_or(cluster.leader_label_value);
    cluster.follower_label_value =
        keys.follower_label_value.unwrap_or(cluster.follower_label_value);
    cluster.standby_leader_label_value =
        keys.standby_leader_label_value.unwrap_or(cluster.standby_leader_label_value);
    cluster.tmp_role_label = keys.tmp_role_label;
    cluster.bootstrap_labels = keys.bootstrap_labels;
    cluster.use_endpoints = keys.use_endpoints;
    cluster.pod_ip = pod_ip.map_err(|cause| Invalid::new("kubernetes.pod_ip", cause))?;
    cluster.ports = keys.ports.map_or(cluster.ports, |ports| ports.into_iter().map(port).collect());
    // Not the pod's own namespace: Patroni's members would look for the lock elsewhere.
    let namespace = keys.namespace.unwrap_or("default".into());
    Ok(Arc::new(Settings { namespace, context: keys.context, cluster }))
}

#[async_trait]
impl Backend for Settings {
    fn describe(&self) -> String {
        format!("Kubernetes, in the namespace {}", self.namespace)
    }

    async fn connect(&self, _path: &str) -> Result<Store, StoreError> {
        let (namespace, context) = (Some(self.namespace.clone()), self.context.clone());
        let mut config = KubernetesConfig::default();
        (config.context, config.namespace) = (context, namespace);
        let (lock, cluster) = Kubernetes::connect(config).await?.cluster(self.cluster.clone())?;
        Ok(Store { lock: Arc::new(lock), cluster: Arc::new(cluster) })
    }
}
