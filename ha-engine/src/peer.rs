//! What members ask each other.

use std::sync::Arc;

use dcs_core::{Token, Ttl};
use serde::{Deserialize, Serialize};

use crate::{LogEnd, Name};

/// A question from one member to another.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Question {
    /// How do you stand? Answered with [`Answer::Standing`], after a new look at the service.
    Status,
    /// I have won the lock: leave the old primary, and say where your log ends. Answered with
    /// [`Answer::Standing`], which is a vote if it is sealed.
    Vote {
        /// The winner.
        candidate: Name,
        /// Its term.
        token: Token,
    },
    /// I cannot renew the lock: promise not to race. Answered with [`Answer::Promise`] or
    /// [`Answer::NoPromise`].
    Failsafe {
        /// The primary.
        leader: Name,
        /// How long the promise must last. Patroni does not say.
        ttl: Option<Ttl>,
    },
}

/// The answer to a [`Question`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    /// How the member stands.
    Standing(Standing),
    /// The promise is made.
    Promise,
    /// The promise is refused.
    NoPromise(PromiseRefusal),
}

/// Why a member makes no failsafe promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PromiseRefusal {
    /// It holds the lock, may be about to, or runs a primary.
    #[error("this member leads, or may be about to")]
    Leading,
    /// It knows of a later term than the asker's.
    #[error("another member has won the lock since")]
    Superseded,
    /// Failsafe mode is off.
    #[error("failsafe mode is off")]
    ModeOff,
}

/// What an election needs to know of one member.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Standing {
    /// Where its log ends, if it knows.
    pub log: Option<LogEnd>,
    /// `log` is exact, and the member acknowledges nothing to any earlier leader.
    pub sealed: bool,
    /// It runs the primary and means to go on.
    pub leads: bool,
    /// Its service may be accepting writes.
    pub writable: bool,
    /// It has promised a primary not to race.
    pub promised: bool,
    /// What keeps it out of a race, whatever its log holds.
    pub unfit: Option<Unfit>,
    /// Its failover priority. Zero is `nofailover`.
    pub failover_priority: u32,
    /// Its priority as a synchronous standby. Zero if it cannot be one.
    pub sync_priority: u32,
}

impl Standing {
    /// A healthy, sealed standby with default tags.
    pub fn standby(log: LogEnd) -> Self {
        Self {
            log: Some(log),
            sealed: true,
            leads: false,
            writable: false,
            promised: false,
            unfit: None,
            failover_priority: 1,
            sync_priority: 1,
        }
    }
}

/// A member's own reason to stay out of a race.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
pub enum Unfit {
    /// Its service is not a running standby.
    #[error("its service is not running as a standby")]
    NotRunning,
    /// It cannot take the lock.
    #[error("it cannot reach the store")]
    NoStore,
    /// It could not be fenced.
    #[error("its guard or its required watchdog is unusable")]
    NoFencing,
    /// It gave up the lead, or failed to take it, within the last `ttl`.
    #[error("it has just given up the lock and lets others go first")]
    Abstaining,
    /// It may have promised a primary not to race.
    #[error("it may have promised the primary not to race")]
    HoldingOff,
    /// Its agent is shutting down.
    #[error("it is shutting down")]
    Leaving,
    /// A reason of a newer version.
    #[error("{0}")]
    #[serde(untagged)]
    Other(Arc<str>),
}
