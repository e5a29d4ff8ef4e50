//! What a member knows of where its own data has been.
//!
//! Operators restore disks, copy them and start services by hand, often while the agent is stopped.
//! The member is the first to be able to tell, and what it finds goes into its stamp.

use std::sync::Arc;

use dcs_core::{Mono, bug};

use super::{MemberContext, Role};
use crate::eligibility::Unproven;
use crate::records::value_of;
use crate::stamp::{Bar, Course};
use crate::{
    Action, Caution, Condition, DataId, Id, Landmark, LogEnd, Name, Report, Timeline, timing,
};

#[derive(Debug)]
pub(super) struct Provenance {
    started_at: Mono,
    /// The service has no timelines, so its reports are given those of the stamp.
    pub is_numbered: bool,
    /// The course of the log that a running clone or rewind copies.
    pub copying: Option<Course>,
    /// The last entry that the recorded data was seen to have. It is a floor, and a fresher one.
    highest: Option<(DataId, Landmark)>,
    /// This agent has run the primary.
    has_led: bool,
    /// Where its log ended when this agent stopped it cleanly.
    pub handed_over: Option<Landmark>,
    /// The timeline of the last report, and the mark at which it was first reported.
    timeline: (Timeline, Id),
    /// Why the data neither votes nor leads.
    pub flaw: Option<Unproven>,
}

impl Provenance {
    pub fn new(started_at: Mono) -> Self {
        let (is_numbered, copying, highest, has_led, handed_over, timeline, flaw) =
            Default::default();
        Self { started_at, is_numbered, copying, highest, has_led, handed_over, timeline, flaw }
    }
}

impl MemberContext {
    /// Takes in the answer to a probe.
    pub(super) fn probed(&mut self, id: Id, mut report: Report) {
        if !self.service.is_awaited(id) {
            return;
        }
        if self.abilities.durable {
            let is_being_made = self.service.action().is_some_and(Action::makes_data);
            if !is_being_made && self.stamping.found(id, &report) {
                self.comparison.distrust();
            }
            self.complete(&mut report);
        }
        if report.condition.is_down() {
            self.comparison.found_stopped(self.landmark(&report));
        }
        self.service.probed(id, report, self.abilities);
    }

    /// Gives a report the identity and the timelines that its service lacks. Each term then starts
    /// a timeline, and every rule that orders or compares logs works as it does for any service.
    fn complete(&mut self, report: &mut Report) {
        if !matches!(report.condition, Condition::Failing { .. } | Condition::Empty) {
            self.provenance.is_numbered = report.timeline == Timeline::NONE;
            bug!("terms-order-nothing", self.provenance.is_numbered = false);
        }
        report.position = report.position.max(report.last_entry.map(|entry| entry.end));
        let Some(stamp) = report.stamp.clone().filter(|_| report.condition != Condition::Empty)
        else {
            return;
        };
        report.identity = report.identity.take().or_else(|| stamp.identity.clone());
        if let Some(course) = stamp.course.as_ref().filter(|_| self.provenance.is_numbered) {
            let reached =
                report.position.map_or_else(|| course.clone(), |end| course.reached_at(end));
            (report.timeline, report.history) = (reached.timeline, reached.forks);
        }
    }

    /// The last entry of the log in a report, if that is known exactly.
    pub(super) fn landmark(&self, report: &Report) -> Option<Landmark> {
        let (position, checksum) = match self.abilities.checksums {
            true => report.last_entry.map(|it| (it.end, Some(crate::Hex(it.checksum))))?,
            false if report.sealed || report.condition == Condition::Primary => {
                (report.position?, None)
            }
            false => return None,
        };
        let timeline = report.timeline_at(position);
        self.abilities.durable.then_some(Landmark { timeline, position, checksum })
    }

    /// The member whose data an operator has accepted, until that is carried out.
    pub(super) fn accepted_member(&self) -> Option<&Name> {
        self.request()?.accepted_member()
    }

    pub(super) fn is_accepted(&self) -> bool {
        self.accepted_member() == Some(&self.name)
    }

