//! The cluster's records, typed, and their JSON, which is Patroni's.

mod failover;
mod member;
mod progress;
mod sync;

use std::collections::BTreeMap;
use std::sync::Arc;

use dcs_core::{RecordName, Snapshot, StoreError, Version};
use serde::de::DeserializeOwned;

use crate::{Config, Name, Position, Timeline};
pub use failover::FailoverRequest;
pub use member::{Member, MemberRole, MemberState, ReplicationState, check_name};
pub use progress::{Floor, HistoryRow, StatusRecord};
pub use sync::{Branch, Claim, Serial, SyncRecord};

/// The `failsafe` record: the members that may race, and their agents' addresses.
pub type FailsafeRecord = BTreeMap<Name, Arc<str>>;

/// One record as it was read.
#[derive(Debug, PartialEq)]
pub struct Stored<T> {
    /// Its value, or why that cannot be used.
    pub value: Result<Arc<T>, StoreError>,
    /// Its version.
    pub version: Version,
}

impl<T> Clone for Stored<T> {
    fn clone(&self) -> Self {
        Self { value: self.value.clone(), version: self.version.clone() }
    }
}

/// The value of a record that exists and is well formed.
pub fn value_of<T>(record: &Option<Stored<T>>) -> Option<&T> {
    record.as_ref()?.value.as_deref().ok()
}

/// Everything that the store holds for a cluster, besides the lock.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Cluster {
    /// The identity of its data. Empty while another program is creating it.
    pub initialize: Option<Stored<String>>,
    /// Its settings.
    pub config: Option<Stored<Config>>,
    /// The leader's last position.
    pub status: Option<Stored<StatusRecord>>,
    /// The timelines that have ended.
    pub history: Option<Stored<Vec<HistoryRow>>>,
    /// Who holds the acknowledged commits.
    pub sync: Option<Stored<SyncRecord>>,
    /// An operator's request.
    pub failover: Option<Stored<FailoverRequest>>,
    /// Who may race.
    pub failsafe: Option<Stored<FailsafeRecord>>,
    /// The live members, or why an entry cannot be read.
    pub members: BTreeMap<Name, Result<Arc<Member>, StoreError>>,
}

/// A new value for one record.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum RecordValue {
    /// For `initialize`.
    Initialize(Arc<String>),
    /// For `config`.
    Config(Arc<Config>),
    /// For `status`.
    Status(Arc<StatusRecord>),
    /// For `history`.
    History(Arc<Vec<HistoryRow>>),
    /// For `sync`.
    Sync(Arc<SyncRecord>),
    /// For `failover`.
    Failover(Arc<FailoverRequest>),
    /// For `failsafe`.
    Failsafe(Arc<FailsafeRecord>),
}

impl RecordValue {
    /// The record that this is for.
    pub fn name(&self) -> RecordName {
        match self {
            Self::Initialize(_) => RecordName::Initialize,
            Self::Config(_) => RecordName::Config,
            Self::Status(_) => RecordName::Status,
            Self::History(_) => RecordName::History,
            Self::Sync(_) => RecordName::Sync,
            Self::Failover(_) => RecordName::Failover,
            Self::Failsafe(_) => RecordName::Failsafe,
        }
    }

    /// The text to store.
    pub fn encode(&self) -> String {
        match self {
            Self::Initialize(identity) => identity.to_string(),
            Self::Config(config) => to_json(config.document()),
            Self::Status(status) => to_json(status),
            Self::History(history) => to_json(history),
            Self::Sync(sync) => to_json(sync),
            Self::Failover(request) => to_json(request),
            Self::Failsafe(members) => to_json(members),
        }
    }
}

impl Member {
    /// The text to announce.
    pub fn encode(&self) -> String {
        to_json(self)
    }
}

pub(crate) fn to_json(value: &impl serde::Serialize) -> String {
    serde_json::to_string(value).expect("records have only string keys")
}

/// Reads JSON, where an empty value is one that was cleared.
fn from_json<T: DeserializeOwned + Default>(text: &str) -> Result<T, String> {
    let text = text.trim_start_matches('\u{feff}').trim();
    if text.is_empty() {
        return Ok(T::default());
    }
    serde_json::from_str(text).map_err(|cause| cause.to_string())
}

fn stored<T>(
    snapshot: &Snapshot,
    name: RecordName,
    parse: impl Fn(&str) -> Result<T, String>,
) -> Option<Stored<T>> {
    let record = snapshot.records.get(&name)?;
    let malformed = |cause| StoreError::Malformed { key: name.to_string(), cause };
    let value = parse(&record.value).map(Arc::new).map_err(malformed);
    Some(Stored { value, version: record.version.clone() })
}

