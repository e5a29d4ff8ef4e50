//! A member that runs the primary: for as long as it has the right to, and the primary works.

use std::sync::Arc;

use dcs_core::machine::{Intent, LockState, Tenure};
use dcs_core::{Lease, Mono, RecordName, Token, Version, bugs};

use super::failsafe::Failsafe;
use super::housekeeping::Housekeeping;
use super::peers::Round;
use super::race::Election;
use super::replication::Replication;
use super::resign::Resigning;
use super::{MemberContext, Role, Turn};
use crate::eligibility::{Evidence, Reason};
use crate::records::{FailoverRequest, RecordValue};
use crate::{
    Action, Activity, Ailment, Condition, Demotion, Id, Name, Question, Report, SyncMode, SyncRule,
    Timeline,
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
    crashes: Vec<Mono>,
    starting_since: Option<Mono>,
    start_failure: Option<Arc<str>>,
    /// Since when it has been looking for a successor.
    seeking_since: Option<Mono>,
    /// The request that this member was promoted under, whoever it named.
    served_request: Option<Version>,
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
            crashes: Vec::new(),
            starting_since: None,
            start_failure: None,
            seeking_since: None,
            served_request: None,
            replication,
            failsafe: Failsafe::new(cx.out.mark()),
            housekeeping: Housekeeping::default(),
        })
    }

    pub fn promoted(cx: &mut MemberContext, tenure: Tenure, rule: SyncRule) -> Box<Self> {
        let mut leader = Self::new(cx, Some(tenure.lease), Replication::started(cx.now(), rule));
        leader.token = Some(tenure.token);
        if cx.ledger.due_request(cx.now()).is_some() {
            leader.served_request = request_version(cx).cloned();
        }
        leader
    }

    /// For a primary that an earlier agent, another program or an operator started.
    pub fn found_running(cx: &mut MemberContext, report: &Report) -> Box<Self> {
        let mut leader = Self::new(cx, cx.guard.wanted, Replication::adopted(report.sync.clone()));
        leader.grace_until = cx.now() + cx.out.ttl.percent(75);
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
            Ok(activity) => Turn::Stay(activity),
            Err(role) => {
                cx.lock.adopt_foreign_key(false);
                Turn::Become(role)
            }
        }
    }

    fn lead(&mut self, cx: &mut MemberContext) -> Result<Activity, Role> {
        let foreign =
            cx.service.last_report().is_some_and(|report| cx.foreign_data(report).is_some());
        if foreign && self.token.is_none() {
            cx.lock.set_intent(Intent::Release);
            return Err(Role::Standby(Box::default()));
        }
        let term = self.check_right_to_lead(cx).map_err(|why| demote(cx, why))?;
        if cx.orders.shutdown.is_some() && !cx.settings.pause {
            return Err(Role::Resigning(Resigning::in_order(cx, Demotion::Shutdown)));
        }

        self.replication.note_outcome(cx);
        let ailment = self.tend_primary(cx)?;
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
            if let Some(successor) = self.consider_request(cx, ailment.is_some()) {
                return Err(Role::Resigning(Resigning::in_order(
                    cx,
                    Demotion::Switchover(successor),
                )));
            }
        }
        Ok(match (ailment, self.token) {
            (Some(ailment), _) => Activity::Ailing(ailment),
            _ if self.starting_since.is_some() => Activity::StartingPrimary,
            _ if self.failsafe.is_active() => Activity::Failsafe,
            (_, Some(token)) if self.lease.is_some() => Activity::Leading(token),
            _ => Activity::PrimaryWithoutLock,
        })
    }

    fn was_unguarded(&self, cx: &MemberContext) -> bool {
        cx.ledger.claim().is_some_and(|claim| claim.member == cx.name && claim.unguarded)
    }

    /// Keeps the lease and the guard's deadline current. Returns the term in which it may write records.
    fn check_right_to_lead(&mut self, cx: &mut MemberContext) -> Result<Option<Token>, Demotion> {
        let now = cx.now();
        let told_others = self.was_unguarded(cx) && cx.ledger.is_settled(RecordName::Sync);
        let unguarded = cx.settings.pause
            && (self.unguarded
                || self.lease.is_none()
                || told_others
                || bugs::active("pause-unannounced"));
        if self.unguarded && !unguarded {
            self.grace_until = now + cx.out.ttl.percent(75);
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
        cx.intent = if ready { Intent::Campaign } else { Intent::Watch };

        let tenure = cx.lock.tenure(now);
        let promised = if unguarded { None } else { self.failsafe.step(cx, tenure, self.lease) };
        // A lease from the lock replaces the last even if it ends sooner, as when the ttl is lowered.
        let renewed = [tenure.map(|tenure| tenure.lease), promised].into_iter().flatten();
        self.lease =
            renewed.max_by_key(|lease| lease.stop_at()).or(self.lease).filter(|_| rival.is_none());
        cx.guard.wanted = self.lease.filter(|_| !unguarded);
        if let Some(lease) = self.lease {
            cx.out.due(lease.stop_at());
        }
        if !unguarded && cx.guard.is_unresponsive(&mut cx.out) {
            return Err(Demotion::NoFencing);
        }

        let Some(Tenure { token, .. }) = tenure.filter(|_| rival.is_none()) else {
            return Ok(None);
        };
        if self.token != Some(token) {
            let mark = self
                .unverified
                .filter(|(of, _)| *of == token)
                .map_or(cx.out.mark(), |(_, mark)| mark);
            self.unverified = Some((token, mark));
            if !cx.ledger.read_after(mark) {
                return Ok(None);
            }
            self.token = Some(token);
        }
        Ok(Some(token))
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
    fn tend_primary(&mut self, cx: &mut MemberContext) -> Result<Option<Ailment>, Role> {
        let now = cx.now();
        if let Some((Action::StartPrimary { .. }, Err(cause))) = cx.service.finished() {
            self.start_failure = Some(cause.clone());
        }
        let condition = cx.service.report().map(|report| report.condition.clone());
        let stopped = matches!(condition, Some(Condition::Stopped { .. }));
        let ordered = cx.orders.restart.is_some();
        match condition {
            Some(Condition::Primary) => (self.starting_since, self.start_failure) = (None, None),
            Some(Condition::Standby | Condition::Empty) => {
                cx.service.found_read_only();
                return Err(demote(cx, Demotion::NotPrimary));
            }
            _ if stopped && !cx.abilities.durable => {
                return Err(demote(cx, Demotion::Ailing(Ailment::Crashed)));
            }
            _ if stopped && (self.token.is_none() || (cx.settings.pause && !ordered)) => {
                return Err(demote(cx, Demotion::NotPrimary));
            }
            Some(Condition::Stopped { .. } | Condition::Starting) => {
                if self.starting_since.is_none() && !ordered {
                    self.crashes.retain(|crash| now < *crash + cx.out.ttl.percent(600));
                    self.crashes.push(now);
                }
                self.replication.await_standbys(now);
                cx.service.watch_closely(&cx.out, *self.starting_since.get_or_insert(now));
            }
            _ => {}
        }

        let ailment = self.ailment(cx, ordered).filter(|_| !cx.settings.pause);
        if let Some(ailment) = &ailment {
            match self.seek_successor(cx, Election::Failure) {
                Some(Ok(_)) => return Err(demote(cx, Demotion::Ailing(ailment.clone()))),
                Some(Err(_)) => {}
                None => return Ok(None),
            }
        }
        if stopped && (self.unguarded || cx.guard.is_armed(now)) {
            cx.service
                .act(&mut cx.out, Action::StartPrimary { sync: self.replication.rule().clone() });
        }
        Ok(ailment)
    }

    fn ailment(&self, cx: &mut MemberContext, ordered: bool) -> Option<Ailment> {
        if let Some(cause) = cx.service.unresponsive(&mut cx.out) {
            return Some(Ailment::Unresponsive(cause));
        }
        let since = self.starting_since?;
        let limit = cx.settings.primary_start_timeout;
        match &self.start_failure {
            Some(cause) => Some(Ailment::StartFailed(cause.clone())),
            None if ordered && limit.is_zero() => None,
            None if limit.is_zero() => Some(Ailment::Crashed),
            None if self.crashes.len() >= 3 && !ordered => Some(Ailment::CrashLoop),
            None => cx.out.due(since + limit).then_some(Ailment::SlowStart),
        }
    }

    /// Asks the peers, and returns who could take over or why nobody can; `None` until that is known.
    fn seek_successor(
        &mut self,
        cx: &mut MemberContext,
        election: Election,
    ) -> Option<Result<Name, Reason>> {
        let since = *self.seeking_since.get_or_insert(cx.now());
        let round = Round { since, vote_in: None };
        cx.peers.survey(&mut cx.out, round, &Question::Status, |out, _| out.ttl.renew_interval());
        let request = cx.ledger.due_request(cx.now()).filter(|_| election == Election::Handover);
        let named = request.and_then(|request| request.candidate.as_ref());
        let evidence = |name: &Name| {
            cx.peers.get(name).map_or(Evidence::Unreachable, |it| it.evidence(&cx.out, round))
        };
        cx.elect(election, round, None, |ballot| {
            if let Some(winner) =
                ballot.winner().filter(|winner| named.is_none_or(|named| named == *winner))
            {
                return Some(Ok(winner.clone()));
            }
            let mut refusal = Reason::Unreachable;
            for (name, _) in
                cx.peers.iter().filter(|(name, _)| named.is_none_or(|named| named == *name))
            {
                match evidence(name) {
                    Evidence::Pending { .. } => return None,
                    Evidence::Answered(its) => {
                        refusal = ballot.qualify(name, its).err().unwrap_or(refusal)
                    }
                    Evidence::Unreachable => {}
                }
            }
            Some(Err(refusal))
        })?
    }

    /// Returns the member to hand over to, if an operator's request is due and can be met.
    fn consider_request(&mut self, cx: &mut MemberContext, ailing: bool) -> Option<Name> {
        let request = cx.ledger.request().map(|(request, due)| (request.clone(), due));
        let Some((request, due)) = request.filter(|_| cx.ledger.is_settled(RecordName::Failover))
        else {
            if !ailing
                && self.starting_since.is_none()
                && cx.service.unresponsive(&mut cx.out).is_none()
            {
                self.seeking_since = None;
            }
            if cx.ledger.request().is_some() && self.served_request.as_ref() == request_version(cx)
            {
                cx.ledger.write(&mut cx.out, RecordValue::Failover(Arc::default()));
            }
            return None;
        };
        let served =
            self.served_request.is_some() && self.served_request.as_ref() == request_version(cx);
        if !served && !is_void(cx, &request) {
            let suspended = cx.settings.pause && request.scheduled_at.is_some();
            if suspended || !cx.out.due(due) {
                return None;
            }
            match self.seek_successor(cx, Election::Handover)? {
                Ok(successor) => {
                    cx.refused_request = None;
                    return Some(successor);
                }
                Err(reason) => cx.refused_request = Some(reason),
            }
        }
        self.served_request = request_version(cx).cloned();
        cx.ledger.write(&mut cx.out, RecordValue::Failover(Arc::default()));
        None
    }
}

fn request_version(cx: &MemberContext) -> Option<&Version> {
    cx.ledger.cluster()?.version(RecordName::Failover)
}

/// Whether a request is for another leader, is met already, or has missed its time by far.
fn is_void(cx: &MemberContext, request: &FailoverRequest) -> bool {
    let late = request.scheduled_at.map(|time| cx.ledger.wall_clock().duration_since(time));
    request.leader.as_ref().is_some_and(|leader| *leader != cx.name)
        || request.candidate.as_ref() == Some(&cx.name)
        || late.is_some_and(|late| late.as_secs_f64() > cx.out.ttl.percent(300).as_secs_f64())
}

fn demote(cx: &mut MemberContext, why: Demotion) -> Role {
    Role::Resigning(Resigning::at_once(cx, why))
}
