//! A member that runs the primary: for as long as it has the right to, and the primary works.

use dcs_core::machine::{Intent, LockState, Tenure};
use dcs_core::{Lease, Mono, RecordName, Token, bug};

use super::adoption::{Adoption, keep_its_writes};
use super::comparison::Finding;
use super::failsafe::Failsafe;
use super::guard::Arming;
use super::handover::Handover;
use super::health::Health;
use super::housekeeping::Housekeeping;
use super::promotion::Plan;
use super::race::Election;
use super::replication::Replication;
use super::resign::Resigning;
use super::{MemberContext, Role, Turn, Wants, restart};
use crate::eligibility::Unproven;
use crate::{
    Action, Activity, Ailment, Condition, Demotion, Id, Name, Obstacle, Position, Report, SyncMode,
    Timeline,
};

#[derive(Debug)]
pub(super) struct Leader {
    /// The term in which the records were found to name no later primary.
    token: Option<Token>,
    /// The lock's latest term, by [`LockMachine::terms_started`](dcs_core::machine::LockMachine),
    /// and, until it counts, the mark after which the records must be read.
    term: Option<(u64, Option<Id>)>,
    lease: Option<Lease>,
    /// A primary without a lease has until then to get the lock.
    grace_until: Mono,
    /// The cluster is paused, and no election will take this primary for stopped.
    unguarded: bool,
    /// For a primary that was found running, until it has been shown to be the cluster's.
    adoption: Option<Adoption>,
    /// Since when the primary has been stopped, and no start has been tried.
    stopped_since: Option<Mono>,
    store_behind_since: Option<Mono>,
    offer: Offer,
    health: Health,
    handover: Handover,
    replication: Replication,
    failsafe: Failsafe,
    housekeeping: Housekeeping,
}

/// Whether clients may be sent to the primary.
///
/// After a start it shows readers every commit in its log, also those that were still waiting for a
/// standby. A failover would take such a commit back, so nobody is sent there until it is replicated.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Offer {
    AwaitsStart,
    /// The standbys must reach this position, which has been awaited since then.
    AwaitsStandbys(Position, Mono),
    Made,
}

impl Leader {
    fn new(cx: &mut MemberContext, lease: Option<Lease>, replication: Replication) -> Box<Self> {
        cx.peers.forget_promises();
        Box::new(Self {
            token: None,
            term: None,
            lease,
            grace_until: Mono::ZERO,
            unguarded: false,
            adoption: None,
            stopped_since: None,
            store_behind_since: None,
            offer: Offer::Made,
            health: Health::default(),
            handover: Handover::default(),
            replication,
            failsafe: Failsafe::new(cx.out.mark()),
            housekeeping: Housekeeping::default(),
        })
    }

    pub fn promoted(cx: &mut MemberContext, tenure: Tenure, plan: &Plan) -> Box<Self> {
        let replication = Replication::started(cx.now(), plan.rule.clone());
        let mut leader = Self::new(cx, Some(tenure.lease), replication);
        if matches!(plan.action, Action::Promote { .. }) {
            leader.offer = Offer::AwaitsStart;
        }
        (leader.token, leader.term) = (Some(tenure.token), Some((cx.lock.terms_started(), None)));
        leader.handover = Handover::after_promotion(cx);
        leader
    }

    /// For a primary that an earlier agent, another program or an operator started.
    pub fn found_running(cx: &mut MemberContext, report: &Report) -> Box<Self> {
        let mut leader = Self::new(cx, cx.guard.lease(), Replication::adopted(report.sync.clone()));
        leader.grace_until = cx.now() + cx.out.ttl.term();
        leader.adoption = Some(Adoption::new(cx));
        leader
    }

    pub fn token(&self) -> Option<Token> {
        self.token
    }

    pub fn is_offered(&self) -> bool {
        self.offer == Offer::Made && self.adoption.as_ref().is_none_or(|it| it.refusal.is_none())
    }

    pub fn lease(&self) -> Option<Lease> {
        self.lease.filter(|_| self.token.is_some())
    }

