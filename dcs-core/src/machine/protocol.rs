//! What the lock machine is told, what it asks for and what it reports.

use std::fmt;
use std::sync::Arc;

use crate::{
    Grant, Lease, LeaseRecord, Mono, Observation, Renewal, StoreError, Token, Version, WriteError,
};

/// What the caller wants of the lock.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// Only look. A term in progress is not renewed, and runs out.
    Watch,
    /// Take the lock when it is free, and keep it.
    Campaign,
    /// The leader's work has stopped: end the term and let a successor in at once.
    Release,
}

/// Pairs a reply with its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId(pub(super) u64);

/// A call that the driver must make. A new request replaces the one before it.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Request {
    /// To be quoted with the reply.
    pub id: CallId,
    /// The machine stops waiting then, and the driver should drop the call.
    pub give_up_at: Mono,
    /// The call.
    pub call: Call,
}

/// One method of `LeaderLock`, with its arguments.
#[derive(Clone, Debug, PartialEq)]
pub enum Call {
    /// Read the lock.
    Observe,
    /// Store the record with a new leader key.
    Acquire {
        /// The version to compare with.
        expected: Option<Version>,
        /// The record to store.
        record: LeaseRecord,
    },
    /// Extend the term.
    Renew {
        /// The version to compare with.
        expected: Version,
        /// The record to store.
        record: LeaseRecord,
        /// Whether a keep-alive is enough.
        renewal: Renewal,
    },
    /// Give the lock up.
    Release {
        /// The version to compare with.
        expected: Version,
        /// The record to store.
        record: LeaseRecord,
    },
}

/// The result of a [`Call`].
#[derive(Clone, Debug, PartialEq)]
pub enum Reply {
    /// Answers [`Call::Observe`].
    Observed(Result<Observation, StoreError>),
    /// Answers [`Call::Acquire`].
    Acquired(Result<Grant, WriteError>),
    /// Answers [`Call::Renew`].
    Renewed(Result<Version, WriteError>),
    /// Answers [`Call::Release`].
    Released(Result<(), WriteError>),
}

/// A term that this process holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tenure {
    /// The term's fencing token.
    pub token: Token,
    /// Its deadlines.
    pub lease: Lease,
}

/// Why a term ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Ending {
    /// No renewal was confirmed in time. The work has until [`Lease::kill_at`] to stop.
    Expired,
    /// The store shows another holder. The work must stop at once.
    Superseded {
        /// That holder's name.
        by: Arc<str>,
    },
    /// The caller gave the lock up.
    Released,
}

impl fmt::Display for Ending {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Expired => f.write_str("no renewal was confirmed in time"),
            Self::Superseded { by } => write!(f, "the store shows {by} as the holder"),
            Self::Released => f.write_str("the lock was released"),
        }
    }
}

/// Who holds the lock, as far as this process knows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LockState<'a> {
    /// The store has not been read lately.
    Unknown,
    /// This process, in a running term.
    Mine(Tenure),
    /// The store names this process, which has no running term. A campaign succeeds at once.
    Resumable,
    /// Another process, which may have our name.
    Held {
        /// Its name.
        name: &'a Arc<str>,
        /// Its token, unless it is a program that has none.
        token: Option<Token>,
    },
    /// The lock was deleted, and whoever held it may still be running.
    Draining,
    /// Nobody.
    Free,
}
