//! Answering peers: how this member stands, its votes and its failsafe promises.

use std::time::Duration;

use dcs_core::machine::LockState;
use dcs_core::{Mono, Token, bugs};

use super::{MemberContext, Role};
use crate::records::value_of;
use crate::{Answer, Condition, Effect, Id, Name, PromiseRefusal, Question, Standing, Unfit};

/// Patroni raises a lower `ttl` to this for itself, and expects promises to last as long.
const PATRONI_LEAST_TTL: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(super) struct Questions {
    started_at: Mono,
    waiting: Vec<Waiting>,
    /// The primary that we promised not to race, and until when.
    promise: Option<(Name, Mono)>,
    /// The last term that we voted in, for whom, and until when that bars the lock's earlier holders.
    vote: Option<(Token, Name, Mono)>,
    /// A vote was asked for, and the standby has not detached yet.
    pub must_detach: bool,
    /// The term of the last leader that the standby was pointed at.
    followed: Option<Token>,
}

#[derive(Debug)]
struct Waiting {
    id: Id,
    /// The term of a vote that binds us.
    vote_in: Option<Token>,
    asked_at: Id,
    /// Early enough for the answer to arrive before the peer gives up.
    answer_by: Mono,
}

impl Questions {
    pub fn new(started_at: Mono) -> Self {
        Self {
            started_at,
            waiting: Vec::new(),
            promise: None,
            vote: None,
            must_detach: false,
            followed: None,
        }
    }

    pub fn promisee(&self, now: Mono) -> Option<&Name> {
        self.promise.as_ref().filter(|(_, until)| now < *until).map(|(name, _)| name)
    }

    /// Whether a vote for a later term bars following, or leading, in this one.
    pub fn bars(&self, now: Mono, token: Token) -> bool {
        self.vote.as_ref().is_some_and(|(voted, _, until)| token < *voted && now < *until)
    }

    /// Notes that the standby follows a leader that no vote bars.
    pub fn follows(&mut self, token: Option<Token>) {
        self.followed = token;
        self.must_detach = false;
        self.vote.take_if(|(voted, ..)| token < Some(*voted));
    }
}

impl MemberContext {
    pub(super) fn asked(&mut self, role: &Role, id: Id, question: Question) {
        let now = self.now();
        let vote_in = match question {
            // Patroni's leaders give no `ttl`, and have no terms to compare.
            Question::Failsafe { leader, ttl: Some(_) } if self.is_superseded(&leader) => {
                let answer = Answer::NoPromise(PromiseRefusal::Superseded);
                return self.out.push(Effect::Answer(id, answer));
            }
            Question::Failsafe { leader, ttl } => {
                let span = ttl.map_or(PATRONI_LEAST_TTL, |ttl| ttl.duration());
                let answer = self.promise(role, leader, span.max(self.settings.ttl.duration()));
                return self.out.push(Effect::Answer(id, answer));
            }
            Question::Status => None,
            Question::Vote { token, candidate } if self.may_vote(role, token) => {
                self.questions.vote = Some((token, candidate, now + self.out.ttl.percent(200)));
                self.questions.must_detach = true;
                Some(token)
            }
            Question::Vote { .. } => {
                let standing = Standing { sealed: false, ..self.standing(role) };
                return self.out.push(Effect::Answer(id, Answer::Standing(standing)));
            }
        };
        if self.service.sealed().is_none() {
            self.service.probe_by(now);
        }
        let answer_by = now + self.out.ttl.percent(10);
        self.questions.waiting.push(Waiting { id, vote_in, asked_at: self.out.mark(), answer_by });
    }

    /// A standby detaches only for a term after its leader's, which a rebuilt store may number lower.
    fn may_vote(&self, role: &Role, token: Token) -> bool {
        let followed = self.questions.followed;
        let state = self.lock.state(self.now());
        let current = matches!(state, LockState::Held { token: Some(held), .. } if held == token);
        matches!(role, Role::Standby(_) | Role::Resigning(_))
            && !self.questions.bars(self.now(), token)
            && (Some(token) > followed || (current && Some(token) != followed))
    }

    /// Whether another member was voted for or promoted after the last term of `leader` that we know
    /// of. A primary whose machine was paused cannot tell, and must get no help from us.
    pub(super) fn is_superseded(&self, leader: &Name) -> bool {
        let claimed = self.ledger.claim().map(|claim| (claim.token, &claim.member));
        let voted = self.questions.vote.as_ref().map(|(token, candidate, _)| (*token, candidate));
        let record = self.lock.last_seen().and_then(|seen| seen.record.as_ref());
        let held = record.filter(|it| it.holder.name == *leader).and_then(|it| it.token);
        claimed.max(voted).is_some_and(|(token, member)| member != leader && held < Some(token))
    }

