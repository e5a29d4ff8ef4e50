//! Keeps the stamp that lies with the data equal to the one that the engine holds.

use std::sync::Arc;

use dcs_core::machine::Backoff;

use super::outbox::Outbox;
use crate::stamp::Course;
use crate::{Action, Condition, DataId, Effect, Hex, Id, Name, Obstacle, Report, Stamp};

#[derive(Debug)]
pub(super) struct Stamping {
    member: Name,
    seed: u64,
    /// What the data should carry. There is none without data, or for a service that is not durable.
    stamp: Option<Stamp>,
    /// What it does carry.
    stored: Option<Arc<Stamp>>,
    /// The last write that was sent, and its id until it has ended. One that failed may have landed.
    sent: Option<(Arc<Stamp>, Option<Id>)>,
    /// Probes up to this mark may show the stamp from before the last write.
    written_at: Id,
    /// The data was just made or rewound, so whatever stamp it now has is its source's.
    remade: bool,
    failure: Option<Arc<str>>,
    backoff: Backoff,
}

impl Stamping {
    pub fn new(member: Name, seed: u64) -> Self {
        let (stamp, stored, sent, written_at, remade, failure, backoff) = Default::default();
        Self { member, seed, stamp, stored, sent, written_at, remade, failure, backoff }
    }

    pub fn stamp(&self) -> Option<&Stamp> {
        self.stamp.as_ref()
    }

    pub fn stamp_mut(&mut self) -> Option<&mut Stamp> {
        self.stamp.as_mut()
    }

    pub fn id(&self) -> Option<DataId> {
        self.stamp.as_ref().map(Stamp::id)
    }

    pub fn is_writing(&self) -> bool {
        matches!(self.sent, Some((_, Some(_))))
    }

    /// Whether a bar would outlive this agent, if there is one.
    pub fn has_stored_bar(&self) -> bool {
        let bar = self.stamp.as_ref().and_then(|stamp| stamp.bar);
        bar.is_none() || self.stored.as_ref().is_some_and(|stored| stored.bar == bar)
    }

    pub fn obstacle(&self) -> Option<Obstacle> {
        let cause = self.failure.clone()?;
        Some(Obstacle::ActionFailed { action: "writing the data's stamp", cause })
    }

    /// SplitMix64, so that ids are as good as the seed and a simulated run can be replayed.
    fn new_id(&mut self) -> DataId {
        self.seed = self.seed.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.seed ^ self.seed >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        DataId(Hex(mixed ^ mixed >> 31))
    }

    /// From now on this is other data, on which nothing that was recorded of the old is counted.
    pub fn renew_id(&mut self) {
        let id = self.new_id();
        self.stamp.iter_mut().for_each(|stamp| stamp.id = id);
    }

    /// Notes that an action has made the data a beginning of a log with this `course`.
    pub fn remade(&mut self, by: &Action, course: Option<Course>) {
        let kept = self.stamp.take().filter(|_| matches!(by, Action::Rewind { .. }));
        let id = kept.as_ref().map_or_else(|| self.new_id(), Stamp::id);
        let memory = kept.and_then(|stamp| stamp.memory);
        self.stamp = Some(Stamp { course, memory, ..Stamp::new(id, self.member.clone()) });
        self.remade = true;
    }

    /// Takes in the stamp that a probe found. Returns whether the data is not what it was.
    pub fn found(&mut self, probe: Id, report: &Report) -> bool {
        let unsure = self.is_writing() || probe <= self.written_at;
        if unsure || matches!(report.condition, Condition::Failing { .. }) {
            return false;
        }
        let expected = report.stamp == self.stored
            || self.sent.as_ref().is_some_and(|(sent, _)| report.stamp.as_ref() == Some(sent));
        // Someone has deleted the file from under a running service, which changes no data.
        let is_mislaid = report.stamp.is_none()
            && matches!(report.condition, Condition::Primary | Condition::Standby);
        let remade = std::mem::take(&mut self.remade);
        self.stored.clone_from(&report.stamp);
        if report.condition == Condition::Empty {
            return self.stamp.take().is_some();
        }
        if self.stamp.is_some() && (expected || remade || is_mislaid) {
            return false;
        }
        self.sent = None;
        self.stamp = Some(match report.stamp.as_deref() {
            Some(found) if found.member == self.member => found.clone(),
            // A copy of another member's data, or a member that was renamed. What was known against
            // the data still is.
            Some(found) => {
                Stamp { id: self.new_id(), member: self.member.clone(), ..found.clone() }
            }
            None => Stamp::new(self.new_id(), self.member.clone()),
        });
        true
    }

    pub fn stamped(&mut self, out: &Outbox, id: Id, result: Result<(), Arc<str>>) {
        let Some((sent, writing)) = self.sent.as_mut().filter(|(_, writing)| *writing == Some(id))
        else {
            return;
        };
        (*writing, self.written_at, self.failure) = (None, out.mark(), result.err());
        if self.failure.is_none() {
            self.stored = Some(sent.clone());
            self.backoff.reset();
        } else {
            self.backoff.fail(out.now, out.ttl);
        }
    }

    /// Writes the stamp if it has changed.
    pub fn follow_up(&mut self, out: &mut Outbox) {
        let Some(stamp) = self.stamp.as_ref().filter(|_| !self.remade && !self.is_writing()) else {
            return;
        };
        let is_stored = self.stored.as_deref() == Some(stamp) && self.failure.is_none();
        if !is_stored && out.due(self.backoff.ready_at()) {
            let (id, stamp) = (out.id(), Arc::new(stamp.clone()));
            self.sent = Some((stamp.clone(), Some(id)));
            out.push(Effect::Stamp(id, stamp));
        }
    }
}
