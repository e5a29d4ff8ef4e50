//! The lock's state machine: when to look, renew, retry, give up and take over.
//!
//! It is pure: time comes in as an argument and calls go out as data. A driver loops over
//! [`LockMachine::poll`], makes each call, hands back the [`Reply`] and sleeps until
//! [`LockMachine::next_deadline`] or a wake-up from the watch.

mod backoff;
mod expiry;
mod protocol;
mod replies;
mod watch;

pub use backoff::Backoff;
pub use protocol::{Call, CallId, Ending, Intent, LockState, Reply, Request, Tenure};
pub use watch::WatchHealth;

use crate::{
    Holder, LeaderKey, LeaseRecord, Mono, Observation, Renewal, StoreError, Token, Ttl, bug, timing,
};
use expiry::Expiry;

/// One process's view of one lock, and its next move.
#[derive(Debug)]
pub struct LockMachine {
    holder: Holder,
    ttl: Ttl,
    intent: Intent,
    adopts_foreign_key: bool,

    tenure: Option<Tenure>,
    ended: Option<(Token, Ending)>,
    terms_started: u64,
    /// The counter in the last write that was confirmed.
    confirmed_counter: u64,
    seen: Option<Observation>,
    seen_at: Mono,
    expiry: Expiry,
    /// A record of ours that replaced a live one gives no right to lead before then.
    resumable_at: Mono,

    calls: u64,
    /// The counter in the last write that was sent.
    counter: u64,
    in_flight: Option<InFlight>,
    /// When to read again. Zero after a wake-up.
    observe_at: Mono,
    /// `seen` is known or feared to be outdated, so no write may be based on it.
    must_observe: bool,
    /// An acquire may have been applied without our knowing.
    acquire_in_doubt: bool,
    /// The next renewal must rewrite the record.
    must_write: bool,
    reads: Backoff,
    writes: Backoff,
    error: Option<StoreError>,
    watch: WatchHealth,
}

#[derive(Debug)]
struct InFlight {
    request: Request,
    sent_at: Mono,
    /// The term that the call earns if it succeeds lasts this long.
    ttl: Ttl,
}

/// The kinds of write, before their arguments are built.
#[derive(Clone, Copy)]
enum Write {
    StartTerm,
    /// Keeps the token but needs a new leader key.
    Restore(Token),
    Renew(Token),
    Release,
}

impl LockMachine {
    /// A machine that only watches, until told otherwise.
    pub fn new(holder: Holder, ttl: Ttl) -> Self {
        Self {
            holder,
            ttl,
            intent: Intent::Watch,
            adopts_foreign_key: false,
            tenure: None,
            ended: None,
            terms_started: 0,
            confirmed_counter: 0,
            seen: None,
            seen_at: Mono::ZERO,
            expiry: Expiry::default(),
            resumable_at: Mono::ZERO,
            calls: 0,
            counter: 0,
            in_flight: None,
            observe_at: Mono::ZERO,
            must_observe: true,
            acquire_in_doubt: false,
            must_write: false,
            reads: Backoff::default(),
            writes: Backoff::default(),
            error: None,
            watch: WatchHealth::default(),
        }
    }

    /// Says what to do from now on. [`Intent::Release`] ends the term on the spot.
    pub fn set_intent(&mut self, intent: Intent) {
        self.intent = intent;
        if intent == Intent::Release {
            self.end_term(Ending::Released);
        }
    }

    /// Changes the `ttl`, without ending a term.
    pub fn set_ttl(&mut self, ttl: Ttl) {
        self.ttl = ttl;
    }

    /// Treats a foreign key with our name as ours: for an agent that replaces another program and
    /// has taken charge of its running service.
    pub fn adopt_foreign_key(&mut self, adopt: bool) {
        self.adopts_foreign_key = adopt;
    }

    /// Notes a wake-up from the watch, or that a watch was opened.
    pub fn wake(&mut self) {
        self.watch.note_wake();
        if self.tenure.is_none() {
            self.observe_at = Mono::ZERO;
        }
    }

    /// Which watch the driver should have open: a new number asks for a new one, because the last
    /// went silent. A holder needs none, as each renewal proves the lock unchanged.
    pub fn watch_epoch(&self) -> Option<u64> {
        self.tenure.is_none().then_some(self.watch.epoch())
    }

