//! How a cluster's records map to Patroni's annotations.
//!
//! Beside each record lies a stamp of ours. It makes every write a change, and keeps the fields that
//! Patroni has no annotation for. It counts only while Patroni's annotations agree with it.

use dcs_core::{Nonce, Record, RecordName, Version};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::native::text;
use crate::object::{Edit, Object, annotation};

/// Records leave this much of the leader object's annotations free, so that the lock always fits.
const ROOM_FOR_LOCK: usize = 8 * 1024;
/// The annotations that hold JSON rather than plain text.
const JSON_FIELDS: [&str; 4] = ["optime", "slots", "retain_slots", "quorum"];

/// The object that holds a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Home {
    Leader,
    Config,
    Sync,
    Failover,
}

impl Home {
    pub(crate) const ALL: [Self; 4] = [Self::Leader, Self::Config, Self::Sync, Self::Failover];

    pub(crate) fn of(name: RecordName) -> Self {
        match name {
            RecordName::Status | RecordName::Failsafe => Self::Leader,
            RecordName::Initialize | RecordName::Config | RecordName::History => Self::Config,
            RecordName::Sync => Self::Sync,
            RecordName::Failover => Self::Failover,
        }
    }

    pub(crate) fn object_name(self, scope: &str, use_endpoints: bool) -> String {
        match self {
            Self::Leader if use_endpoints => scope.into(),
            Self::Leader => format!("{scope}-leader"),
            Self::Config => format!("{scope}-config"),
            Self::Sync => format!("{scope}-sync"),
            Self::Failover => format!("{scope}-failover"),
        }
    }
}

#[derive(Serialize, Deserialize)]
struct Stamp {
    write: Nonce,
    /// The whole value, for a record that is spread over annotations.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    value: Option<String>,
}

#[derive(Debug, PartialEq)]
enum RecordVersion {
    /// For a record with an object to itself. It moves even if Patroni changes a value and back.
    Object {
        uid: Option<String>,
        resource_version: Option<String>,
    },
    Annotations {
        uid: Option<String>,
        native: Vec<Option<String>>,
        stamp: Option<String>,
    },
}

/// The fields that each get an annotation, or `None` if the record is kept whole under its own key.
fn spread_fields(name: RecordName) -> Option<&'static [&'static str]> {
    match name {
        RecordName::Status => Some(&["optime", "slots", "retain_slots"]),
        RecordName::Sync => Some(&["leader", "sync_standby", "quorum"]),
        RecordName::Failover => Some(&["leader", "member", "scheduled_at"]),
        _ => None,
    }
}

fn native_keys(name: RecordName) -> Vec<&'static str> {
    spread_fields(name).map_or_else(|| vec![name.key()], <[_]>::to_vec)
}

fn stamp_key(name: RecordName) -> String {
    format!("dcs-core/{name}")
}

/// The values of the [`native_keys`] for a record's value.
fn split(name: RecordName, value: Option<&str>) -> Vec<Option<String>> {
    let Some(fields) = spread_fields(name) else { return vec![value.map(str::to_owned)] };
    let json: Value = serde_json::from_str(value.unwrap_or_default()).unwrap_or_default();
    fields.iter().map(|&field| text(&json[field])).collect()
}

/// The JSON that Patroni would keep in etcd. A broken field stays text, for the reader to refuse.
fn join(fields: &[&str], native: &[Option<String>]) -> String {
    let present = fields.iter().zip(native).filter_map(|(&field, text)| {
        let text = text.as_deref()?;
        let json = JSON_FIELDS.contains(&field).then(|| serde_json::from_str(text).ok());
        Some((field.to_owned(), json.flatten().unwrap_or_else(|| Value::from(text))))
    });
    Value::Object(Map::from_iter(present)).to_string()
}

pub(crate) fn read(name: RecordName, object: &Object) -> Option<Record> {
    let get = |key: &str| annotation(object, key).map(str::to_owned);
    let native: Vec<_> = native_keys(name).into_iter().map(get).collect();
    let stamp = get(&stamp_key(name));
    let value = match spread_fields(name) {
        None => native[0].clone()?,
        Some(fields) => {
            let ours = stamp.as_ref().and_then(|s| serde_json::from_str::<Stamp>(s).ok()?.value);
            match ours {
                Some(value) if split(name, Some(&value)) == native => value,
                None if native.iter().all(Option::is_none) => return None,
                _ => join(fields, &native),
            }
        }
    };
    let uid = object.metadata.uid.clone();
    let version = match Home::of(name) {
        Home::Sync | Home::Failover => RecordVersion::Object {
            uid,
            resource_version: object.metadata.resource_version.clone(),
        },
        Home::Leader | Home::Config => RecordVersion::Annotations { uid, native, stamp },
    };
    Some(Record::new(value, Version::new(version)))
}

/// The write that stores `value`, or deletes the record.
pub(crate) fn edit(name: RecordName, value: Option<&str>) -> Edit {
    let keys = native_keys(name).into_iter().map(str::to_owned);
    let mut edit = Edit { annotations: keys.zip(split(name, value)).collect(), ..Edit::default() };
    let whole = spread_fields(name).and(value).map(str::to_owned);
    let stamp = Stamp { write: Nonce::random(), value: whole };
    edit.annotations.insert(stamp_key(name), serde_json::to_string(&stamp).ok());
    if Home::of(name) == Home::Leader {
        edit.reserve = ROOM_FOR_LOCK;
    }
    edit
}
