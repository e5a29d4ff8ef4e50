//! What the shared suite needs of Kubernetes.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dcs_core::conformance::{ClusterHarness, Deletion, Harness, Link};
use dcs_core::{ClusterStore, LeaderLock, StoreError, Ttl};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};
use testkit::kubernetes::Role;

use crate::fixture::Fixture;

#[async_trait]
impl Harness for Fixture {
    async fn lock(&self, name: &str) -> Result<Arc<dyn LeaderLock>, StoreError> {
        Ok(Arc::new(self.lock_on(&self.client().await, name)?))
    }

    async fn delete(&self, name: &str, what: Deletion) {
        if matches!(what, Deletion::Everything) {
            self.objects().delete(&self.lock_object(name), &Default::default()).await.unwrap();
        } else {
            self.remove_holder(name).await;
        }
    }

    async fn plant_foreign_key(&self, name: &str, holder: &str) {
        self.plant_holder(name, holder).await;
    }

    async fn remove_foreign_key(&self, name: &str) {
        self.remove_holder(name).await;
    }

    async fn linked_lock(&self, name: &str) -> Option<(Arc<dyn LeaderLock>, Box<dyn Link>)> {
        let (client, proxy) = self.proxied_client().await;
        Some((Arc::new(self.lock_on(&client, name).unwrap()), Box::new(proxy)))
    }

    /// Makes the object what a holder with a wrong clock would have written.
    async fn shift_timestamps(&self, name: &str, seconds: i64) {
        let (object, time) = (self.lock_object(name), Timestamp::now());
        let time = format!("{:.6}", time + SignedDuration::from_secs(seconds));
        loop {
            let metadata = self.get(&object).await["metadata"].take();
            let lease = metadata["annotations"]["dcs-core/lease"].as_str().unwrap();
            let mut lease: Value = serde_json::from_str(lease).unwrap();
            lease["renewTime"] = json!(time);
            let times = json!({"renewTime": time, "acquireTime": time});
            let mut patch = match self.role {
                Role::Lease => json!({"spec": times}),
                _ => json!({"metadata": {"annotations": times}}),
            };
            patch["metadata"]["annotations"]["dcs-core/lease"] = lease.to_string().into();
            patch["metadata"]["resourceVersion"] = metadata["resourceVersion"].clone();
            let patch = kube::api::Patch::Merge(patch);
            match self.objects().patch(&object, &Default::default(), &patch).await {
                Err(kube::Error::Api(status)) if status.code == 409 => {}
                outcome => return drop(outcome.unwrap()),
            }
        }
    }
}

#[async_trait]
impl ClusterHarness for Fixture {
    async fn cluster(&self, name: &str) -> Result<Arc<dyn ClusterStore>, StoreError> {
        Ok(Arc::new(self.client().await.cluster(self.config(name))?.1))
    }

    fn member_lifetime(&self, _: Ttl) -> Option<Duration> {
        None
    }

    async fn prepare_member(&self, name: &str, member: &str) {
        self.add_pod(name, member).await;
    }
}
