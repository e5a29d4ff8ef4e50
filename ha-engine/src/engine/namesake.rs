//! Finding out whether another agent runs under this member's name.
//!
//! Two such agents share one entry, one vote and one place in the sync set. What one of them
//! acknowledges would be looked for on the other.

use std::sync::Arc;

use dcs_core::{Mono, bug};

use super::{MemberContext, Role};
use crate::{Answer, Effect, Id, Obstacle, Question, Standing, Unfit};

#[derive(Debug, Default)]
pub(super) struct Namesake {
    /// This agent has found the name free, and uses it.
    is_own: bool,
    /// The address of the agent that it has given way to.
    taken_at: Option<Arc<str>>,
    call: Option<(Id, Arc<str>, Mono)>,
    next_call: Mono,
}

impl Namesake {
    /// An agent that has inherited a lease is the one that the name stood for a moment ago.
    pub fn new(is_own: bool) -> Self {
        Self { is_own, ..Self::default() }
    }

    pub fn is_own(&self) -> bool {
        self.is_own
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        self.taken_at.clone().map(Obstacle::NameTaken)
    }
}

impl MemberContext {
    /// Asks whoever has written the entry or the claim under this name, if this agent has not.
    pub(super) fn check_name(&mut self, role: &Role) {
        if let Some((id, _, give_up_at)) = self.namesake.call {
            if self.out.due(give_up_at) {
                self.namesake_answered(role, id, None);
            }
            return;
        }
        let Some(cluster) = self.ledger.cluster().filter(|_| self.namesake.taken_at.is_none())
        else {
            return;
        };
        let other = cluster.member(&self.name).filter(|entry| entry.nonce != Some(self.nonce));
        bug!("names-are-not-checked", let other = None);
        // A primary that cannot reach the store has no entry, and may be running on promises.
        let claimed = self
            .proof()
            .claim
            .filter(|claim| claim.member == self.name)
            .and_then(|claim| claim.api_url.clone());
        let claimed =
            claimed.filter(|url| *url != self.api_url && !matches!(role, Role::Leader(_)));
        bug!("names-are-not-checked", let claimed = None);
        match other.and_then(|entry| entry.api_url.clone()).or(claimed) {
            None => self.namesake.is_own = true,
            Some(api_url) if self.out.due(self.namesake.next_call) => {
                let (id, give_up_at) = (self.out.id(), self.out.call_deadline());
                self.namesake.call = Some((id, api_url.clone(), give_up_at));
                let (name, question) = (self.name.clone(), Question::Status);
                self.out.push(Effect::Ask { id, give_up_at, name, api_url, question });
            }
            Some(_) => {}
        }
    }

    pub(super) fn namesake_answered(&mut self, role: &Role, id: Id, answer: Option<&Answer>) {
        let Some((_, api_url, _)) = self.namesake.call.take_if(|(call, ..)| *call == id) else {
            return;
        };
        self.namesake.next_call = self.now() + self.out.ttl.renew_interval();
        match answer {
            // After a restart the address is this agent's own, and so is the answer.
            Some(Answer::Standing(its)) if its.nonce != Some(self.nonce) => match its.unfit {
                Some(Unfit::NameTaken) => self.namesake.is_own = true,
                Some(Unfit::Leaving) => {}
                _ if self.gives_way_to(role, its) => {
                    (self.namesake.is_own, self.namesake.taken_at) = (false, Some(api_url));
                }
                _ => {}
            },
            _ => self.namesake.is_own = true,
        }
    }

    /// A newcomer gives way. If both have been using the name, as after a partition, each ranks the
    /// two alike: the leader first, then the data that elections count on.
    fn gives_way_to(&self, role: &Role, its: &Standing) -> bool {
        let recorded = self.proof().claim.and_then(|claim| *claim.members.get(&self.name)?);
        let leads = !matches!(role, Role::Standby(_));
        let own = (leads, self.stamping.id() == recorded, Some(self.nonce));
        !self.namesake.is_own || (!leads && own < (its.leads, its.data_id == recorded, its.nonce))
    }
}
