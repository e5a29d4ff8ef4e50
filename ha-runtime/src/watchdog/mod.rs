//! Watchdogs outside the process: systemd's, which restarts the agent, and the host's device,
//! which resets the machine. Call both from the main loop, so that a wedged loop starves them.

mod config;
mod device;
mod host;
mod systemd;

pub use config::{Mode, WatchdogConfig};
pub use device::Device;
pub use host::Watchdog;
pub use systemd::Systemd;

/// Why the watchdog device cannot protect this member.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum WatchdogError {
    /// `safety_margin` leaves no timeout that a healthy leader could keep up with.
    #[error(
        "watchdog.safety_margin {margin} cannot work with ttl {ttl}: give 0 to {most}, or -1 for \
         half the ttl"
    )]
    Margin {
        /// The configured margin.
        margin: i64,
        /// The `ttl` in force.
        ttl: dcs_core::Ttl,
        /// The largest margin that works.
        most: u64,
    },
    /// The device is missing or busy, or refuses the timeout.
    #[error("cannot use the watchdog device {device}: {cause}")]
    Device {
        /// Its path.
        device: std::path::PathBuf,
        /// What went wrong.
        cause: String,
    },
    /// A countdown that began now would outlast the lease. The next renewal cures that.
    #[error("too little of the lease is left to start the watchdog")]
    LeaseTooShort,
}
