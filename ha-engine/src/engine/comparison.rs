//! Comparing this member's log with other members' landmarks, entry by entry.

use dcs_core::machine::LockState;
use dcs_core::{Mono, Token, bug};

use super::MemberContext;
use super::peers::Round;
use crate::eligibility::Evidence;
use crate::stamp::Bar;
use crate::{Condition, Effect, Entry, Id, Landmark, LogEnd, Name, Report};

/// Anyone may ask what the log holds, and the probes need the same disk.
const MOST_LOOKUPS: usize = 2;

#[derive(Debug, Default)]
pub(super) struct Comparison {
    /// The leader's term in which the log was found to be the cluster's, and its last entry then.
    /// The service has been under this agent's eyes since.
    confirmed: Option<(Option<Token>, Option<Landmark>)>,
    /// Up to here the log has been found equal to the cluster's, by a floor.
    checked_to: Option<LogEnd>,
    /// The floor that the log reaches past, and yet no longer has.
    lost_floor: Option<Landmark>,
    is_checking: bool,
    lookups: Vec<Lookup>,
}

#[derive(Debug)]
struct Lookup {
    end: LogEnd,
    id: Id,
    retry_at: Mono,
    found: Option<Option<Entry>>,
    /// It was asked for in this step. Any other is dropped, so that no result grows old.
    is_wanted: bool,
}

/// What a look into the log has come to so far.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) enum Finding<T> {
    Pending,
    Done(T),
}

impl Comparison {
    pub fn is_trusted(&self) -> bool {
        self.confirmed.is_some()
    }

    /// Each leader is asked anew: a standby reconnects by itself to whatever runs at its upstream's
    /// address, and between two leaders that may have been a primary that was started by hand.
    pub fn is_trusted_by(&self, term: Option<Token>) -> bool {
        self.confirmed.is_some_and(|(of, _)| of == term)
    }

    pub fn is_checking(&self) -> bool {
        self.is_checking
    }

    /// Whether a look for the entry at `end` would have to queue behind others for the disk.
    pub fn is_too_busy_for(&self, end: LogEnd) -> bool {
        let running = self.lookups.iter().filter(|it| it.found.is_none());
        running.count() >= MOST_LOOKUPS && self.lookups.iter().all(|it| it.end != end)
    }

    pub fn trust(&mut self, term: Option<Token>, last: Option<Landmark>) {
        self.confirmed = Some((term, last));
    }

    pub fn distrust(&mut self) {
        *self = Self::default();
    }

    /// Anything may happen to the files of a stopped service.
    pub fn found_stopped(&mut self, landmark: Option<Landmark>) {
        if self.confirmed.is_some_and(|(_, last)| landmark.is_none() || landmark != last) {
            self.distrust();
        }
    }

    pub fn found(&mut self, id: Id, entry: Option<Entry>) {
        self.lookups.iter_mut().filter(|it| it.id == id).for_each(|it| it.found = Some(entry));
    }

    pub fn follow_up(&mut self) {
        self.lookups.retain_mut(|lookup| std::mem::take(&mut lookup.is_wanted));
    }
}

impl MemberContext {
    /// Whether the log, which reaches that far, has this very entry. `None` if nothing can tell.
    pub(super) fn holds(&mut self, landmark: Landmark) -> Finding<Option<bool>> {
        bug!("entries-are-not-compared", return Finding::Done(None));
        let Some(checksum) = landmark.checksum.filter(|_| self.abilities.checksums) else {
            return Finding::Done(None);
        };
        let last = self.service.last_report().and_then(|report| self.landmark(report));
        if let Some(last) = last.filter(|last| last.end() == landmark.end()) {
            return Finding::Done(Some(last == landmark));
        }
        let (lookups, end) = (&mut self.comparison.lookups, landmark.end());
        lookups.retain(|it| it.end != end || it.found.is_some() || !self.out.due(it.retry_at));
        let Some(lookup) = lookups.iter_mut().find(|it| it.end == end) else {
            let (id, retry_at) = (self.out.id(), self.out.now + self.out.ttl.duration());
            lookups.push(Lookup { end, id, retry_at, found: None, is_wanted: true });
            self.out.push(Effect::FindEntry(id, end));
            return Finding::Pending;
        };
        lookup.is_wanted = true;
        let is_it = |entry: Entry| (entry.end, entry.checksum) == (end.position, checksum.0);
        lookup.found.map_or(Finding::Pending, |found| Finding::Done(found.map(is_it)))
    }

    /// With no leader to ask, the floors still tell what the cluster's log holds. A log that forked
    /// before the latest one that it reaches has another entry there.
    pub(super) fn check_against_floors(&mut self, report: &Report) {
        let is_led = matches!(self.lock.state(self.now()), LockState::Held { .. })
            || report.condition == Condition::Primary;
        let own = self.landmark(report).filter(|_| !(is_led && self.comparison.is_trusted()));
        let floor = own.and_then(|own| {
            let floors = self.proof();
            let floors = floors.floors().map(|(_, floor)| floor.landmark);
            let reached = floors.filter(|it| {
                it.checksum.is_some() && it.timeline == own.timeline && it.position <= own.position
            });
            reached.max_by_key(|it| it.position)
        });
        let finding = floor.map_or(Finding::Done(None), |floor| self.holds(floor));
        self.comparison.is_checking = finding == Finding::Pending;
        self.comparison.checked_to =
            floor.map(Landmark::end).filter(|_| finding == Finding::Done(Some(true)));
        self.comparison.lost_floor = floor.filter(|_| finding == Finding::Done(None));
        bug!("entries-are-not-compared", self.comparison.lost_floor = None);
        if finding == Finding::Done(Some(false)) {
            self.bar(Bar::Forked);
        }
    }

    /// A member whose last entry differs from what this log has in its place. Beyond the
    /// floors nothing shows which of the two has forked, so being longer must not decide it.
    ///
    /// A log may also have been cut off and begun anew further on, as `pg_resetwal` does. It then
    /// has neither its floor nor the last entry of any member that had come about that far.
    pub(super) fn dispute(&mut self, report: &Report, round: Round) -> Finding<Option<Name>> {
        let Some(own) = self.landmark(report) else {
            return Finding::Done(None);
        };
        let checked_to = self.comparison.checked_to;
        let landmarks =
            self.peers.iter().filter_map(|(name, peer)| match peer.evidence(&self.out, round) {
                Evidence::Answered(its) if its.log.is_some() => Some((name.clone(), its.landmark?)),
                _ => None,
            });
        let comparable = |(_, its): &(Name, Landmark)| {
            its.timeline == own.timeline
                && its.position <= own.position
                && Some(its.end()) > checked_to
        };
        let lost_floor = self.comparison.lost_floor.filter(|_| !self.comparison.is_trusted());
        let lag_limit = self.settings.maximum_lag_on_failover;
        let is_near_floor = |its: Landmark| {
            its.checksum.is_some()
                && lost_floor.is_some_and(|it| its.position.bytes_behind(it.position) <= lag_limit)
        };
        let (mut is_pending, mut has_match, mut unmatched) = (false, false, None);
        for (name, landmark) in landmarks.filter(comparable).collect::<Vec<_>>() {
            match self.holds(landmark) {
                Finding::Done(Some(false)) => return Finding::Done(Some(name)),
                Finding::Done(Some(true)) => has_match = true,
                Finding::Done(None) if is_near_floor(landmark) => unmatched = Some(name),
                Finding::Done(None) => {}
                Finding::Pending => is_pending = true,
            }
        }
        if is_pending { Finding::Pending } else { Finding::Done(unmatched.filter(|_| !has_match)) }
    }
}