impl Cluster {
    /// Reads a snapshot. A record that is malformed spoils only itself.
    pub fn decode(snapshot: &Snapshot) -> Self {
        let config = |text: &str| {
            let document = serde_json::from_str(text.trim_start_matches('\u{feff}'));
            let document = document.map_err(|cause| cause.to_string())?;
            Config::from_document(document).map_err(|cause| cause.to_string())
        };
        let member = |(name, json): (&String, &String)| {
            let malformed = |cause| StoreError::Malformed { key: format!("members/{name}"), cause };
            (Name::from(name.as_str()), from_json(json).map(Arc::new).map_err(malformed))
        };
        Self {
            initialize: stored(snapshot, RecordName::Initialize, |text| Ok(text.trim().into())),
            config: stored(snapshot, RecordName::Config, config),
            status: stored(snapshot, RecordName::Status, from_json),
            history: stored(snapshot, RecordName::History, from_json),
            sync: stored(snapshot, RecordName::Sync, from_json),
            failover: stored(snapshot, RecordName::Failover, from_json),
            failsafe: stored(snapshot, RecordName::Failsafe, from_json),
            members: snapshot.members.iter().map(member).collect(),
        }
    }

    /// Sets one record, as a store does when it applies a write.
    pub fn set(&mut self, value: RecordValue, version: Version) {
        fn put<T>(record: &mut Option<Stored<T>>, value: Arc<T>, version: Version) {
            *record = Some(Stored { value: Ok(value), version });
        }
        match value {
            RecordValue::Initialize(value) => put(&mut self.initialize, value, version),
            RecordValue::Config(value) => put(&mut self.config, value, version),
            RecordValue::Status(value) => put(&mut self.status, value, version),
            RecordValue::History(value) => put(&mut self.history, value, version),
            RecordValue::Sync(value) => put(&mut self.sync, value, version),
            RecordValue::Failover(value) => put(&mut self.failover, value, version),
            RecordValue::Failsafe(value) => put(&mut self.failsafe, value, version),
        }
    }

    /// The version of one record, if it exists.
    pub fn version(&self, name: RecordName) -> Option<&Version> {
        self.state_of(name).map(|(version, _)| version)
    }

    /// What is wrong with one record, if it is malformed.
    pub fn fault(&self, name: RecordName) -> Option<&StoreError> {
        self.state_of(name)?.1
    }

    /// The timeline that the history has reached, at least.
    pub fn timeline(&self) -> Timeline {
        let last = value_of(&self.history).and_then(|rows| rows.last());
        last.map_or(Timeline::NONE, |row| Timeline(row.fork.ended.0.saturating_add(1)))
    }

    /// The leader's last published position.
    pub fn position(&self) -> Option<Position> {
        value_of(&self.status)?.position
    }

    /// The last promotion, if the `sync` record is well formed and has one.
    pub(crate) fn claim(&self) -> Option<&Claim> {
        value_of(&self.sync)?.claim.as_deref()
    }

    /// The claim, unless the history has passed it: Patroni promotes without one, and in
    /// asynchronous mode leaves the last one standing.
    pub(crate) fn current_claim(&self) -> Option<&Claim> {
        self.claim().filter(|claim| claim.timeline >= self.timeline())
    }

    /// How new these records are.
    pub fn serial(&self) -> Serial {
        let (accepted_at, count) =
            value_of(&self.sync).map_or((0, 0), |it| (it.accepted_at, it.serial));
        let claimed = self.claim().map(|claim| claim.timeline).unwrap_or_default();
        Serial { accepted_at, timeline: claimed.max(self.timeline()), count }
    }

    /// Whether any record names this member.
    pub fn knows(&self, name: &str) -> bool {
        self.members.contains_key(name)
            || value_of(&self.sync).is_some_and(|record| record.lists(name))
            || self
                .claim()
                .is_some_and(|claim| *claim.member == *name || claim.members.contains_key(name))
            || value_of(&self.failsafe).is_some_and(|record| record.contains_key(name))
    }

    /// A live member's entry, if it is well formed.
    pub fn member(&self, name: &str) -> Option<&Member> {
        self.members.get(name)?.as_deref().ok()
    }

    fn state_of(&self, name: RecordName) -> Option<(&Version, Option<&StoreError>)> {
        fn state<T>(record: &Option<Stored<T>>) -> Option<(&Version, Option<&StoreError>)> {
            record.as_ref().map(|record| (&record.version, record.value.as_ref().err()))
        }
        match name {
            RecordName::Initialize => state(&self.initialize),
            RecordName::Config => state(&self.config),
            RecordName::Status => state(&self.status),
            RecordName::History => state(&self.history),
            RecordName::Sync => state(&self.sync),
            RecordName::Failover => state(&self.failover),
            RecordName::Failsafe => state(&self.failsafe),
        }
    }
}