    /// Lets time pass, and returns the call to make now, if any.
    pub fn poll(&mut self, now: Mono) -> Option<Request> {
        self.expire(now);
        if self.in_flight.is_some() {
            return None;
        }
        let (call, ttl) = match self.next_write(now) {
            Some((due, write)) if due <= now => self.build(now, write)?,
            _ if self.next_read() <= now => {
                self.observe_at = Mono::NEVER;
                (Call::Observe, self.ttl)
            }
            _ => return None,
        };
        self.calls += 1;
        let patience = self.tenure.map_or(ttl, |tenure| tenure.lease.ttl).call_timeout();
        let request = Request { id: CallId(self.calls), give_up_at: now + patience, call };
        self.in_flight = Some(InFlight { request: request.clone(), sent_at: now, ttl });
        Some(request)
    }

    /// When [`poll`](Self::poll) must be called next, or [`state`](Self::state) may change.
    pub fn next_deadline(&self, now: Mono) -> Mono {
        let call = match &self.in_flight {
            Some(pending) => pending.request.give_up_at,
            None => self.next_read().min(self.next_write(now).map_or(Mono::NEVER, |(due, _)| due)),
        };
        let change = match self.tenure {
            Some(tenure) => tenure.lease.stop_at(),
            None if now < self.resumable_at => self.resumable_at.min(self.free_at()),
            None => self.free_at(),
        };
        if change > now { call.min(change) } else { call }
    }

    /// The running term. It ends by the clock, whether or not any call returns.
    pub fn tenure(&self, now: Mono) -> Option<Tenure> {
        self.tenure.filter(|tenure| now < tenure.lease.stop_at())
    }

    /// How often this machine has taken the lock other than by going on from its own last write.
    /// Unlike the token, it also shows a move to another store that has the same number.
    pub fn terms_started(&self) -> u64 {
        self.terms_started
    }

    /// The last term that ended, and why.
    pub fn last_ending(&self) -> Option<&(Token, Ending)> {
        self.ended.as_ref()
    }

