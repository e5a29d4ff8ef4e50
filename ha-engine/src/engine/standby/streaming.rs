//! A standby whose service is up: keeping it streaming from the right member.

use super::Standby;
use super::proving::Leave;
use super::rejoining::{divergence, remedy};
use crate::engine::MemberContext;
use crate::engine::upstream::Upstream;
use crate::{Action, Activity, Condition, Obstacle, Report, Source, StopMode, timing};

/// An idle leader's position may stay ahead of its standbys' by this much, such as a page header.
const IDLE_LAG: u64 = 1024;

impl Standby {
    pub(super) fn follow(
        &mut self,
        cx: &mut MemberContext,
        report: &Report,
        leader: Option<&Upstream>,
    ) -> Activity {
        let running = report.condition == Condition::Standby;
        let idle = if running { Activity::StandingBy } else { Activity::StartingStandby };
        // Whatever it confirmed to an upstream would be counted, and its log is not the cluster's.
        if running && cx.provenance.flaw.is_some() && report.upstream.is_some() {
            return self.act(cx, Action::Detach, cx.activity.clone());
        }
        let Some(leader) = leader else {
            cx.votes.must_detach &= !report.sealed;
            return match self.race.catch_up_from.clone() {
                _ if !running => idle,
                _ if cx.votes.must_detach => self.act(cx, Action::Detach, idle),
                Some(source)
                    if report.upstream.as_ref() != Some(&source.conn_url)
                        && self.proving.may_catch_up(cx, report, &source) =>
                {
                    self.act(cx, Action::Follow { upstream: source }, idle)
                }
                // Its upstream may be promoted again, and send it a term that its stamp lacks.
                None if cx.provenance.is_numbered
                    && report.upstream.is_some()
                    && cx.has_followed_term_ended() =>
                {
                    self.act(cx, Action::Detach, idle)
                }
                _ => idle,
            };
        };

        if running && let Some(why) = divergence(cx, report, leader) {
            if let Err(obstacle) = remedy(cx, report, leader, &why) {
                return Activity::Blocked(obstacle);
            }
            let activity = Activity::Rewinding(leader.source.name.clone(), why.clone());
            self.diverged = Some((leader.member.timeline, why));
            return self.act(cx, Action::Stop(StopMode::Clean), activity);
        }
        self.diverged = None;
        if cx.provenance.flaw.is_some() {
            return idle;
        }
        let proving = Activity::Proving(leader.source.name.clone());
        match self.proving.step(cx, report, leader) {
            Leave::Granted => {}
            Leave::Unconfirmed if report.streaming && report.timeline == leader.member.timeline => {
            }
            Leave::Withheld if running && report.upstream.is_some() => {
                return self.act(cx, Action::Detach, proving);
            }
            Leave::EndUnknown if running => return self.act(cx, Action::Detach, proving),
            _ if running => return proving,
            _ => return idle,
        }
        cx.votes.follows(leader.member.token);
        match cx.stream_source(leader) {
            None if running && report.upstream.is_some() => self.act(cx, Action::Detach, idle),
            None => idle,
            Some(source) if running && self.must_find_log_end(cx, report, leader) => {
                self.act(cx, Action::Detach, Activity::Connecting(source.name))
            }
            Some(Source { name, conn_url }) if report.upstream.as_ref() == Some(&conn_url) => {
                match (running, report.streaming && !self.is_stuck(cx, report, leader)) {
                    (false, _) => idle,
                    _ if name == leader.source.name && self.proving.is_stranded(cx, report) => {
                        Activity::Blocked(Obstacle::LogGone(name))
                    }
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

    /// Falls back to the leader from a standby that cannot be copied, or has sent nothing for a `ttl`.
    pub(super) fn shun_useless_source(&self, cx: &mut MemberContext, leader: Option<&Upstream>) {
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
        let tried = |since| cx.out.due(since + cx.out.ttl.percent(timing::STREAMING_ATTEMPT));
        report.upstream.is_none() || self.waiting_since.is_some_and(tried)
    }
}
