//! Conditional writes to a part of one object.
//!
//! The API server compares whole objects, but the lock and several records share theirs. So a write
//! names the object's uid and resourceVersion, and when that conflicts, reads the object to tell
//! three cases apart: our own write is there, only another part has changed, or we have lost.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use dcs_core::{StoreError, WriteError};
use k8s_openapi::api::{coordination, core};
use kube::ResourceExt;
use kube::api::{
    ApiResource, DynamicObject, ListParams, ObjectList, Patch, PatchParams, PostParams,
};
use serde_json::{Map, Value, json};

use crate::errors::{ask, has_code, store_error};

pub(crate) type Api = kube::Api<DynamicObject>;
pub(crate) type Object = DynamicObject;
pub(crate) type Labels = BTreeMap<String, String>;
/// `None` removes an annotation or a label.
pub(crate) type Changes = BTreeMap<String, Option<String>>;

/// The API server's limit on all the annotations of one object, keys included.
const ANNOTATIONS_LIMIT: usize = 256 * 1024;
/// Each further attempt means that someone else wrote the object within two round trips.
const ATTEMPTS: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Kind {
    Lease,
    Endpoints,
    ConfigMap,
    Pod,
    Service,
}

impl Kind {
    pub(crate) fn resource(self) -> ApiResource {
        match self {
            Self::Lease => ApiResource::erase::<coordination::v1::Lease>(&()),
            Self::Endpoints => ApiResource::erase::<core::v1::Endpoints>(&()),
            Self::ConfigMap => ApiResource::erase::<core::v1::ConfigMap>(&()),
            Self::Pod => ApiResource::erase::<core::v1::Pod>(&()),
            Self::Service => ApiResource::erase::<core::v1::Service>(&()),
        }
    }
}

pub(crate) fn annotation<'a>(object: &'a Object, key: &str) -> Option<&'a str> {
    object.annotations().get(key).map(String::as_str)
}

/// The first of `labels` that `object` does not carry, as `key=value`.
pub(crate) fn missing_label(object: &Object, labels: &Labels) -> Option<String> {
    let missing = labels.iter().find(|&(key, value)| object.labels().get(key) != Some(value));
    missing.map(|(key, value)| format!("{key}={value}"))
}

/// What one write changes.
#[derive(Debug, Default)]
pub(crate) struct Edit {
    /// One of them holds a random mark, by which the write is recognised.
    pub(crate) annotations: Changes,
    /// A merge patch of the object's other fields.
    pub(crate) fields: Map<String, Value>,
    /// Bytes of annotations that must stay free afterwards.
    pub(crate) reserve: usize,
}

impl Edit {
    fn shows_in(&self, object: &Object) -> bool {
        self.annotations.iter().all(|(key, value)| annotation(object, key) == value.as_deref())
    }

    fn check_size(&self, base: &Object) -> Result<(), StoreError> {
        let kept =
            base.annotations().iter().filter(|(key, _)| !self.annotations.contains_key(*key));
        let set = self.annotations.iter().filter_map(|(key, value)| Some((key, value.as_ref()?)));
        let size = kept.chain(set).map(|(key, value)| key.len() + value.len()).sum();
        let limit = ANNOTATIONS_LIMIT - self.reserve;
        if size > limit { Err(StoreError::TooLarge { size, limit }) } else { Ok(()) }
    }
}

/// The place of one object, which may not exist.
pub(crate) struct Slot {
    pub(crate) api: Api,
    kind: Kind,
    pub(crate) name: String,
    labels: Labels,
    /// Saves a write the read before it. If it is outdated, that write conflicts.
    last_seen: Mutex<Option<Arc<Object>>>,
    /// Has a receiver for each write of the lock that is under way.
    lock_writes: tokio::sync::watch::Sender<()>,
}

/// Who goes first when one process writes two parts of an object.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Priority {
    /// Waits for nothing.
    Lock,
    /// Waits for the lock's writes, which a stream of records could otherwise starve.
    Record,
}

impl Slot {
    pub(crate) fn new(api: Api, kind: Kind, name: String, labels: Labels) -> Self {
        let lock_writes = tokio::sync::watch::Sender::new(());
        Self { api, kind, name, labels, last_seen: Mutex::default(), lock_writes }
    }

    pub(crate) fn last_seen(&self) -> MutexGuard<'_, Option<Arc<Object>>> {
        self.last_seen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn remember(&self, object: Option<Object>) -> Option<Arc<Object>> {
        let object = object.map(Arc::new);
        self.last_seen().clone_from(&object);
        object
    }

