//! The data service as the engine sees it: what it reports, and what it can be told to do.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Fields, Fork, LogEnd, Name, Position, Timeline};

/// What a kind of service can do at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Abilities {
    /// Commits can wait for named standbys. Without it the synchronous modes are off.
    pub synchronous: bool,
    /// A crash loses nothing, so a crashed primary may simply be started again.
    pub durable: bool,
}

/// What the service is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Condition {
    /// There is no usable data: none at all, or what an interrupted clone or rewind left.
    Empty,
    /// No process of it is running, or none that can still write.
    Stopped {
        /// The data was last written by a primary.
        was_primary: bool,
    },
    /// It is running but serves nobody yet, as during recovery.
    Starting,
    /// It is read-only.
    Standby,
    /// It accepts writes.
    Primary,
    /// It may be running but cannot work: it takes no new client, or its disk is hung or full.
    /// A service that is only busy is not this.
    Failing {
        /// What was seen.
        cause: Arc<str>,
    },
}

impl Condition {
    /// Whether nothing is running, with or without data.
    pub(crate) fn is_down(&self) -> bool {
        matches!(self, Self::Stopped { .. } | Self::Empty)
    }
}

/// One look at the service.
#[derive(Clone, Debug, PartialEq)]
pub struct Report {
    /// What it is doing.
    pub condition: Condition,
    /// What tells this cluster's data from another's, if the service has such a thing.
    pub identity: Option<Arc<str>>,
    /// [`Action::Bootstrap`] made the data and it has not been started since, so it may be replaced.
    pub unused: bool,
    /// The timeline of the last entry in its log; not a later one that it has merely heard of.
    pub timeline: Timeline,
    /// The end of the log on its disk, as far as known. It may be too low, never too high.
    pub position: Option<Position>,
    /// `position` is exact, and nothing is being received or acknowledged: after
    /// [`Action::Detach`], on a standby started without an upstream, or after a primary's clean stop.
    pub sealed: bool,
    /// How far a standby's readers can see.
    pub replayed: Option<Position>,
    /// How the log came to `timeline`, oldest first.
    pub history: Arc<[Fork]>,
    /// Whether [`Action::Rewind`] is allowed by the service's settings.
    pub can_rewind: bool,
    /// The address that a standby is set to stream from.
    pub upstream: Option<Arc<str>>,
    /// Whether it really is streaming from there.
    pub streaming: bool,
    /// On a primary, the rule that commits are waiting by, read back from the live service.
    pub sync: SyncRule,
    /// On a primary, the standbys that have caught up and are streaming from it.
    pub replicas: Vec<Replica>,
    /// Further fields for the member's record.
    pub member_fields: Arc<Fields>,
    /// Further fields for the `status` record, while this member leads.
    pub status_fields: Arc<Fields>,
}

impl Report {
    /// A report that says nothing but the condition.
    pub fn new(condition: Condition) -> Self {
        Self {
            condition,
            identity: None,
            unused: false,
            timeline: Timeline::NONE,
            position: None,
            sealed: false,
            replayed: None,
            history: Arc::default(),
            can_rewind: false,
            upstream: None,
            streaming: false,
            sync: SyncRule::default(),
            replicas: Vec::new(),
            member_fields: Arc::default(),
            status_fields: Arc::default(),
        }
    }

    /// The timeline and position together.
    pub fn log_end(&self) -> Option<LogEnd> {
        self.position.map(|position| LogEnd { timeline: self.timeline, position })
    }
}

/// A standby as its primary sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Replica {
    /// Its member name.
    pub name: Name,
    /// How much of the log it has confirmed to be on its disk.
    pub flushed: Position,
}

/// What a commit waits for before it is acknowledged. The default is nothing.
///
/// With more `acks` than `standbys`, every commit waits for ever: strict mode with no standby.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SyncRule {
    /// The standbys whose word counts.
    pub standbys: BTreeSet<Name>,
    /// How many of them must have the commit on disk.
    pub acks: usize,
}

/// Another member's service, to stream or copy from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Source {
    /// The member.
    pub name: Name,
    /// Its service's address, as it announced it.
    pub conn_url: Arc<str>,
}

/// How to stop.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StopMode {
    /// In good order, sending the rest of the log to the standbys.
    Clean,
    /// At once, whatever state it is in, killing what does not obey.
    Immediate,
}

/// Something the service must do. One runs at a time; only a stop interrupts another.
///
/// A failure promises nothing about how far the action got.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Action {
    /// Create a new cluster's data, and leave the service stopped.
    Bootstrap,
    /// Copy the data of another member, and leave the service stopped.
    Clone {
        /// Where to copy from.
        source: Source,
        /// An operator asked for the present data to be deleted.
        discard: bool,
    },
    /// Undo what the stopped service's log has beyond the source's, and leave it stopped.
    Rewind {
        /// The primary.
        source: Source,
    },
    /// Start read-only. Done when it serves readers, or has at least begun its recovery.
    StartStandby {
        /// Where to stream from, if anywhere.
        upstream: Option<Source>,
    },
    /// Start a stopped primary, or a new cluster's data, on its own timeline. Done when it accepts
    /// writes.
    StartPrimary {
        /// In force from the first commit.
        sync: SyncRule,
    },
    /// Make a standby, which may still be starting, stream from another member.
    Follow {
        /// Where to stream from.
        upstream: Source,
    },
    /// Make a running standby stream from nobody, also after a restart. Done when it is
    /// [sealed](Report::sealed).
    Detach,
    /// Turn a sealed standby into the primary, keeping its whole log. Done when it accepts writes.
    Promote {
        /// In force from the first commit.
        sync: SyncRule,
        /// The least number for the new timeline: lower ones may be in use on unreachable members.
        timeline: Timeline,
    },
    /// Change what the primary's commits wait for. Done when no commit can pass by the old rule.
    SetSync(SyncRule),
    /// Stop, without acknowledging any waiting commit. Done when nothing can write any more, and
    /// the action that this interrupted can have no further effect.
    Stop(StopMode),
}
