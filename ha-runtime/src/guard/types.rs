//! What the guard knows and reports.

use std::fmt;

use dcs_core::Lease;
use serde::{Deserialize, Serialize};

use super::{GuardError, platform};

/// A signal for a service's main process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Signal {
    /// `SIGHUP`.
    Hup,
    /// `SIGINT`.
    Int,
    /// `SIGQUIT`.
    Quit,
    /// `SIGKILL`.
    Kill,
    /// `SIGUSR1`.
    Usr1,
    /// `SIGUSR2`.
    Usr2,
    /// `SIGTERM`.
    Term,
}

/// One process, told apart by its start time from any later one that gets the same pid.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct ProcessId {
    pub(super) pid: u32,
    /// Clock ticks since boot.
    pub(super) started: u64,
}

impl ProcessId {
    /// The process that has this pid now.
    ///
    /// A pid from a file may be stale: take its identity first, then check that it is your
    /// service, then [adopt](super::Guard::adopt) it.
    pub fn of(pid: u32) -> Result<Self, GuardError> {
        platform::identify(pid)
    }

    /// Its pid.
    pub fn pid(self) -> u32 {
        self.pid
    }
}

/// The service under guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Service {
    /// Its main process.
    pub process: ProcessId,
    /// Something else started it, so it does not go down with the guard.
    pub adopted: bool,
}

/// How a service ended. None of its processes is left.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Exit {
    /// The pid that its main process had.
    pub pid: u32,
    /// The main process's exit code. Unknown for an adopted service.
    pub code: Option<i32>,
    /// The signal that ended the main process. Unknown for an adopted service.
    pub signal: Option<i32>,
    /// The guard stopped it because a deadline passed.
    pub fenced: bool,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "process {} ", self.pid)?;
        match (self.fenced, self.code, self.signal) {
            (true, ..) => write!(f, "was fenced"),
            (_, Some(code), _) => write!(f, "exited with code {code}"),
            (_, _, Some(signal)) => write!(f, "was ended by signal {signal}"),
            _ => write!(f, "ended"),
        }
    }
}

/// Something that happened without being asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Event {
    /// A deadline passed and the guard began to stop the service. [`Event::Exited`] follows.
    Fenced,
    /// The service and all its descendants are gone.
    Exited(Exit),
    /// The guard died. The client starts another with the same nonce and lease, which guards an
    /// adopted service again, and sees to it that a spawned one ends.
    GuardDied,
}

/// The guard's state, as it last reported it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Status {
    /// The lease that it is armed with, which may have run out.
    pub lease: Option<Lease>,
    /// The service, for as long as any of its processes is left.
    pub service: Option<Service>,
    /// How the previous service ended, even if no agent was attached then.
    pub last_exit: Option<Exit>,
    /// The guard's own pid. `None` from its death until another runs.
    pub guard_pid: Option<u32>,
}

/// The fencing layers that stand behind the agent. The default has none.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Layers {
    /// The service is stopped even if the agent is frozen or dead.
    pub guard: bool,
    /// It is stopped even if the guard is frozen too. Never so for an adopted service.
    pub backstop: bool,
}
