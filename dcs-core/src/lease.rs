//! What a store holds for one lock: a leader key, and beside it the lease record.

use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::layout::MAX_VALUE_BYTES;
use crate::{Holder, StoreError, Token, Ttl, Version};

/// The persistent record of a lock's latest term. It outlives the leader key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct LeaseRecord {
    /// Whose term it is.
    #[serde(flatten)]
    pub holder: Holder,
    /// The term's token. The write that starts a term cannot know it and leaves it out; a backend
    /// that reads such a record fills in the revision of that write.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    /// How long a successor must wait, whatever its own setting.
    pub ttl: Ttl,
    /// Differs in each write and each retry, because some stores ignore a write that changes nothing.
    pub counter: u64,
    /// The holder has stopped, so nobody needs to wait.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub released: bool,
    /// Fields of a backend or of a newer version. They are carried over into the next write.
    #[serde(flatten)]
    pub extra: serde_json::Map<String, serde_json::Value>,
}

impl LeaseRecord {
    /// The first record of a term, before the store has given it a token.
    pub fn new(holder: Holder, ttl: Ttl) -> Self {
        Self { holder, token: None, ttl, counter: 0, released: false, extra: Default::default() }
    }

    /// The same record, in the term with `token`.
    #[must_use]
    pub fn with_token(self, token: Token) -> Self {
        Self { token: Some(token), ..self }
    }

    /// The same record, as a release writes it.
    #[must_use]
    pub fn into_released(self) -> Self {
        Self { released: true, ..self }
    }

    /// Reads the JSON stored at `key`, which is only named in the error.
    pub fn decode(key: &str, json: &[u8]) -> Result<Self, StoreError> {
        let malformed = |cause| StoreError::Malformed { key: key.into(), cause };
        if json.len() > MAX_VALUE_BYTES {
            return Err(malformed(format!("it has more than {MAX_VALUE_BYTES} bytes")));
        }
        serde_json::from_slice(json).map_err(|cause| malformed(cause.to_string()))
    }

    /// The JSON to store.
    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("a lease record has only string keys")
    }
}

/// The state of the leader key, the part of a lock that other tools read.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LeaderKey {
    /// There is none: released, expired or deleted.
    Absent,
    /// It belongs to the lease record, and every renewal rewrites that record.
    Written,
    /// It belongs to the lease record, and renewals may leave no trace but the store's countdown.
    KeptAlive {
        /// A lower bound on the time since the last keep-alive, taken after the record was read.
        idle: Duration,
    },
    /// It belongs to a program that keeps no lease record, such as Patroni or client-go.
    Foreign {
        /// The holder's name.
        name: Arc<str>,
        /// Set if that program's lock is free once its version has stood still for this long.
        /// Otherwise it is held until the store removes the key.
        ttl: Option<Duration>,
    },
}

/// One atomic read of a lock.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Observation {
    /// Changes when, and only when, the record or the key does. `None` if neither exists.
    pub version: Option<Version>,
    /// The lease record, with its token filled in.
    pub record: Option<LeaseRecord>,
    /// The leader key.
    pub key: LeaderKey,
}

impl Observation {
    /// What one read of the lock found.
    pub fn new(version: Option<Version>, record: Option<LeaseRecord>, key: LeaderKey) -> Self {
        Self { version, record, key }
    }
}

/// The result of acquiring a lock.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Grant {
    /// The lock's version after the write.
    pub version: Version,
    /// The term's token.
    pub token: Token,
}

impl Grant {
    /// The write left `version`, and began the term with `token`.
    pub fn new(version: Version, token: Token) -> Self {
        Self { version, token }
    }
}

/// What a renewal must leave behind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renewal {
    /// A store that reports [`LeaderKey::KeptAlive`] may restart its countdown and write nothing.
    MayBeSilent,
    /// The record must be rewritten, so that a takeover prepared meanwhile is refused.
    MustWrite,
}
