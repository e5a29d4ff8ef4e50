//! What a member keeps beside its data, so that a restart forgets nothing that safety rests on.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::records::{Claim, Serial};
use crate::{Fork, Hex, Name, Position, Timeline};

/// Tells one copy of a cluster's data from every other. It is random, and new after each clone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct DataId(pub Hex);

/// The engine's note on one copy of the data. A driver stores it with that data, and reads it back
/// into each [`Report`](crate::Report), so that whatever befalls the data befalls the stamp too.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub(crate) id: DataId,
    /// The member that the id was made for. Under another name the data is a copy.
    pub(crate) member: Name,
    /// The timeline on which the data was last seen as a standby's. If it is a primary's next, and
    /// this member has made no claim to that, someone else made it one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) standby_on: Option<Timeline>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) bar: Option<Bar>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) memory: Option<Memory>,
    /// The cluster's identity, for a service that has none of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) identity: Option<Arc<str>>,
    /// The cluster's timelines, for a service that has none of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) course: Option<Course>,
}

/// Why the data may neither vote nor lead until it has been rewound, replaced or accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "reason", rename_all = "snake_case")]
pub(crate) enum Bar {
    /// It took writes outside any term.
    Writable {
        timeline: Timeline,
        /// It did so as the only primary of a paused cluster, so clients may have relied on it.
        /// Only an operator may then undo those writes.
        precious: bool,
    },
    /// It has an entry where the cluster's log has another. Also any reason of a newer version.
    #[serde(other)]
    Forked,
}

/// The latest `sync` record that a member has seen, as far as it matters once that is lost.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Memory {
    pub serial: Serial,
    pub claim: Arc<Claim>,
}

/// The timelines of the last leader that a member followed or was. Its log is a beginning of that
/// leader's, so its position tells which of them it has reached.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Course {
    pub timeline: Timeline,
    pub forks: Arc<[Fork]>,
}

impl Course {
    /// The timelines whose start a log has reached. It then holds all that was acknowledged before.
    pub fn reached_at(&self, end: Position) -> Self {
        let count = self.forks.partition_point(|fork| fork.at <= end);
        match self.forks.get(count) {
            Some(next) => Self { timeline: next.ended, forks: self.forks[..count].into() },
            None => self.clone(),
        }
    }
}

/// A stored [`Stamp`] that cannot be read.
#[derive(Debug, thiserror::Error)]
#[error("it is not a stamp: {0}")]
pub struct MalformedStamp(serde_json::Error);

impl Stamp {
    pub(crate) fn new(id: DataId, member: Name) -> Self {
        Self { id, member, standby_on: None, bar: None, memory: None, identity: None, course: None }
    }

    /// The data's id.
    pub fn id(&self) -> DataId {
        self.id
    }

    /// How new the latest `sync` record was that its member had seen.
    pub fn serial(&self) -> Option<Serial> {
        self.memory.as_ref().map(|memory| memory.serial)
    }

    /// The text to store, which is JSON.
    pub fn encode(&self) -> String {
        crate::records::to_json(self) + "\n"
    }

    /// Reads what [`encode`](Self::encode) made, in this or an earlier release.
    pub fn decode(text: &str) -> Result<Self, MalformedStamp> {
        serde_json::from_str(text.trim_start_matches('\u{feff}')).map_err(MalformedStamp)
    }
}
