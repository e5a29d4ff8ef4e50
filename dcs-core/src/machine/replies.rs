//! How the lock machine takes in replies, and the lack of them.

use super::expiry::countdown_poll;
use super::{Call, CallId, Ending, InFlight, Intent, LockMachine, Reply, Tenure, counts_silently};
use crate::{
    LeaderKey, Lease, LeaseRecord, Mono, Observation, Renewal, StoreError, Token, Version,
    WriteError, bug, timing,
};

impl LockMachine {
    /// Takes in the reply to a request. One that comes after its `give_up_at` is ignored.
    pub fn handle(&mut self, now: Mono, id: CallId, reply: Reply) {
        self.expire(now);
        if let Some(pending) = self.in_flight.take_if(|pending| pending.request.id == id) {
            self.settle(now, pending, reply);
        }
    }

    /// Ends a term whose time is up, and gives up on a call whose time is.
    pub(super) fn expire(&mut self, now: Mono) {
        if self.tenure(now).is_none() {
            self.end_term(Ending::Expired);
        }
        if let Some(pending) = self.in_flight.take_if(|pending| pending.request.give_up_at <= now) {
            self.settle(now, pending, Reply::Observed(Err(StoreError::timed_out())));
        }
    }

    fn settle(&mut self, now: Mono, pending: InFlight, reply: Reply) {
        // Others time the lock from when they see the renewal, which is after it was sent but may
        // be long before its reply arrives.
        let lease = Lease { renewed_at: pending.sent_at, ttl: pending.ttl };
        bug!("deadline-from-reply", let lease = Lease { renewed_at: now, ..lease });
        match (pending.request.call, reply) {
            (Call::Observe, Reply::Observed(Ok(seen))) => self.observed(now, seen),
            (Call::Observe, Reply::Observed(Err(error))) => self.read_failed(now, error),
            (Call::Observe, _) => self.read_failed(now, StoreError::timed_out()),
            (Call::Acquire { record, .. }, Reply::Acquired(Ok(grant))) => {
                self.wrote(now, grant.version, LeaseRecord { token: Some(grant.token), ..record });
                self.count(now, grant.token, lease);
            }
            // Counting nothing and asking again at once would be a busy loop.
            (
                Call::Renew { expected, renewal: Renewal::MustWrite, .. },
                Reply::Renewed(Ok(version)),
            ) if version == expected => {
                self.writes.fail(now, self.ttl);
                self.error = Some(StoreError::Unavailable("a renewal was not written".into()));
            }
            (Call::Renew { expected, record, .. }, Reply::Renewed(Ok(version))) => {
                let (token, silent) = (record.token, version == expected);
                if silent {
                    self.reached_store(now);
                    self.must_write = !self.tenure.is_some_and(|held| counts_silently(held, now));
                } else {
                    self.wrote(now, version, record);
                }
                if let Some(token) = token.filter(|_| !self.must_write) {
                    self.count(now, token, lease);
                }
            }
            (Call::Release { record, .. }, Reply::Released(Ok(()))) => {
                self.reached_store(now);
                let version = self.seen.as_ref().and_then(|seen| seen.version.clone());
                self.see(
                    now,
                    Observation { version, record: Some(record), key: LeaderKey::Absent },
                );
                self.must_observe = true;
            }
            (
                call,
                Reply::Acquired(Err(error))
                | Reply::Renewed(Err(error))
                | Reply::Released(Err(error)),
            ) => self.write_failed(now, &call, error),
            (call, _) => {
                self.write_failed(now, &call, WriteError::Unknown(StoreError::timed_out()));
            }
        }
    }

    /// Starts or extends a term, unless it has ended or is no longer wanted.
    fn count(&mut self, now: Mono, token: Token, lease: Lease) {
        let ended = self.ended.as_ref().is_some_and(|(ended, _)| *ended == token);
        let running = self.tenure.is_some() && self.intent == Intent::Watch;
        if !ended && (running || self.intent == Intent::Campaign) && now < lease.stop_at() {
            self.tenure = Some(Tenure { token, lease });
        }
    }

    fn reached_store(&mut self, now: Mono) {
        self.seen_at = now;
        self.error = None;
        self.reads.reset();
        self.writes.reset();
    }

    fn wrote(&mut self, now: Mono, version: Version, record: LeaseRecord) {
        let replaced = self.seen.as_ref().and_then(|seen| seen.record.as_ref());
        let goes_on = replaced
            .is_some_and(|old| old.token == record.token && old.counter >= self.confirmed_counter);
        self.terms_started += u64::from(!goes_on);
        self.confirmed_counter = record.counter;
        self.reached_store(now);
        self.must_write = false;
        self.acquire_in_doubt = false;
        self.resumable_at = Mono::ZERO;
        let key = LeaderKey::Written;
        self.see(now, Observation { version: Some(version), record: Some(record), key });
    }

