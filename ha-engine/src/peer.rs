//! What members ask each other.

use std::sync::Arc;

use dcs_core::{Nonce, Token, Ttl, bug};
use serde::{Deserialize, Serialize};

use crate::eligibility::Unproven;
use crate::records::{Claim, Serial};
use crate::{DataId, Fork, Landmark, LogEnd, Name};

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
    /// I am about to follow you: does your log hold my last entry? Answered with
    /// [`Answer::Holds`], or, by a member that cannot say, with [`Answer::Standing`].
    Holds(Landmark),
}

/// The answer to a [`Question`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly every answer is the large one")]
pub enum Answer {
    /// How the member stands.
    Standing(Standing),
    /// The promise is made.
    Promise,
    /// The promise is refused.
    NoPromise(PromiseRefusal),
    /// Whether it does, or `None` if that part of its log is gone.
    Holds(Option<bool>),
}

/// Why a member makes no failsafe promise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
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
#[non_exhaustive]
pub struct Standing {
    /// Where its log ends, if it knows and its data is not [unproven](Self::unproven).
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

    // Patroni's members, and those of release 0.1, say none of the following.
    /// Tells its agent from another with the same name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub nonce: Option<Nonce>,
    /// The address of its agent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_url: Option<Arc<str>>,
    /// The id of its data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data_id: Option<DataId>,
    /// Where the timeline of its log began.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fork: Option<Fork>,
    /// Its last entry, even if its data is unproven.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub landmark: Option<Landmark>,
    /// What it knows against its own data.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unproven: Option<Unproven>,
    /// Set if its agent has lost sight of its data since a leader last confirmed it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub caution: Option<Caution>,
    /// How new the latest records were that it has seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub serial: Option<Serial>,
    /// The claim in those records, if the store that it reads has older ones or none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub remembered: Option<Arc<Claim>>,
}

/// Whom to hear before trusting a last primary whose disk may have been put back. Only a member
/// that is ahead of it can show that.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Caution {
    /// Its voters, even if they are silent: it has just started, and they may be about to.
    AwaitVoters,
    /// Everyone whose answer is on its way.
    #[serde(other)]
    AwaitAnswers,
}

impl Standing {
    /// A healthy, sealed standby with default tags.
    pub fn standby(log: LogEnd) -> Self {
        Self { log: Some(log), sealed: true, unfit: None, ..Self::unfit(Unfit::NotRunning) }
    }

    /// Whether it says that the primary of `claim` has stopped, and is the one to know. A namesake
    /// on another host, even with a copy of the same disk, cannot speak for that primary.
    pub(crate) fn vouches_for_stop(&self, claim: Option<&Claim>) -> bool {
        let addresses = claim.and_then(|claim| claim.api_url.as_ref()).zip(self.api_url.as_ref());
        bug!("namesake-speaks-for-the-primary", let addresses = None);
        !self.leads && !self.writable && addresses.is_none_or(|(claimed, own)| claimed == own)
    }

    /// A member with default tags that tells nothing but why it stays out of the race.
    pub fn unfit(why: Unfit) -> Self {
        Self {
            log: None,
            sealed: false,
            leads: false,
            writable: false,
            promised: false,
            unfit: Some(why),
            failover_priority: 1,
            sync_priority: 1,
            nonce: None,
            api_url: None,
            data_id: None,
            fork: None,
            landmark: None,
            unproven: None,
            caution: None,
            serial: None,
            remembered: None,
        }
    }
}

/// A member's own reason to stay out of a race.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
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
    /// It has yet to compare its log with what the last leader published.
    #[error("it is still checking its data")]
    Checking,
    /// Another agent has its name.
    #[error("another agent has its name")]
    NameTaken,
    /// A reason of a newer version.
    #[error("{0}")]
    #[serde(untagged)]
    Other(Arc<str>),
}
