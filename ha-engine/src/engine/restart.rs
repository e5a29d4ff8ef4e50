//! Whether a leader's stopped primary may be started again on its own timeline.
//!
//! If its disk was put back meanwhile, it would write new entries at positions that its standbys
//! have already passed. They would confirm those at once, without ever receiving them. So it starts
//! in place only when every standby says that it is not ahead. Otherwise it stands for election,
//! which gives it a new timeline on which no such standby can stream.

use dcs_core::{Mono, bug};

use super::MemberContext;
use super::comparison::Finding;
use super::peers::Round;
use crate::eligibility::{Evidence, Unproven};
use crate::records::MemberRole;
use crate::{Condition, Demotion, Question, Report, SyncRule};

/// `since` is when the primary was found stopped. `can_be_elected` tells whether giving up the lock
/// could lead to its promotion; if not, a silent member is taken to have nothing to say.
pub(super) fn check(
    cx: &mut MemberContext,
    report: &Report,
    rule: &SyncRule,
    since: Mono,
    can_be_elected: bool,
) -> Result<Finding<()>, Demotion> {
    bug!("any-primary-restarts", return Ok(Finding::Done(())));
    let last_wrote = cx.proof().claim.and_then(|claim| claim.branches.last()).map(|it| it.timeline);
    if report.condition != (Condition::Stopped { was_primary: true })
        || last_wrote.is_some_and(|timeline| timeline != report.timeline)
        || cx.is_unrecorded()
    {
        return Err(Demotion::Unproven(Unproven::Unrecorded));
    }
    if cx.stamping.stamp().is_some_and(|stamp| stamp.bar.is_some()) {
        return Err(Demotion::Unproven(Unproven::Forked));
    }
    // Without its end, nothing shows that the log is still all there.
    if report.log_end().is_none_or(|log| cx.highest() > Some(log)) {
        return Err(Demotion::Unconfirmed);
    }
    if cx.comparison.is_checking() {
        return Ok(Finding::Pending);
    }
    if report.sealed && cx.orders.restart.is_some() {
        return Ok(Finding::Done(()));
    }

    let round = Round { since, vote_in: None };
    cx.peers.survey(&mut cx.out, round, &Question::Status, |out, _| out.ttl.duration());
    let mut pending = false;
    for (name, peer) in cx.peers.iter() {
        let has_data = peer.present(&cx.out).is_some_and(|it| it.role != MemberRole::Uninitialized);
        let is_confirmed = match peer.evidence(&cx.out, round) {
            _ if !has_data && !rule.standbys.contains(name) => true,
            Evidence::Pending { .. } => {
                pending = true;
                true
            }
            Evidence::Answered(its) if its.unproven.is_some() => true,
            Evidence::Answered(its) if its.log.is_some() => {
                if its.log > report.log_end() {
                    return Err(Demotion::Unconfirmed);
                }
                true
            }
            _ => false,
        };
        if !is_confirmed && can_be_elected {
            return Err(Demotion::Unconfirmed);
        }
    }
    match cx.dispute(report, round) {
        Finding::Done(Some(member)) => Err(Demotion::Unproven(Unproven::Disputed { member })),
        Finding::Done(None) if !pending => Ok(Finding::Done(())),
        _ => Ok(Finding::Pending),
    }
}
