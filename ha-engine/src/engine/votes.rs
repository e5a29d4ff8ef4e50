//! This member's votes, and the earlier terms that they bar.

use dcs_core::machine::LockState;
use dcs_core::{Mono, Token};

use super::{MemberContext, Role};
use crate::{Name, timing};

#[derive(Debug, Default)]
pub(super) struct Votes {
    /// The last term that we voted in, for whom, and until when that bars the lock's earlier holders.
    vote: Option<(Token, Name, Mono)>,
    /// A vote was asked for, and the standby has not detached yet.
    pub must_detach: bool,
    /// The term of the last leader that the standby was pointed at.
    followed: Option<Token>,
}

impl Votes {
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
    /// Votes for `candidate`, if it may. Returns whether it did.
    pub(super) fn vote(&mut self, role: &Role, token: Token, candidate: Name) -> bool {
        let allowed = self.may_vote(role, token);
        if allowed {
            self.votes.vote =
                Some((token, candidate, self.now() + self.longest_ttl().percent(timing::VOTE)));
            self.votes.must_detach = true;
        }
        allowed
    }

    /// Whether the term of the leader that the standby was pointed at is over.
    pub(super) fn has_followed_term_ended(&self) -> bool {
        match self.lock.state(self.now()) {
            LockState::Free => true,
            LockState::Held { token, .. } => {
                self.votes.followed.is_some() && token != self.votes.followed
            }
            _ => false,
        }
    }

    /// A standby detaches only for a term after its leader's, which a rebuilt store may number lower.
    fn may_vote(&self, role: &Role, token: Token) -> bool {
        let followed = self.votes.followed;
        let state = self.lock.state(self.now());
        let current = matches!(state, LockState::Held { token: Some(held), .. } if held == token);
        role.can_vote()
            && !self.votes.bars(self.now(), token)
            && (Some(token) > followed || (current && Some(token) != followed))
    }

    /// Whether another member was voted for or promoted after the last term of `leader` that we know
    /// of. A primary whose machine was paused cannot tell, and must get no help from us.
    pub(super) fn is_superseded(&self, leader: &Name) -> bool {
        // The tokens of a store that is behind cannot be compared with those that we knew.
        if let Some(claim) = self.lost_claim() {
            return claim.member != *leader;
        }
        let claimed = self.ledger.claim().map(|claim| (claim.token, &claim.member));
        let voted = self.votes.vote.as_ref().map(|(token, candidate, _)| (*token, candidate));
        let record = self.lock.last_seen().and_then(|seen| seen.record.as_ref());
        let held = record.filter(|it| it.holder.name == *leader).and_then(|it| it.token);
        claimed.max(voted).is_some_and(|(token, member)| member != leader && held < Some(token))
    }
}
