//! The leader lock, on any of the three kinds of object.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use dcs_core::layout::check_value;
use dcs_core::{
    Grant, LeaderKey, LeaderLock, LeaseRecord, Observation, Renewal, StoreError, Token, Version,
    Watch, WriteError,
};
use k8s_openapi::jiff::Timestamp;
use kube::api::WatchParams;
use serde_json::Value;

use crate::client::first_answer;
use crate::native::{LockFields, Native};
use crate::object::{Object, Priority, Slot};
use crate::pods::Pods;
use crate::{Kubernetes, KubernetesConfig, names, watch};

/// A leader lock on a Lease, or on a cluster's Endpoints or ConfigMap.
#[derive(Clone)]
pub struct KubernetesLock {
    slot: Arc<Slot>,
    native: Native,
    /// Set if the object is an Endpoints, whose `subsets` follow the holder.
    routes_to: Option<Arc<Pods>>,
}

impl KubernetesLock {
    /// The lock on the Lease `name`, found through the [default](KubernetesConfig) configuration.
    ///
    /// Fails unless the Lease can be read. To share a connection, use [`Kubernetes::lock`].
    pub async fn connect(name: &str) -> Result<Self, StoreError> {
        names::check_dns_name(name)?;
        let lock = Kubernetes::connect(KubernetesConfig::default()).await?.lock(name)?;
        first_answer(lock.observe()).await?;
        Ok(lock)
    }

    pub(crate) fn new(slot: Arc<Slot>, native: Native, routes_to: Option<Arc<Pods>>) -> Self {
        Self { slot, native, routes_to }
    }

    /// Stores `record`, and `subsets` if they are given.
    async fn write(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
        subsets: Option<Value>,
    ) -> Result<Arc<Object>, WriteError> {
        check_value(&record.encode())?;
        let name = &record.holder.name;
        names::check(!name.is_empty(), name, "an empty holder means that the lock is free")?;
        let expected = expected.map(Version::mark::<LockFields>).transpose()?;
        let unchanged = |object: Option<&Object>| {
            object.and_then(|object| self.native.fields(object)).as_ref() == expected
        };
        let edit = |base: &Object| {
            let token = record.token.map_or_else(|| self.next_token(base), Ok)?;
            let stored = record.clone().with_token(token);
            let starts_term = record.token.is_none();
            let mut edit = self.native.edit(expected, stored, starts_term, Timestamp::now());
            edit.fields.extend(subsets.clone().map(|subsets| ("subsets".into(), subsets)));
            Ok(edit)
        };
        self.slot.write(Priority::Lock, unchanged, edit).await
    }

    /// One more than the resourceVersion that the acquiring write replaces. That is at most the
    /// write's own resourceVersion, so every later token is greater, even on a recreated object.
    /// Being known beforehand, it is stored at once, and all readers agree on it.
    fn next_token(&self, base: &Object) -> Result<Token, StoreError> {
        // An object restored from another cluster may bring a token from a later revision.
        let last = self.native.observe(Some(base))?.record.and_then(|record| record.token);
        Ok(Token(self.slot.revision(base)?.max(last.map_or(0, |last| last.0)).saturating_add(1)))
    }

    /// What our write earned, unless another program took the lock before we could read it back.
    fn grant(&self, written: &Object) -> Result<Grant, WriteError> {
        match self.native.observe(Some(written)).map_err(WriteError::Unknown)? {
            Observation {
                version: Some(version),
                record: Some(LeaseRecord { token: Some(token), .. }),
                key: LeaderKey::Written,
                ..
            } => Ok(Grant::new(version, token)),
            _ => Err(WriteError::Refused),
        }
    }
}

#[async_trait]
impl LeaderLock for KubernetesLock {
    async fn observe(&self) -> Result<Observation, StoreError> {
        self.native.observe(self.slot.read().await?.as_deref())
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        let params = WatchParams::default().fields(&format!("metadata.name={}", self.slot.name));
        let native = self.native;
        // "0" starts from the server's cache, which at worst replays changes that are known.
        watch::open(&self.slot.api, params, "0", &[], move |object| native.fields(object)).await
    }

    async fn acquire(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError> {
        let mut subsets = None;
        if let Some(pods) = &self.routes_to {
            let found = pods.find_subsets(&record.holder.name).await;
            // Better no address than the old leader's.
            subsets = Some(found.map_err(WriteError::NotApplied)?.unwrap_or(Value::Null));
        }
        self.grant(&*self.write(expected, record, subsets).await?)
    }

    async fn renew(
        &self,
        expected: &Version,
        record: &LeaseRecord,
        _: Renewal,
    ) -> Result<Version, WriteError> {
        let subsets = self.routes_to.as_ref().and_then(|pods| pods.subsets(&record.holder.name));
        Ok(self.grant(&*self.write(Some(expected), record, subsets).await?)?.version)
    }

    async fn release(&self, expected: &Version, record: &LeaseRecord) -> Result<(), WriteError> {
        let subsets = self.routes_to.as_ref().map(|_| Value::Null);
        self.write(Some(expected), record, subsets).await.map(drop)
    }
}

impl fmt::Debug for KubernetesLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "KubernetesLock({})", self.slot)
    }
}
