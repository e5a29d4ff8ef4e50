//! A standby whose service is down: cloning, rewinding and starting it.

use super::Standby;
use super::proving::Leave;
use super::rejoining::{Remedy, divergence, is_heard_leading, remedy};
use crate::engine::MemberContext;
use crate::engine::upstream::Upstream;
use crate::{Action, Activity, Divergence, Rejoin, Report, timing};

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

    /// Clones, deleting the present data only if `discard` says so.
    pub(super) fn copy(
        &mut self,
        cx: &mut MemberContext,
        leader: Option<&Upstream>,
        discard: bool,
    ) -> Activity {
        let Some(leader) = leader else { return Activity::AwaitingLeader };
        if discard && !is_heard_leading(cx, leader, *self.discarding_since.get_or_insert(cx.now()))
        {
            return Activity::AwaitingLeader;
        }
        let source = cx.clone_source(leader, cx.orders.reinitialize == Some(true));
        let activity = Activity::Cloning(source.name.clone());
        let activity = self.act(cx, Action::Clone { source, discard }, activity);
        if cx.is_copying() {
            cx.provenance.copying = leader.course();
            if cx.orders.reinitialize.take().is_some() {
                cx.forget();
            }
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
        // The start wipes out the only other trace of what the data has been through.
        if !cx.stamping.has_stored_bar() {
            return cx.stamping.obstacle().map_or(Activity::StartingStandby, Activity::Blocked);
        }
        let mut upstream = None;
        if let Some(leader) = leader {
            match self.divergence_when_stopped(cx, report, was_primary, leader) {
                Some(why) => match remedy(cx, report, leader, &why) {
                    Ok(Remedy::Rewind) => {
                        let source = leader.source.clone();
                        let activity = Activity::Rewinding(source.name.clone(), why);
                        cx.provenance.copying = leader.course();
                        return self.act(cx, Action::Rewind { source }, activity);
                    }
                    Ok(Remedy::Clone) => return self.copy(cx, Some(leader), true),
                    Err(_) => {}
                },
                None => match self.proving.step(cx, report, leader) {
                    Leave::Granted => {
                        cx.votes.follows(leader.member.token);
                        upstream = cx.stream_source(leader);
                    }
                    Leave::EndUnknown => {}
                    // Its readers and its vote must not wait for a leader that does not answer.
                    Leave::Unconfirmed | Leave::Withheld => {
                        let since = *self.proving_since.get_or_insert(cx.now());
                        if !cx.out.due(since + cx.out.ttl.percent(timing::PROVING)) {
                            return Activity::Proving(leader.source.name.clone());
                        }
                    }
                },
            }
        }
        let activity = self.act(cx, Action::StartStandby { upstream }, Activity::StartingStandby);
        self.copied &= cx.service.action().is_none();
        activity
    }

    fn divergence_when_stopped(
        &self,
        cx: &MemberContext,
        report: &Report,
        was_primary: bool,
        leader: &Upstream,
    ) -> Option<Divergence> {
        if self.copied {
            return None;
        }
        let known = self.diverged.as_ref().filter(|(of, _)| *of == leader.member.timeline);
        let ends_anywhere = was_primary && cx.rejoin(report, &leader.member) == Rejoin::Unknown;
        divergence(cx, report, leader)
            .or_else(|| known.map(|(_, why)| why.clone()))
            .or(ends_anywhere.then_some(Divergence::CrashedPrimary(report.timeline)))
    }
}

/// Whether a copy is running whose source has gone, while another could be had.
pub(super) fn is_copying_from_the_departed(cx: &MemberContext, leader: Option<&Upstream>) -> bool {
    let Some(Action::Clone { source, .. } | Action::Rewind { source }) = cx.service.action() else {
        return false;
    };
    leader.is_some_and(|leader| leader.source.name != source.name)
        && cx.ledger.cluster().is_some_and(|cluster| cluster.member(&source.name).is_none())
}
