//! True time, and each host's own clock.

use std::time::Duration;

use dcs_core::Mono;

/// An instant or a span of true time, which no member can read.
pub type Nanos = u64;

pub const MS: Nanos = 1_000_000;
pub const SECOND: Nanos = 1000 * MS;
pub const NEVER: Nanos = Nanos::MAX;

/// Two clocks that are this many thousandths off, in opposite ways, still differ by under 5%.
pub const MOST_DRIFT: i8 = 24;

pub fn nanos(span: Duration) -> Nanos {
    Nanos::try_from(span.as_nanos()).unwrap_or(NEVER)
}

#[derive(Debug)]
pub struct Clock {
    since: Nanos,
    reading_then: u64,
    /// Thousandths of true speed. Zero in a paused virtual machine.
    rate: u64,
}

impl Clock {
    pub fn new(now: Nanos, reading: u64) -> Self {
        Self { since: now, reading_then: reading, rate: 1000 }
    }

    pub fn read(&self, now: Nanos) -> Mono {
        Mono::from_nanos(self.reading_then + (now - self.since) * self.rate / 1000)
    }

    /// When it will show `reading`, at its present rate.
    pub fn when(&self, reading: Mono) -> Nanos {
        match reading.as_nanos().saturating_sub(self.reading_then).checked_mul(1000) {
            Some(ahead) if self.rate > 0 => self.since.saturating_add(ahead.div_ceil(self.rate)),
            _ => NEVER,
        }
    }

    pub fn set_rate(&mut self, now: Nanos, drift: i8, paused: bool) {
        let rate = 1000_u64.saturating_add_signed(drift.clamp(-MOST_DRIFT, MOST_DRIFT).into());
        let rate = if paused { 0 } else { rate };
        *self = Self { since: now, reading_then: self.read(now).as_nanos(), rate };
    }
}