    pub fn step(&mut self, cx: &mut MemberContext) -> Turn {
        match self.lead(cx) {
            Ok((activity, lock)) => {
                let lease = self.lease.filter(|_| !self.unguarded);
                Turn::Stay(activity, Wants { lock, guard: lease.map_or(Arming::Off, Arming::With) })
            }
            Err(turn) => {
                cx.lock.adopt_foreign_key(false);
                turn
            }
        }
    }

    fn lead(&mut self, cx: &mut MemberContext) -> Result<(Activity, Intent), Turn> {
        let foreign = cx.has_foreign_data();
        if foreign && self.token.is_none() {
            return Err(Turn::Release);
        }
        self.check_data(cx).map_err(|why| demote(cx, why))?;
        let (intent, term) = self.check_right_to_lead(cx).map_err(|why| demote(cx, why))?;
        if cx.orders.shutdown.is_some() && !cx.settings.pause {
            return Err(resign(cx, Demotion::Shutdown));
        }

        self.replication.note_outcome(cx);
        let ailment = self.tend_primary(cx).map_err(|why| demote(cx, why))?;
        self.consider_offer(cx);
        if let Some(token) = term {
            if let Some(report) =
                cx.service.report().filter(|it| it.condition == Condition::Primary)
            {
                let report = report.clone();
                let unguarded =
                    cx.settings.pause || (self.was_unguarded(cx) && !cx.guard.is_armed(cx.now()));
                // Only the stored settings can turn synchronous replication off.
                if cx.settings.synchronous_mode != SyncMode::Off || cx.store_obstacle().is_none() {
                    self.replication.step(cx, &report, token, unguarded);
                }
                self.housekeeping.step(cx, &report);
            }
            self.failsafe.maintain(cx);
            let healthy = !self.health.is_starting() && self.health.ailment(cx).is_none();
            if let Some(successor) = self.handover.consider_request(cx, healthy) {
                return Err(resign(cx, Demotion::Switchover(successor)));
            }
        }
        let refusal = self.adoption.as_ref().and_then(|it| it.refusal.clone());
        let activity = match (ailment, self.token) {
            _ if let Some(why) = refusal => Activity::Blocked(Obstacle::Unproven(why)),
            (Some(ailment), _) => Activity::Ailing(ailment),
            _ if self.health.is_starting() => Activity::StartingPrimary,
            _ if self.failsafe.is_active() => Activity::Failsafe,
            (_, Some(token)) if self.lease.is_some() => Activity::Leading(token),
            _ => Activity::PrimaryWithoutLock,
        };
        Ok((activity, intent))
    }

    /// Makes sure that the running primary's data is the cluster's, and has stayed so.
    fn check_data(&mut self, cx: &mut MemberContext) -> Result<(), Demotion> {
        let report = cx.service.report().filter(|it| it.condition == Condition::Primary).cloned();
        let Some(report) = report else { return Ok(()) };
        let Some(adoption) = &mut self.adoption else {
            // Its id changes when its log is seen to have gone back.
            if self.token.is_some()
                && cx.is_unrecorded()
                && cx.ledger.claim().is_some_and(|it| it.member == cx.name)
            {
                return Err(Demotion::Unproven(Unproven::Unrecorded));
            }
            cx.comparison.trust(self.token, None);
            return Ok(());
        };
        if cx.namesake.obstacle().is_some() {
            return Err(Demotion::Superseded(cx.name.clone()));
        }
        if adoption.step(cx, &report, self.lease.is_some())
            && cx.namesake.is_own()
            && !cx.is_accepted()
        {
            self.adoption = None;
            return Ok(());
        }
        if cx.is_accepted() {
            return Err(Demotion::Accepted);
        }
        match adoption.refusal.clone() {
            Some(why) if !cx.settings.pause => return Err(Demotion::Unproven(why)),
            Some(_) if cx.lock.state(cx.now()) == LockState::Free => keep_its_writes(cx),
            _ => {}
        }
        Ok(())
    }