    /// Whether the leader has recorded other data under this member's name.
    pub(super) fn is_unrecorded(&self) -> bool {
        self.proof()
            .claim
            .is_some_and(|claim| claim.knows_other_data(&self.name, self.stamping.id()))
    }

    /// Whether the next report will show `course`. If not, it is put into the stamp.
    pub(super) fn has_course(&mut self, course: Course) -> bool {
        let shown =
            self.service.last_report().and_then(|report| report.stamp.as_ref()?.course.as_ref());
        let is_shown = shown == Some(&course);
        self.stamping.stamp_mut().into_iter().for_each(|stamp| stamp.course = Some(course.clone()));
        is_shown
    }

    /// Gives the data of a service that has no identity that of the cluster, or of a new one.
    pub(super) fn join_cluster(&mut self, report: &Report) {
        let stored = self.ledger.cluster().and_then(|cluster| value_of(&cluster.initialize));
        if let Some(stamp) = self.stamping.stamp_mut().filter(|_| report.identity.is_none()) {
            let own = || self.service.may_write().then(|| stamp.id.0.0.to_string().into());
            stamp.identity =
                stored.map(|it| Arc::from(it.as_str())).or(stamp.identity.clone()).or_else(own);
        }
    }

    pub(super) fn bar(&mut self, bar: Bar) {
        self.stamping.stamp_mut().into_iter().for_each(|stamp| _ = stamp.bar.get_or_insert(bar));
    }

    /// How far an election may rely on this log's being all that it once was.
    pub(super) fn caution(&self, landmark: Option<Landmark>) -> Option<Caution> {
        let Provenance { has_led, handed_over, .. } = self.provenance;
        let is_watched =
            self.comparison.is_trusted() || handed_over.is_some_and(|end| Some(end) == landmark);
        if !self.abilities.durable || is_watched {
            return None;
        }
        let is_fresh = !has_led && self.now() < self.voters_awaited_until();
        bug!("last-primary-is-believed", let is_fresh = false);
        Some(if is_fresh { Caution::AwaitVoters } else { Caution::AwaitAnswers })
    }

    pub(super) fn voters_awaited_until(&self) -> Mono {
        self.provenance.started_at + self.out.ttl.percent(timing::VOTERS_START)
    }

    /// Brings the stamp and [`Provenance::flaw`] in line with the last report and the records.
    pub(super) fn review_data(&mut self, role: &Role) {
        if let Some((action, Ok(()))) = self.service.finished().filter(|(it, _)| it.makes_data()) {
            let course =
                self.provenance.copying.take().filter(|course| course.timeline != Timeline::NONE);
            if self.abilities.durable {
                self.stamping.remade(action, course.filter(|_| self.provenance.is_numbered));
            }
            (self.provenance.highest, self.provenance.flaw) = (None, None);
            self.comparison.distrust();
        }
        self.remember();
        let Some(report) =
            self.service.report().filter(|_| self.ledger.cluster().is_some()).cloned()
        else {
            return;
        };
        if !self.is_our_data(&report) {
            return self.provenance.flaw = None;
        }
        let is_elected = match role {
            Role::Leader(leader) => leader.token().is_some(),
            _ => false,
        };
        self.provenance.has_led |= is_elected;
        self.watch_for_writes(&report, is_elected);
        self.watch_for_restore(&report);
        if report.diverged {
            self.bar(Bar::Forked);
        }
        self.check_against_floors(&report);
        self.provenance.flaw =
            self.find_flaw(&report).filter(|_| !is_elected && !self.is_accepted());
    }