    fn see(&mut self, now: Mono, seen: Observation) {
        self.expiry.observe(now, self.seen.as_ref(), &seen);
        self.seen = Some(seen);
    }

    fn observed(&mut self, now: Mono, seen: Observation) {
        if let Some(tenure) = self.tenure {
            let token = seen.record.as_ref().and_then(|record| record.token);
            let foreign = matches!(seen.key, LeaderKey::Foreign { .. });
            if token.is_some_and(|token| token < tenure.token) && !foreign {
                let stale = StoreError::Unavailable("it answered with an earlier term".into());
                return self.read_failed(now, stale);
            }
            if let Some(by) = self.rival(&seen) {
                self.end_term(Ending::Superseded { by });
            }
        }

        let changed = self.seen.as_ref().is_some_and(|before| before.version != seen.version);
        self.watch.note_read(changed && !self.must_observe);
        if changed {
            self.writes.reset();
            self.must_write = true;
        }
        if !self.writes.is_failing() {
            self.error = None;
        }
        self.reads.reset();
        self.seen_at = now;
        self.must_observe = false;
        // The acquire may yet land, but a term starts only with a write that we hear back from.
        self.acquire_in_doubt = false;

        let countdown = match (&seen.key, &seen.record) {
            (LeaderKey::KeptAlive { idle }, Some(record)) => countdown_poll(record, *idle),
            _ => None,
        };
        let routine = self.ttl.percent(timing::ROUTINE_READ);
        // A wake-up during the read has set this to zero, and must not be lost.
        self.observe_at = self.observe_at.min(now + countdown.map_or(routine, |c| c.min(routine)));
        self.see_in_read(now, seen);
    }

    /// A delayed acquire of an empty lock can land long after we gave up on it, once the lock has
    /// been held by another and deleted again. That other holder must still be waited out.
    fn see_in_read(&mut self, now: Mono, seen: Observation) {
        let before = self.seen.as_ref().and_then(|before| before.record.as_ref());
        let quiet_at = match before {
            Some(record) if self.is_me(&record.holder) => self.resumable_at,
            Some(record) => self.free_at().min(now + record.ttl.duration()),
            None => self.expiry.free_at_despite_foreign(),
        };
        self.see(now, seen);
        self.resumable_at = if self.own_record().is_some() { quiet_at } else { Mono::ZERO };
    }

    /// The name of whoever else `seen` shows to hold the lock, or to have held it since we did.
    fn rival(&self, seen: &Observation) -> Option<std::sync::Arc<str>> {
        match (&seen.key, &seen.record) {
            (LeaderKey::Foreign { name, .. }, _) => Some(name.clone()),
            (_, Some(record)) if record.released || !self.is_me(&record.holder) => {
                Some(record.holder.name.clone())
            }
            _ => None,
        }
    }

    /// The latest that a holder retries: its pauses shrink as the end of its term nears.
    fn last_chance(&self, now: Mono) -> Mono {
        self.tenure.map_or(Mono::NEVER, |Tenure { lease, .. }| {
            now + ((lease.stop_at() - now) / 2).max(lease.ttl.percent(timing::SHORTEST_RETRY))
        })
    }

    fn read_failed(&mut self, now: Mono, error: StoreError) {
        self.reads.fail(now, self.ttl);
        self.reads.hurry(self.last_chance(now));
        self.observe_at = Mono::ZERO;
        self.error = Some(error);
    }

    fn write_failed(&mut self, now: Mono, call: &Call, error: WriteError) {
        self.writes.fail(now, self.ttl);
        self.writes.hurry(self.last_chance(now));
        let acquire = matches!(call, Call::Acquire { .. });
        // A holder has no time to spare: it retries, and reads only if that is refused.
        self.must_observe = self.tenure.is_none() || error == WriteError::Refused;
        match error {
            WriteError::Refused => {
                bug!(
                    "no-compare-and-swap",
                    if let Call::Acquire { record, .. } = call {
                        let lease = Lease { renewed_at: now, ttl: self.ttl };
                        self.count(now, record.token.unwrap_or(Token(self.calls)), lease);
                    }
                );
            }
            WriteError::NotApplied(error) => self.error = Some(error),
            WriteError::Unknown(error) => {
                self.acquire_in_doubt |= acquire;
                // It may yet land with a lower `ttl`, unless a write moves the version on.
                self.must_write |= acquire;
                self.error = Some(error);
                bug!(
                    "unknown-extends-term",
                    if let Some(tenure) = self.tenure {
                        self.count(now, tenure.token, Lease { renewed_at: now, ttl: self.ttl });
                    }
                );
            }
        }
    }
}
