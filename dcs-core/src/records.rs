//! What a store holds for a cluster, besides its lock.

use std::collections::BTreeMap;
use std::fmt;

use crate::Version;

/// The records that a cluster shares. They persist until deleted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum RecordName {
    /// The identity of the cluster's data: plain text, empty while it is being created.
    Initialize,
    /// Settings for all members: a JSON object.
    Config,
    /// The leader's last position: a JSON object.
    Status,
    /// The timelines that have ended: a JSON array.
    History,
    /// Who holds the acknowledged commits: a JSON object.
    Sync,
    /// An operator's request for a new leader: a JSON object.
    Failover,
    /// The members that may race in failsafe mode: a JSON object.
    Failsafe,
}

impl RecordName {
    /// Every record.
    pub const ALL: [Self; 7] = [
        Self::Initialize,
        Self::Config,
        Self::Status,
        Self::History,
        Self::Sync,
        Self::Failover,
        Self::Failsafe,
    ];

    /// The record's key below the cluster's prefix.
    pub const fn key(self) -> &'static str {
        match self {
            Self::Initialize => "initialize",
            Self::Config => "config",
            Self::Status => "status",
            Self::History => "history",
            Self::Sync => "sync",
            Self::Failover => "failover",
            Self::Failsafe => "failsafe",
        }
    }

    /// The record with this key, if there is one.
    pub(crate) fn from_key(key: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|name| name.key() == key)
    }
}

impl fmt::Display for RecordName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.key())
    }
}

/// A stored value and the version that a conditional write of it must name.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Record {
    /// The value. Bytes that are not UTF-8 are replaced, which leaves the reader to refuse it.
    pub value: String,
    /// Changes with every write of this record, even of the same value, and with no other.
    pub version: Version,
}

impl Record {
    /// `value`, as read at `version`.
    pub fn new(value: String, version: Version) -> Self {
        Self { value, version }
    }
}

/// One read of a cluster's records and members.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Snapshot {
    /// The records that exist.
    pub records: BTreeMap<RecordName, Record>,
    /// What each live member last announced, by name.
    pub members: BTreeMap<String, String>,
}

impl Snapshot {
    /// What one read of the cluster found.
    pub fn new(records: BTreeMap<RecordName, Record>, members: BTreeMap<String, String>) -> Self {
        Self { records, members }
    }
}
