//! When another holder has certainly stopped, judged from successive observations.

use std::time::Duration;

use crate::{LeaderKey, LeaseRecord, Mono, Observation, Ttl, bug, timing};

/// A kept-alive lock's countdown is read in whole seconds, so its ticks are found by polling.
const COUNTDOWN_POLL: Duration = Duration::from_millis(80);

/// Three reasons to wait. The lock is free when the last of them has passed.
#[derive(Debug, Default)]
pub(super) struct Expiry {
    /// The lease record's holder may be running until then.
    record: Mono,
    /// A foreign holder may be.
    foreign: Mono,
    /// Whoever held the lock when all of it was deleted may be.
    deleted: Mono,
}

impl Expiry {
    /// Takes in `seen`, which was *received* at `now`: no renewal that it shows can be later.
    pub(super) fn observe(&mut self, now: Mono, before: Option<&Observation>, seen: &Observation) {
        let record_before = before.and_then(|before| before.record.as_ref());
        self.record = match &seen.record {
            Some(record) if !record.released => {
                let known = if record_before == Some(record) { self.record } else { Mono::NEVER };
                // The holder goes by the `ttl` that it recorded, whatever ours is.
                let ttl = record.ttl;
                bug!("own-ttl-for-expiry", let ttl = ttl.min(Ttl::default()));
                let quiet = quiet_by(now, ttl, &seen.key);
                // A store restarts a countdown once. If it keeps restarting, the holder is there
                // and has not noticed its own silence, as after a pause of its machine.
                if quiet == Mono::NEVER && now >= known + ttl.percent(timing::PROVEN_IDLE) {
                    quiet
                } else {
                    known.min(quiet)
                }
            }
            _ => Mono::ZERO,
        };

        let unchanged = before.is_some_and(|before| before.version == seen.version);
        self.foreign = match seen.key {
            LeaderKey::Foreign { ttl: Some(_), .. } if unchanged => self.foreign,
            LeaderKey::Foreign { ttl: Some(ttl), .. } => now + ttl,
            LeaderKey::Foreign { ttl: None, .. } => Mono::NEVER,
            _ => Mono::ZERO,
        };

        bug!("missing-key-is-free", return);
        // Deleting a lock does not stop its holder, who may have renewed it a moment before.
        if let Some(before) = before {
            let record_ttl = record_before.filter(|_| seen.record.is_none()).map(|gone| gone.ttl);
            let foreign_ttl = match before.key {
                LeaderKey::Foreign { ttl, .. } if seen.version.is_none() => ttl,
                _ => None,
            };
            if let Some(ttl) = record_ttl.map(Ttl::duration).max(foreign_ttl) {
                self.deleted = self.deleted.max(now + ttl);
            }
        }
    }

    /// When everyone who may have held the lock has stopped.
    pub(super) fn free_at(&self) -> Mono {
        self.record.max(self.foreign).max(self.deleted)
    }

    /// The same, if the foreign key is that of a program whose service we have taken over.
    pub(super) fn free_at_despite_foreign(&self) -> Mono {
        self.deleted
    }
}

/// The time by which a holder has stopped, unless it rewrites its record.
fn quiet_by(now: Mono, ttl: Ttl, key: &LeaderKey) -> Mono {
    bug!(
        "missing-key-is-free",
        if *key == LeaderKey::Absent {
            return now;
        }
    );
    match *key {
        // After so long a silence the holder counts no keep-alive without also writing.
        LeaderKey::KeptAlive { idle } if idle >= ttl.percent(timing::PROVEN_IDLE) => {
            now + ttl.duration().saturating_sub(idle)
        }
        LeaderKey::KeptAlive { .. } => Mono::NEVER,
        _ => now + ttl.duration(),
    }
}

/// How soon a kept-alive lock must be read again to catch the tick that proves its holder silent.
pub(super) fn countdown_poll(record: &LeaseRecord, idle: Duration) -> Option<Duration> {
    let proof = Duration::from_secs(record.ttl.as_secs().div_ceil(2));
    let last_second_starts_in = (proof - Duration::from_secs(1)).saturating_sub(idle);
    (idle <= proof).then_some(last_second_starts_in.max(COUNTDOWN_POLL))
}
