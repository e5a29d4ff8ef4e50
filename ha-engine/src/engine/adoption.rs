//! Whether a primary that this agent did not start may go on as the cluster's.

use dcs_core::{Mono, bug};

use super::MemberContext;
use super::comparison::Finding;
use super::peers::Round;
use crate::eligibility::{Evidence, Unproven};
use crate::stamp::Bar;
use crate::{Id, LogEnd, Name, Question, Report, SyncMode};

#[derive(Debug)]
pub(super) struct Adoption {
    since: Mono,
    /// Only records read after this count.
    mark: Id,
    /// The furthest log among the answers, and the mark after which a probe is later than all of them.
    answered: Option<(Option<(LogEnd, Name)>, Id)>,
    /// Why it was last refused. In a pause it keeps running, and is judged again.
    pub refusal: Option<Unproven>,
}

impl Adoption {
    pub fn new(cx: &MemberContext) -> Self {
        Self { since: cx.now(), mark: cx.out.mark(), answered: None, refusal: None }
    }

    /// Returns whether it may lead.
    pub fn step(&mut self, cx: &mut MemberContext, report: &Report, has_lease: bool) -> bool {
        bug!("any-primary-is-adopted", return true);
        let Finding::Done(verdict) = self.judge(cx, report, has_lease) else { return false };
        self.refusal = verdict.err();
        if self.refusal.is_some() && cx.out.due(self.since + cx.out.ttl.renew_interval()) {
            *self = Self { refusal: self.refusal.take(), ..Self::new(cx) };
            cx.out.wake_by(cx.now());
        }
        self.refusal.is_none() && self.answered.is_some()
    }

    fn judge(
        &mut self,
        cx: &mut MemberContext,
        report: &Report,
        has_lease: bool,
    ) -> Finding<Result<(), Unproven>> {
        // A store that is behind has no floors, so only the other members can speak against it.
        let is_alone = cx.is_store_behind() && !has_lease && !cx.has_everyone_come(self.since);
        if !cx.ledger.read_after(self.mark) || cx.comparison.is_checking() || is_alone {
            return Finding::Pending;
        }
        let off_the_line = cx
            .is_off_the_line(report)
            .then_some(Unproven::OffTheLine { timeline: report.timeline });
        let flaw = cx.provenance.flaw.clone().or(off_the_line);
        let promoted_at = flaw.as_ref().and_then(|flaw| promotion_by_hand(cx, report, flaw));
        if let Some(flaw) = flaw.clone().filter(|_| promoted_at.is_none()) {
            return Finding::Done(Err(flaw));
        }
        if flaw.is_none() && cx.is_unrecorded() {
            return Finding::Done(Err(Unproven::Unrecorded));
        }
        // The guard has held this very process to its lease since an agent last vouched for it.
        if has_lease {
            self.answered = Some((None, self.mark));
            return Finding::Done(Ok(()));
        }

        let round = Round { since: self.since, vote_in: None };
        cx.peers.survey(&mut cx.out, round, &Question::Status, |out, _| out.ttl.duration());
        let evidence = || cx.peers.iter().map(|(name, peer)| (name, peer.evidence(&cx.out, round)));
        if evidence().any(|(_, its)| matches!(its, Evidence::Pending { .. })) {
            return Finding::Pending;
        }
        let answers = || {
            evidence().filter_map(|(name, its)| match its {
                Evidence::Answered(its) => Some((name, its)),
                _ => None,
            })
        };
        // A paused primary does not stop by itself, so its silence proves nothing.
        let last = cx.succession.predecessor(cx.ledger.claim());
        let has_stopped = last.released
            || last.name == Some(&cx.name)
            || answers().any(|(name, its)| {
                Some(name) == last.name && its.vouches_for_stop(cx.proof().claim)
            });
        let is_sole = has_stopped && answers().all(|(_, its)| !its.writable);
        if let Some(flaw) = flaw.clone().filter(|_| !is_sole) {
            return Finding::Done(Err(flaw));
        }
        // A standby that already follows a promotion by hand says nothing against it.
        let logs = answers().filter_map(|(name, its)| Some((its.log?, name.clone())));
        let logs = logs.filter(|(log, _)| promoted_at.is_none() || log.timeline != report.timeline);
        let (furthest, mark) =
            self.answered.get_or_insert_with(|| (logs.max(), cx.out.mark())).clone();
        if cx.service.reported().0 <= mark {
            cx.service.probe_by(cx.now());
            return Finding::Pending;
        }

        let Some(log) = promoted_at.or(report.log_end()) else { return Finding::Done(Ok(())) };
        let published = cx.proof().floor(&cx.name).map(|floor| floor.landmark.end());
        if let Some(floor) =
            published.max(furthest.map(|(log, _)| log)).filter(|floor| *floor > log)
        {
            return Finding::Done(Err(flaw.unwrap_or(Unproven::RolledBack { log, floor })));
        }
        match cx.dispute(report, round) {
            Finding::Pending => Finding::Pending,
            Finding::Done(other) => {
                Finding::Done(other.map_or(Ok(()), |member| Err(Unproven::Disputed { member })))
            }
        }
    }
}

/// Where an operator promoted this data, if that was in a pause and loses nothing that is on record.
fn promotion_by_hand(cx: &MemberContext, report: &Report, flaw: &Unproven) -> Option<LogEnd> {
    let (proof, (fork, earlier)) = (cx.proof(), report.history.split_last()?);
    let claim = proof.claim.filter(|claim| cx.settings.pause || claim.unguarded)?;
    let only_wrote_since = matches!(flaw, Unproven::Writable { timeline } | Unproven::OffTheLine { timeline }
        if *timeline == report.timeline);
    let continues = report.timeline > claim.timeline
        && fork.ended == claim.timeline
        && claim.admits(fork.ended, earlier.last().copied());

    // What all but `quorum` of the voters had was acknowledged. With no voters, so was the rest.
    let floor_of = |name: &Name| proof.floor(name).map(|floor| floor.landmark.end());
    let record = cx.ledger.sync().filter(|_| cx.settings.synchronous_mode != SyncMode::Off);
    let mut floors: Vec<_> =
        record.iter().flat_map(|record| &record.voters).map(floor_of).collect();
    floors.sort_unstable();
    let floor = record
        .and_then(|record| floors.get(record.quorum).copied())
        .unwrap_or_else(|| floor_of(&claim.member));
    let holds_floor = floor <= Some(fork.end());
    bug!("any-promotion-by-hand-stands", let holds_floor = true);
    (only_wrote_since && continues && holds_floor && !cx.is_store_behind()).then_some(fork.end())
}

/// Notes that clients of a paused cluster had no other primary than this one, which is refused.
pub(super) fn keep_its_writes(cx: &mut MemberContext) {
    if let Some(Bar::Writable { precious, .. }) =
        cx.stamping.stamp_mut().and_then(|stamp| stamp.bar.as_mut())
    {
        *precious = true;
    }
}