    /// Bars data that has taken writes without an election.
    ///
    /// A standby that is started as a primary forks the log and keeps its timeline, so afterwards
    /// its position looks like progress. The only trace is that it was last a primary, and the next
    /// start as a standby wipes that out. So the bar is stored before that start.
    fn watch_for_writes(&mut self, report: &Report, is_elected: bool) {
        let Some(stamp) = self.stamping.stamp() else { return };
        let (standby_on, bar) = match report.condition {
            Condition::Standby | Condition::Stopped { was_primary: false } => {
                (Some(report.timeline), None)
            }
            Condition::Primary | Condition::Stopped { was_primary: true } => {
                let writer = self.writer_of(report.timeline);
                let is_stray = match (writer, stamp.standby_on) {
                    _ if is_elected => false,
                    (Some(writer), Some(_)) => writer != Some(&self.name),
                    // A stopped copy of a primary's disk is how many make a standby.
                    (Some(writer), None) => {
                        report.condition == Condition::Primary
                            && writer.is_some_and(|it| *it != self.name)
                    }
                    // Another program promotes without a claim, but never on the same timeline.
                    (None, standby_on) => standby_on == Some(report.timeline),
                };
                bug!("stray-writes-are-forgotten", let is_stray = false);
                (
                    None,
                    is_stray
                        .then_some(Bar::Writable { timeline: report.timeline, precious: false }),
                )
            }
            _ => return,
        };
        // The records may since have shown, or come to say, that the timeline is this member's.
        let is_void = matches!(stamp.bar, Some(Bar::Writable { timeline, .. })
            if self.writer_of(timeline) == Some(Some(&self.name)));
        if let Some(stamp) = self.stamping.stamp_mut() {
            (stamp.standby_on, stamp.bar) = (standby_on, stamp.bar.filter(|_| !is_void).or(bar));
        }
    }

    /// Who may write on a timeline, if there is a claim to tell.
    fn writer_of(&self, timeline: Timeline) -> Option<Option<&Name>> {
        let claim = self.proof().claim?;
        Some(match claim.branch(timeline) {
            Some(branch) => branch.by.as_ref(),
            None => Some(&claim.member).filter(|_| claim.timeline == timeline),
        })
    }

    /// Gives data that has gone back in time a new id.
    ///
    /// Elections refuse a log that is below its floor. But it will stream again and pass the floor,
    /// while it still lacks later commits that it once acknowledged. Under a new id it counts again
    /// only when the leader has seen it catch up.
    fn watch_for_restore(&mut self, report: &Report) {
        let Some((id, landmark)) = self.stamping.id().zip(self.landmark(report)) else { return };
        let proof = self.proof();
        let published = proof.floor(&self.name).filter(|floor| floor.data_id == Some(id));
        // A report of a log that is still growing may be older than the published floor.
        let is_still = report.sealed || report.condition.is_down();
        let published = published.filter(|_| is_still).map(|floor| floor.landmark.end());
        let seen = self.highest().filter(|_| is_still || report.condition == Condition::Primary);
        let is_restored = published.max(seen) > Some(landmark.end());
        bug!("restored-data-keeps-its-id", let is_restored = false);
        if is_restored {
            self.stamping.renew_id();
        } else if !self.is_unrecorded() {
            self.provenance.highest = Some((id, landmark));
        }
    }

    /// The furthest that this agent has seen the log of this data reach.
    pub(super) fn highest(&self) -> Option<LogEnd> {
        let (of, landmark) = self.provenance.highest?;
        (Some(of) == self.stamping.id()).then_some(landmark.end())
    }

    fn find_flaw(&mut self, report: &Report) -> Option<Unproven> {
        if self.provenance.timeline.0 != report.timeline {
            self.provenance.timeline = (report.timeline, self.out.mark());
        }
        match self.stamping.stamp().and_then(|stamp| stamp.bar) {
            Some(Bar::Writable { timeline, .. }) => return Some(Unproven::Writable { timeline }),
            Some(Bar::Forked) => return Some(Unproven::Forked),
            None => {}
        }
        // A standby may follow a promotion before its agent has read the claim. And a memory may be
        // older than the log, so that is left to elections, which use the best that anyone has.
        let is_off = self.is_off_the_line(report) && !self.is_store_behind();
        (is_off && self.ledger.read_after(self.provenance.timeline.1))
            .then_some(Unproven::OffTheLine { timeline: report.timeline })
    }

    pub(super) fn is_off_the_line(&self, report: &Report) -> bool {
        bug!("any-timeline-counts", return false);
        let own = self.lineage(report);
        self.proof()
            .claim
            .is_some_and(|claim| !claim.admits(own.timeline, own.forks.last().copied()))
    }
}
