//! A standby whose service is down: cloning, rewinding and starting it.

use dcs_core::Mono;

use super::Standby;
use crate::eligibility::Evidence;
use crate::engine::MemberContext;
use crate::engine::peers::Round;
use crate::engine::upstream::Upstream;
use crate::{Action, Activity, Divergence, Obstacle, Question, Rejoin, Report};

impl Standby {
    /// A former primary that is not durable may come back with less than its standbys have, and they
    /// would copy that. So it stays down until they have had a `ttl` to elect one of themselves.
    pub(super) fn must_spare_standbys(&self, cx: &mut MemberContext) -> bool {
        let was_last = cx.ledger.claim().is_some_and(|claim| claim.member == cx.name);
        !cx.abilities.durable
            && was_last
            && cx.orders.restart.is_none()
            && cx.peers.iter().any(|(_, peer)| peer.present(&cx.out).is_some())
            && self.race.free_since.is_none_or(|since| !cx.out.due(since + cx.out.ttl.duration()))
    }

    pub(super) fn copy(&mut self, cx: &mut MemberContext, leader: Option<&Upstream>) -> Activity {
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

    pub(super) fn start(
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
                    cx.votes.follows(leader.member.token);
                    upstream = cx.stream_source(leader);
                }
            }
        }
        let activity = self.act(cx, Action::StartStandby { upstream }, Activity::StartingStandby);
        self.copied &= cx.service.action().is_none();
        activity
    }
}

pub(super) fn may_rewind(
    cx: &MemberContext,
    report: &Report,
    leader: &Upstream,
    why: &Divergence,
) -> Result<(), Obstacle> {
    // Our leaders start each timeline above all others, so one that is not above ours is out of date.
    if leader.member.token.is_some() && leader.member.timeline < report.timeline {
        return Err(Obstacle::AheadOfLeader(report.timeline));
    }
    if let Some(error) = cx.store_obstacle() {
        return Err(Obstacle::Store(error.clone()));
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
pub(super) fn is_copying_from_the_departed(cx: &MemberContext, leader: Option<&Upstream>) -> bool {
    let Some(Action::Clone { source, .. } | Action::Rewind { source }) = cx.service.action() else {
        return false;
    };
    leader.is_some_and(|leader| leader.source.name != source.name)
        && cx.ledger.cluster().is_some_and(|cluster| cluster.member(&source.name).is_none())
}
