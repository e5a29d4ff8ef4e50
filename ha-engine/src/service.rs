//! The data service as the engine sees it: what it reports, and what it can be told to do.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::{Entry, Fields, Fork, LogEnd, Name, Position, Stamp, Timeline};

/// What a kind of service can do at all. The default is none of it.
///
/// ```
/// let abilities = ha_engine::Abilities::NONE.durable().synchronous();
/// assert!(abilities.durable && !abilities.checksums);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Abilities {
    /// Commits can wait for named standbys. Without it the synchronous modes are off.
    pub synchronous: bool,
    /// A crash loses nothing of the log. Only such data gets a [`Stamp`], and has to prove itself.
    pub durable: bool,
    /// It reports its [last entry](Report::last_entry), and can find earlier ones.
    pub checksums: bool,
}

impl Abilities {
    /// Asynchronous replication of a log that a crash may shorten.
    pub const NONE: Self = Self { synchronous: false, durable: false, checksums: false };

    /// Adds [`synchronous`](Self#structfield.synchronous).
    #[must_use]
    pub const fn synchronous(self) -> Self {
        Self { synchronous: true, ..self }
    }

    /// Adds [`durable`](Self#structfield.durable).
    #[must_use]
    pub const fn durable(self) -> Self {
        Self { durable: true, ..self }
    }

    /// Adds [`checksums`](Self#structfield.checksums).
    #[must_use]
    pub const fn checksums(self) -> Self {
        Self { checksums: true, ..self }
    }
}

/// What the service is doing.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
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
#[non_exhaustive]
pub struct Report {
    /// What it is doing.
    pub condition: Condition,
    /// What tells this cluster's data from another's, if the service has such a thing.
    pub identity: Option<Arc<str>>,
    /// [`Action::Bootstrap`] made the data and it has not been started since, so it may be replaced.
    pub unused: bool,
    /// The timeline of the last entry in its log; not a later one that it has merely heard of.
    pub timeline: Timeline,
    /// The end of the log on its disk, as far as known. It is never too high. A standby's or a
    /// stopped service's may be too low; a running primary's covers all that it has sent.
    pub position: Option<Position>,
    /// With [checksums](Abilities::checksums), the last whole entry on its disk, also while it is
    /// stopped or recovering. `None` only if the data cannot tell, as in a new copy.
    pub last_entry: Option<Entry>,
    /// It has found out by itself that its data holds entries which the log that it was sent lacks.
    pub diverged: bool,
    /// The highest timeline that it has heard of, if that is above its own. No promotion reuses it.
    pub heard_of: Timeline,
    /// The stamp that is stored with the data. `ha-runtime` fills this in.
    pub stamp: Option<Arc<Stamp>>,
    /// `position` is exact, and nothing is being received or acknowledged: after
    /// [`Action::Detach`], on a standby started without an upstream, or after a primary's clean stop.
    pub sealed: bool,
    /// How far a standby's readers can see.
    pub replayed: Option<Position>,
    /// How the log came to `timeline`, oldest first.
    pub history: Arc<[Fork]>,
    /// Whether [`Action::Rewind`] is allowed by the service's settings.
    pub can_rewind: bool,
    /// When they allow data that has diverged to be replaced by a clone.
    pub discard: Discard,
    /// The address that a standby is set to stream from.
    pub upstream: Option<Arc<str>>,
    /// Whether it really is streaming from there.
    pub streaming: bool,
    /// On a primary, the rule that commits are waiting by, read back from the live service.
    pub sync: SyncRule,
    /// On a primary, the standbys that have caught up and are streaming from it: one for each
    /// connection, also if two give the same name.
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
            last_entry: None,
            diverged: false,
            heard_of: Timeline::NONE,
            stamp: None,
            sealed: false,
            replayed: None,
            history: Arc::default(),
            can_rewind: false,
            discard: Discard::Never,
            upstream: None,
            streaming: false,
            sync: SyncRule::default(),
            replicas: Vec::new(),
            member_fields: Arc::default(),
            status_fields: Arc::default(),
        }
    }

    /// The timeline on which the entry that ends at `end` was written.
    pub(crate) fn timeline_at(&self, end: Position) -> Timeline {
        let passed = self.history.partition_point(|fork| fork.at < end);
        self.history.get(passed).map_or(self.timeline, |fork| fork.ended)
    }

    /// Whether two standbys stream under this name, so that a confirmation may be either's.
    pub(crate) fn is_name_shared(&self, name: &Name) -> bool {
        self.replicas.iter().filter(|it| it.name == *name).count() > 1
    }

    /// The timeline and position together.
    pub fn log_end(&self) -> Option<LogEnd> {
        self.position.map(|position| LogEnd { timeline: self.timeline, position })
    }
}

/// When diverged data may be deleted without an operator's order. The leader must answer first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Discard {
    /// The member waits for an operator.
    #[default]
    Never,
    /// Only after a rewind was tried.
    AfterFailedRewind,
    /// Also if no rewind is allowed, or none could help.
    WhenDiverged,
}

/// A standby as its primary sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Replica {
    /// Its member name.
    pub name: Name,
    /// How much of the log it has confirmed to be on its disk.
    pub flushed: Position,
}

impl Replica {
    /// The standby `name`, which has confirmed the log up to `flushed`.
    pub fn new(name: Name, flushed: Position) -> Self {
        Self { name, flushed }
    }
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
#[non_exhaustive]
pub struct Source {
    /// The member.
    pub name: Name,
    /// Its service's address, as it announced it.
    pub conn_url: Arc<str>,
}

impl Source {
    /// The service of the member `name`, at `conn_url`.
    pub fn new(name: impl Into<Name>, conn_url: impl Into<Arc<str>>) -> Self {
        Self { name: name.into(), conn_url: conn_url.into() }
    }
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
        /// The present data may be deleted: an operator asked, or it has diverged and
        /// [may be discarded](Report::discard).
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

impl Action {
    /// Whether it creates the data, or changes it otherwise than by running the service.
    pub(crate) fn makes_data(&self) -> bool {
        matches!(self, Self::Bootstrap | Self::Clone { .. } | Self::Rewind { .. })
    }
}
