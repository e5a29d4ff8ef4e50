//! Questions and answers between agents.

use ha_engine::{Answer, Id, Input, Question};

use super::clock::Nanos;
use super::{Event, Serial, World};
use crate::{Cue, Member, Violation};

/// The id under which a question is put holds the whole way back: member, agent and its own id.
fn return_address(asker: Member, agent: Serial, id: Id) -> Id {
    Id((asker.index() as u64) << 60 | u64::from(agent) << 32 | id.0)
}

fn asker_of(Id(address): Id) -> (Member, Serial, Id) {
    let agent = (address >> 32) as Serial & 0x0fff_ffff;
    (Member::at((address >> 60) as usize), agent, Id(address & 0xffff_ffff))
}

impl World {
    /// The time that a message between two agents takes, unless it is lost.
    fn peer_hop(&mut self, from: Member, to: Member) -> Option<Nanos> {
        let (sender, receiver) = (&self.hosts[from].conditions, &self.hosts[to].conditions);
        if from == to {
            Some(self.hop())
        } else if !self.reaches(from, to) || sender.api_cut || receiver.api_cut {
            None
        } else if sender.slow_peers || receiver.slow_peers {
            let most = if self.rng.bool() { self.ttl } else { self.ttl / 8 };
            (self.rng.u8(..8) > 0).then(|| self.rng.u64(..most))
        } else {
            Some(self.hop())
        }
    }

    pub(super) fn ask(
        &mut self,
        asker: Member,
        id: Id,
        name: &str,
        api_url: &str,
        question: Question,
    ) {
        let at = Member::named(api_url).filter(|peer| self.exists(*peer));
        let Some(peer) = at.filter(|peer| *self.hosts[*peer].name == *name) else {
            return self.fail(Violation::Protocol(asker, "asked a member that is no peer"));
        };
        let Some(agent) = &self.hosts[asker].agent else { return };
        let address = return_address(asker, agent.serial, id);
        if let Some(delay) = self.peer_hop(asker, peer) {
            self.after(delay, Event::Question(peer, address, question));
        }
    }

    pub(super) fn receive_question(&mut self, member: Member, address: Id, question: Question) {
        if self.hosts[member].agent.is_none() {
            return self.answer(member, address, None);
        }
        if matches!(question, Question::Vote { .. }) {
            self.cue(member, Cue::Vote);
        }
        self.feed(member, Input::Asked(address, question));
    }

    pub(super) fn answer(&mut self, member: Member, address: Id, answer: Option<Answer>) {
        let (asker, agent, id) = asker_of(address);
        if let Some(delay) = self.peer_hop(member, asker) {
            self.after(delay, Event::Input(asker, agent, Input::Answered(id, answer)));
        }
    }
}
