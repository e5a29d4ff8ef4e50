//! The answers that the eligibility rules give, each with its evidence.

use std::fmt;

use dcs_core::StoreError;

use super::Unproven;
use crate::{LogEnd, Name, Timeline, Unfit};

/// Whether a member may be promoted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// It may.
    Eligible(Grounds),
    /// It may not.
    Ineligible(Reason),
    /// That depends on this member's answer, which has not come yet.
    Undecided(Name),
}

/// Why a member may be promoted.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Grounds {
    /// It was the last primary, or holds all of that one's sealed log.
    WholeLog,
    /// It and enough of the sync set that are not ahead of it cover every acknowledged commit.
    Quorum {
        /// How many of the set, itself included, are not ahead of it.
        votes: usize,
        /// How many it takes.
        needed: usize,
    },
    /// Replication is asynchronous, and it is within the lag limit.
    WithinLag {
        /// The bytes that it lacks of the leader's last published position.
        lag: u64,
    },
    /// An operator's failover sets aside this reason, and accepts the loss.
    Forced(Box<Reason>),
    /// The store has lost its records, and no member that anyone remembers has more of the log.
    EveryMember,
    /// An operator has declared its data to be the cluster's.
    Accepted,
}

impl Verdict {
    /// A short fixed name for the rule that decided it, for programs.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Undecided(_) => "undecided",
            Self::Ineligible(reason) => reason.label(),
            Self::Eligible(Grounds::WholeLog) => "whole_log",
            Self::Eligible(Grounds::Quorum { .. }) => "quorum",
            Self::Eligible(Grounds::WithinLag { .. }) => "within_lag",
            Self::Eligible(Grounds::Forced(_)) => "forced",
            Self::Eligible(Grounds::EveryMember) => "every_member",
            Self::Eligible(Grounds::Accepted) => "accepted",
        }
    }
}

impl Grounds {
    /// Whether the member is shown to hold every acknowledged commit.
    pub fn is_proven(&self) -> bool {
        matches!(self, Self::WholeLog | Self::Quorum { .. } | Self::EveryMember)
    }
}

/// Why a member may not be promoted.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Reason {
    /// It did not answer.
    #[error("it cannot be reached")]
    Unreachable,
    /// It says so itself.
    #[error(transparent)]
    Unfit(Unfit),
    /// Its tags say so.
    #[error("it is tagged nofailover")]
    NoFailover,
    /// The cluster is paused, and no request names it.
    #[error("the cluster is paused")]
    Paused,
    /// A record that the rules need is malformed.
    #[error(transparent)]
    BadRecord(StoreError),
    /// A primary is running, or has a promise from this member.
    #[error("{0} reports that a primary is still running")]
    PrimaryAlive(Name),
    /// The last primary would not have asked it for a promise.
    #[error(
        "it is not in the failsafe record, so the last primary may be running without its promise"
    )]
    NotInFailsafe,
    /// The last primary is silent, and this lock's expiry has not stopped it.
    #[error(
        "{0} may still be running: it was last heard from in a pause, or before the store lost its \
         records"
    )]
    PrimaryUnguarded(Name),
    /// Its data is not shown to be the cluster's, or to be all that it once was.
    #[error(transparent)]
    Unproven(Unproven),
    /// The store has lost records, and this member of the cluster has not been heard through it.
    #[error("the store has lost records that members have seen, and {0} has not joined it")]
    StoreBehind(Name),
    /// An operator has accepted this other member's data, and the request still stands.
    #[error("an operator has accepted the data of {0}")]
    OtherAccepted(Name),
    /// It lacks too much.
    #[error("it is {lag} bytes behind, and maximum_lag_on_failover is {limit}")]
    Lagging {
        /// The bytes that it lacks of the leader's last published position.
        lag: u64,
        /// The most allowed.
        limit: u64,
    },
    /// It has not followed the last promotion.
    #[error("it is on timeline {own}, and the cluster on {cluster}")]
    OldTimeline {
        /// Its timeline.
        own: Timeline,
        /// The cluster's.
        cluster: Timeline,
    },
    /// Commits did not wait for it.
    #[error("it is not a synchronous standby of {leader}")]
    NotInSyncSet {
        /// The primary whose commits it may lack.
        leader: Name,
    },
    /// Too few of the sync set vouch for it.
    #[error(
        "only {votes} of the {needed} members needed vouch that it holds every acknowledged commit"
    )]
    TooFewVotes {
        /// How many of the set, itself included, are known not to be ahead of it.
        votes: usize,
        /// How many it takes.
        needed: usize,
    },
    /// It needs the vote of a member that has been restarted, while this other member has more.
    #[error("{0} has more of the log, and a voter that was restarted may have lost just that")]
    Contested(Name),
    /// An eligible member has more of the log.
    #[error("{member} is ahead, at {log}")]
    Behind {
        /// That member.
        member: Name,
        /// Where its log ends.
        log: LogEnd,
    },
    /// An eligible member is level and has a higher priority, or was named by an operator.
    #[error("{0} goes first")]
    Outranked(Name),
}

