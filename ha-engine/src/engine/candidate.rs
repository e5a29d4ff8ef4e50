//! From winning the lock to running the primary: final votes, the claim, the guard, the promotion.

use std::sync::Arc;

use dcs_core::machine::Intent;
use dcs_core::{Mono, RecordName, Token, Version, bug};

use super::guard::Arming;
use super::leader::Leader;
use super::peers::{Peer, Round};
use super::promotion::Plan;
use super::race::Election;
use super::resign::Resigning;
use super::{MemberContext, Role, Turn, Wants};
use crate::eligibility::{Evidence, Grounds, Reason, Verdict};
use crate::records::{RecordValue, value_of};
use crate::{Action, Activity, Condition, Demotion, Id, Question, Report, Unfit, timing};

#[derive(Debug)]
pub(super) struct Candidate {
    token: Token,
    /// Which of the lock machine's terms it is.
    term: u64,
    won_at: Mono,
    /// Only records read after this count: the old leader could write until then.
    mark: Id,
    /// A claim with a higher token than ours, and when it was first read.
    higher_claim: Option<(Token, Mono)>,
    stage: Stage,
}

#[derive(Debug)]
enum Stage {
    Voting {
        since: Mono,
    },
    Bootstrapping {
        done: bool,
    },
    /// Writing the claim over the version that the decision rests on, and arming the guard.
    Claiming {
        plan: Plan,
        basis: Option<Version>,
        since: Mono,
    },
    Promoting {
        plan: Plan,
        since: Mono,
    },
}

impl Candidate {
    pub fn new(cx: &MemberContext, token: Token) -> Box<Self> {
        let stage = Stage::Voting { since: cx.now() };
        Box::new(Self {
            token,
            term: cx.lock.terms_started(),
            won_at: cx.now(),
            mark: cx.out.mark(),
            higher_claim: None,
            stage,
        })
    }

    pub fn step(&mut self, cx: &mut MemberContext) -> Turn {
        let now = cx.now();
        let Some(tenure) = cx.lock.tenure(now).filter(|_| cx.lock.terms_started() == self.term)
        else {
            return withdraw(cx, Demotion::LeaseExpired);
        };
        let fresh = cx.ledger.read_after(self.mark);
        if cx.orders.shutdown.is_some() {
            return withdraw(cx, Demotion::Shutdown);
        }
        // A machine that was paused wakes up with a lease that is long gone. But if the lock can
        // still be renewed, the claim was copied from a store that numbered its terms higher.
        if let Some(later) = cx.ledger.claim().filter(|claim| fresh && claim.token > self.token) {
            self.higher_claim.take_if(|(token, _)| *token != later.token);
            let (_, read_at) = *self.higher_claim.get_or_insert((later.token, now));
            if tenure.lease.renewed_at <= read_at {
                return match self.stage {
                    Stage::Voting { .. } => self.stay(cx, Activity::CollectingVotes(self.token)),
                    _ => withdraw(cx, Demotion::Superseded(later.member.clone())),
                };
            }
        }
        if cx.votes.bars(now, self.token) {
            cx.abstain_until = now + cx.out.ttl.percent(timing::ABSTAIN_AFTER_REFUSAL);
            return withdraw(cx, Demotion::LeaseExpired);
        }
        if !matches!(self.stage, Stage::Voting { .. }) && cx.guard.is_unresponsive(&mut cx.out) {
            return withdraw(cx, Demotion::NoFencing);
        }
        match &self.stage {
            Stage::Voting { since } => self.vote(cx, *since, fresh),
            Stage::Bootstrapping { done } => self.bootstrap(cx, *done),
            Stage::Claiming { plan, basis, since } => {
                self.claim(cx, plan.clone(), basis.clone(), *since)
            }
            Stage::Promoting { plan, since } => {
                let limit =
                    cx.settings.primary_start_timeout.max(cx.out.ttl.percent(timing::PROMOTION));
                match cx.service.finished() {
                    Some((_, Ok(()))) => {
                        Turn::Become(Role::Leader(Leader::promoted(cx, tenure, plan)))
                    }
                    Some((_, Err(cause))) => withdraw(cx, Demotion::TakeoverFailed(cause.clone())),
                    None if cx.out.due(*since + limit) => {
                        withdraw(cx, Demotion::TakeoverFailed("the promotion took too long".into()))
                    }
                    None => self.stay(cx, plan.activity.clone()),
                }
            }
        }
    }

