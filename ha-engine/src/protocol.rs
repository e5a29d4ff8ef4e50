//! What the engine is told, and what it asks for.
//!
//! Each effect that has an [`Id`] is answered by at most one input that quotes it. The engine times
//! out everything but actions and stamps by itself, so an answer may be late or never come.

use std::sync::Arc;

use dcs_core::machine::{CallId, Reply, Request};
use dcs_core::{Holder, Lease, Mono, StoreError, Ttl, Version, WriteError};
use jiff::Timestamp;

use crate::records::{Cluster, Member, RecordValue};
use crate::{
    Abilities, Action, Activity, Answer, Config, Entry, LogEnd, Name, Question, Report, Stamp, Tags,
};

/// What an engine is made from.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Setup {
    /// The member's name, and its guard's nonce or else its process's.
    pub holder: Holder,
    /// Where other members reach this agent.
    pub api_url: Arc<str>,
    /// Where other members reach its service.
    pub conn_url: Arc<str>,
    /// Its tags.
    pub tags: Tags,
    /// What the service can do.
    pub abilities: Abilities,
    /// The settings until the store's have been read, and those to store if it has none.
    pub config: Config,
    /// Whether this member may create the cluster.
    pub may_bootstrap: bool,
    /// The lease that the guard was found armed with, after a restart of the agent.
    pub inherited_lease: Option<Lease>,
    /// A random number, new for each engine, from which it makes ids for data.
    pub seed: u64,
}

impl Setup {
    /// A member with no tags and no inherited lease, which may create a cluster with the default
    /// settings.
    pub fn new(
        holder: Holder,
        api_url: impl Into<Arc<str>>,
        conn_url: impl Into<Arc<str>>,
        abilities: Abilities,
        seed: u64,
    ) -> Self {
        Self {
            holder,
            api_url: api_url.into(),
            conn_url: conn_url.into(),
            tags: Tags::default(),
            abilities,
            config: crate::Settings::default().into(),
            may_bootstrap: true,
            inherited_lease: None,
            seed,
        }
    }
}

/// Pairs an answer with its request.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Id(pub u64);

/// What an operator can ask of one member. Requests to the cluster go through its records.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Command {
    /// Stop and start the service in its role. Finished when it runs again.
    Restart,
    /// Delete a standby's data and clone it again. Finished when that has begun. Nothing is deleted
    /// until the leader has answered, and the order lapses if the lock becomes free first.
    Reinitialize {
        /// Interrupt whatever it is doing.
        force: bool,
        /// Copy from the leader, whatever the tags say.
        from_leader: bool,
    },
    /// Stop the service, unless the cluster is paused, and give up the lock. Finished when the
    /// agent may exit.
    Shutdown,
}

/// Why a [`Command`] was not carried out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum CommandError {
    /// The member is doing something else.
    #[error("{0} already in progress")]
    Busy(&'static str),
    /// The leader's data is not for deleting.
    #[error("this member is the leader: switch over first")]
    IsLeader,
    /// There is nobody to copy from.
    #[error("the cluster has no running leader")]
    NoLeader,
    /// It was tried.
    #[error("{0}")]
    Failed(Arc<str>),
}

/// Something that happened.
#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "moved once; a box would only add an allocation")]
#[non_exhaustive]
pub enum Input {
    /// Only time has passed. Also the first input.
    Tick,
    /// The answer to [`Effect::Lock`].
    Lock(CallId, Reply),
    /// The watch on the lock woke, or was opened.
    LockChanged,
    /// The watch on the records and members woke, or was opened.
    ClusterChanged,
    /// The answer to [`Effect::Load`].
    Loaded {
        /// The request.
        id: Id,
        /// What was read.
        result: Result<Cluster, StoreError>,
        /// The wall clock now. It serves scheduled switchovers and the history's notes only.
        wall_clock: Timestamp,
    },
    /// The answer to [`Effect::Write`].
    Written(Id, Result<Version, WriteError>),
    /// The answer to [`Effect::Announce`].
    Announced(Id, Result<(), StoreError>),
    /// The service may have changed by itself: it exited, finished recovery or gained a standby.
    ServiceChanged,
    /// The answer to [`Effect::Probe`].
    Probed(Id, Report),
    /// The answer to [`Effect::Act`].
    Acted(Id, Result<(), Arc<str>>),
    /// The answer to [`Effect::Stamp`].
    Stamped(Id, Result<(), Arc<str>>),
    /// The answer to [`Effect::FindEntry`], or `None` if that part of the log is gone.
    FoundEntry(Id, Option<Entry>),
    /// The answer to [`Effect::Ask`], or `None` if the peer could not be reached or understood.
    Answered(Id, Option<Answer>),
    /// A peer asks. The driver chooses the id, and gets it back in [`Effect::Answer`].
    Asked(Id, Question),
    /// The guard confirms the [`Effect::Guard`] with this value.
    Guarded(Option<Lease>),
    /// The guard has died, or a request to it failed. The engine asks again.
    GuardLost,
    /// Whether every required fencing layer could be used. True until said otherwise.
    FencingUsable(bool),
    /// The member's tags were changed.
    Retagged(Tags),
    /// An operator asks. The driver chooses the id, and gets it back in [`Effect::Finish`].
    Command(Id, Command),
}

/// Something that the driver must do, without holding up the next input.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Make this call on the lock.
    Lock(Request),
    /// Read the cluster.
    Load {
        /// To be quoted in the answer.
        id: Id,
        /// When to drop the call.
        give_up_at: Mono,
    },
    /// Write one record by compare-and-swap.
    Write {
        /// To be quoted in the answer.
        id: Id,
        /// When to drop the call.
        give_up_at: Mono,
        /// What to store.
        value: RecordValue,
        /// The version to compare with.
        expected: Option<Version>,
    },
    /// Publish this member's entry.
    Announce {
        /// To be quoted in the answer.
        id: Id,
        /// When to drop the call.
        give_up_at: Mono,
        /// The entry.
        member: Arc<Member>,
        /// How long it should last.
        ttl: Ttl,
    },
    /// Look at the service. An earlier probe that is still running may be dropped.
    Probe(Id),
    /// Act on the service. Only a stop comes while another action runs, and it cancels that one.
    Act(Id, Action),
    /// Replace the stamp that is stored with the data, in one step and safe from a power cut. It
    /// comes only for a [durable](Abilities::durable) service, and never while data is being made.
    Stamp(Id, Arc<Stamp>),
    /// Find the entry that holds the last byte before this place in the service's log. It comes
    /// only for a service with [checksums](Abilities::checksums).
    FindEntry(Id, LogEnd),
    /// Ask a peer.
    Ask {
        /// To be quoted in the answer.
        id: Id,
        /// When to drop the call.
        give_up_at: Mono,
        /// The peer. An answer from any other member must not be passed on.
        name: Name,
        /// Its agent's address.
        api_url: Arc<str>,
        /// What to ask.
        question: Question,
    },
    /// Answer an [`Input::Asked`].
    Answer(Id, Answer),
    /// Arm the guard with this lease, or disarm it. These must reach it in order.
    Guard(Option<Lease>),
    /// Report how an [`Input::Command`] ended.
    Finish(Id, Result<(), CommandError>),
    /// The member is now doing this: worth one line in a log.
    Changed(Activity),
}
