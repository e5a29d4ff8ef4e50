//! A member that runs the primary: for as long as it has the right to, and the primary works.

use dcs_core::machine::{Intent, LockState, Tenure};
use dcs_core::{Lease, Mono, RecordName, Token, bug};

use super::failsafe::Failsafe;
use super::guard::Arming;
use super::handover::Handover;
use super::health::Health;
use super::housekeeping::Housekeeping;
use super::race::Election;
use super::replication::Replication;
use super::resign::Resigning;
use super::{MemberContext, Role, Turn, Wants};
use crate::{
    Action, Activity, Ailment, Condition, Demotion, Id, Name, Report, SyncMode, SyncRule, Timeline,
};

#[derive(Debug)]
pub(super) struct Leader {
    /// The term in which the records were found to name no later primary.
    token: Option<Token>,
    /// A newer term, which counts once the records have been read after this mark.
    unverified: Option<(Token, Id)>,
    lease: Option<Lease>,
    /// A primary without a lease has until then to get the lock.
    grace_until: Mono,
    /// The cluster is paused, and no election will take this primary for stopped.
    unguarded: bool,
    health: Health,
    handover: Handover,
    replication: Replication,
    failsafe: Failsafe,
    housekeeping: Housekeeping,
}

impl Leader {
    fn new(cx: &mut MemberContext, lease: Option<Lease>, replication: Replication) -> Box<Self> {
        cx.peers.forget_promises();
        Box::new(Self {
            token: None,
            unverified: None,
            lease,
            grace_until: Mono::ZERO,
            unguarded: false,
            health: Health::default(),
            handover: Handover::default(),
            replication,
            failsafe: Failsafe::new(cx.out.mark()),
            housekeeping: Housekeeping::default(),
        })
    }

    pub fn promoted(cx: &mut MemberContext, tenure: Tenure, rule: SyncRule) -> Box<Self> {
        let mut leader = Self::new(cx, Some(tenure.lease), Replication::started(cx.now(), rule));
        leader.token = Some(tenure.token);
        leader.handover = Handover::after_promotion(cx);
        leader
    }

    /// For a primary that an earlier agent, another program or an operator started.
    pub fn found_running(cx: &mut MemberContext, report: &Report) -> Box<Self> {
        let mut leader = Self::new(cx, cx.guard.lease(), Replication::adopted(report.sync.clone()));
        leader.grace_until = cx.now() + cx.out.ttl.term();
        leader
    }

    pub fn token(&self) -> Option<Token> {
        self.token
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
        let foreign =
            cx.service.last_report().is_some_and(|report| cx.foreign_data(report).is_some());
        if foreign && self.token.is_none() {
            return Err(Turn::Release);
        }
        let (intent, term) = self.check_right_to_lead(cx).map_err(|why| demote(cx, why))?;
        if cx.orders.shutdown.is_some() && !cx.settings.pause {
            return Err(resign(cx, Demotion::Shutdown));
        }

        self.replication.note_outcome(cx);
        let ailment = self.tend_primary(cx).map_err(|why| demote(cx, why))?;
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
        let activity = match (ailment, self.token) {
            (Some(ailment), _) => Activity::Ailing(ailment),
            _ if self.health.is_starting() => Activity::StartingPrimary,
            _ if self.failsafe.is_active() => Activity::Failsafe,
            (_, Some(token)) if self.lease.is_some() => Activity::Leading(token),
            _ => Activity::PrimaryWithoutLock,
        };
        Ok((activity, intent))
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
        let ready = rival.is_none() && cx.ledger.cluster().is_some();
        let intent = if ready { Intent::Campaign } else { Intent::Watch };

        let tenure = cx.lock.tenure(now);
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

        let Some(Tenure { token, .. }) = tenure.filter(|_| rival.is_none()) else {
            return Ok((intent, None));
        };
        if self.token != Some(token) {
            let mark = self
                .unverified
                .filter(|(of, _)| *of == token)
                .map_or(cx.out.mark(), |(_, mark)| mark);
            self.unverified = Some((token, mark));
            if !cx.ledger.read_after(mark) {
                return Ok((intent, None));
            }
            self.token = Some(token);
        }
        Ok((intent, Some(token)))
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
        if stopped && (self.unguarded || cx.guard.is_armed(cx.now())) {
            let sync = self.replication.rule().clone();
            cx.service.act(&mut cx.out, Action::StartPrimary { sync });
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
