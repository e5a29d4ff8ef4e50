//! The ways in which a run can fail.

use std::fmt;
use std::time::Duration;

use dcs_core::Token;

use crate::{Member, Timeline};

/// A broken promise.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Violation {
    /// Two members have the right to lead at once.
    #[error("two holders: {0} got a lease while that of {1} was running")]
    TwoHolders(Member, Member),
    /// A term's token does not exceed the one before.
    #[error("token fell: {0} began a term with token {1} after one with token {2}")]
    TokenFell(Member, Token, Token),
    /// Two services accept writes at once.
    #[error("two writers: {0} and {1} both accept writes")]
    TwoWriters(Member, Member),
    /// A primary lacks a commit that was acknowledged in a synchronous mode.
    #[error("lost commit: the primary {0} lacks {1} acknowledged bytes")]
    LostCommit(Member, u64),
    /// In strict mode, a commit was acknowledged that no standby has.
    #[error("unreplicated commit: {0} acknowledged one on its own in strict mode")]
    UnreplicatedCommit(Member),
    /// An agent deleted data that it had no leave to.
    #[error("deleted data: {0} discarded its data {1}")]
    Deleted(Member, &'static str),
    /// Two promotions started a timeline with one number.
    #[error("timeline reused: {0} was promoted to timeline {1}, which exists already")]
    TimelineReused(Member, ha_engine::Timeline),
    /// Faults have stopped, a member is eligible, and there is no primary.
    #[error("no primary: none 3 x ttl after the last fault, although {0} is eligible")]
    NoPrimary(Member),
    /// Faults have stopped, and a member has not come to rest.
    #[error("not settled: {0} {1}")]
    NotSettled(Member, &'static str),
    /// An engine asked for something that its protocol rules out, or spins.
    #[error("protocol broken: {0} {1}")]
    Protocol(Member, &'static str),
    /// The code under test panicked.
    #[error("panic: {0}")]
    Panic(String),
    /// What a script waited for did not happen in time.
    #[error("timed out waiting for {0}")]
    TimedOut(String),
    /// What a script required throughout stopped being true.
    #[error("no longer true: {0}")]
    Interrupted(String),
}

/// A violation and what led to it. `Debug` prints it for people, so a test can simply return it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Failure {
    /// What went wrong.
    pub violation: Violation,
    /// When, from the start of the run.
    pub at: Duration,
    /// What had happened, if it was recorded.
    pub timeline: Timeline,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "at {:.3} s, {}", self.at.as_secs_f64(), self.violation)
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{}{self}", self.timeline)
    }
}

impl std::error::Error for Failure {}
