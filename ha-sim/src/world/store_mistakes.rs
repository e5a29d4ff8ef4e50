//! A store that is emptied, restored, or not the one that the other members use.

use ha_engine::Stamp;
use ha_engine::records::Serial;

use super::World;
use super::mistakes::as_of;
use super::store::Store;
use crate::Member;

impl World {
    pub(super) fn swap_stores_if(&mut self, is_astray: bool) {
        if is_astray {
            std::mem::swap(&mut self.store, &mut self.other_store);
        }
    }

    /// How new the records are that a member would know of after a restart of its agent, or,
    /// if its service keeps no stamp, that its running agent knows of.
    fn remembered(&self, member: Member) -> Option<Serial> {
        let host = &self.hosts[member];
        match self.blueprint.service.abilities.durable {
            true => host.service.stamp.as_deref().and_then(Stamp::serial),
            false => host.agent.as_ref()?.engine.status().standing.serial,
        }
    }

    pub(super) fn remembers_more_than(&self, member: Member, store: &Store) -> bool {
        self.remembered(member) > Some(store.cluster.serial())
    }

    /// Whether the store has older records than it once had.
    pub(super) fn is_store_behind(&self) -> bool {
        self.store.cluster.serial()
            < self.judge.latest_serial.max(self.other_store.cluster.serial())
    }

    /// Whether an agent that started now would take a lost store for a true one. Nothing could tell
    /// it otherwise, so the operator waits with it.
    pub(super) fn would_be_misled(&self, member: Member) -> bool {
        let is_known = |it: Member| {
            self.hosts[it].agent.is_some() && self.remembers_more_than(it, &self.store)
        };
        let is_attended = self.judge.is_attended
            && (!self.blueprint.service.abilities.durable || self.members().any(is_known));
        match self.hosts[member].conditions.wrong_store {
            true => !self.remembers_more_than(member, &self.other_store),
            false => {
                self.is_store_behind()
                    && !is_attended
                    && !self.remembers_more_than(member, &self.store)
            }
        }
    }

    pub(super) fn start_held_back_agents(&mut self) {
        for member in self.members() {
            let host = &self.hosts[member];
            if host.agent.is_none() && host.conditions.wants_agent() && !host.conditions.vm_paused {
                self.start_agent(member);
            }
        }
    }

    /// Replaces the store with what it held so many tenths of `ttl` ago, or with nothing.
    pub(super) fn replace_store(&mut self, age: Option<u8>) -> Option<()> {
        let backup = match age {
            Some(age) => Some(as_of(&self.past.as_ref()?.stores, self.ago(age))?),
            None => None,
        };
        let (mut store, latest) = (self.store.clone(), self.store.cluster.serial());
        store.replace(self.now, self.next_serial(), backup);
        let mut running = self.members().filter(|member| self.hosts[*member].agent.is_some());
        let term = |store: &Store| store.lease().map(|record| (record.token, record.released));
        let is_current = store.cluster.serial() == latest;
        let is_noticed = if is_current {
            term(&store) == term(&self.store)
                && self.store.term_changed_at + self.longest_ttl < self.now
        } else {
            running.all(|it| self.remembers_more_than(it, &store))
        };
        (is_noticed && latest != Serial::default()).then(|| {
            self.store = store;
            self.judge.note_lost_store(latest);
            self.sweep();
        })
    }
}
