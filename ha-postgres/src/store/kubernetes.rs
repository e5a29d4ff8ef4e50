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
    let (keys, usual): (Keys, _) = (document.section("kubernetes")?, ClusterConfig::new(scope));
    let pod_ip = keys.pod_ip.map(|ip| ip.trim().parse()).transpose();
    let port = |PortKeys { name, port, protocol }| {
        let port = port.unwrap_or(Port::default().port);
        Port { name, port, protocol }
    };
    let cluster = ClusterConfig {
        scope: usual.scope,
        labels: keys.labels,
        scope_label: keys.scope_label.unwrap_or(usual.scope_label),
        role_label: keys.role_label.unwrap_or(usual.role_label),
        leader_label_value: keys.leader_label_value.unwrap_or(usual.leader_label_value),
        follower_label_value: keys.follower_label_value.unwrap_or(usual.follower_label_value),
        standby_leader_label_value: keys
            .standby_leader_label_value
            .unwrap_or(usual.standby_leader_label_value),
        tmp_role_label: keys.tmp_role_label,
        bootstrap_labels: keys.bootstrap_labels,
        use_endpoints: keys.use_endpoints,
        pod_ip: pod_ip.map_err(|cause| Invalid::new("kubernetes.pod_ip", cause))?,
        ports: keys.ports.map_or(usual.ports, |ports| ports.into_iter().map(port).collect()),
    };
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
        let config = KubernetesConfig { kubeconfig: None, context, namespace };
        let (lock, cluster) = Kubernetes::connect(config).await?.cluster(self.cluster.clone())?;
        Ok(Store { lock: Arc::new(lock), cluster: Arc::new(cluster) })
    }
}
