//! The primary's side of failsafe mode: who may race, and their promises not to.

use std::sync::Arc;

use dcs_core::machine::Tenure;
use dcs_core::{Lease, RecordName, bug};

use super::MemberContext;
use crate::records::{FailsafeRecord, RecordValue, value_of};
use crate::{Condition, Id, Name, timing};

#[derive(Debug)]
pub(super) struct Failsafe {
    /// The start of the reign. Until it has written the record, an earlier leader's write may land.
    since: Id,
    /// Everyone in any version of the record that may be the stored one.
    racers: Option<FailsafeRecord>,
    /// A racer's name may stand for another agent than the one that would be asked for its promise.
    is_contested: bool,
    /// This member's own word that its primary is running, renewed like a promise.
    own: Option<Lease>,
    /// The lock's renewal is overdue.
    overdue: bool,
    active: bool,
}

impl Failsafe {
    pub fn new(since: Id) -> Self {
        Self { since, racers: None, is_contested: false, own: None, overdue: false, active: false }
    }

    /// Whether the primary is running on promises.
    pub fn is_active(&self) -> bool {
        self.active
    }

    /// While a renewal is overdue, collects promises and returns the lease that all of them give.
    pub fn step(
        &mut self,
        cx: &mut MemberContext,
        tenure: Option<Tenure>,
        held: Option<Lease>,
    ) -> Option<Lease> {
        // By then the first attempt at a renewal has had its time.
        let overdue_at = tenure.map(|tenure| {
            tenure.lease.renewed_at + tenure.lease.ttl.percent(timing::RENEWAL_OVERDUE)
        });
        self.overdue = overdue_at.is_none_or(|time| cx.out.due(time));
        self.watch_for_namesakes(cx);
        let racers = self.racers.as_ref().filter(|_| self.overdue && cx.settings.failsafe_mode);
        let Some((racers, held)) = racers.zip(held) else {
            self.active = false;
            return None;
        };

        let running = cx.service.last_report().is_some_and(|it| it.condition == Condition::Primary);
        let stale =
            self.own.is_none_or(|own| cx.out.due(own.renewed_at + own.ttl.renew_interval()));
        if running && stale {
            self.own = Some(Lease { renewed_at: cx.now(), ttl: cx.out.ttl });
            cx.out.due(cx.now() + cx.out.ttl.renew_interval());
        }
        let mut weakest = self.own.filter(|_| !self.is_contested);
        for (name, api_url) in racers.iter().filter(|(name, _)| **name != cx.name) {
            if running {
                cx.peers.seek_promise(&mut cx.out, &cx.name, name, api_url);
            }
            let promise = cx.peers.get(name).and_then(|peer| peer.promise);
            bug!(
                "failsafe-with-a-member-missing",
                if promise.is_none_or(|it| it.stop_at() <= held.stop_at()) {
                    continue;
                }
            );
            weakest =
                weakest.zip(promise).map(|(a, b)| std::cmp::min_by_key(a, b, |it| it.stop_at()));
        }
        self.active |= weakest.is_some_and(|lease| lease.stop_at() > held.stop_at());
        // What promises have earned stands until the lock is renewed.
        weakest
            .into_iter()
            .chain([held])
            .max_by_key(|lease| lease.stop_at())
            .filter(|_| self.active)
    }

    /// A member may race from the address that is listed for it, or with the data that is recorded
    /// for it. Once its name has been seen with another of either, those may be two agents, and a
    /// promise binds only one. So promises count again only when both records are of the same agent.
    fn watch_for_namesakes(&mut self, cx: &MemberContext) {
        let has_changed = |(name, listed): (&Name, &Arc<str>)| {
            let entry = cx.ledger.cluster().and_then(|cluster| cluster.member(name));
            entry.is_some_and(|entry| {
                entry.api_url.as_ref().is_some_and(|url| url != listed)
                    || cx.has_other_data(cx.ledger.claim(), name)
            })
        };
        let mut racers = self.racers.iter().flatten().filter(|(name, _)| **name != cx.name);
        self.is_contested |= racers.any(has_changed);
        bug!("twin-promises-for-the-original", self.is_contested = false);
    }

    /// Keeps the record equal to the live members, while the lock alone gives the lease.
    pub fn maintain(&mut self, cx: &mut MemberContext) {
        self.watch_for_namesakes(cx);
        let Some(cluster) = cx.ledger.cluster().filter(|_| !self.overdue) else { return };
        let stored = value_of(&cluster.failsafe);
        if !cx.settings.failsafe_mode {
            self.racers = None;
            // It is written even if there is none, so that its absence means a deletion.
            let empty = stored.is_some_and(FailsafeRecord::is_empty);
            if !empty || !cx.ledger.is_settled(RecordName::Failsafe) {
                cx.ledger.write(&mut cx.out, RecordValue::Failsafe(Arc::default()));
            }
            return;
        }

        let wanted = || {
            let others = cx
                .peers
                .iter()
                .filter_map(|(name, peer)| Some((name, peer.present(&cx.out)?.api_url.as_ref()?)));
            others.chain([(&cx.name, &cx.api_url)])
        };
        if let Some(stored) =
            stored.filter(|_| cx.ledger.wrote_after(RecordName::Failsafe, self.since))
        {
            if self.racers.as_ref() != Some(stored) {
                self.racers = Some(stored.clone());
            }
            if wanted().count() == stored.len()
                && wanted().all(|(name, url)| stored.get(name) == Some(url))
            {
                let is_recorded = |name: &Name| {
                    let id = cluster.member(name).and_then(|entry| entry.data_id);
                    let claim = cx.ledger.claim().filter(|_| *name != cx.name);
                    let recorded = claim.and_then(|claim| *claim.members.get(name)?);
                    recorded.is_none_or(|recorded| id == Some(recorded))
                };
                self.is_contested &=
                    !(cx.ledger.is_settled(RecordName::Sync) && stored.keys().all(is_recorded));
                return;
            }
        }
        let wanted: FailsafeRecord =
            wanted().map(|(name, url)| (name.clone(), url.clone())).collect();
        if let Some(racers) = &mut self.racers {
            // The write may land without our hearing so, and whoever it lists may then race.
            let unconfirmed = Some(&wanted);
            bug!("failsafe-ignores-unconfirmed", let unconfirmed = None);
            let all = stored.into_iter().chain(unconfirmed).flatten();
            racers.extend(all.map(|(name, url)| (name.clone(), url.clone())));
        }
        cx.ledger.write(&mut cx.out, RecordValue::Failsafe(Arc::new(wanted)));
    }
}
