//! What the loop publishes, so that the API can answer without it.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Bytes;
use dcs_core::{Lease, Mono, Ttl, clock};
use ha_engine::Status;

use crate::Details;
use crate::api::FencingLayers;

/// One member's state at one moment.
pub(crate) struct Snapshot {
    pub status: Arc<Status>,
    pub details: Arc<Details>,
    pub layers: FencingLayers,
    pub counters: Counters,
    /// When `status.activity` began.
    pub activity_since: Mono,
    /// The body of the health checks, which the API renders when it first needs it.
    pub document: OnceLock<Bytes>,
}

/// What has happened since the agent started.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counters {
    pub renewals: u64,
    pub failed_renewals: u64,
    pub last_renewal_took: Duration,
    pub promotions: u64,
    pub demotions: u64,
    pub leader_changes: u64,
    pub fences: u64,
}

impl Snapshot {
    pub fn first(status: Status) -> Self {
        Self {
            status: Arc::new(status),
            details: Arc::default(),
            layers: FencingLayers::default(),
            counters: Counters::default(),
            activity_since: clock::now(),
            document: OnceLock::new(),
        }
    }
}

/// Tells a loop that is waiting from one that is wedged.
pub(crate) struct Pulse {
    turned_at: AtomicU64,
    wedged_at: AtomicU64,
}

impl Default for Pulse {
    fn default() -> Self {
        let wedged_at = clock::now() + Ttl::default().duration();
        Self { turned_at: AtomicU64::new(0), wedged_at: AtomicU64::new(wedged_at.as_nanos()) }
    }
}

impl Pulse {
    /// The loop has finished a turn, and will take the next by `due`.
    pub fn beat(&self, now: Mono, due: Mono, lease: Option<Lease>, ttl: Ttl) {
        let wedged_at = match lease {
            Some(lease) => fenced_by(lease, due),
            None => due + ttl.duration(),
        };
        self.turned_at.store(now.as_nanos(), Relaxed);
        self.wedged_at.store(wedged_at.as_nanos(), Relaxed);
    }

    pub fn has_turned_since(&self, then: Mono) -> bool {
        self.turned_at.load(Relaxed) >= then.as_nanos()
    }

    pub fn is_wedged(&self, now: Mono) -> bool {
        now.as_nanos() >= self.wedged_at.load(Relaxed)
    }
}

/// When the guard acts, unless the loop has already dealt with the lease's end.
fn fenced_by(lease: Lease, due: Mono) -> Mono {
    if due <= lease.stop_at() { lease.fence_at() } else { due + lease.ttl.duration() }
}