    fn promise(&mut self, role: &Role, leader: Name, span: Duration) -> Answer {
        if !matches!(role, Role::Standby(_)) || self.lock.may_hold() || self.service.may_write() {
            return Answer::NoPromise(PromiseRefusal::Leading);
        }
        if self.config_is_stored && !self.settings.failsafe_mode {
            return Answer::NoPromise(PromiseRefusal::ModeOff);
        }
        let earlier = self.questions.promise.as_ref().map_or(Mono::ZERO, |(_, until)| *until);
        if !bugs::active("promise-not-kept") {
            self.questions.promise = Some((leader, earlier.max(self.now() + span)));
        }
        Answer::Promise { position: self.service.last_report().and_then(|report| report.position) }
    }

    /// Until when this member may not race. A restarted agent assumes that it made a promise.
    pub(super) fn holds_off_until(&self) -> Mono {
        let made = self.questions.promise.as_ref().map_or(Mono::ZERO, |(_, until)| *until);
        let record = self.ledger.cluster().and_then(|cluster| value_of(&cluster.failsafe));
        let foreign = self.succession.foreign(self.ledger.claim()).is_some();
        if record.is_none_or(|record| !record.contains_key(&self.name))
            || (foreign && !self.settings.failsafe_mode)
            || bugs::active("promise-forgotten-at-restart")
        {
            return made;
        }
        let recorded = self.lock.last_seen().and_then(|seen| seen.record.as_ref());
        let ttl = recorded.map_or(self.out.ttl, |record| record.ttl.max(self.out.ttl)).duration();
        made.max(self.questions.started_at + if foreign { ttl.max(PATRONI_LEAST_TTL) } else { ttl })
    }

    /// The last primary's release voids the promises made to it, but not those made to another.
    fn has_promised_an_earlier_primary(&self) -> bool {
        self.questions.promisee(self.now()).is_some_and(|promisee| {
            let last = self.succession.predecessor(self.ledger.claim()).name;
            last.is_some_and(|last| last != promisee)
        })
    }

    pub(super) fn standing(&self, role: &Role) -> Standing {
        self.standing_as(matches!(role, Role::Leader(_)))
    }

    pub(super) fn standing_as(&self, leads: bool) -> Standing {
        let now = self.now();
        let report = self.service.last_report().filter(|report| self.is_our_data(report));
        let replacing = self.orders.reinitialize.is_some() || self.is_copying();
        let sealed = self.service.sealed().filter(|_| report.is_some());
        let running = report.is_some_and(|report| report.condition == Condition::Standby);
        let unfit = if self.orders.shutdown.is_some() {
            Some(Unfit::Leaving)
        } else if now < self.abstain_until {
            Some(Unfit::Abstaining)
        } else if !running || replacing || self.is_stopping() {
            Some(Unfit::NotRunning)
        } else if self.lock.state(now) == LockState::Unknown || self.store_obstacle().is_some() {
            Some(Unfit::NoStore)
        } else if !self.guard.usable {
            Some(Unfit::NoFencing)
        } else if self.has_promised_an_earlier_primary() {
            Some(Unfit::Other("it has promised an earlier primary not to race".into()))
        } else {
            (now < self.holds_off_until()).then_some(Unfit::HoldingOff)
        };
        let streams_directly = !self.tags.nostream && self.tags.replicatefrom.is_none();
        let stays = !matches!(unfit, Some(Unfit::Leaving | Unfit::Abstaining));
        Standing {
            log: sealed.or_else(|| report?.log_end()).filter(|_| !replacing),
            sealed: (sealed.is_some() || bugs::active("vote-before-detach")) && !replacing,
            leads,
            writable: self.service.may_write() || !self.service.is_known(),
            promised: self.questions.promisee(now).is_some(),
            unfit,
            failover_priority: self.tags.failover_priority,
            sync_priority: if streams_directly && stays { self.tags.sync_priority } else { 0 },
        }
    }

    pub(super) fn answer_questions(&mut self, role: &Role) {
        if self.questions.waiting.is_empty() {
            return;
        }
        let standing = self.standing(role);
        let (looked_at, _) = self.service.reported();
        let may_seal =
            self.service.last_report().is_some_and(|it| it.condition != Condition::Empty);
        // A member that has since won the lock itself is bound by no vote.
        let bound = matches!(role, Role::Standby(_) | Role::Resigning(_));
        let out = &mut self.out;
        self.questions.waiting.retain(|waiting| {
            let voting = waiting.vote_in.is_some();
            let fresh = looked_at > waiting.asked_at && !(voting && may_seal);
            let ready = standing.sealed || fresh || out.due(waiting.answer_by);
            if ready {
                let sealed = standing.sealed && (bound || !voting);
                let answer = Answer::Standing(Standing { sealed, ..standing.clone() });
                out.push(Effect::Answer(waiting.id, answer));
            }
            !ready
        });
    }
}
