//! The `sync` record: who holds the acknowledged commits, and who was promoted last.

use std::collections::BTreeSet;
use std::sync::Arc;

use dcs_core::Token;
use serde::{Deserialize, Serialize};

use crate::{Fields, Name, Timeline};

/// The `sync` record.
///
/// If it has a `leader`, that member holds every acknowledged commit, and no commit is missing
/// from more than `quorum` of the `voters`. Without one, replication is asynchronous.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SyncRecord {
    /// The primary that the record describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub leader: Option<Name>,
    /// The standbys that commits wait for.
    #[serde(rename = "sync_standby", with = "comma_joined")]
    pub voters: BTreeSet<Name>,
    /// How many others of the leader and the voters a voter must hear from to be promoted.
    #[serde(deserialize_with = "count")]
    pub quorum: usize,
    /// The last promotion. Other programs leave it out.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub claim: Option<Claim>,
    /// Fields of newer versions.
    #[serde(flatten)]
    pub other: Arc<Fields>,
}

impl SyncRecord {
    /// Whether `name` is the leader or a voter.
    pub fn lists(&self, name: &str) -> bool {
        self.leader.as_deref() == Some(name) || self.voters.contains(name)
    }
}

/// Written before each promotion. It shuts out the late writes of earlier leaders.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// Who was promoted, or was about to be.
    pub member: Name,
    /// In which term.
    pub token: Token,
    /// The highest timeline that anyone may have started.
    pub timeline: Timeline,
    /// The primary has seen a pause and not its end, so it will not stop when its lock expires.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub unguarded: bool,
}

fn count<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<usize, D::Error> {
    let value = serde_json::Value::deserialize(deserializer)?;
    let count = if value.is_null() { Some(0) } else { crate::spelling::integer(&value) };
    let count = count.and_then(|count| u16::try_from(count).ok());
    count.map(usize::from).ok_or_else(|| serde::de::Error::custom("quorum is not a count"))
}

mod comma_joined {
    use super::{BTreeSet, Deserialize, Name, Serialize};

    pub fn serialize<S: serde::Serializer>(
        names: &BTreeSet<Name>,
        to: S,
    ) -> Result<S::Ok, S::Error> {
        let names: Vec<&str> = names.iter().map(|name| &**name).collect();
        (!names.is_empty()).then(|| names.join(",")).serialize(to)
    }

    pub fn deserialize<'de, D: serde::Deserializer<'de>>(
        from: D,
    ) -> Result<BTreeSet<Name>, D::Error> {
        let joined = Option::<String>::deserialize(from)?.unwrap_or_default();
        Ok(joined
            .split(',')
            .map(str::trim)
            .filter(|name| !name.is_empty())
            .map(Name::from)
            .collect())
    }
}
