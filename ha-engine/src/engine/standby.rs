//! A member without the lock: it gets its service following the leader, or races if there is none.

use dcs_core::Mono;
use dcs_core::machine::{Intent, LockState};

use super::candidate::Candidate;
use super::leader::Leader;
use super::peers::Round;
use super::race::Race;
use super::resign::Resigning;
use super::upstream::Upstream;
use super::{MemberContext, Role, Turn};
use crate::eligibility::Evidence;
use crate::{
    Action, Activity, Condition, Demotion, Divergence, Obstacle, Position, Question, Rejoin,
    Report, Source, StopMode, Timeline,
};

/// An idle leader's position may stay ahead of its standbys' by this much, such as a page header.
const IDLE_LAG: u64 = 1024;

#[derive(Debug, Default)]
pub(super) struct Standby {
    race: Race,
    /// Found while it was running, and kept for when it has stopped and no longer knows its position.
    diverged: Option<(Timeline, Divergence)>,
    /// The data was just cloned or rewound, and tells nothing until it has been started.
    copied: bool,
    /// Since when it has been waiting for the service to start or to stream.
    waiting_since: Option<Mono>,
    /// The leader's timeline, once the exact end of the log has been found to fit it.
    fits: Option<Timeline>,
    /// Where its log has stood while the leader's was further on, and since when.
    stuck: Option<(Option<Position>, Mono)>,
    /// Since when it has been ready to delete its data, at an operator's order.
    ordered_at: Option<Mono>,
    /// What the running action is for.
    doing: Option<Activity>,
}

impl Standby {
    pub fn step(&mut self, cx: &mut MemberContext) -> Turn {
        let report = cx.service.last_report().cloned();
        let unknown = cx.service.may_write() || !cx.service.is_known();
        cx.intent = if unknown { Intent::Watch } else { Intent::Release };
        if !unknown {
            cx.guard.wanted = None;
        }
        let Some(report) = report else {
            let failing = cx.service.unresponsive(&mut cx.out).map(Obstacle::Failing);
            return Turn::Stay(failing.map_or(Activity::Starting, Activity::Blocked));
        };
        if let Some(obstacle) =
            cx.foreign_data(&report).filter(|_| cx.orders.reinitialize.is_none())
        {
            if cx.service.action().is_none() {
                return Turn::Stay(Activity::Blocked(obstacle));
            }
        } else if cx.service.may_write() && !cx.is_stopping() {
            // A promotion by the agent before us may still take effect, and only a stop rules that out.
            return Turn::Become(match report.condition {
                Condition::Primary if cx.foreign_data(&report).is_none() => {
                    Role::Leader(Leader::found_running(cx, &report))
                }
                _ => Role::Resigning(Resigning::at_once(cx, Demotion::NotPrimary)),
            });
        }
        if let LockState::Mine(tenure) = cx.lock.state(cx.now()) {
            return Turn::Become(Role::Candidate(Candidate::new(cx, tenure.token)));
        }
        if cx.orders.shutdown.is_some() {
            return Turn::Stay(shut_down(cx));
        }
        if let Some(error) = cx.store_obstacle() {
            return Turn::Stay(Activity::Blocked(Obstacle::Store(error.clone())));
        }
        // Started before the leader is known, a former primary would only be stopped again to rewind.
        let lock_unread = cx.lock.last_seen().is_none() && cx.lock.error().is_none();
        if cx.ledger.cluster().is_none() || lock_unread {
            return Turn::Stay(Activity::Starting);
        }

        if cx.lock.state(cx.now()) == LockState::Free {
            // The leader that it was to copy is gone, and this data may be all that is left.
            cx.orders.reinitialize = None;
        }
        self.ordered_at.take_if(|_| cx.orders.reinitialize.is_none());
        let leader = cx.leader();
        let tending = self.tend(cx, leader.as_ref());
        let racing = self.race.step(cx, &report);
        Turn::Stay(match (tending, racing) {
            (Activity::StandingBy | Activity::AwaitingLeader, Some(racing)) => racing,
            (tending, _) => tending,
        })
    }

