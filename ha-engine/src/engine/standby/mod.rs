//! A member without the lock: it gets its service following the leader, or races if there is none.

mod proving;
mod rejoining;
mod starting;
mod streaming;

use dcs_core::Mono;
use dcs_core::machine::{Intent, LockState};

use super::candidate::Candidate;
use super::guard::Arming;
use super::leader::Leader;
use super::race::Race;
use super::resign::Resigning;
use super::upstream::Upstream;
use super::{MemberContext, Role, Turn, Wants};
use crate::{
    Action, Activity, Condition, Demotion, Divergence, Obstacle, Position, Report, StopMode,
    Timeline,
};
use starting::is_copying_from_the_departed;

#[derive(Debug, Default)]
pub(super) struct Standby {
    race: Race,
    pub proving: proving::Proving,
    /// Since when the stopped service has been waiting for the leader's word.
    proving_since: Option<Mono>,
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
    /// Since when it has been ready to delete its data, and has been asking the leader.
    discarding_since: Option<Mono>,
    /// Since when there has been a leader in a store that seems to be behind.
    doubting_since: Option<Mono>,
    /// What the running action is for.
    doing: Option<Activity>,
}

impl Standby {
    pub fn step(&mut self, cx: &mut MemberContext) -> Turn {
        let report = cx.service.last_report().cloned();
        let unknown = cx.service.may_write() || !cx.service.is_known();
        let wants = match unknown {
            // The service may be a primary of an earlier agent, whose lease must run its course.
            true => Wants { lock: Intent::Watch, guard: Arming::Unchanged },
            false => Wants { lock: Intent::Release, guard: Arming::Off },
        };
        let stay = |activity| Turn::Stay(activity, wants);
        let Some(report) = report else {
            let failing = cx.service.unresponsive(&mut cx.out).map(Obstacle::Failing);
            return stay(failing.map_or(Activity::Starting, Activity::Blocked));
        };
        if let Some(obstacle) = cx.namesake.obstacle() {
            // Its service would go on confirming commits under the name.
            if !cx.shutdown_spares_service()
                && !cx.service.is_down()
                && cx.service.report().is_some()
            {
                cx.service.act(&mut cx.out, Action::Stop(StopMode::Immediate));
            }
            return stay(Activity::Blocked(obstacle));
        }
        if let Some(obstacle) =
            cx.foreign_data(&report).filter(|_| cx.orders.reinitialize.is_none())
        {
            if cx.service.action().is_none() {
                return stay(Activity::Blocked(obstacle));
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
            return stay(shut_down(cx));
        }
        let obstacle = cx.store_obstacle().cloned().map(Obstacle::Store);
        if let Some(obstacle) = obstacle.clone().filter(|_| !may_run_on_first_settings(cx, &report))
        {
            return stay(Activity::Blocked(obstacle));
        }
        // Started before the leader is known, a former primary would only be stopped again to rewind.
        let lock_unread = cx.lock.last_seen().is_none() && cx.lock.error().is_none();
        if cx.ledger.cluster().is_none() || lock_unread || !cx.namesake.is_own() {
            return stay(Activity::Starting);
        }

        if cx.lock.state(cx.now()) == LockState::Free {
            // The leader that it was to copy is gone, and this data may be all that is left.
            cx.orders.reinitialize = None;
        }
        // A leader in a store that is behind may have been elected without knowing of later commits.
        let leader = cx.leader().filter(|_| !cx.is_accepted());
        let doubted = cx.is_store_behind() && cx.orders.reinitialize.is_none();
        match leader.as_ref().filter(|_| doubted) {
            Some(leader) => {
                let since = *self.doubting_since.get_or_insert(cx.now());
                cx.yield_to_running_leader(&leader.source.name, since);
            }
            None => self.doubting_since = None,
        }
        let tending = match (self.tend(cx, leader.as_ref().filter(|_| !doubted)), doubted) {
            (Activity::StandingBy | Activity::AwaitingLeader, true)
                if leader.is_some() || !cx.is_our_data(&report) =>
            {
                Activity::Blocked(Obstacle::StoreBehind)
            }
            (tending, _) => tending,
        };
        // An answer counts only for the leader, and the attempt, for which it was asked.
        self.discarding_since.take_if(|_| leader.is_none() || !cx.service.is_down());
        self.proving_since.take_if(|_| !matches!(tending, Activity::Proving(_)));
        let racing = match obstacle {
            // The settings that it started with may allow a promotion that the cluster's do not.
            Some(obstacle) => Some((Activity::Blocked(obstacle), None)),
            None => self.race.step(cx, &report),
        };
        let (racing, intent) = racing.unzip();
        let activity = match (tending, racing) {
            (Activity::StandingBy | Activity::AwaitingLeader, Some(racing)) => racing,
            (tending, _) => tending,
        };
        Turn::Stay(activity, Wants { lock: intent.flatten().unwrap_or(wants.lock), ..wants })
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

        let may_start = !cx.settings.pause || cx.orders.resume_service || cx.is_accepted();
        let stopped = report.condition.is_down();
        let replace = cx.orders.reinitialize.is_some() || !cx.is_our_data(&report);
        let activity = match &report.condition {
            _ if stopped && !may_start => Activity::Stopped,
            _ if stopped && replace => self.copy(cx, leader, cx.orders.reinitialize.is_some()),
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

/// Whether to stream and vote although no good `config` record has been read. That risks no data,
/// but the cluster may have been paused, which only the other members' entries can tell.
fn may_run_on_first_settings(cx: &MemberContext, report: &Report) -> bool {
    let paused = cx
        .peers
        .iter()
        .filter_map(|(_, peer)| Some(peer.present(&cx.out)?.pause))
        .reduce(|a, b| a || b);
    paused == Some(false) && cx.is_our_data(report) && cx.orders.reinitialize.is_none()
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
