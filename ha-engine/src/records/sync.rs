//! The `sync` record: who holds the acknowledged commits, and who was promoted last.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dcs_core::Token;
use serde::{Deserialize, Serialize};

use crate::{DataId, Fields, Fork, Name, Timeline};

/// The `sync` record.
///
/// If it has a `leader`, that member holds every acknowledged commit, and no commit is missing
/// from more than `quorum` of the `voters`. Without one, replication is asynchronous.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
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
    pub claim: Option<Arc<Claim>>,
    /// Rises with each write, and goes on rising in a new store.
    #[serde(skip_serializing_if = "is_zero")]
    pub serial: u64,
    /// When an operator last accepted a member's data as the cluster's, in milliseconds since 1970.
    #[serde(skip_serializing_if = "is_zero")]
    pub accepted_at: u64,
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
#[non_exhaustive]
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
    /// The address of the member's agent, which tells it from a namesake on another host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_url: Option<Arc<str>>,
    /// The latest timelines that were reserved, oldest first. Release 0.1 records none.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub branches: Vec<Branch>,
    /// The members that have data, and its id. Patroni's, and those of release 0.1, have no id.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub members: BTreeMap<Name, Option<DataId>>,
}

impl Claim {
    /// A claim as release 0.1 made it, with no address, branches or members.
    pub fn new(member: Name, token: Token, timeline: Timeline) -> Self {
        let (api_url, branches, members) = Default::default();
        Self { member, token, timeline, unguarded: false, api_url, branches, members }
    }

    pub(crate) fn branch(&self, timeline: Timeline) -> Option<&Branch> {
        self.branches.iter().rfind(|branch| branch.timeline == timeline)
    }

    /// Whether a log on `timeline`, which began at `fork` if that is known, can be the cluster's.
    ///
    /// Elections take a later timeline for more. That is sound only for timelines that a claim
    /// reserved, since only their first entry comes after every acknowledged commit. A standby that
    /// is promoted by hand takes the next number too, however little it holds.
    pub(crate) fn admits(&self, timeline: Timeline, fork: Option<Fork>) -> bool {
        match self.branch(timeline) {
            Some(branch) => fork.zip(branch.fork).is_none_or(|(its, reserved)| its == reserved),
            None => match self.branches.first() {
                Some(oldest) => timeline < oldest.timeline,
                None => timeline <= self.timeline,
            },
        }
    }

    /// Whether the leader has recorded other data than `id` under this name.
    pub(crate) fn knows_other_data(&self, name: &str, id: Option<DataId>) -> bool {
        let recorded = self.members.get(name).copied().flatten();
        recorded.zip(id).is_some_and(|(recorded, id)| recorded != id)
    }
}

/// A timeline that a claim reserved.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Branch {
    /// Its number.
    pub timeline: Timeline,
    /// Where it begins, unless it is a cluster's first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Fork>,
    /// The member that may write on it, if that is known.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub by: Option<Name>,
}

/// How new a cluster's records are. It never falls, unless the store is restored or replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Serial {
    /// See [`SyncRecord::accepted_at`].
    pub accepted_at: u64,
    /// The highest timeline on record, which goes on rising while another program leads.
    pub timeline: Timeline,
    /// See [`SyncRecord::serial`].
    pub count: u64,
}

impl Serial {
    /// The part that stays the same from one promotion to the next.
    pub(crate) fn reign(self) -> (u64, Timeline) {
        (self.accepted_at, self.timeline)
    }
}

fn is_zero(number: &u64) -> bool {
    *number == 0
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
