//! What can go wrong, and what operators do.

use std::time::Duration;

use dcs_core::Ttl;
use ha_engine::SyncMode;

use crate::{Member, Members};

/// Something that befalls a member, and lasts until it is healed unless it says "once".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// Its calls to the store vanish. On everyone, this is an outage.
    StoreCut,
    /// The store answers it with errors at once.
    StoreErrors,
    /// Its calls are applied, and the replies lost.
    StoreLosesReplies,
    /// A third of its calls, replies and wake-ups are lost.
    StoreLossy,
    /// Each call and each reply takes up to this share of `ttl`, in percent.
    StoreSlow(u8),
    /// Each reply takes this share of `ttl`, in percent, while its calls arrive at once.
    SlowReplies(u8),
    /// Its writes land up to twice the `ttl` after they were sent.
    LateWrites,
    /// Its writes wait on the way, and land when this is healed.
    HeldWrites,
    /// Its reads of the lock are up to `ttl` old.
    StaleReads,
    /// Once: its open watches stay open and never wake again.
    SilentWatches,
    /// Once: the store drops its entry and its leader key early.
    KeysDropped,
    /// The store never expires its keys.
    KeysLinger,
    /// Once: the store restarts the countdown of its keys, as etcd does at its own elections.
    CountdownRestarts,

    /// It reaches neither the store nor any member.
    Isolated,
    /// It and these members cannot reach each other.
    Partition(Members),
    /// What it sends to these members is lost.
    Mute(Members),
    /// What these members send to it is lost.
    Deaf(Members),
    /// Its agent's messages to and from peers take up to `ttl`, and some are lost.
    SlowPeers,
    /// Its agent and the others' cannot talk, while replication goes on.
    ApiCut,
    /// Replication to and from it hangs, while the agents can talk.
    ReplicationCut,
    /// It receives the log at a quarter of the rate at which it is written.
    SlowReplica,

    /// Its clock runs fast or slow by so many thousandths, up to 24.
    ClockDrift(i8),
    /// Its virtual machine is paused: clock, guard and all.
    VmPaused,
    /// Its host is off.
    PowerOff,
    /// Its host is off, and comes back with an empty disk.
    DiskLost,

    /// Its agent is dead, and is started again when this is healed.
    AgentKilled,
    /// Its agent is stopped, while its clock runs.
    AgentFrozen,
    /// Its agent is asked to shut down, and is started again when this is healed.
    Leaves,
    /// Once: its guard is killed, and takes the service with it.
    GuardKilled,
    /// Its guard is stopped, which leaves the kernel's backstop.
    GuardFrozen,
    /// A required fencing layer is unusable.
    NoFencing,

    /// Once: its service crashes.
    ServiceCrash,
    /// Its service crashes now, and soon after each start.
    CrashLoop,
    /// The running service takes no new client, while those it has go on committing.
    ServiceFrozen,
    /// Its disk hangs, and so do probes, starts and clean stops. Replication connections stay open.
    DiskHung,
    /// Its disk is full: nothing commits, and nothing starts.
    DiskFull,
    /// Its service works, and takes up to this share of `ttl`, in percent, to answer a probe.
    Busy(u8),
    /// Actions on its service take up to 1.5 x `ttl`.
    SlowActions,
    /// Half of the actions on its service fail, having taken effect or not, or yet to.
    FailingActions,
    /// Actions other than stops begin, and take effect only when this is healed.
    HeldActions,

    /// Its host is off, and comes back with its disk as it was so many tenths of `ttl` ago.
    DiskRestored(u8),
    /// Once: its service is killed and its disk put back likewise, under the running agent.
    DiskSwapped(u8),
    /// Once: someone promotes its standby, and writes to it.
    PromotedByHand,
    /// Someone stops its service, starts it as a primary on the same timeline, and writes to it.
    /// Without checksums this applies only to data that its agent knows as another's standby.
    StartedWritable,
    /// Once: the same, and then starts it as a standby again, all unseen by any agent. It applies
    /// only to a service with checksums whose agent is down.
    ForkedUnseen,
    /// Another host runs under its name, with an empty disk.
    Twin,
    /// The same, with a copy of its disk.
    CopiedTwin,
    /// Its address for the store leads to another, which started out empty.
    WrongStore,
}

impl Fault {
    /// Whether there is nothing to heal.
    pub(crate) fn is_momentary(self) -> bool {
        matches!(
            self,
            Self::SilentWatches
                | Self::KeysDropped
                | Self::CountdownRestarts
                | Self::GuardKilled
                | Self::ServiceCrash
                | Self::DiskSwapped(_)
                | Self::PromotedByHand
                | Self::ForkedUnseen
        )
    }
}

/// Something that an operator or the clients do. One that does not apply just then does nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Operation {
    /// Asks the primary to hand over.
    Switchover {
        /// To whom, if not to the best.
        to: Option<Member>,
        /// How long from now, if not at once.
        after: Option<Duration>,
    },
    /// Asks for this member to be promoted, accepting the loss of what it lacks.
    Failover(Member),
    /// The same, vouching that the old primary is down. It applies only if that one's host is off,
    /// and the operator withdraws it before that host is started again.
    FailoverVouched(Member),
    /// Withdraws a switchover or failover.
    CancelRequest,
    /// Pauses the cluster.
    Pause,
    /// Resumes it.
    Resume,
    /// Sets `ttl`.
    SetTtl(Ttl),
    /// Sets `synchronous_mode`.
    SetSyncMode(SyncMode),
    /// Sets `synchronous_mode_strict`.
    SetStrict(bool),
    /// Sets `synchronous_node_count`.
    SetSyncCount(usize),
    /// Sets `failsafe_mode`.
    SetFailsafe(bool),
    /// Makes the `config` record malformed. No random plan does this. An agent that starts meanwhile
    /// has only the blueprint's settings, whatever has been set since.
    SpoilConfig,
    /// Puts the last good `config` record back.
    RepairConfig,
    /// Sets a member's `failover_priority`.
    SetFailoverPriority(Member, u32),
    /// Sets a member's `sync_priority`.
    SetSyncPriority(Member, u32),
    /// Restarts a member's service.
    Restart(Member),
    /// Has a member delete its data and clone again.
    Reinitialize(Member),
    /// Clears the primary's sync rule behind the engine's back. No random plan does this, because
    /// nothing protects the commits that pass before the engine notices.
    ClearSyncRule,
    /// Adds a member without data.
    Join,
    /// Deletes the leader key and the lease record. It applies only if every agent has had time to
    /// see them, because the lock promises nothing to one that has not.
    DeleteLock,
    /// Replaces the store with an empty one. It applies only if every running agent remembers the
    /// cluster, and one that does not is not started meanwhile: to that one the cluster is new.
    EmptyStore,
    /// Likewise puts the store back to so many tenths of `ttl` ago, all but `config` and `failover`.
    RestoreStore(u8),
    /// Declares a member's data to be the cluster's, vouching for the old primary if its host is off.
    AcceptData(Member),
    /// The clients write so many bytes a second from now on.
    Traffic(u64),
}

/// The name of an enum's variant, without its fields.
pub(crate) fn variant_name(value: &impl std::fmt::Debug) -> String {
    let mut name = format!("{value:?}");
    name.truncate(name.find(['(', ' ']).unwrap_or(name.len()));
    name
}
