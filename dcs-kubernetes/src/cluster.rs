//! A cluster's records and members.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use dcs_core::layout::check_value;
use dcs_core::{
    ClusterStore, Record, RecordName, Snapshot, StoreError, Ttl, Version, Watch, WriteError,
};
use futures_util::{StreamExt, future, stream};
use kube::ResourceExt;
use kube::api::PostParams;
use serde_json::json;

use crate::errors::{has_code, store_error};
use crate::native::Native;
use crate::object::{Api, Kind, Object, Priority, Slot, list, missing_label};
use crate::pods::Pods;
use crate::records::{self, Home};
use crate::{ClusterConfig, Kubernetes, KubernetesLock, watch};

/// The records and members of one cluster, from [`Kubernetes::cluster`].
///
/// A member is a pod that exists already and carries the cluster's labels. Its entry lasts until it
/// is withdrawn or the pod goes, whatever the `ttl`.
#[derive(Clone)]
pub struct KubernetesCluster {
    objects: Api,
    services: Api,
    /// In the order of [`Home::ALL`].
    slots: [Arc<Slot>; 4],
    pods: Arc<Pods>,
}

impl KubernetesCluster {
    pub(crate) fn new(kubernetes: &Kubernetes, config: ClusterConfig) -> Self {
        let kind = if config.use_endpoints { Kind::Endpoints } else { Kind::ConfigMap };
        let objects = kubernetes.api(kind);
        let slots = Home::ALL.map(|home| {
            let name = home.object_name(&config.scope, config.use_endpoints);
            Arc::new(Slot::new(objects.clone(), kind, name, config.cluster_labels()))
        });
        let pods = Arc::new(Pods::new(kubernetes.api(Kind::Pod), config));
        Self { objects, services: kubernetes.api(Kind::Service), slots, pods }
    }

    pub(crate) fn lock(&self) -> KubernetesLock {
        let routes_to = self.config().use_endpoints.then(|| self.pods.clone());
        KubernetesLock::new(self.slot(Home::Leader).clone(), Native::Annotations, routes_to)
    }

    fn config(&self) -> &ClusterConfig {
        &self.pods.config
    }

    fn slot(&self, home: Home) -> &Arc<Slot> {
        &self.slots[home as usize]
    }

    /// The records in `object`, if it is one of ours.
    fn records_in(&self, object: &Object) -> Vec<(RecordName, Record)> {
        let object_name = object.name_any();
        let names = RecordName::ALL.into_iter();
        let here = names.filter(|&name| self.slot(Home::of(name)).name == object_name);
        here.filter_map(|name| Some((name, records::read(name, object)?))).collect()
    }

    async fn store(
        &self,
        name: RecordName,
        value: Option<&str>,
        expected: Option<&Version>,
    ) -> Result<Arc<Object>, WriteError> {
        let unchanged = |object: Option<&Object>| {
            let record = object.and_then(|object| records::read(name, object));
            record.map(|record| record.version).as_ref() == expected
        };
        let slot = self.slot(Home::of(name));
        let outcome = slot.write(Priority::Record, unchanged, |_| Ok(records::edit(name, value)));
        outcome.await.map_err(|error| self.explain(slot, error))
    }

    /// Reading again would not help a caller whose reads cannot see the object.
    fn explain(&self, slot: &Slot, error: WriteError) -> WriteError {
        let seen = slot.last_seen().clone().filter(|_| error == WriteError::Refused);
        match seen.and_then(|object| missing_label(&object, &self.config().cluster_labels())) {
            Some(label) => WriteError::NotApplied(StoreError::InvalidSettings(format!(
                "{slot} is in use but lacks the label {label}; give all members the same labels"
            ))),
            None => error,
        }
    }

    /// A controller manager that starts deletes every Endpoints that has no Service.
    async fn create_service(&self, slot: &Slot) -> Result<(), StoreError> {
        let mut service = Object::new(&slot.name, &Kind::Service.resource())
            .data(json!({ "spec": { "clusterIP": "None" } }));
        service.metadata.labels = Some(self.config().cluster_labels());
        match self.services.create(&PostParams::default(), &service).await {
            // It exists, the role leaves Services to the operator, or none can have this name.
            Err(error) if [409, 403, 422].iter().any(|&code| has_code(&error, code)) => Ok(()),
            outcome => outcome.map(drop).map_err(store_error),
        }
    }
}

#[async_trait]
impl ClusterStore for KubernetesCluster {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        let selector = self.config().selector();
        let objects = list(&self.objects, &selector);
        let (objects, members) = future::try_join(objects, self.pods.list()).await?;
        let records = objects.iter().flat_map(|object| self.records_in(object)).collect();
        for object in objects {
            if let Some(slot) = self.slots.iter().find(|slot| slot.name == object.name_any()) {
                slot.remember(Some(object));
            }
        }
        Ok(Snapshot::new(records, members))
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        let (this, selector) = (self.clone(), self.config().selector());
        let records =
            move |object: &Object| Some(this.records_in(object)).filter(|r| !r.is_empty());
        let objects = watch::from_now(&self.objects, &selector, records);
        let (objects, pods) = future::try_join(objects, self.pods.watch()).await?;
        // Half a watch would look healthy, so the first to end ends both.
        let mark_end = |watch: Watch| watch.map(Some).chain(stream::iter([None]));
        let both = stream::select(mark_end(objects), mark_end(pods));
        Ok(both.scan((), |(), wake| future::ready(wake)).boxed())
    }

    async fn write(
        &self,
        name: RecordName,
        value: &str,
        expected: Option<&Version>,
    ) -> Result<Version, WriteError> {
        check_value(value)?;
        let home = Home::of(name);
        if self.config().use_endpoints && home != Home::Leader && expected.is_none() {
            self.create_service(self.slot(home)).await.map_err(WriteError::NotApplied)?;
        }
        let written = self.store(name, Some(value), expected).await?;
        let changed = || StoreError::Unavailable(format!("{name} was removed as it was written"));
        Ok(records::read(name, &written).ok_or_else(changed)?.version)
    }

    async fn delete(&self, name: RecordName, expected: &Version) -> Result<(), WriteError> {
        self.store(name, None, Some(expected)).await.map(drop)
    }

    async fn announce(&self, member: &str, value: &str, _: Ttl) -> Result<(), StoreError> {
        self.pods.announce(member, value).await
    }

    async fn withdraw(&self, member: &str) -> Result<(), StoreError> {
        self.pods.set_status(member, None).await.map(drop)
    }
}

impl fmt::Debug for KubernetesCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("KubernetesCluster").field(self.config()).finish()
    }
}