    fn consider_offer(&mut self, cx: &mut MemberContext) {
        let Some(report) = cx.service.report().cloned() else { return };
        self.offer = match (self.offer, &report.condition, report.position) {
            (_, Condition::Stopped { .. } | Condition::Starting, _) => Offer::AwaitsStart,
            (Offer::AwaitsStart, Condition::Primary, end) => {
                Offer::AwaitsStandbys(end.unwrap_or_default(), cx.now())
            }
            (offer, ..) => offer,
        };
        bug!("primary-is-offered-at-once", self.offer = Offer::Made);
        if let Offer::AwaitsStandbys(end, since) = self.offer {
            match self.replication.has_replicated(&report, end) {
                true => self.offer = Offer::Made,
                false => cx.service.watch_closely(&cx.out, since),
            }
        }
    }

    fn was_unguarded(&self, cx: &MemberContext) -> bool {
        cx.ledger.claim().is_some_and(|claim| claim.member == cx.name && claim.unguarded)
    }

    /// Keeps the lease current. Returns what to do about the lock, and the term in which it may
    /// write records.
    fn check_right_to_lead(
        &mut self,
        cx: &mut MemberContext,
    ) -> Result<(Intent, Option<Token>), Demotion> {
        let now = cx.now();
        let told_others = self.was_unguarded(cx) && cx.ledger.is_settled(RecordName::Sync);
        // The guard stays armed until the claim says that it is not. A member that missed the pause
        // would otherwise take this primary's silence, and the lock's expiry, for its end.
        bug!("pause-unannounced", let told_others = true);
        let unguarded =
            cx.settings.pause && (self.unguarded || self.lease.is_none() || told_others);
        if self.unguarded && !unguarded {
            self.grace_until = now + cx.out.ttl.term();
        }
        self.unguarded = unguarded;

        // The old deadline comes first: the right to lead must have had no gap.
        if cx.out.due(self.lease.map_or(self.grace_until, Lease::stop_at)) {
            if !unguarded {
                return Err(Demotion::LeaseExpired);
            }
            self.lease = None;
        }
        let rival = self.rival(cx);
        if let Some(rival) = rival.clone().filter(|_| !unguarded) {
            return Err(Demotion::Superseded(rival));
        }
        let ready = rival.is_none() && cx.ledger.cluster().is_some() && self.adoption.is_none();
        let intent = if ready { Intent::Campaign } else { Intent::Watch };

        let is_shared = self.shares_store(cx);
        let tenure = cx
            .lock
            .tenure(now)
            .filter(|it| rival.is_none() && self.verify(cx, it.token, is_shared));
        let promised = if unguarded { None } else { self.failsafe.step(cx, tenure, self.lease) };
        // A lease from the lock replaces the last even if it ends sooner, as when the ttl is lowered.
        let renewed = [tenure.map(|tenure| tenure.lease), promised].into_iter().flatten();
        self.lease =
            renewed.max_by_key(|lease| lease.stop_at()).or(self.lease).filter(|_| rival.is_none());
        if let Some(lease) = self.lease {
            cx.out.due(lease.stop_at());
        }
        if !unguarded && cx.guard.is_unresponsive(&mut cx.out) {
            return Err(Demotion::NoFencing);
        }

        // A lease from before the records were lost may be from another store than this one.
        let may_write =
            |it: &Tenure| is_shared && self.store_behind_since <= Some(it.lease.renewed_at);
        Ok((intent, tenure.filter(may_write).map(|tenure| tenure.token)))
    }

    /// Whether the store is the one that the other members use.
    ///
    /// One that has lost the `sync` record may be another store, whose lock holds nobody back. If the
    /// leader wrote its records there, nothing would show that any more. So it waits for the others
    /// to come, unless a record is still there just as it wrote it.
    fn shares_store(&mut self, cx: &mut MemberContext) -> bool {
        bug!("leader-takes-any-store", return true);
        if !cx.is_store_behind() {
            self.store_behind_since = None;
            return true;
        }
        let since = *self.store_behind_since.get_or_insert(cx.now());
        [RecordName::Failsafe, RecordName::Status].iter().any(|name| cx.ledger.is_as_written(*name))
            || cx.has_everyone_come(since)
    }