    /// A quorum read.
    pub(crate) async fn read(&self) -> Result<Option<Arc<Object>>, StoreError> {
        let object = ask(&self.api, || self.api.get_opt(&self.name)).await;
        Ok(self.remember(object.map_err(store_error)?))
    }

    /// Applies `edit` to a state of the object that is `expected`, and returns the result.
    pub(crate) async fn write(
        &self,
        priority: Priority,
        expected: impl Fn(Option<&Object>) -> bool,
        edit: impl Fn(&Object) -> Result<Edit, StoreError>,
    ) -> Result<Arc<Object>, WriteError> {
        let _ahead = (priority == Priority::Lock).then(|| self.lock_writes.subscribe());
        self.give_way(priority).await;
        let mut seen = self.last_seen().clone();
        if !expected(seen.as_deref()) {
            seen = self.read().await.map_err(WriteError::NotApplied)?;
        }
        for _ in 0..ATTEMPTS {
            if !expected(seen.as_deref()) {
                return Err(WriteError::Refused);
            }
            let Some(base) = seen else {
                seen = self.create().await.map_err(WriteError::NotApplied)?;
                continue;
            };
            let edit = edit(&base).map_err(WriteError::NotApplied)?;
            self.give_way(priority).await;
            if let Some(written) = self.patch(&base, &edit).await? {
                return Ok(written);
            }
            // A client or proxy that retries turns a stored write into a conflict.
            seen = self.read().await.map_err(WriteError::Unknown)?;
            if let Some(written) = seen.take_if(|object| edit.shows_in(object)) {
                return Ok(written);
            }
        }
        let cause = format!("another program keeps rewriting {self}");
        Err(WriteError::NotApplied(StoreError::Unavailable(cause)))
    }

    async fn give_way(&self, priority: Priority) {
        if priority == Priority::Record {
            self.lock_writes.closed().await;
        }
    }

    /// Creates the object empty, so that the write that matters has a resourceVersion to build on.
    async fn create(&self) -> Result<Option<Arc<Object>>, StoreError> {
        let mut empty = Object::new(&self.name, &self.kind.resource());
        empty.metadata.labels = Some(self.labels.clone());
        let params = PostParams::default();
        match ask(&self.api, || self.api.create(&params, &empty)).await {
            Ok(created) => Ok(self.remember(Some(created))),
            Err(error) if has_code(&error, 409) => self.read().await,
            Err(error) => Err(store_error(error)),
        }
    }

    /// `None` if the object is no longer `base`. Unlike a PUT, a patch never recreates an object.
    async fn patch(&self, base: &Object, edit: &Edit) -> Result<Option<Arc<Object>>, WriteError> {
        edit.check_size(base)?;
        self.revision(base)?;
        let mut patch = edit.fields.clone();
        let metadata = json!({
            "uid": base.metadata.uid,
            "resourceVersion": base.metadata.resource_version,
            "labels": self.labels,
            "annotations": edit.annotations,
        });
        patch.insert("metadata".into(), metadata);
        match merge(&self.api, &self.name, patch.into()).await {
            Ok(written) => Ok(self.remember(Some(written))),
            Err(error) if has_code(&error, 409) || has_code(&error, 404) => Ok(None),
            Err(error) => Err(store_error(error).into()),
        }
    }

    /// The resourceVersion as a number. An empty or zero one would make a write unconditional.
    pub(crate) fn revision(&self, object: &Object) -> Result<u64, StoreError> {
        let text = object.metadata.resource_version.as_deref().unwrap_or_default();
        text.parse().ok().filter(|&revision| revision > 0).ok_or_else(|| {
            StoreError::InvalidSettings(format!(
                "{self} has the resourceVersion {text:?}; fencing tokens need a positive number"
            ))
        })
    }
}

impl std::fmt::Display for Slot {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{:?} {}", self.kind, self.name)
    }
}

pub(crate) async fn merge(api: &Api, name: &str, patch: Value) -> kube::Result<Object> {
    let params = PatchParams { field_manager: Some("dcs-kubernetes".into()), ..Default::default() };
    let patch = Patch::Merge(patch);
    ask(api, || api.patch(name, &params, &patch)).await
}

/// A quorum read of the objects that match a label selector.
pub(crate) async fn list(api: &Api, selector: &str) -> Result<ObjectList<Object>, StoreError> {
    let params = ListParams::default().labels(selector);
    ask(api, || api.list(&params)).await.map_err(store_error)
}