    /// Moves the service one step towards following `leader`.
    fn tend(&mut self, cx: &mut MemberContext, leader: Option<&Upstream>) -> Activity {
        if let Some((Action::Clone { .. } | Action::Rewind { .. }, result)) = cx.service.finished()
        {
            (self.copied, self.fits) = (result.is_ok(), None);
            self.diverged.take_if(|_| result.is_ok());
        }
        self.shun_useless_source(cx, leader);
        if is_copying_from_the_departed(cx, leader) {
            return self.act(cx, Action::Stop(StopMode::Immediate), Activity::Stopping);
        }
        if let Some(cause) = cx.service.unresponsive(&mut cx.out).filter(|_| !cx.is_copying()) {
            let failing = Activity::Blocked(Obstacle::Failing(cause));
            if !cx.settings.pause {
                self.act(cx, Action::Stop(StopMode::Immediate), failing.clone());
            }
            return failing;
        }
        let Some(report) = cx.service.report().cloned() else {
            return if cx.is_stopping() && self.doing.is_none() {
                Activity::Stopping
            } else {
                self.doing.clone().unwrap_or_else(|| cx.activity.clone())
            };
        };

        let may_start = !cx.settings.pause || cx.orders.resume_service;
        let stopped = report.condition.is_down();
        let replace = cx.orders.reinitialize.is_some() || !cx.is_our_data(&report);
        let activity = match &report.condition {
            _ if stopped && !may_start => Activity::Stopped,
            _ if stopped && replace => self.copy(cx, leader),
            _ if replace && may_start => {
                self.act(cx, Action::Stop(StopMode::Immediate), Activity::Stopping)
            }
            Condition::Stopped { .. } if leader.is_none() && self.must_spare_standbys(cx) => {
                Activity::StandingBy
            }
            Condition::Stopped { was_primary } => self.start(cx, &report, *was_primary, leader),
            Condition::Failing { cause } => Activity::Blocked(Obstacle::Failing(cause.clone())),
            _ => self.follow(cx, &report, leader),
        };
        if matches!(activity, Activity::StartingStandby | Activity::Connecting(_)) {
            cx.service.watch_closely(&cx.out, *self.waiting_since.get_or_insert(cx.out.now));
        } else {
            self.waiting_since = None;
        }
        if cx.service.action().is_none() {
            self.doing = None;
        }
        activity
    }

    /// Falls back to the leader from a standby that cannot be copied, or has sent nothing for a `ttl`.
    fn shun_useless_source(&self, cx: &mut MemberContext, leader: Option<&Upstream>) {
        let waited =
            self.waiting_since.is_some_and(|since| since + cx.out.ttl.duration() <= cx.now());
        let source = match (cx.service.finished(), &cx.activity) {
            (Some((Action::Clone { source, .. }, Err(_))), _) => &source.name,
            (_, Activity::Connecting(source)) if waited => source,
            _ => return,
        };
        if leader.is_some_and(|leader| leader.source.name != *source) {
            cx.peers.shun(source, cx.out.now);
        }
    }

    /// A former primary that is not durable may come back with less than its standbys have, and they
    /// would copy that. So it stays down until they have had a `ttl` to elect one of themselves.
    fn must_spare_standbys(&self, cx: &mut MemberContext) -> bool {
        let was_last = cx.ledger.claim().is_some_and(|claim| claim.member == cx.name);
        !cx.abilities.durable
            && was_last
            && cx.orders.restart.is_none()
            && cx.peers.iter().any(|(_, peer)| peer.present(&cx.out).is_some())
            && self.race.free_since.is_none_or(|since| !cx.out.due(since + cx.out.ttl.duration()))
    }