    /// Whether a term of the lock counts. A new one means that the lock was gone meanwhile, so the
    /// records are read again first.
    fn verify(&mut self, cx: &mut MemberContext, token: Token, is_shared: bool) -> bool {
        let term = cx.lock.terms_started();
        self.term.take_if(|(known, _)| *known != term);
        let (_, unread) = self.term.get_or_insert((term, Some(cx.out.mark())));
        unread.take_if(|mark| cx.ledger.read_after(*mark) && is_shared);
        if unread.is_none() {
            self.token = Some(token);
        }
        unread.is_none()
    }

    /// Whoever holds the lock instead, or was promoted after this primary.
    fn rival(&self, cx: &mut MemberContext) -> Option<Name> {
        cx.lock.adopt_foreign_key(self.token.is_none());
        if let LockState::Held { name, token } = cx.lock.state(cx.now()) {
            // An earlier term than ours is a stale read.
            if token.is_none_or(|token| Some(token) > self.token && !cx.is_earlier_term(token)) {
                return Some(name.clone());
            }
        }
        let report =
            cx.service.last_report().filter(|report| report.condition == Condition::Primary);
        let (cluster, claim) = (cx.ledger.cluster()?, cx.ledger.claim());
        // Without timelines nothing shows that a primary found running is the latest, but the claim.
        let stray = self.token.is_none()
            && !cx.settings.pause
            && report.is_some_and(|report| report.timeline == Timeline::NONE);
        let later = claim.filter(|claim| {
            claim.member != cx.name
                && (stray
                    || self.token.is_some_and(|own| claim.token > own)
                    || report.is_some_and(|report| claim.timeline > report.timeline))
        });
        let outdated = report
            .is_some_and(|it| it.timeline < cluster.timeline() || cx.foreign_data(it).is_some());
        later
            .map(|claim| claim.member.clone())
            .or_else(|| outdated.then(|| "another primary".into()))
    }

    /// Restarts a crashed primary, or gives way. Returns what ails one that stays for want of a successor.
    fn tend_primary(&mut self, cx: &mut MemberContext) -> Result<Option<Ailment>, Demotion> {
        let condition = cx.service.report().map(|report| report.condition.clone());
        let stopped = matches!(condition, Some(Condition::Stopped { .. }));
        let left_alone = cx.settings.pause && cx.orders.restart.is_none();
        match condition {
            Some(Condition::Standby | Condition::Empty) => {
                cx.service.found_read_only();
                return Err(Demotion::NotPrimary);
            }
            _ if stopped && !cx.abilities.durable => {
                return Err(Demotion::Ailing(Ailment::Crashed));
            }
            _ if stopped && (self.token.is_none() || left_alone) => {
                return Err(Demotion::NotPrimary);
            }
            Some(Condition::Stopped { .. } | Condition::Starting) => {
                self.replication.await_standbys(cx.now());
            }
            _ => {}
        }
        self.health.observe(cx, condition.as_ref());

        let ailment = self.health.ailment(cx).filter(|_| !cx.settings.pause);
        if let Some(ailment) = &ailment {
            match self.handover.seek_successor(cx, Election::Failure) {
                Some(Ok(_)) => return Err(Demotion::Ailing(ailment.clone())),
                Some(Err(_)) => {}
                None => return Ok(None),
            }
        }
        self.stopped_since.take_if(|_| !stopped);
        if let Some(report) = cx.service.report().filter(|_| stopped).cloned() {
            let since = *self.stopped_since.get_or_insert(cx.now());
            let can_be_elected =
                cx.tags.failover_priority > 0 && !cx.settings.pause && !self.failsafe.is_active();
            let sync = self.replication.rule().clone();
            if restart::check(cx, &report, &sync, since, can_be_elected)? == Finding::Done(())
                && (self.unguarded || cx.guard.is_armed(cx.now()))
            {
                cx.service.act(&mut cx.out, Action::StartPrimary { sync });
            }
        }
        Ok(ailment)
    }
}

fn demote(cx: &mut MemberContext, why: Demotion) -> Turn {
    Turn::Become(Role::Resigning(Resigning::at_once(cx, why)))
}

fn resign(cx: &mut MemberContext, why: Demotion) -> Turn {
    Turn::Become(Role::Resigning(Resigning::in_order(cx, why)))
}
