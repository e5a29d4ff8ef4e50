//! A cluster's settings: the `kubernetes` section of Patroni's configuration.

use std::collections::BTreeMap;
use std::net::IpAddr;

use dcs_core::StoreError;
use serde::Serialize;

use crate::names;
use crate::object::Labels;

/// How a cluster is laid out. The fields and their defaults are Patroni's.
///
/// ```
/// use dcs_kubernetes::ClusterConfig;
///
/// let mut config = ClusterConfig::new("orders");
/// config.labels.insert("application".into(), "ha-postgres".into());
/// config.use_endpoints = true;
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ClusterConfig {
    /// The cluster's name, with which the names of its objects begin.
    pub scope: String,
    /// Labels that every pod and object of the cluster carries.
    pub labels: BTreeMap<String, String>,
    /// One more such label, whose value is the scope. By default `cluster-name`.
    pub scope_label: String,
    /// The label that shows a pod's role. By default `role`.
    pub role_label: String,
    /// The role label of the leader. By default `primary`.
    pub leader_label_value: String,
    /// The role label of a running replica. By default `replica`.
    pub follower_label_value: String,
    /// The role label of a standby cluster's leader. By default `primary`.
    pub standby_leader_label_value: String,
    /// A second role label, always with the default values, for use while the first is changed.
    pub tmp_role_label: Option<String>,
    /// Labels that a pod carries only while it creates or clones its data.
    pub bootstrap_labels: BTreeMap<String, String>,
    /// Use Endpoints, whose address follows the leader, instead of ConfigMaps.
    pub use_endpoints: bool,
    /// This member's address in the Endpoints. By default, that of the pod with its name.
    pub pod_ip: Option<IpAddr>,
    /// The ports in the Endpoints. Their names must be the Service's. By default 5432, unnamed.
    pub ports: Vec<Port>,
}

/// A port of the leader's Endpoints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Port {
    /// The name of the Service's port, if it has one.
    pub name: Option<String>,
    /// The port on the pod.
    pub port: u16,
    /// `TCP` unless given.
    pub protocol: Option<String>,
}

impl Default for Port {
    fn default() -> Self {
        Self { name: None, port: 5432, protocol: None }
    }
}

impl ClusterConfig {
    /// The defaults for the cluster `scope`.
    pub fn new(scope: impl Into<String>) -> Self {
        Self {
            scope: scope.into(),
            labels: BTreeMap::new(),
            scope_label: "cluster-name".into(),
            role_label: "role".into(),
            leader_label_value: "primary".into(),
            follower_label_value: "replica".into(),
            standby_leader_label_value: "primary".into(),
            tmp_role_label: None,
            bootstrap_labels: BTreeMap::new(),
            use_endpoints: false,
            pod_ip: None,
            ports: vec![Port::default()],
        }
    }

    pub(crate) fn cluster_labels(&self) -> Labels {
        let mut labels = self.labels.clone();
        labels.insert(self.scope_label.clone(), self.scope.clone());
        labels
    }

    pub(crate) fn selector(&self) -> String {
        let pairs = self.cluster_labels().into_iter().map(|(key, value)| format!("{key}={value}"));
        pairs.collect::<Vec<_>>().join(",")
    }

    pub(crate) fn check(&self) -> Result<(), StoreError> {
        names::check_dns_name(&self.scope)?;
        let fixed = self.cluster_labels();
        fixed.keys().try_for_each(|key| names::check_label_key(key))?;
        let roles = [Some(&self.role_label), self.tmp_role_label.as_ref()].into_iter().flatten();
        for key in roles.chain(self.bootstrap_labels.keys()) {
            names::check_label_key(key)?;
            let rule = "this label changes with a member's state, so it cannot select the cluster";
            names::check(!fixed.contains_key(key), key, rule)?;
        }
        let roles = [
            &self.leader_label_value,
            &self.follower_label_value,
            &self.standby_leader_label_value,
        ];
        let mut values = fixed.values().chain(self.bootstrap_labels.values()).chain(roles);
        values.try_for_each(|value| names::check_label_value(value))?;
        if self.use_endpoints { self.check_subsets() } else { Ok(()) }
    }

    /// The API server would refuse these too, but only once this member tries to lead.
    fn check_subsets(&self) -> Result<(), StoreError> {
        let invalid = |cause: String| Err(StoreError::InvalidSettings(cause));
        if let Some(ip) = self.pod_ip.filter(|ip| ip.is_loopback() || ip.is_unspecified()) {
            return invalid(format!("Endpoints cannot hold pod_ip {ip}; give the pod's address"));
        }
        for Port { name, port, protocol } in &self.ports {
            match name {
                Some(name) => names::check_dns_label(name)?,
                None if self.ports.len() > 1 => return invalid(format!("name the port {port}")),
                None => {}
            }
            let protocol = protocol.as_deref().unwrap_or("TCP");
            if *port == 0 || !["TCP", "UDP", "SCTP"].contains(&protocol) {
                return invalid(format!(
                    "port {port}/{protocol}: use 1-65535 and TCP, UDP or SCTP"
                ));
            }
        }
        Ok(())
    }
}
