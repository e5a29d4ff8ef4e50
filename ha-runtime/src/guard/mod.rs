//! A tiny separate process that stops a service when its lease runs out, even if the agent that
//! should have done so is frozen, wedged or dead.
//!
//! The guard is your own binary, started again: call [`run_if_guard`] first in `main`. It holds
//! the deadlines of one [`Lease`](dcs_core::Lease) and watches one service, with all the
//! processes that descend from it.
//!
//! | When | What |
//! |---|---|
//! | `fence_at` | The service's main process gets the stop signal. |
//! | By `kill_at` | Every process of the service gets `SIGKILL`. |
//! | `backstop_at` | If the guard has not done that, the kernel kills it, and sends the stop signal to a service that it started. |
//!
//! ```no_run
//! use ha_runtime::guard::{self, Guard, GuardConfig, GuardError, ServiceCommand, Signal};
//!
//! fn main() {
//!     guard::run_if_guard();
//!     // Only now parse arguments and start the runtime.
//! }
//!
//! async fn lead(lease: dcs_core::Lease) -> Result<(), GuardError> {
//!     let guard = Guard::attach(GuardConfig::new("/run/scheduler", Signal::Term)).await?;
//!     guard.arm(lease).await?; // and again after each renewal
//!     guard.spawn(ServiceCommand::new("scheduler").arg("--active")).await?;
//!     guard.exited().await?;
//!     guard.disarm().await
//! }
//! ```
//!
//! It needs Linux 5.3 or later, and no privileges. Elsewhere [`Guard::attach`] fails with
//! [`GuardError::Unsupported`].

// Without Linux nothing speaks the protocol.
#![cfg_attr(not(target_os = "linux"), allow(dead_code))]

mod client;
mod command;
mod error;
mod protocol;
mod types;

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(not(target_os = "linux"), path = "unsupported.rs")]
mod platform;

pub use client::{Guard, GuardConfig};
pub use command::ServiceCommand;
pub use error::{GuardError, Refusal};
pub use types::{Event, Exit, Layers, ProcessId, Service, Signal, Status};

/// Becomes the guard, and never returns, if this process was started as one.
///
/// Call it first in `main`, before arguments are parsed or any runtime starts.
pub fn run_if_guard() {
    platform::run_if_guard();
}