    /// Who holds the lock.
    pub fn state(&self, now: Mono) -> LockState<'_> {
        if let Some(tenure) = self.tenure(now) {
            return LockState::Mine(tenure);
        }
        let Some(seen) = self.seen.as_ref().filter(|_| self.is_fresh(now)) else {
            return LockState::Unknown;
        };
        if self.own_record().is_some() && now < self.resumable_at {
            return LockState::Draining;
        }
        if self.own_record().is_some() || (self.adoptable() && self.free_at() <= now) {
            return LockState::Resumable;
        }
        match (&seen.key, &seen.record) {
            _ if self.free_at() <= now => LockState::Free,
            (LeaderKey::Foreign { name, .. }, _) => LockState::Held { name, token: None },
            (_, Some(record)) if !record.released => {
                LockState::Held { name: &record.holder.name, token: record.token }
            }
            _ => LockState::Draining,
        }
    }

    /// What the store last showed, however long ago.
    pub fn last_seen(&self) -> Option<&Observation> {
        self.seen.as_ref()
    }

    /// When the store last answered.
    pub fn last_contact(&self) -> Option<Mono> {
        self.seen.as_ref().map(|_| self.seen_at)
    }

    /// When the lock becomes free, unless its holder renews.
    pub fn free_at(&self) -> Mono {
        if self.adoptable() { self.expiry.free_at_despite_foreign() } else { self.expiry.free_at() }
    }

    /// Whether the store names this process, or a write that would make it so is unsettled.
    pub fn may_hold(&self) -> bool {
        self.own_record().is_some() || self.is_acquiring()
    }

    /// Whether an acquire is pending or of unknown outcome.
    pub fn is_acquiring(&self) -> bool {
        let pending = self.in_flight.as_ref().map(|pending| &pending.request.call);
        self.acquire_in_doubt || matches!(pending, Some(Call::Acquire { .. }))
    }

    /// Why the last call failed, until one succeeds.
    pub fn error(&self) -> Option<&StoreError> {
        self.error.as_ref()
    }

    fn is_fresh(&self, now: Mono) -> bool {
        !self.reads.is_failing() && now < self.seen_at + self.ttl.percent(timing::READ_LIFETIME)
    }

    /// The lease record, if it is ours, unreleased, and no other program has taken the key.
    fn own_record(&self) -> Option<&LeaseRecord> {
        let seen = self.seen.as_ref().filter(|seen| !matches!(seen.key, LeaderKey::Foreign { .. }));
        seen?.record.as_ref().filter(|record| !record.released && self.is_me(&record.holder))
    }

    fn is_me(&self, holder: &Holder) -> bool {
        bug!("identity-by-name", return holder.name == self.holder.name);
        *holder == self.holder
    }

    fn adoptable(&self) -> bool {
        let key = self.seen.as_ref().map(|seen| &seen.key);
        self.adopts_foreign_key
            && matches!(key, Some(LeaderKey::Foreign { name, .. }) if *name == self.holder.name)
    }

    fn end_term(&mut self, ending: Ending) {
        if let Some(tenure) = self.tenure.take() {
            self.ended = Some((tenure.token, ending));
            self.observe_at = Mono::ZERO;
        }
    }

    fn next_read(&self) -> Mono {
        let due = match self.tenure {
            _ if self.must_observe => Mono::ZERO,
            Some(_) => Mono::NEVER,
            None => self.observe_at,
        };
        due.max(self.reads.ready_at())
    }

    /// The write that the intent calls for, and when.
    fn next_write(&self, now: Mono) -> Option<(Mono, Write)> {
        let seen = self.seen.as_ref().filter(|_| !self.must_observe)?;
        let own = self.own_record();
        let (due, write) = match (self.intent, self.tenure, own) {
            (Intent::Release, _, Some(_)) => (now.max(self.resumable_at), Write::Release),
            (Intent::Watch | Intent::Release, ..) => return None,
            // Deleted under a running term, which others still have to wait out.
            (Intent::Campaign, Some(_), None) => (now, Write::StartTerm),
            (Intent::Campaign, None, None) if !self.is_fresh(now) => return None,
            (Intent::Campaign, None, None) => (self.free_at(), Write::StartTerm),
            (Intent::Campaign, None, Some(_)) if now < self.resumable_at => {
                (self.resumable_at, Write::StartTerm)
            }
            (Intent::Campaign, tenure, Some(record)) => {
                let ended = self.ended.as_ref().map(|(token, _)| *token);
                match record.token.filter(|token| Some(*token) != ended) {
                    None => (now, Write::StartTerm),
                    Some(token) if seen.key == LeaderKey::Absent => (now, Write::Restore(token)),
                    Some(token) => {
                        let due = tenure
                            .filter(|_| !self.must_write)
                            .map_or(now, |t| t.lease.renewed_at + t.lease.ttl.renew_interval());
                        let same_ttl = record.ttl == self.recorded_ttl();
                        (due, if same_ttl { Write::Renew(token) } else { Write::Restore(token) })
                    }
                }
            }
        };
        Some((due.max(self.writes.ready_at()), write))
    }

    /// The `ttl` to record. A lower one is stored only once our own deadline already follows it,
    /// because the write may be applied without our hearing so.
    fn recorded_ttl(&self) -> Ttl {
        let in_force = self.tenure.map(|tenure| tenure.lease.ttl);
        let in_force = in_force.or(self.own_record().map(|record| record.ttl));
        in_force.map_or(self.ttl, |in_force| in_force.max(self.ttl))
    }

    fn build(&mut self, now: Mono, write: Write) -> Option<(Call, Ttl)> {
        let seen = self.seen.as_ref()?;
        let last = seen.record.as_ref();
        // Even a retry differs. A backend that reads back to recognise its own write would
        // otherwise confirm the retry with the first attempt, which others have timed for longer.
        self.counter = self.counter.max(last.map_or(0, |last| last.counter)).wrapping_add(1);
        let record = LeaseRecord {
            holder: self.holder.clone(),
            token: match write {
                Write::StartTerm => None,
                Write::Restore(token) | Write::Renew(token) => Some(token),
                Write::Release => last?.token,
            },
            ttl: self.recorded_ttl(),
            counter: self.counter,
            released: matches!(write, Write::Release),
            extra: last.map(|last| last.extra.clone()).unwrap_or_default(),
        };
        let expected = seen.version.clone();
        let call = match write {
            Write::StartTerm | Write::Restore(_) => Call::Acquire { expected, record },
            Write::Release => Call::Release { expected: expected?, record },
            Write::Renew(_) => {
                let in_time = self.tenure.is_some_and(|tenure| {
                    counts_silently(tenure, now + tenure.lease.ttl.call_timeout())
                });
                let silent = in_time && !self.must_write;
                let renewal = if silent { Renewal::MayBeSilent } else { Renewal::MustWrite };
                Call::Renew { expected: expected?, record, renewal }
            }
        };
        Some((call, self.ttl))
    }
}

/// Whether a keep-alive acknowledged at `now` counts. A candidate that finds the lock idle for half
/// its `ttl` relies on no later keep-alive counting; the rest of that half is for clock drift.
fn counts_silently(tenure: Tenure, now: Mono) -> bool {
    bug!("late-keep-alive-counts", return true);
    now <= tenure.lease.renewed_at + tenure.lease.ttl.percent(timing::SILENT_RENEWAL)
}