    /// Keeps the lock, and has the guard armed from when the service may be made to write.
    fn stay(&self, cx: &MemberContext, activity: Activity) -> Turn {
        let tenure =
            cx.lock.tenure(cx.now()).filter(|_| !matches!(self.stage, Stage::Voting { .. }));
        let guard = tenure.map_or(Arming::Unchanged, |tenure| Arming::With(tenure.lease));
        Turn::Stay(activity, Wants { lock: Intent::Campaign, guard })
    }

    fn enter(&mut self, cx: &mut MemberContext, stage: Stage) -> Turn {
        self.stage = stage;
        self.step(cx)
    }

    fn vote(&mut self, cx: &mut MemberContext, since: Mono, fresh: bool) -> Turn {
        let waiting = self.stay(cx, Activity::CollectingVotes(self.token));
        if cx.out.due(self.won_at + cx.out.ttl.duration()) {
            return step_back(cx, timing::ABSTAIN_AFTER_TIMEOUT);
        }
        if cx.service.last_report().is_none_or(|report| !cx.is_our_data(report)) {
            return match (fresh, cx.may_create_cluster()) {
                (false, _) => waiting,
                (true, true) => self.enter(cx, Stage::Bootstrapping { done: false }),
                (true, false) => step_back(cx, timing::ABSTAIN_AFTER_REFUSAL),
            };
        }

        let round = Round { since, vote_in: Some(self.token) };
        let question = Question::Vote { candidate: cx.name.clone(), token: self.token };
        cx.peers.survey(&mut cx.out, round, &question, |out, last| out.pace(since, last));
        let Some(report) = cx.service.report().cloned() else { return waiting };
        if report.condition != Condition::Standby {
            return step_back(cx, timing::ABSTAIN_AFTER_REFUSAL);
        }
        let Some(log) = report.log_end().filter(|_| report.sealed) else {
            cx.service.act(&mut cx.out, Action::Detach);
            return waiting;
        };
        if !fresh {
            return waiting;
        }

        let standing = cx.standing_as(false);
        cx.out.due(cx.voters_awaited_until());
        let verdict = cx.judge_self(Election::Final, round, &report, &standing);
        let unsealed = |(_, peer): (_, &Peer)| {
            let evidence = peer.evidence(&cx.out, round);
            matches!(evidence, Evidence::Answered(its) if !its.sealed && its.log.is_some())
        };
        match verdict {
            Some(Verdict::Eligible(grounds)) => {
                match Plan::promotion(cx, self.token, (round, &standing), (&report, log), grounds) {
                    Some(plan) => self.begin_claim(cx, plan),
                    None => waiting,
                }
            }
            // A vote that is not sealed yet may still be.
            Some(Verdict::Ineligible(Reason::TooFewVotes { .. } | Reason::NotInSyncSet { .. }))
                if cx.peers.iter().any(unsealed) =>
            {
                waiting
            }
            Some(Verdict::Ineligible(Reason::Unfit(Unfit::Checking))) => waiting,
            Some(Verdict::Ineligible(_)) => step_back(cx, timing::ABSTAIN_AFTER_REFUSAL),
            _ => waiting,
        }
    }

    fn begin_claim(&mut self, cx: &mut MemberContext, plan: Plan) -> Turn {
        let basis =
            cx.ledger.cluster().and_then(|cluster| cluster.version(RecordName::Sync)).cloned();
        self.enter(cx, Stage::Claiming { plan, basis, since: cx.now() })
    }

