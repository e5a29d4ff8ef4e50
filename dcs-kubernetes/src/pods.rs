//! Members, which are pods: their `status` annotation, role labels and addresses.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use dcs_core::layout::check_value;
use dcs_core::{StoreError, Watch};
use kube::ResourceExt;
use serde_json::{Value, json};

use crate::errors::{has_code, store_error};
use crate::object::{Api, Changes, Object, annotation, list, merge, missing_label};
use crate::{ClusterConfig, names, watch};

const STATUS_ANNOTATION: &str = "status";
const BOOTSTRAP_STATES: [&str; 4] = [
    "initializing new cluster",
    "running custom bootstrap script",
    "starting after custom bootstrap",
    "creating replica",
];

pub(crate) struct Pods {
    api: Api,
    pub(crate) config: ClusterConfig,
    /// Each pod's entry for an Endpoints, as last listed, so that taking over needs no more reads.
    addresses: Mutex<BTreeMap<String, Value>>,
}

impl Pods {
    pub(crate) fn new(api: Api, config: ClusterConfig) -> Self {
        Self { api, config, addresses: Mutex::default() }
    }

    /// What each member last announced.
    pub(crate) async fn list(&self) -> Result<BTreeMap<String, String>, StoreError> {
        let pods = list(&self.api, &self.config.selector()).await?;
        *self.addresses() = pods.iter().map(|pod| (pod.name_any(), address(pod))).collect();
        Ok(pods.iter().filter_map(|pod| Some((pod.name_any(), status(pod)?))).collect())
    }

    pub(crate) async fn watch(&self) -> Result<Watch, StoreError> {
        watch::from_now(&self.api, &self.config.selector(), status).await
    }

    /// The API server stores nothing, and tells no watch, if nothing changes.
    pub(crate) async fn announce(&self, member: &str, value: &str) -> Result<(), StoreError> {
        check_value(value)?;
        let problem = match self.set_status(member, Some(value)).await? {
            None => "does not exist; a member's name must be that of its pod".to_owned(),
            Some(pod) => match missing_label(&pod, &self.config.cluster_labels()) {
                Some(label) => format!("lacks the label {label}, so other members cannot see it"),
                None => return Ok(()),
            },
        };
        Err(StoreError::InvalidSettings(format!("the pod {member} {problem}")))
    }

    /// Returns the pod, if there is one.
    pub(crate) async fn set_status(
        &self,
        member: &str,
        value: Option<&str>,
    ) -> Result<Option<Object>, StoreError> {
        names::check_dns_name(member)?;
        let labels = role_labels(&self.config, value.unwrap_or_default());
        let metadata = json!({ "annotations": { STATUS_ANNOTATION: value }, "labels": labels });
        match merge(&self.api, member, json!({ "metadata": metadata })).await {
            Ok(pod) => Ok(Some(pod)),
            Err(error) if has_code(&error, 404) => Ok(None),
            Err(error) => Err(store_error(error)),
        }
    }

    /// The `subsets` that lead to `member`, if its address is known.
    pub(crate) fn subsets(&self, member: &str) -> Option<Value> {
        let mut address = self.addresses().get(member).cloned().unwrap_or_else(|| json!({}));
        if let Some(ip) = self.config.pod_ip {
            address["ip"] = ip.to_string().into();
        }
        let known = address["ip"].is_string();
        known.then(|| json!([{ "addresses": [address], "ports": self.config.ports }]))
    }

    /// The same, asking the API server if need be.
    pub(crate) async fn find_subsets(&self, member: &str) -> Result<Option<Value>, StoreError> {
        if self.subsets(member).is_none() {
            self.list().await?;
        }
        Ok(self.subsets(member))
    }

    fn addresses(&self) -> MutexGuard<'_, BTreeMap<String, Value>> {
        self.addresses.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn status(pod: &Object) -> Option<String> {
    annotation(pod, STATUS_ANNOTATION).map(str::to_owned)
}

fn address(pod: &Object) -> Value {
    let (meta, spec) = (&pod.metadata, &pod.data["spec"]);
    json!({
        "ip": pod.data["status"]["podIP"],
        "hostname": spec["hostname"],
        "nodeName": spec["nodeName"],
        "targetRef": {
            "kind": "Pod", "namespace": meta.namespace, "name": meta.name, "uid": meta.uid,
        },
    })
}

/// The labels that follow from a member's JSON. One that cannot be read has no role.
fn role_labels(config: &ClusterConfig, member: &str) -> Changes {
    let member: Value = serde_json::from_str(member).unwrap_or_default();
    let state = member["state"].as_str().unwrap_or_default();
    let role = match (member["leader"] == true, member["role"].as_str()) {
        (true, _) if member["withheld"] == true => None,
        (true, Some("standby_leader")) => Some((&config.standby_leader_label_value, "primary")),
        (true, _) => Some((&config.leader_label_value, "primary")),
        (_, Some("replica")) if state == "running" => {
            Some((&config.follower_label_value, "replica"))
        }
        _ => None,
    };
    let bootstrapping = BOOTSTRAP_STATES.contains(&state);
    let bootstrap = config.bootstrap_labels.iter();
    let mut labels: Changes =
        bootstrap.map(|(key, value)| (key.clone(), bootstrapping.then(|| value.clone()))).collect();
    if let Some(key) = &config.tmp_role_label {
        labels.insert(key.clone(), role.map(|(_, default)| default.into()));
    }
    labels.insert(config.role_label.clone(), role.map(|(value, _)| value.clone()));
    labels
}