    fn copy(&mut self, cx: &mut MemberContext, leader: Option<&Upstream>) -> Activity {
        let Some(leader) = leader else { return Activity::AwaitingLeader };
        let order = cx.orders.reinitialize;
        if order.is_some()
            && !is_heard_leading(cx, leader, *self.ordered_at.get_or_insert(cx.now()))
        {
            return Activity::AwaitingLeader;
        }
        let source = cx.clone_source(leader, order == Some(true));
        let activity = Activity::Cloning(source.name.clone());
        let activity = self.act(cx, Action::Clone { source, discard: order.is_some() }, activity);
        if cx.is_copying() {
            cx.orders.reinitialize = None;
        }
        activity
    }

    fn start(
        &mut self,
        cx: &mut MemberContext,
        report: &Report,
        was_primary: bool,
        leader: Option<&Upstream>,
    ) -> Activity {
        let mut upstream = None;
        if let Some(leader) = leader {
            let known = self.diverged.as_ref().filter(|(of, _)| *of == leader.member.timeline);
            let divergence = match (known, cx.rejoin(report, &leader.member)) {
                _ if self.copied => None,
                (Some((_, divergence)), _) => Some(divergence.clone()),
                (_, Rejoin::Rewind(divergence)) => Some(divergence),
                (_, Rejoin::Unknown) if was_primary => {
                    Some(Divergence::CrashedPrimary(report.timeline))
                }
                _ => None,
            };
            match divergence {
                Some(why) if may_rewind(cx, report, leader, &why).is_ok() => {
                    let source = leader.source.clone();
                    let activity = Activity::Rewinding(source.name.clone(), why);
                    return self.act(cx, Action::Rewind { source }, activity);
                }
                Some(_) => {}
                None => {
                    cx.questions.follows(leader.member.token);
                    upstream = cx.stream_source(leader);
                }
            }
        }
        let activity = self.act(cx, Action::StartStandby { upstream }, Activity::StartingStandby);
        self.copied &= cx.service.action().is_none();
        activity
    }

    fn follow(
        &mut self,
        cx: &mut MemberContext,
        report: &Report,
        leader: Option<&Upstream>,
    ) -> Activity {
        let running = report.condition == Condition::Standby;
        let idle = if running { Activity::StandingBy } else { Activity::StartingStandby };
        let Some(leader) = leader else {
            cx.questions.must_detach &= !report.sealed;
            return match self.race.catch_up_from.take() {
                _ if !running => idle,
                _ if cx.questions.must_detach => self.act(cx, Action::Detach, idle),
                Some(source) if report.upstream.as_ref() != Some(&source.conn_url) => {
                    self.act(cx, Action::Follow { upstream: source }, idle)
                }
                _ => idle,
            };
        };

        if running && let Rejoin::Rewind(why) = cx.rejoin(report, &leader.member) {
            if let Err(obstacle) = may_rewind(cx, report, leader, &why) {
                return Activity::Blocked(obstacle);
            }
            let activity = Activity::Rewinding(leader.source.name.clone(), why.clone());
            self.diverged = Some((leader.member.timeline, why));
            return self.act(cx, Action::Stop(StopMode::Clean), activity);
        }
        self.diverged = None;
        cx.questions.follows(leader.member.token);
        match cx.stream_source(leader) {
            None if running && report.upstream.is_some() => self.act(cx, Action::Detach, idle),
            None => idle,
            Some(source) if running && self.must_find_log_end(cx, report, leader) => {
                self.act(cx, Action::Detach, Activity::Connecting(source.name))
            }
            Some(Source { name, conn_url }) if report.upstream.as_ref() == Some(&conn_url) => {
                match (running, report.streaming && !self.is_stuck(cx, report, leader)) {
                    (false, _) => idle,
                    (true, false) => Activity::Connecting(name),
                    (true, true) => Activity::Following(name),
                }
            }
            Some(upstream) => {
                let activity = Activity::Connecting(upstream.name.clone());
                self.act(cx, Action::Follow { upstream }, activity)
            }
        }
    }