    fn claim(
        &mut self,
        cx: &mut MemberContext,
        plan: Plan,
        basis: Option<Version>,
        since: Mono,
    ) -> Turn {
        if cx.out.due(since + cx.out.ttl.duration()) {
            return step_back(cx, timing::ABSTAIN_AFTER_TIMEOUT);
        }
        let claimed = cx.ledger.sync() == Some(&plan.record);
        bug!("promote-without-claim", let claimed = true);
        let guarded = cx.guard.is_armed(cx.now());
        bug!("promote-before-guard", let guarded = true);
        if !claimed {
            let current = cx.ledger.cluster().and_then(|cluster| cluster.version(RecordName::Sync));
            if current != basis.as_ref() {
                // A late write of the old leader: what was judged is no longer so.
                return self.enter(cx, Stage::Voting { since: cx.now() });
            }
            let starts_anew = matches!(
                plan.activity,
                Activity::StartingPrimary | Activity::Promoting(_, Grounds::Accepted)
            );
            if !starts_anew
                || cx.service.last_report().cloned().is_some_and(|it| has_reset_records(cx, &it))
            {
                cx.ledger.write(&mut cx.out, RecordValue::Sync(plan.record.clone()));
            }
        } else if plan.course.clone().is_none_or(|course| cx.has_course(course))
            && guarded
            && cx.service.act(&mut cx.out, plan.action.clone())
        {
            self.stage = Stage::Promoting { plan: plan.clone(), since: cx.now() };
        }
        self.stay(cx, plan.activity)
    }

    fn bootstrap(&mut self, cx: &mut MemberContext, done: bool) -> Turn {
        let waiting = self.stay(cx, Activity::Bootstrapping);
        match cx.service.finished() {
            Some((Action::Bootstrap, Ok(()))) if !done => {
                return self.enter(cx, Stage::Bootstrapping { done: true });
            }
            Some((Action::Bootstrap, Err(cause))) => {
                return withdraw(cx, Demotion::TakeoverFailed(cause.clone()));
            }
            _ => {}
        }
        let Some(cluster) = cx.ledger.cluster().cloned() else { return waiting };
        if cluster.config.is_none() {
            cx.ledger.write(&mut cx.out, RecordValue::Config(cx.config.clone()));
            return waiting;
        }
        let Some(report) = cx.service.report().cloned() else { return waiting };
        if !done {
            if cx.guard.is_armed(cx.now()) {
                cx.service.act(&mut cx.out, Action::Bootstrap);
            }
            return waiting;
        }
        match (&report.identity, value_of(&cluster.initialize)) {
            _ if !matches!(report.condition, Condition::Stopped { .. }) => {
                withdraw(cx, Demotion::TakeoverFailed("the new data is not usable".into()))
            }
            (Some(identity), None) => {
                cx.ledger
                    .write(&mut cx.out, RecordValue::Initialize(Arc::new(identity.to_string())));
                waiting
            }
            (Some(identity), Some(stored)) if **identity != **stored => {
                step_back(cx, timing::ABSTAIN_AFTER_REFUSAL)
            }
            _ => {
                let plan = Plan::first_start(cx, self.token, &report);
                self.begin_claim(cx, plan)
            }
        }
    }
}

/// Clears the records that describe other data than `report`'s. Returns whether that is done.
fn has_reset_records(cx: &mut MemberContext, report: &Report) -> bool {
    let Some(cluster) = cx.ledger.cluster() else { return false };
    let identity = report
        .identity
        .as_deref()
        .filter(|own| value_of(&cluster.initialize).is_none_or(|it| it != own));
    let has_status = value_of(&cluster.status).is_some_and(|it| it.position.is_some());
    let has_history = value_of(&cluster.history).is_some_and(|rows| !rows.is_empty());
    let writes = [
        identity.map(|own| RecordValue::Initialize(Arc::new(own.into()))),
        has_status.then(|| RecordValue::Status(Arc::default())),
        has_history.then(|| RecordValue::History(Arc::default())),
    ];
    writes.into_iter().flatten().map(|value| cx.ledger.write(&mut cx.out, value)).count() == 0
}

/// Gives up the term, first stopping a service that may be on its way to accepting writes.
fn withdraw(cx: &mut MemberContext, why: Demotion) -> Turn {
    Turn::Become(Role::Resigning(Resigning::at_once(cx, why)))
}

/// Releases the lock before anything was promoted, and leaves it alone for a share of the `ttl`.
fn step_back(cx: &mut MemberContext, percent: u64) -> Turn {
    if cx.service.may_write() {
        return withdraw(cx, Demotion::NotPrimary);
    }
    cx.abstain_until = cx.now() + cx.out.ttl.percent(percent);
    Turn::Release
}
