//! What to do with a log that is not a beginning of the leader's.

use dcs_core::{Mono, bug};

use crate::eligibility::Evidence;
use crate::engine::MemberContext;
use crate::engine::peers::Round;
use crate::engine::upstream::Upstream;
use crate::stamp::Bar;
use crate::{Action, Discard, Divergence, Obstacle, Question, Rejoin, Report};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Remedy {
    Rewind,
    Clone,
}

/// How the log is known to have left the leader's, if it is.
pub(super) fn divergence(
    cx: &MemberContext,
    report: &Report,
    leader: &Upstream,
) -> Option<Divergence> {
    match (cx.provenance.flaw.clone(), cx.rejoin(report, &leader.member)) {
        (Some(flaw), _) => Some(Divergence::Unproven(flaw)),
        (None, Rejoin::Rewind(why)) => Some(why),
        (None, _) => None,
    }
}

/// What the settings allow that would help, or why the member must wait for an operator.
pub(super) fn remedy(
    cx: &MemberContext,
    report: &Report,
    leader: &Upstream,
    why: &Divergence,
) -> Result<Remedy, Obstacle> {
    let flaw = match why {
        Divergence::Unproven(flaw) => Some(flaw),
        _ => None,
    };
    // Our leaders start each timeline above all others, so one that is not above ours is out of date.
    if flaw.is_none() && leader.member.token.is_some() && leader.member.timeline < report.timeline {
        return Err(Obstacle::AheadOfLeader(report.timeline));
    }
    if let Some(error) = cx.store_obstacle() {
        return Err(Obstacle::Store(error.clone()));
    }
    let obstacle =
        flaw.cloned().map_or_else(|| Obstacle::Diverged(why.clone()), Obstacle::Unproven);
    let bar = cx.stamping.stamp().and_then(|stamp| stamp.bar);
    if cx.settings.pause || matches!(bar, Some(Bar::Writable { precious: true, .. })) {
        return Err(obstacle);
    }
    // A service with timelines rewinds to where they part. That leaves in place whatever was written
    // by hand before, on a timeline that the leader shares.
    let is_on_own_branch =
        matches!(cx.rejoin(report, &leader.member), Rejoin::Rewind(Divergence::OtherBranch(_)));
    let rewinds =
        report.can_rewind && (flaw.is_none() || is_on_own_branch || cx.provenance.is_numbered);
    let has_failed = cx.service.failed(&Action::Rewind { source: leader.source.clone() }).is_some();
    match (rewinds, report.discard) {
        (true, Discard::AfterFailedRewind | Discard::WhenDiverged) if has_failed => {
            Ok(Remedy::Clone)
        }
        (true, _) => Ok(Remedy::Rewind),
        (false, Discard::WhenDiverged) => Ok(Remedy::Clone),
        (false, _) => Err(obstacle),
    }
}

/// The lock and its entry outlast a dead leader, so data is deleted only on the leader's own word.
/// Otherwise the last copy of a commit could go, with nothing to clone in its place.
pub(super) fn is_heard_leading(cx: &mut MemberContext, leader: &Upstream, since: Mono) -> bool {
    bug!("deletes-without-the-leader", return true);
    let round = Round { since, vote_in: None };
    cx.peers.survey(&mut cx.out, round, &Question::Status, |out, last| out.pace(since, last));
    let evidence = cx.peers.get(&leader.source.name).map(|peer| peer.evidence(&cx.out, round));
    matches!(evidence, Some(Evidence::Answered(its)) if its.leads)
}
