//! When to start, feed and stop the watchdog device.

use std::time::Duration;
use std::{fmt, io};

use dcs_core::{Lease, Mono, Ttl, clock};

use super::device::Kernel;
use super::{Device, Mode, WatchdogConfig, WatchdogError};

/// Resets the host by [`Lease::backstop_at`] unless the lease is renewed or the service stopped.
///
/// It feeds the device only while a full timeout still ends by then, and does so often. A leader
/// that merely loses its store thus has until [`Lease::kill_at`] to stop its service and
/// [`close`](Self::close). Dropping it leaves the countdown running.
pub struct Watchdog {
    config: WatchdogConfig,
    device: Box<dyn Device>,
    running: Option<Countdown>,
    next_feed: Option<Mono>,
    /// The last failure, and when to try again.
    failure: Option<(WatchdogError, Mono)>,
}

#[derive(Clone, Copy)]
struct Countdown {
    ttl: Ttl,
    timeout: Duration,
}

impl Watchdog {
    /// Uses the kernel's device, which stays closed until the first [`feed`](Self::feed).
    pub fn new(config: WatchdogConfig) -> Self {
        let device = Kernel { path: config.device.clone(), file: None };
        Self::with_device(config, device)
    }

    /// Uses another kind of device.
    pub fn with_device(config: WatchdogConfig, device: impl Device + 'static) -> Self {
        Self { config, device: Box::new(device), running: None, next_feed: None, failure: None }
    }

    /// Fails if the device is required and unusable. Such a member must not race for the lock.
    ///
    /// It does not open the device. One that failed when opened counts as unusable for three `ttl`.
    pub fn check(&self, ttl: Ttl) -> Result<(), WatchdogError> {
        if self.config.mode != Mode::Required {
            return Ok(());
        }
        self.recent_failure(clock::now())?;
        self.config.timeouts(ttl)?;
        self.device.probe().map_err(|cause| self.device_error(cause))
    }

    /// Tells the device that the loop has made progress under `lease`. The first call starts it.
    ///
    /// Call it before the service may take writes, on each turn of the loop, and at
    /// [`next_feed`](Self::next_feed). It fails only if the device is required: do not lead then.
    pub fn feed(&mut self, lease: Lease, now: Mono) -> Result<(), WatchdogError> {
        self.next_feed = None;
        if self.config.mode == Mode::Off {
            return Ok(());
        }
        let fed = self.recent_failure(now).and_then(|()| {
            self.start_or_feed(lease, now).inspect_err(|error| self.failed(error, lease.ttl, now))
        });
        if self.config.mode == Mode::Required { fed } else { Ok(()) }
    }

    /// When the loop should next call [`feed`](Self::feed), even if nothing else has happened.
    pub fn next_feed(&self) -> Option<Mono> {
        self.next_feed
    }

    /// Stops the countdown. Call it once the service takes no writes, or may without the lock.
    pub fn close(&mut self) {
        (self.running, self.next_feed) = (None, None);
        if let Err(error) = self.device.stop() {
            tracing::error!(%error, "cannot stop the watchdog device: the host may reset");
        }
    }

    /// Whether the countdown is running.
    pub fn is_active(&self) -> bool {
        self.running.is_some()
    }

    fn start_or_feed(&mut self, lease: Lease, now: Mono) -> Result<(), WatchdogError> {
        let fits = |timeout| now + timeout <= lease.backstop_at();
        match self.running.filter(|countdown| countdown.ttl == lease.ttl) {
            Some(countdown) if !fits(countdown.timeout) => return Ok(()),
            Some(_) => self.device.feed().map_err(|cause| self.device_error(cause))?,
            None => {
                let usable = self.config.timeouts(lease.ttl)?;
                if !fits(Duration::from_secs(*usable.end())) {
                    return Err(WatchdogError::LeaseTooShort);
                }
                let started = self.device.probe().and_then(|()| self.device.start(*usable.end()));
                let granted = started.map_err(|cause| self.device_error(cause))?;
                if !usable.contains(&granted) {
                    let cause = format!("it grants a timeout of {granted} s, outside {usable:?}");
                    return Err(self.device_error(io::Error::other(cause)));
                }
                let timeout = Duration::from_secs(granted);
                (self.running, self.failure) = (Some(Countdown { ttl: lease.ttl, timeout }), None);
            }
        }
        // At this pace the last feed puts the reset between `kill_at` and `backstop_at`.
        self.next_feed = Some(now + (lease.backstop_at() - lease.kill_at()));
        Ok(())
    }

    fn failed(&mut self, error: &WatchdogError, ttl: Ttl, now: Mono) {
        if *error == WatchdogError::LeaseTooShort {
            return;
        }
        let required = self.config.mode == Mode::Required;
        if self.failure.as_ref().is_none_or(|(last, _)| last != error) {
            // Most hosts have no device, and their operators need no warning about it.
            if required || self.device.probe().is_ok() {
                tracing::warn!(%error, "the watchdog device is not in force");
            } else {
                tracing::debug!(%error, "the watchdog device is not in force");
            }
        }
        self.failure = Some((error.clone(), now + ttl.duration() * 3));
        // A required countdown that was running goes on until the service has been stopped.
        if !(required && self.is_active()) {
            self.close();
        }
    }

    fn recent_failure(&self, now: Mono) -> Result<(), WatchdogError> {
        match &self.failure {
            Some((error, retry_at)) if now < *retry_at => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn device_error(&self, cause: io::Error) -> WatchdogError {
        WatchdogError::Device { device: self.config.device.clone(), cause: cause.to_string() }
    }
}

impl fmt::Debug for Watchdog {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Watchdog")
            .field("config", &self.config)
            .field("active", &self.is_active())
            .finish_non_exhaustive()
    }
}
