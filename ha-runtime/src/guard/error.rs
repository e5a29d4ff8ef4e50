//! Why a call to the guard failed.

use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// Why a call to the guard failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum GuardError {
    /// The system is not Linux.
    #[error(
        "this system lacks two fencing layers, the guard and its kernel backstop, which need \
         Linux: nothing would stop the service if the agent froze or died"
    )]
    Unsupported,
    /// Another agent holds the runtime directory.
    #[error("another agent is using {0}: stop it, or give each member its own runtime directory")]
    InUse(PathBuf),
    /// Others could reach the guard, which runs whatever it is told to.
    #[error("the runtime directory {0} must belong to this user and have mode 0700")]
    NotPrivate(PathBuf),
    /// The runtime directory or the socket in it cannot be used.
    #[error("cannot use the runtime directory {path}: {cause}")]
    Directory {
        /// The directory.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// The guard's program could not be started.
    #[error("cannot start the guard: {0}")]
    Start(io::Error),
    /// The program was started, but did not act as a guard.
    #[error("the guard did not start: `main` must call `ha_runtime::guard::run_if_guard()` first")]
    NoEntryPoint,
    /// The running guard comes from a release with another protocol.
    #[error(
        "the running guard speaks protocol {theirs} and this agent {ours}: stop the service, which \
         ends the guard, then start the agent"
    )]
    Incompatible {
        /// The guard's version.
        theirs: u16,
        /// This agent's version.
        ours: u16,
    },
    /// No answer came in time. The request may still take effect.
    #[error("the guard does not answer: it is frozen, or the host is overloaded")]
    Unresponsive,
    /// The guard died before it answered. The request may have taken effect.
    #[error("the guard died")]
    Died,
    /// The command and its environment are larger than any system would run.
    #[error("the command and its environment are too large")]
    TooLarge,
    /// The guard answered no.
    #[error(transparent)]
    Refused(#[from] Refusal),
}

/// Why the guard did not do what it was asked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[non_exhaustive]
pub enum Refusal {
    /// Nothing may start under a lease that has run out.
    #[error("the guard's deadline has passed: arm it with a new lease, or disarm it")]
    DeadlinePassed,
    /// A guard watches one service at a time.
    #[error("the guard already watches process {0}: stop that first")]
    Occupied(u32),
    /// There is no service to signal.
    #[error("the service is not running")]
    NoService,
    /// The process has ended, though another may have its pid.
    #[error("process {0} is gone")]
    Gone(u32),
    /// The system refused, for the reason given.
    #[error("{0}")]
    Failed(String),
    /// The guard comes from an older release.
    #[error("the running guard does not know this request: restart the service to replace it")]
    UnknownRequest,
}
