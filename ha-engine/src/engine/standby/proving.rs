//! What a standby must settle with the leader before it follows, and may acknowledge commits.

use dcs_core::machine::Backoff;
use dcs_core::{Mono, Token, bug};

use crate::engine::MemberContext;
use crate::engine::upstream::Upstream;
use crate::stamp::{Bar, Course};
use crate::{Answer, Effect, Id, Landmark, Name, Question, Report, Source, Timeline};

#[derive(Debug, Default)]
pub(in crate::engine) struct Proving {
    /// The question that is out, when it is given up, and the entry that it is about.
    call: Option<(Id, Mono, Landmark, Addressee)>,
    /// The standby that was last found to have this member's last entry, and that entry.
    shared_with: Option<(Name, Landmark)>,
    /// This member's last entry, if the leader has said that its log no longer has it, and when.
    gone: Option<(Landmark, Mono)>,
    backoff: Backoff,
}

#[derive(Clone, Debug)]
enum Addressee {
    /// The leader, in this term.
    Leader(Option<Token>),
    /// A standby to catch up with.
    Standby(Name),
}

/// How far a standby is from being allowed to follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Leave {
    Granted,
    /// The leader has yet to confirm its last entry. One that streams already may go on meanwhile.
    Unconfirmed,
    /// It must acknowledge nothing for now.
    Withheld,
    /// It must first be sealed, to know where its log ends.
    EndUnknown,
}

impl Proving {
    pub fn answered(&mut self, cx: &mut MemberContext, id: Id, answer: Option<&Answer>) {
        let Some((.., landmark, addressee)) = self.call.take_if(|(call, ..)| *call == id) else {
            return;
        };
        let Some(report) = cx.service.last_report() else { return };
        // Only a running service's log grows without anyone's doing.
        let is_current = !report.condition.is_down() || cx.landmark(report) == Some(landmark);
        match (answer.filter(|_| is_current), addressee) {
            (Some(Answer::Holds(Some(false))), Addressee::Leader(_)) => cx.bar(Bar::Forked),
            // If it no longer has that part of its log, nobody can stream from there either.
            (Some(Answer::Holds(holds @ (Some(true) | None))), addressee) => match addressee {
                Addressee::Leader(term) => {
                    let is_gone = holds.is_none() && landmark.checksum.is_some();
                    self.gone = is_gone.then_some((landmark, cx.now()));
                    cx.comparison.trust(term, Some(landmark));
                }
                Addressee::Standby(name) => self.shared_with = Some((name, landmark)),
            },
            _ => return self.backoff.fail(cx.now(), cx.out.ttl),
        }
        self.backoff.reset();
    }

    /// Whether the log has stood for a `ttl` at a place that the leader's no longer has. That is time
    /// enough for an archive to begin to fill the gap.
    pub(super) fn is_stranded(&self, cx: &mut MemberContext, report: &Report) -> bool {
        self.gone.is_some_and(|(landmark, since)| {
            cx.landmark(report) == Some(landmark) && cx.out.due(since + cx.out.ttl.duration())
        })
    }

    /// Takes the next step for a log whose timelines fit the leader's.
    pub(super) fn step(
        &mut self,
        cx: &mut MemberContext,
        report: &Report,
        leader: &Upstream,
    ) -> Leave {
        // Patroni's leaders, and those of release 0.1, know none of this.
        if leader.member.nonce.is_none() || !cx.abilities.durable {
            return Leave::Granted;
        }
        let course =
            leader.course().filter(|it| cx.provenance.is_numbered && it.timeline != Timeline::NONE);
        let stamped = report.stamp.as_ref().and_then(|stamp| stamp.course.as_ref());
        let course = course.filter(|course| stamped != Some(course));
        // Nothing in such a log shows which term wrote it. The stamp says so, and may say it only
        // of a log that is known to end before the leader's leaves it.
        if course.is_some() && !report.sealed {
            return Leave::EndUnknown;
        }
        let confirmation = self.confirm(cx, report, leader);
        if confirmation == Leave::Granted {
            cx.join_cluster(report);
        }
        let is_stamped = |cx: &mut MemberContext, course: Course| {
            confirmation == Leave::Granted && cx.has_course(course)
        };
        // Until the leader has stopped counting on the old data, this one would confirm in its name.
        let is_unrecorded = cx.is_unrecorded();
        bug!("new-data-acknowledges-at-once", let is_unrecorded = false);
        if course.is_some_and(|course| !is_stamped(cx, course)) || is_unrecorded {
            return Leave::Withheld;
        }
        confirmation
    }

    fn confirm(&mut self, cx: &mut MemberContext, report: &Report, leader: &Upstream) -> Leave {
        bug!("logs-are-not-compared", return Leave::Granted);
        if cx.comparison.is_trusted_by(leader.member.token) {
            return Leave::Granted;
        }
        let Some(landmark) = cx.landmark(report) else {
            if report.streaming && !cx.abilities.checksums {
                cx.comparison.trust(leader.member.token, None);
            }
            // A new copy may need its upstream before it can tell, and is compared once it can.
            return if cx.abilities.checksums || report.streaming {
                Leave::Granted
            } else {
                Leave::EndUnknown
            };
        };
        self.ask(cx, &leader.source.name, landmark, Addressee::Leader(leader.member.token));
        Leave::Unconfirmed
    }

    /// Whether to stream from another standby while there is no leader. Either of the two logs may
    /// be the one that has forked, so a difference bars neither, but they must not be joined.
    pub(super) fn may_catch_up(
        &mut self,
        cx: &mut MemberContext,
        report: &Report,
        source: &Source,
    ) -> bool {
        // A timeline that the log has not reached is one that the source will lead it past.
        let reached = Course { timeline: report.timeline, forks: report.history.clone() };
        let has_course = report.stamp.as_ref().is_some_and(|stamp| stamp.course.is_some());
        if has_course && !cx.has_course(reached) {
            return false;
        }
        let can_tell =
            cx.peers.get(&source.name).and_then(|peer| peer.member.as_ref()?.nonce).is_some();
        let Some(landmark) = cx.landmark(report).filter(|it| it.checksum.is_some() && can_tell)
        else {
            return true;
        };
        let is_shared = self.shared_with == Some((source.name.clone(), landmark));
        if !is_shared {
            self.ask(cx, &source.name, landmark, Addressee::Standby(source.name.clone()));
        }
        is_shared
    }

    fn ask(
        &mut self,
        cx: &mut MemberContext,
        name: &Name,
        landmark: Landmark,
        addressee: Addressee,
    ) {
        if let Some(&(id, ..)) =
            self.call.as_ref().filter(|(_, give_up_at, ..)| cx.out.due(*give_up_at))
        {
            self.answered(cx, id, None);
        }
        if let Some(api_url) = cx.peers.get(name).and_then(|peer| peer.api_url.clone())
            && self.call.is_none()
            && cx.out.due(self.backoff.ready_at())
        {
            let (id, give_up_at) = (cx.out.id(), cx.out.call_deadline());
            self.call = Some((id, give_up_at, landmark, addressee));
            let (name, question) = (name.clone(), Question::Holds(landmark));
            cx.out.push(Effect::Ask { id, give_up_at, name, api_url, question });
        }
    }
}
