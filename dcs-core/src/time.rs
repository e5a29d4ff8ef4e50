//! Monotonic time, and every timing that derives from the one `ttl`.
//!
//! Clock assumptions: each process has a monotonic clock that keeps running while the process is
//! stopped, and the rates of any two such clocks, the store's included, differ by less than 5%.
//! Their readings are never compared, and wall clocks decide nothing.

use std::fmt;
use std::ops::{Add, Sub};
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::timing;

/// A reading of one machine's monotonic clock. Arithmetic on it saturates.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Mono(u64);

impl Mono {
    /// The clock's origin.
    pub const ZERO: Self = Self(0);
    /// Later than every real reading.
    pub const NEVER: Self = Self(u64::MAX);

    /// The reading `nanos` after the origin.
    pub const fn from_nanos(nanos: u64) -> Self {
        Self(nanos)
    }

    /// Nanoseconds since the origin.
    pub const fn as_nanos(self) -> u64 {
        self.0
    }
}

impl Add<Duration> for Mono {
    type Output = Self;

    #[inline]
    fn add(self, span: Duration) -> Self {
        Self(self.0.saturating_add(u64::try_from(span.as_nanos()).unwrap_or(u64::MAX)))
    }
}

impl Sub for Mono {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        Duration::from_nanos(self.0.saturating_sub(earlier.0))
    }
}

/// How long a lock outlives its last renewal: whole seconds, from 2 to 86,400, by default 10.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "u64", into = "u64")]
pub struct Ttl(u32);

/// A `ttl` that no store can honour.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("ttl {0} is not usable: give whole seconds from 2 to 86400")]
pub struct InvalidTtl(String);

impl Ttl {
    /// The least `ttl` that every stock store honours.
    pub const MIN: Self = Self(2);
    /// One day.
    pub const MAX: Self = Self(86_400);

    /// A `ttl` of `seconds`.
    pub fn from_secs(seconds: u64) -> Result<Self, InvalidTtl> {
        let ttl = u32::try_from(seconds).ok().map(Self);
        ttl.filter(|ttl| (Self::MIN..=Self::MAX).contains(ttl))
            .ok_or_else(|| InvalidTtl(seconds.to_string()))
    }

    /// The `ttl` in seconds.
    pub const fn as_secs(self) -> u64 {
        self.0 as u64
    }

    /// The `ttl` as a duration.
    pub const fn duration(self) -> Duration {
        Duration::from_secs(self.as_secs())
    }

    /// That many hundredths of the `ttl`.
    #[inline]
    pub const fn percent(self, hundredths: u64) -> Duration {
        Duration::from_millis(self.as_secs() * 10 * hundredths)
    }

    /// The time between a holder's renewals.
    pub const fn renew_interval(self) -> Duration {
        self.percent(timing::RENEWAL)
    }

    /// How long a renewal gives the right to lead, from when it was sent.
    pub const fn term(self) -> Duration {
        self.percent(timing::STOP)
    }

    /// The time that one call gets. Three fit between a due renewal and [`Lease::stop_at`].
    pub const fn call_timeout(self) -> Duration {
        self.percent(timing::CALL)
    }
}

impl Default for Ttl {
    fn default() -> Self {
        Self(10)
    }
}

impl TryFrom<u64> for Ttl {
    type Error = InvalidTtl;

    fn try_from(seconds: u64) -> Result<Self, InvalidTtl> {
        Self::from_secs(seconds)
    }
}

impl From<Ttl> for u64 {
    fn from(ttl: Ttl) -> Self {
        ttl.as_secs()
    }
}

impl FromStr for Ttl {
    type Err = InvalidTtl;

    fn from_str(seconds: &str) -> Result<Self, InvalidTtl> {
        Self::from_secs(seconds.trim().parse().map_err(|_| InvalidTtl(format!("{seconds:?}")))?)
    }
}

impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}s", self.0)
    }
}

/// The right to lead for a while, and the deadlines by which that must have ended.
///
/// In order: [`stop_at`](Self::stop_at), [`fence_at`](Self::fence_at), [`kill_at`](Self::kill_at),
/// [`backstop_at`](Self::backstop_at), [`expires_at`](Self::expires_at). The last gap absorbs
/// clock-rate drift.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lease {
    /// When the last counted renewal was *sent*: nobody's countdown can have begun earlier.
    pub renewed_at: Mono,
    /// How long others wait from then.
    pub ttl: Ttl,
}

impl Lease {
    /// The term ends, and the leader's work is told to stop.
    pub fn stop_at(self) -> Mono {
        self.renewed_at + self.ttl.term()
    }

    /// A guard stops a service that its agent has not stopped.
    pub fn fence_at(self) -> Mono {
        self.renewed_at + self.ttl.percent(timing::FENCE)
    }

    /// Work that is still running is dropped or killed.
    pub fn kill_at(self) -> Mono {
        self.renewed_at + self.ttl.percent(timing::KILL)
    }

    /// The kernel kills a guard that has not done its job.
    pub fn backstop_at(self) -> Mono {
        self.renewed_at + self.ttl.percent(timing::BACKSTOP)
    }

    /// The earliest that a successor takes over, on a clock that runs at the same rate.
    pub fn expires_at(self) -> Mono {
        self.renewed_at + self.ttl.duration()
    }
}
