//! What a member is doing and why, for logs, the API and tests alike.

use std::fmt;
use std::sync::Arc;

use dcs_core::{StoreError, Token};

use crate::eligibility::{Grounds, Reason, Unproven};
use crate::{Divergence, Name, Timeline};

/// What a member is doing. It changes only when there is something to tell.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Activity {
    /// Waiting for a first look at the store and the service.
    Starting,
    /// It cannot go on until something outside changes.
    Blocked(Obstacle),
    /// It has no data, and there is no leader to copy from.
    AwaitingLeader,
    /// Creating the cluster.
    Bootstrapping,
    /// Copying a member's data.
    Cloning(Name),
    /// Undoing the part of its log that the leader lacks.
    Rewinding(Name, Divergence),
    /// Starting its service read-only.
    StartingStandby,
    /// Waiting for this leader to confirm its log and to record its data, before it follows.
    Proving(Name),
    /// Set to follow this member, and not streaming from it.
    Connecting(Name),
    /// Streaming from this member.
    Following(Name),
    /// A standby whose leader is not ready yet, or that streams from nobody by its tag.
    StandingBy,
    /// The lock is free, and this member may not take it.
    Ineligible(Reason),
    /// The lock is free, and this member is asking its peers or trying to take it.
    Racing,
    /// It has the lock, and is collecting the final votes.
    CollectingVotes(Token),
    /// It has the lock and the votes.
    Promoting(Token, Grounds),
    /// It runs the primary under the lock.
    Leading(Token),
    /// It runs the primary on its standbys' promises.
    Failsafe,
    /// It was found running a primary, or is paused, and does not hold the lock.
    PrimaryWithoutLock,
    /// It has the lock, and is starting its primary.
    StartingPrimary,
    /// It has the lock and a sick primary, but nobody could take over.
    Ailing(Ailment),
    /// It is giving up the lead.
    Demoting(Demotion),
    /// Stopping its standby.
    Stopping,
    /// Its service is stopped, and the cluster is paused or the agent is leaving.
    Stopped,
}

/// What blocks a member.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Obstacle {
    /// The store cannot be read, or holds a malformed record.
    #[error(transparent)]
    Store(StoreError),
    /// The data is not this cluster's. It is left as it is.
    #[error(
        "the data belongs to another cluster: its identity is {found}, the cluster's is {expected}; \
         correct the data directory or the scope, or make this data the cluster's with accept-data"
    )]
    ForeignData {
        /// The data's identity.
        found: Arc<str>,
        /// The cluster's.
        expected: Arc<str>,
    },
    /// The log has left the leader's, and rewinding is off.
    #[error("{0}, and rewinding is off; turn it on or reinitialize this member")]
    Diverged(Divergence),
    /// The log is on a later timeline than the leader's, so it may hold what the leader has lost.
    #[error(
        "its timeline {0} is later than the leader's; save its data, then reinitialize this member"
    )]
    AheadOfLeader(Timeline),
    /// The data is so old, as a restored backup may be, that the leader cannot send what follows it.
    #[error("{0} no longer has the log that this member needs next; reinitialize this member")]
    LogGone(Name),
    /// The data is not shown to be the cluster's, and nothing that is allowed would make it so.
    #[error(
        "{0}; save whatever only it holds and reinitialize this member, or make its data the \
         cluster's with accept-data"
    )]
    Unproven(Unproven),
    /// The store has older records than this member has seen, or none.
    #[error(
        "the store has lost records that this member has seen, or is another store; check its \
         address and the scope, start every member, or choose the cluster's data with accept-data"
    )]
    StoreBehind,
    /// Another agent, at this address, answers to the member's name. This one stays out for good.
    #[error("another agent already has this member's name, at {0}; give each a name of its own")]
    NameTaken(Arc<str>),
    /// The service is not working.
    #[error("the service is failing: {0}")]
    Failing(Arc<str>),
    /// An action failed, and will be tried again.
    #[error("{action} failed: {cause}")]
    ActionFailed {
        /// Which.
        action: &'static str,
        /// Why.
        cause: Arc<str>,
    },
}

/// What is wrong with a primary that still has its lock.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Ailment {
    /// It has not been seen working for 1.5 x `ttl`.
    #[error("the primary is not working: {0}")]
    Unresponsive(Arc<str>),
    /// It crashed, and is not to be restarted in place.
    #[error("the primary crashed")]
    Crashed,
    /// It crashed three times within 6 x `ttl`.
    #[error("the primary keeps crashing")]
    CrashLoop,
    /// It could not be started.
    #[error("the primary failed to start: {0}")]
    StartFailed(Arc<str>),
    /// It has been starting for longer than `primary_start_timeout`.
    #[error("the primary took longer than primary_start_timeout to start")]
    SlowStart,
}

