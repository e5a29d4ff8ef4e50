//! From winning the lock to running the primary: final votes, the claim, the guard, the promotion.

use std::sync::Arc;

use dcs_core::machine::Intent;
use dcs_core::{Mono, RecordName, Token, Version, bug};

use super::guard::Arming;
use super::leader::Leader;
use super::peers::{Peer, Round};
use super::race::Election;
use super::resign::Resigning;
use super::{MemberContext, Role, Turn, Wants};
use crate::eligibility::{Evidence, Grounds, Reason, Verdict};
use crate::records::{Claim, MemberState, RecordValue, SyncRecord, value_of};
use crate::sync_set::{self, Cover};
use crate::{
    Action, Activity, Condition, Demotion, Id, LogEnd, Name, Question, SyncRule, Timeline, timing,
};

#[derive(Debug)]
pub(super) struct Candidate {
    token: Token,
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

#[derive(Clone, Debug)]
struct Plan {
    record: Arc<SyncRecord>,
    rule: SyncRule,
    action: Action,
    activity: Activity,
}

impl Candidate {
    pub fn new(cx: &MemberContext, token: Token) -> Box<Self> {
        let stage = Stage::Voting { since: cx.now() };
        Box::new(Self { token, won_at: cx.now(), mark: cx.out.mark(), higher_claim: None, stage })
    }

    pub fn step(&mut self, cx: &mut MemberContext) -> Turn {
        let now = cx.now();
        let Some(tenure) = cx.lock.tenure(now).filter(|tenure| tenure.token == self.token) else {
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
                        Turn::Become(Role::Leader(Leader::promoted(cx, tenure, plan.rule.clone())))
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
        let verdict =
            cx.elect(Election::Final, round, Some(&standing), |it| it.decide(&cx.name, &standing));
        let unsealed = |(_, peer): (_, &Peer)| {
            let evidence = peer.evidence(&cx.out, round);
            matches!(evidence, Evidence::Answered(its) if !its.sealed && its.log.is_some())
        };
        match verdict {
            Some(Verdict::Eligible(grounds)) => {
                let plan = self.plan_promotion(cx, round, log, grounds);
                self.begin_claim(cx, plan)
            }
            // A vote that is not sealed yet may still be.
            Some(Verdict::Ineligible(Reason::TooFewVotes { .. } | Reason::NotInSyncSet { .. }))
                if cx.peers.iter().any(unsealed) =>
            {
                waiting
            }
            Some(Verdict::Ineligible(_)) => step_back(cx, timing::ABSTAIN_AFTER_REFUSAL),
            _ => waiting,
        }
    }

    /// Chooses the standbys to wait for from the first commit, and the record that allows for them.
    fn plan_promotion(
        &self,
        cx: &MemberContext,
        round: Round,
        log: LogEnd,
        grounds: Grounds,
    ) -> Plan {
        let old = cx.ledger.sync().filter(|sync| grounds.is_proven() && sync.leader.is_some());
        let cover = old.map_or_else(Cover::default, |old| Cover {
            voters: old
                .voters
                .iter()
                .chain(&old.leader)
                .filter(|it| **it != cx.name)
                .cloned()
                .collect(),
            quorum: old.quorum,
        });

        let standbys = cx.peers.iter().filter_map(|(name, peer)| {
            let (failover_priority, sync_priority, flushed) = match peer.lately(&cx.out) {
                Some(answer) => {
                    let its = answer?;
                    let fits = its.log.filter(|its| its.timeline == log.timeline && *its <= log)?;
                    (its.failover_priority, its.sync_priority, fits.position)
                }
                None => {
                    let member =
                        peer.present(&cx.out).filter(|it| it.state == MemberState::Running)?;
                    (member.tags.failover_priority, member.tags.sync_priority, Default::default())
                }
            };
            let promotable = failover_priority > 0;
            (sync_priority > 0).then(|| sync_set::Standby {
                name: name.clone(),
                promotable,
                sync_priority,
                flushed,
            })
        });
        let rule = cover.target(&cx.settings, &SyncRule::default(), standbys.collect());
        let level = |name: &Name| match cx.peers.get(name).map(|peer| peer.evidence(&cx.out, round))
        {
            Some(Evidence::Answered(its)) => its.sealed && its.log == Some(log),
            _ => false,
        };
        let cover = cover.bridge(&[&rule], cx.settings.synchronous_mode, &level);

        // Someone may have been promoted and lost before anyone followed: its number is taken.
        let heard =
            cx.peers.iter().filter_map(|(_, peer)| Some(peer.lately(&cx.out)??.log?.timeline));
        let recorded = cx.ledger.claim().map(|claim| claim.timeline).into_iter();
        let recorded = recorded.chain(cx.ledger.cluster().map(|cluster| cluster.timeline()));
        let timeline = match heard.chain(recorded).fold(log.timeline, Ord::max) {
            _ if log.timeline == Timeline::NONE => Timeline::NONE,
            highest => Timeline(highest.0.saturating_add(1)),
        };
        bug!("timeline-reused", let timeline = timeline.min(Timeline(log.timeline.0 + 1)));
        let action = Action::Promote { sync: rule.clone(), timeline };
        let record = self.record(cx, cover, timeline);
        Plan { record, rule, action, activity: Activity::Promoting(self.token, grounds) }
    }

    fn record(&self, cx: &MemberContext, cover: Cover, timeline: Timeline) -> Arc<SyncRecord> {
        cx.sync_record(
            cover,
            Claim { member: cx.name.clone(), token: self.token, timeline, unguarded: false },
        )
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
            cx.ledger.write(&mut cx.out, RecordValue::Sync(plan.record.clone()));
        } else if guarded && cx.service.act(&mut cx.out, plan.action.clone()) {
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
                let rule = Cover::default().target(&cx.settings, &SyncRule::default(), Vec::new());
                let timeline = report.timeline.max(cluster.timeline());
                let record = self.record(cx, Cover::default(), timeline);
                let action = Action::StartPrimary { sync: rule.clone() };
                self.begin_claim(
                    cx,
                    Plan { record, rule, action, activity: Activity::StartingPrimary },
                )
            }
        }
    }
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
