//! Spaces out attempts after a failure.

use std::time::Duration;

use crate::{Mono, Ttl, timing};

/// When the next attempt may be made: at once after one failure, then ever later, up to `ttl`/10.
#[derive(Clone, Copy, Debug, Default)]
pub struct Backoff {
    failures: u32,
    ready_at: Mono,
}

impl Backoff {
    /// Notes a failure.
    pub fn fail(&mut self, now: Mono, ttl: Ttl) {
        let pause = Duration::from_millis(5) * ((1 << self.failures.min(16)) - 1);
        self.ready_at = now + pause.min(ttl.percent(timing::LONGEST_BACKOFF));
        self.failures = self.failures.saturating_add(1);
    }

    /// Brings the next attempt forward to `latest`, if it would be later.
    pub(super) fn hurry(&mut self, latest: Mono) {
        self.ready_at = self.ready_at.min(latest);
    }

    /// Forgets the failures.
    pub fn reset(&mut self) {
        *self = Self::default();
    }

    /// Whether the last attempt failed.
    pub fn is_failing(&self) -> bool {
        self.failures > 0
    }

    /// The earliest time for the next attempt.
    pub fn ready_at(&self) -> Mono {
        self.ready_at
    }
}