impl Reason {
    /// A short fixed name for the rule, for programs.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Unreachable => "unreachable",
            Self::Unfit(_) => "unfit",
            Self::NoFailover => "nofailover",
            Self::Paused => "paused",
            Self::BadRecord(_) => "bad_record",
            Self::PrimaryAlive(_) => "primary_alive",
            Self::NotInFailsafe => "not_in_failsafe",
            Self::PrimaryUnguarded(_) => "primary_unguarded",
            Self::Unproven(_) => "unproven",
            Self::StoreBehind(_) => "store_behind",
            Self::OtherAccepted(_) => "other_accepted",
            Self::Lagging { .. } => "lagging",
            Self::OldTimeline { .. } => "old_timeline",
            Self::NotInSyncSet { .. } => "not_in_sync_set",
            Self::TooFewVotes { .. } => "too_few_votes",
            Self::Contested(_) => "contested",
            Self::Behind { .. } => "behind",
            Self::Outranked(_) => "outranked",
        }
    }

    /// Whether an operator's failover sets this reason aside, at the risk of losing commits.
    pub fn is_waived_by_failover(&self) -> bool {
        matches!(
            self,
            Self::Lagging { .. }
                | Self::OldTimeline { .. }
                | Self::NotInSyncSet { .. }
                | Self::TooFewVotes { .. }
                | Self::Contested(_)
                | Self::Behind { .. }
                | Self::Outranked(_)
        ) || matches!(self, Self::Unproven(why) if !why.is_foreign())
    }

    /// What an operator can do about it.
    pub fn remedy(&self) -> &'static str {
        match self {
            Self::Behind { .. } | Self::Outranked(_) => "none needed: another member comes first",
            Self::Unproven(Unproven::Disputed { .. }) => {
                "find out which of the two is right, and name it with accept-data"
            }
            Self::Unproven(why) if why.is_foreign() => {
                "let it rejoin under another leader, or make its data the cluster's with accept-data"
            }
            Self::Unproven(_) => {
                "start the other members; if none of them is promoted, fail over to the member that \
                 explain shows to lose least, or use accept-data"
            }
            Self::StoreBehind(_) => {
                "check the store's address and the scope, start every member, or choose the \
                 cluster's data with accept-data"
            }
            Self::OtherAccepted(_) => "start that member, or run accept-data --cancel",
            _ if self.is_waived_by_failover() => {
                "start any member that is down, or accept the loss with a failover to this member, or \
                 failing that with accept-data"
            }
            Self::NotInFailsafe | Self::PrimaryUnguarded(_) => {
                "bring the old primary back, or make sure that it is down and say so with --old-primary-is-down"
            }
            Self::NoFailover => "remove the tag and reload the member",
            Self::Paused => "resume the cluster, or name this member in a failover",
            Self::BadRecord(_) => "repair or delete the record",
            Self::PrimaryAlive(_) => "switch over, or restore the primary's way to the store",
            _ => "see that member's log",
        }
    }
}

impl fmt::Display for Grounds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::WholeLog => f.write_str("it holds the last primary's whole log"),
            Self::Quorum { votes, needed } => {
                write!(f, "it holds every acknowledged commit, by {votes} of {needed} votes needed")
            }
            Self::WithinLag { lag } => write!(f, "it is within the lag limit, {lag} bytes behind"),
            Self::EveryMember => {
                f.write_str("every member has answered, and none has more of the log")
            }
            Self::Accepted => f.write_str("an operator has accepted its data as the cluster's"),
            Self::Forced(reason) => write!(f, "an operator named it, although {reason}"),
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Eligible(grounds) => write!(f, "eligible: {grounds}"),
            Self::Ineligible(reason) => write!(f, "not eligible: {reason}"),
            Self::Undecided(member) => write!(f, "undecided: waiting for {member}"),
        }
    }
}
