//! The lock as client-go and Patroni read it, and our lease record beside that.

use std::time::Duration;

use dcs_core::{LeaderKey, LeaseRecord, Nonce, Observation, StoreError, Version};
use k8s_openapi::jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::object::{Edit, Object, annotation};

const LEASE_ANNOTATION: &str = "dcs-core/lease";

/// Where other programs look for the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Native {
    /// client-go: in a Lease's `spec`.
    Spec,
    /// Patroni: in annotations.
    Annotations,
}

/// Every field of a lock, as text. This is its version.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct LockFields {
    uid: Option<String>,
    holder: Option<String>,
    acquired: Option<String>,
    renewed: Option<String>,
    ttl: Option<String>,
    transitions: Option<String>,
    lease: Option<String>,
}

/// Our annotation. Other programs leave it in place when they take the lock.
#[derive(Serialize, Deserialize)]
struct StoredLease {
    record: LeaseRecord,
    /// The native fields are the record's only while they show this time.
    #[serde(rename = "renewTime")]
    renewed: String,
    write: Nonce,
}

impl Native {
    fn keys(self) -> [&'static str; 5] {
        let [holder, ttl, transitions] = match self {
            Self::Spec => ["holderIdentity", "leaseDurationSeconds", "leaseTransitions"],
            Self::Annotations => ["leader", "ttl", "transitions"],
        };
        [holder, "acquireTime", "renewTime", ttl, transitions]
    }

    /// `None` if the object has never been a lock.
    pub(crate) fn fields(self, object: &Object) -> Option<LockFields> {
        let native = self.keys().map(|key| match self {
            Self::Spec => text(&object.data["spec"][key]),
            Self::Annotations => annotation(object, key).map(str::to_owned),
        });
        let lease = annotation(object, LEASE_ANNOTATION).map(str::to_owned);
        let exists = lease.is_some() || native.iter().any(Option::is_some);
        let [holder, acquired, renewed, ttl, transitions] = native;
        let (uid, holder) = (object.metadata.uid.clone(), holder.filter(|name| !name.is_empty()));
        exists.then_some(LockFields { uid, holder, acquired, renewed, ttl, transitions, lease })
    }

    pub(crate) fn observe(self, object: Option<&Object>) -> Result<Observation, StoreError> {
        let Some((object, fields)) = object.and_then(|o| Some((o, self.fields(o)?))) else {
            return Ok(Observation::new(None, None, LeaderKey::Absent));
        };
        let malformed = |field: &str, cause: String| {
            let name = object.metadata.name.as_deref().unwrap_or_default();
            StoreError::Malformed { key: format!("{field} of {name}"), cause }
        };
        let stored = fields.stored().map_err(|cause| malformed(LEASE_ANNOTATION, cause))?;
        let key = match (&fields.holder, &stored) {
            (None, _) => LeaderKey::Absent,
            (Some(name), Some(StoredLease { record, renewed, .. }))
                if *record.holder.name == **name && fields.renewed.as_ref() == Some(renewed) =>
            {
                LeaderKey::Written
            }
            (Some(name), _) => {
                let ttl = self.foreign_ttl(&fields).map_err(|cause| malformed("ttl", cause))?;
                LeaderKey::Foreign { name: name.as_str().into(), ttl: Some(ttl) }
            }
        };
        let record = stored.map(|stored| stored.record);
        Ok(Observation::new(Some(Version::new(fields)), record, key))
    }

    /// What the holder recorded, or else its program's default.
    fn foreign_ttl(self, fields: &LockFields) -> Result<Duration, String> {
        let recorded = fields.ttl.as_deref().map_or(Ok(0), |ttl| ttl.trim().parse::<u32>());
        let seconds = match (recorded.map_err(|cause| cause.to_string())?, self) {
            (0, Self::Spec) => 15,
            (0, Self::Annotations) => 30,
            (seconds, _) => seconds,
        };
        Ok(Duration::from_secs(seconds.into()))
    }

    /// The write that stores `record`, which has its token, over `before`.
    pub(crate) fn edit(
        self,
        before: Option<&LockFields>,
        record: LeaseRecord,
        starts_term: bool,
        now: Timestamp,
    ) -> Edit {
        let last: Option<Timestamp> = before.and_then(|b| b.renewed.as_ref()?.parse().ok());
        // Others see a renewal only as a change of this field, even on a clock that stands still.
        let repeats = last.is_some_and(|last| last.as_microsecond() == now.as_microsecond());
        let now = if repeats { now + SignedDuration::from_micros(1) } else { now };
        let renewed = format!("{now:.6}");

        // client-go compares whole seconds, so it counts from the first renewal in this one.
        let unseen = self == Self::Spec && last.is_some_and(|l| l.as_second() == now.as_second());
        let ttl = record.ttl.as_secs() + u64::from(unseen);

        let acquired = before.and_then(|b| b.acquired.clone()).filter(|_| !starts_term);
        let transitions = before.map_or(0, |before| {
            let count = before.transitions.as_ref().and_then(|n| n.parse::<i32>().ok());
            let passes_on = starts_term && before.holder.as_deref() != Some(&record.holder.name);
            count.unwrap_or(0).saturating_add(passes_on.into())
        });
        let values: [Value; 5] = [
            (!record.released).then_some(&*record.holder.name).into(),
            acquired.unwrap_or_else(|| renewed.clone()).into(),
            renewed.clone().into(),
            ttl.into(),
            transitions.into(),
        ];
        let native = self.keys().map(str::to_owned).into_iter().zip(values);

        let mut edit = Edit::default();
        match self {
            Self::Spec => edit.fields.extend([("spec".into(), Map::from_iter(native).into())]),
            Self::Annotations => edit.annotations.extend(native.map(|(key, v)| (key, text(&v)))),
        }
        let stored = StoredLease { record, renewed, write: Nonce::random() };
        edit.annotations.insert(LEASE_ANNOTATION.into(), serde_json::to_string(&stored).ok());
        edit
    }
}

impl LockFields {
    fn stored(&self) -> Result<Option<StoredLease>, String> {
        self.lease.as_deref().map(serde_json::from_str).transpose().map_err(|e| e.to_string())
    }
}

/// A JSON value as an annotation holds it.
pub(crate) fn text(value: &Value) -> Option<String> {
    match value {
        Value::Null => None,
        Value::String(text) => Some(text.clone()),
        other => Some(other.to_string()),
    }
}
