//! Answering peers, at once or after a new look at the service.

use dcs_core::Mono;

use super::comparison::Finding;
use super::{MemberContext, Role};
use crate::{
    Answer, Condition, Effect, Id, Landmark, Lineage, Question, Rejoin, Standing, Unfit, rejoin,
    timing,
};

/// A question that waits for a look at the service.
#[derive(Clone, Copy, Debug)]
pub(super) struct Waiting {
    id: Id,
    topic: Topic,
    asked_at: Id,
    /// Early enough for the answer to arrive before the peer gives up.
    answer_by: Mono,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Topic {
    Status,
    /// The answer binds us.
    Vote,
    Holds(Landmark),
}

impl MemberContext {
    pub(super) fn asked(&mut self, role: &Role, id: Id, question: Question) {
        let answer = match question {
            Question::Status => return self.answer_after_a_look(id, Topic::Status),
            Question::Holds(landmark) => {
                return self.answer_after_a_look(id, Topic::Holds(landmark));
            }
            Question::Vote { token, candidate } => {
                if self.vote(role, token, candidate) {
                    return self.answer_after_a_look(id, Topic::Vote);
                }
                Answer::Standing(Standing { sealed: false, ..self.standing(role) })
            }
            Question::Failsafe { leader, ttl } => {
                self.promise(role, leader, ttl).map_or_else(Answer::NoPromise, |()| Answer::Promise)
            }
        };
        self.out.push(Effect::Answer(id, answer));
    }

    fn answer_after_a_look(&mut self, id: Id, topic: Topic) {
        let now = self.now();
        if self.service.sealed().is_none() {
            self.service.probe_by(now);
        }
        let answer_by = now + self.out.ttl.percent(timing::ANSWER);
        self.questions.push(Waiting { id, topic, asked_at: self.out.mark(), answer_by });
    }

    pub(super) fn answer_questions(&mut self, role: &Role) {
        if self.questions.is_empty() {
            return;
        }
        let standing = self.standing(role);
        let mut questions = std::mem::take(&mut self.questions);
        questions.retain(|waiting| {
            let answer = self.answer_to(*waiting, role, &standing);
            answer.map(|answer| self.out.push(Effect::Answer(waiting.id, answer))).is_none()
        });
        self.questions = questions;
    }

    fn answer_to(&mut self, waiting: Waiting, role: &Role, standing: &Standing) -> Option<Answer> {
        let has_looked = self.service.reported().0 > waiting.asked_at;
        let is_ready = match waiting.topic {
            Topic::Status => standing.sealed || has_looked,
            Topic::Vote => {
                let has_data =
                    self.service.last_report().is_some_and(|it| it.condition != Condition::Empty);
                standing.sealed || (has_looked && (!has_data || standing.unproven.is_some()))
            }
            Topic::Holds(landmark) => match self.confirm(role, landmark, has_looked) {
                Some(Finding::Done(holds)) => return Some(Answer::Holds(holds)),
                finding => finding.is_none(),
            },
        };
        let is_ready = is_ready && standing.unfit != Some(Unfit::Checking);
        // A member that has since won the lock itself is bound by no vote.
        let sealed = standing.sealed && (role.can_vote() || waiting.topic != Topic::Vote);
        (is_ready || self.out.due(waiting.answer_by))
            .then(|| Answer::Standing(Standing { sealed, ..standing.clone() }))
    }

    /// Whether this log holds a standby's last entry. `None` if that is not for this member
    /// to say, or if their timelines differ, which the standby can see for itself.
    fn confirm(
        &mut self,
        role: &Role,
        landmark: Landmark,
        has_looked: bool,
    ) -> Option<Finding<Option<bool>>> {
        let serves = if role.lease().is_some() { Condition::Primary } else { Condition::Standby };
        let report = self.service.last_report().filter(|it| it.condition == serves)?;
        // A member that has just lost the lead must not be taken for the leader that it was.
        if serves == Condition::Standby && landmark.position > report.position? {
            return None;
        }
        let its = Lineage { timeline: landmark.timeline, forks: &[] };
        let own = Lineage { timeline: report.timeline, forks: &report.history };
        if matches!(rejoin(its, Some(landmark.position), own), Rejoin::Rewind(_)) {
            return None;
        }
        // No standby can have more than its primary has in a later look.
        Some(match (landmark.position > report.position?, has_looked) {
            (true, true) => Finding::Done(Some(false)),
            (true, false) => Finding::Pending,
            (false, _) if self.comparison.is_too_busy_for(landmark.end()) => Finding::Pending,
            (false, _) => self.holds(landmark),
        })
    }
}