/// Why a member gives up the lead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Demotion {
    /// Neither a renewal nor a round of promises came in time.
    #[error("the lease ran out")]
    LeaseExpired,
    /// Another process holds the lock, or was promoted since.
    #[error("{0} has taken over")]
    Superseded(Name),
    /// An operator asked.
    #[error("handing over to {0}")]
    Switchover(Name),
    /// It gives way to a healthy standby.
    #[error(transparent)]
    Ailing(Ailment),
    /// The promotion or the bootstrap failed.
    #[error("it could not become the primary: {0}")]
    TakeoverFailed(Arc<str>),
    /// The guard cannot be armed.
    #[error("it could not be fenced")]
    NoFencing,
    /// The service is no longer a primary, by someone else's doing.
    #[error("the service is no longer a primary")]
    NotPrimary,
    /// The primary's data is not shown to be the cluster's.
    #[error(transparent)]
    Unproven(Unproven),
    /// The primary stopped, and may come back only by an election, on a new timeline.
    #[error("the primary stopped, and not every member can confirm that it has lost nothing")]
    Unconfirmed,
    /// An operator has accepted the data of a primary that this agent did not start.
    #[error("its data was accepted, and is to be promoted on a new timeline")]
    Accepted,
    /// The agent is shutting down.
    #[error("the agent is shutting down")]
    Shutdown,
}

impl Activity {
    /// A short fixed name for the kind of activity, for metrics and counts.
    pub fn label(&self) -> &'static str {
        match self {
            Self::Starting => "starting",
            Self::Blocked(_) => "blocked",
            Self::AwaitingLeader => "awaiting_leader",
            Self::Bootstrapping => "bootstrapping",
            Self::Cloning(_) => "cloning",
            Self::Rewinding(..) => "rewinding",
            Self::StartingStandby => "starting_standby",
            Self::Proving(_) => "proving",
            Self::Connecting(_) => "connecting",
            Self::Following(_) => "following",
            Self::StandingBy => "standing_by",
            Self::Ineligible(_) => "ineligible",
            Self::Racing => "racing",
            Self::CollectingVotes(_) => "collecting_votes",
            Self::Promoting(..) => "promoting",
            Self::Leading(_) => "leading",
            Self::Failsafe => "failsafe",
            Self::PrimaryWithoutLock => "primary_without_lock",
            Self::StartingPrimary => "starting_primary",
            Self::Ailing(_) => "ailing",
            Self::Demoting(_) => "demoting",
            Self::Stopping => "stopping",
            Self::Stopped => "stopped",
        }
    }
}

impl fmt::Display for Activity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Starting => f.write_str("looking at the store and the service"),
            Self::Blocked(obstacle) => write!(f, "blocked: {obstacle}"),
            Self::AwaitingLeader => f.write_str("waiting for a leader to copy from"),
            Self::Bootstrapping => f.write_str("creating the cluster"),
            Self::Cloning(source) => write!(f, "cloning from {source}"),
            Self::Rewinding(source, why) => write!(f, "rewinding to {source}: {why}"),
            Self::StartingStandby => f.write_str("starting as a standby"),
            Self::Proving(leader) => {
                write!(f, "waiting for {leader} to confirm this member's data")
            }
            Self::Connecting(upstream) => write!(f, "following {upstream}, not streaming yet"),
            Self::Following(upstream) => write!(f, "streaming from {upstream}"),
            Self::StandingBy => f.write_str("standing by, with nobody to stream from"),
            Self::Ineligible(reason @ (Reason::Unproven(_) | Reason::StoreBehind(_))) => {
                write!(f, "staying out of the race: {reason}; {}", reason.remedy())
            }
            Self::Ineligible(reason) => write!(f, "staying out of the race: {reason}"),
            Self::Racing => f.write_str("racing for the free lock"),
            Self::CollectingVotes(token) => write!(f, "won the lock with token {token}"),
            Self::Promoting(_, grounds) => write!(f, "promoting: {grounds}"),
            Self::Leading(token) => write!(f, "leading with token {token}"),
            Self::Failsafe => f.write_str("leading on every member's failsafe promise"),
            Self::PrimaryWithoutLock => f.write_str("running a primary without the lock"),
            Self::StartingPrimary => f.write_str("starting the primary"),
            Self::Ailing(ailment) => write!(f, "{ailment}, and no standby can take over"),
            Self::Demoting(why) => write!(f, "demoting: {why}"),
            Self::Stopping => f.write_str("stopping the standby"),
            Self::Stopped => f.write_str("leaving the service stopped"),
        }
    }
}
