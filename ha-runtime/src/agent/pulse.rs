//! The loop's sign of life.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use dcs_core::{Lease, Mono, Ttl, clock};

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
