//! Answering peers, at once or after a new look at the service.

use dcs_core::Mono;

use super::{MemberContext, Role};
use crate::{Answer, Condition, Effect, Id, Question, Standing, timing};

/// A question that waits for a look at the service.
#[derive(Debug)]
pub(super) struct Waiting {
    id: Id,
    /// The answer is a vote that binds us.
    voting: bool,
    asked_at: Id,
    /// Early enough for the answer to arrive before the peer gives up.
    answer_by: Mono,
}

impl MemberContext {
    pub(super) fn asked(&mut self, role: &Role, id: Id, question: Question) {
        let answer = match question {
            Question::Status => return self.answer_after_a_look(id, false),
            Question::Vote { token, candidate } => {
                if self.vote(role, token, candidate) {
                    return self.answer_after_a_look(id, true);
                }
                Answer::Standing(Standing { sealed: false, ..self.standing(role) })
            }
            Question::Failsafe { leader, ttl } => {
                self.promise(role, leader, ttl).map_or_else(Answer::NoPromise, |()| Answer::Promise)
            }
        };
        self.out.push(Effect::Answer(id, answer));
    }

    fn answer_after_a_look(&mut self, id: Id, voting: bool) {
        let now = self.now();
        if self.service.sealed().is_none() {
            self.service.probe_by(now);
        }
        let answer_by = now + self.out.ttl.percent(timing::ANSWER);
        self.questions.push(Waiting { id, voting, asked_at: self.out.mark(), answer_by });
    }

    pub(super) fn answer_questions(&mut self, role: &Role) {
        if self.questions.is_empty() {
            return;
        }
        let standing = self.standing(role);
        let (looked_at, _) = self.service.reported();
        let may_seal =
            self.service.last_report().is_some_and(|it| it.condition != Condition::Empty);
        let out = &mut self.out;
        self.questions.retain(|waiting| {
            let fresh = looked_at > waiting.asked_at && !(waiting.voting && may_seal);
            let ready = standing.sealed || fresh || out.due(waiting.answer_by);
            if ready {
                // A member that has since won the lock itself is bound by no vote.
                let sealed = standing.sealed && (role.can_vote() || !waiting.voting);
                let answer = Answer::Standing(Standing { sealed, ..standing.clone() });
                out.push(Effect::Answer(waiting.id, answer));
            }
            !ready
        });
    }
}