    /// A connection can stay open long after the log has stopped coming.
    fn is_stuck(&mut self, cx: &MemberContext, report: &Report, leader: &Upstream) -> bool {
        let ends = report.position.zip(leader.member.position);
        let behind = ends.is_some_and(|(own, leaders)| own.bytes_behind(leaders) > IDLE_LAG);
        let (_, looked_at) = cx.service.reported();
        let unmoved = self.stuck.filter(|(position, _)| *position == report.position);
        self.stuck = behind.then(|| unmoved.unwrap_or((report.position, cx.now())));
        self.stuck.is_some_and(|(_, since)| since + cx.out.ttl.duration() <= looked_at)
    }

    /// A restarted standby reports too little, which can hide that it has diverged. Only sealing
    /// tells, and one that is already connecting first gets some time to prove the point by streaming.
    fn must_find_log_end(
        &mut self,
        cx: &mut MemberContext,
        report: &Report,
        leader: &Upstream,
    ) -> bool {
        let timeline = leader.member.timeline;
        if cx.service.sealed().is_some() {
            self.fits = Some(timeline);
        }
        if report.timeline == timeline || report.streaming || self.fits == Some(timeline) {
            return false;
        }
        let tried = |since| cx.out.due(since + cx.out.ttl.percent(25));
        report.upstream.is_none() || self.waiting_since.is_some_and(tried)
    }

    fn act(&mut self, cx: &mut MemberContext, action: Action, purpose: Activity) -> Activity {
        let retry = cx.service.failed(&action);
        if cx.service.act(&mut cx.out, action) {
            self.waiting_since = None;
        }
        // Retries of one failure are no news, unless they take long enough to be worth watching.
        let activity = retry.filter(|_| !cx.is_copying()).map_or(purpose, Activity::Blocked);
        self.doing = Some(activity.clone());
        activity
    }
}

fn may_rewind(
    cx: &MemberContext,
    report: &Report,
    leader: &Upstream,
    why: &Divergence,
) -> Result<(), Obstacle> {
    // Our leaders start each timeline above all others, so one that is not above ours is out of date.
    if leader.member.token.is_some() && leader.member.timeline < report.timeline {
        return Err(Obstacle::AheadOfLeader(report.timeline));
    }
    if report.can_rewind && !cx.settings.pause {
        Ok(())
    } else {
        Err(Obstacle::Diverged(why.clone()))
    }
}

/// The lock and its entry outlast a dead leader, so data is deleted only on the leader's own word.
fn is_heard_leading(cx: &mut MemberContext, leader: &Upstream, since: Mono) -> bool {
    let round = Round { since, vote_in: None };
    cx.peers.survey(&mut cx.out, round, &Question::Status, |out, last| out.pace(since, last));
    let evidence = cx.peers.get(&leader.source.name).map(|peer| peer.evidence(&cx.out, round));
    matches!(evidence, Some(Evidence::Answered(its)) if its.leads)
}

/// Whether a copy is running whose source has gone, while another could be had.
fn is_copying_from_the_departed(cx: &MemberContext, leader: Option<&Upstream>) -> bool {
    let Some(Action::Clone { source, .. } | Action::Rewind { source }) = cx.service.action() else {
        return false;
    };
    leader.is_some_and(|leader| leader.source.name != source.name)
        && cx.ledger.cluster().is_some_and(|cluster| cluster.member(&source.name).is_none())
}

fn shut_down(cx: &mut MemberContext) -> Activity {
    if cx.service.is_down() || cx.shutdown_spares_service() {
        return Activity::Stopped;
    }
    if cx.service.report().is_some() || cx.service.action().is_some() {
        cx.service.act(&mut cx.out, Action::Stop(StopMode::Clean));
    }
    Activity::Stopping
}
