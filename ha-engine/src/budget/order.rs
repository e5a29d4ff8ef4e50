//! The order of our own deadlines.

use std::fmt;

use dcs_core::{Lease, Mono, Ttl};
use serde::Serialize;

/// Our own deadlines, in milliseconds after the last counted renewal was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct FencingOrder {
    /// The agent demotes.
    pub demote_ms: u64,
    /// The guard sends the stop signal.
    pub guard_stop_ms: u64,
    /// The guard has killed every process.
    pub kill_ms: u64,
    /// The kernel kills a guard that has not.
    pub backstop_ms: u64,
    /// A successor may take over.
    pub expiry_ms: u64,
}

/// Deadlines that would not stop a primary in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the fencing deadlines are out of order, or leave under 5% for clock drift: {0}")]
pub struct OutOfOrder(FencingOrder);

impl FencingOrder {
    /// The deadlines that every [`Lease`] with this `ttl` has.
    pub fn of(ttl: Ttl) -> Self {
        let lease = Lease { renewed_at: Mono::ZERO, ttl };
        let millis = |at: Mono| at.as_nanos() / 1_000_000;
        Self {
            demote_ms: millis(lease.stop_at()),
            guard_stop_ms: millis(lease.fence_at()),
            kill_ms: millis(lease.kill_at()),
            backstop_ms: millis(lease.backstop_at()),
            expiry_ms: millis(lease.expires_at()),
        }
    }

    /// Checks that each comes before the next, even if the successor's clock runs 5% fast.
    pub fn check(self) -> Result<(), OutOfOrder> {
        let earliest_expiry = self.expiry_ms - self.expiry_ms / 20;
        let order =
            [self.demote_ms, self.guard_stop_ms, self.kill_ms, self.backstop_ms, earliest_expiry];
        order.is_sorted_by(|a, b| a < b).then_some(()).ok_or(OutOfOrder(self))
    }
}

impl fmt::Display for FencingOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [demote, stop, kill, backstop, expiry] =
            [self.demote_ms, self.guard_stop_ms, self.kill_ms, self.backstop_ms, self.expiry_ms]
                .map(|millis| millis as f64 / 1000.0);
        write!(
            f,
            "demote {demote} s < guard's stop {stop} s < kill {kill} s < backstop {backstop} s \
             < expiry {expiry} s"
        )
    }
}
