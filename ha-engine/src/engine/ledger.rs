//! The member's copy of the cluster's records, and its writes to them.

use std::sync::Arc;

use dcs_core::machine::{Backoff, WatchHealth};
use dcs_core::{Mono, RecordName, StoreError, Version, WriteError};
use jiff::Timestamp;

use super::outbox::Outbox;
use crate::records::{Claim, Cluster, FailoverRequest, RecordValue, SyncRecord, value_of};
use crate::{Effect, Id, timing};

#[derive(Debug, Default)]
pub(super) struct Ledger {
    cluster: Option<Arc<Cluster>>,
    /// The load that `cluster` comes from.
    loaded_by: Id,
    loaded_at: Mono,
    wall_clock: Timestamp,
    loading: Option<(Id, Mono)>,
    /// A load is needed that starts after this mark.
    needed_after: Id,
    /// The records have changed since the last load began.
    changed: bool,
    watch: WatchHealth,
    backoff: Backoff,
    error: Option<StoreError>,
    slots: [Slot; RecordName::ALL.len()],
}

/// The writes to one record. There is one at a time.
#[derive(Debug, Default)]
struct Slot {
    writing: Option<Write>,
    /// The version expected by a write whose outcome is unknown. It may land while that is current.
    doubt: Option<Option<Version>>,
    /// The copy is of no use until a load that starts after this mark.
    outdated_at: Id,
    applied: Option<Applied>,
    backoff: Backoff,
}

#[derive(Debug)]
struct Write {
    id: Id,
    give_up_at: Mono,
    value: RecordValue,
    expected: Option<Version>,
}

#[derive(Debug)]
struct Applied {
    id: Id,
    /// Loads that began before this may not show the write.
    confirmed_at: Id,
    value: RecordValue,
    version: Version,
}

impl Ledger {
    pub fn cluster(&self) -> Option<&Arc<Cluster>> {
        self.cluster.as_ref()
    }

    pub fn sync(&self) -> Option<&SyncRecord> {
        value_of(&self.cluster.as_ref()?.sync)
    }

    pub fn claim(&self) -> Option<&Claim> {
        self.cluster.as_ref()?.claim()
    }

    /// An operator's request, and when it is due.
    pub fn request(&self) -> Option<(&FailoverRequest, Mono)> {
        let request = value_of(&self.cluster.as_ref()?.failover).filter(|it| !it.is_empty())?;
        let wait = request.scheduled_at.map(|time| time.duration_since(self.wall_clock));
        let wait = wait.and_then(|wait| wait.try_into().ok());
        Some((request, wait.map_or(Mono::ZERO, |wait| self.loaded_at + wait)))
    }

    pub fn due_request(&self, now: Mono) -> Option<&FailoverRequest> {
        self.request().filter(|(_, due)| *due <= now).map(|(request, _)| request)
    }

    /// The wall clock at the last load.
    pub fn wall_clock(&self) -> Timestamp {
        self.wall_clock
    }

    pub fn error(&self) -> Option<&StoreError> {
        self.error.as_ref()
    }

    pub fn last_contact(&self) -> Option<Mono> {
        self.cluster.as_ref().map(|_| self.loaded_at)
    }

    pub fn watch_epoch(&self) -> u64 {
        self.watch.epoch()
    }

    pub fn wake(&mut self) {
        self.changed = true;
        self.watch.note_wake();
    }

    /// Whether the copy was read after `mark`. If not, it will be.
    pub fn read_after(&mut self, mark: Id) -> bool {
        self.needed_after = self.needed_after.max(mark);
        self.loaded_by > mark
    }

    /// Whether the copy of a record is current, and no write of ours can still change it.
    pub fn is_settled(&self, name: RecordName) -> bool {
        let slot = &self.slots[name as usize];
        slot.writing.is_none() && slot.doubt.is_none() && self.loaded_by > slot.outdated_at
    }

    /// Whether the copy of a record is our own last write of it.
    pub fn is_as_written(&self, name: RecordName) -> bool {
        let current = self.cluster.as_ref().and_then(|cluster| cluster.version(name));
        self.slots[name as usize].applied.as_ref().is_some_and(|it| Some(&it.version) == current)
    }

    /// Whether a record stands as we wrote it after `mark`.
    pub fn wrote_after(&self, name: RecordName, mark: Id) -> bool {
        let applied = self.slots[name as usize].applied.as_ref();
        self.is_settled(name) && self.is_as_written(name) && applied.is_some_and(|it| it.id > mark)
    }

    /// Whether a write of this record would be sent now.
    pub fn can_write(&self, out: &mut Outbox, name: RecordName) -> bool {
        let slot = &self.slots[name as usize];
        slot.writing.is_none()
            && self.loaded_by > slot.outdated_at
            && out.due(slot.backoff.ready_at())
    }

    /// Replaces the record as we know it, unless it is too soon. Callers ask again at each step.
    pub fn write(&mut self, out: &mut Outbox, value: RecordValue) {
        let name = value.name();
        let Some(cluster) = self.cluster.as_ref().filter(|_| self.can_write(out, name)) else {
            return;
        };
        let (id, give_up_at) = (out.id(), out.call_deadline());
        let expected = cluster.version(name).cloned();
        out.push(Effect::Write {
            id,
            give_up_at,
            value: value.clone(),
            expected: expected.clone(),
        });
        self.slots[name as usize].writing = Some(Write { id, give_up_at, value, expected });
    }

    pub fn written(&mut self, out: &Outbox, id: Id, result: Result<Version, WriteError>) {
        let ours = |slot: &&mut Slot| slot.writing.as_ref().is_some_and(|write| write.id == id);
        let Some(slot) = self.slots.iter_mut().find(ours) else { return };
        let Some(Write { value, expected, .. }) = slot.writing.take() else { return };
        match result {
            Ok(version) => {
                if let Some(cluster) = &mut self.cluster {
                    // A load may have overtaken the reply, and even show a later write.
                    if cluster.version(value.name()) == expected.as_ref() {
                        Arc::make_mut(cluster).set(value.clone(), version.clone());
                    }
                }
                slot.applied = Some(Applied { id, confirmed_at: out.mark(), value, version });
                slot.doubt = None;
                slot.backoff.reset();
            }
            Err(error) => {
                if matches!(error, WriteError::Unknown(_)) {
                    slot.doubt = Some(expected);
                }
                slot.outdated_at = out.mark();
                slot.backoff.fail(out.now, out.ttl);
                self.needed_after = out.mark();
            }
        }
    }

    /// Returns whether there is a new copy.
    pub fn loaded(
        &mut self,
        out: &Outbox,
        id: Id,
        result: Result<Cluster, StoreError>,
        wall_clock: Timestamp,
    ) -> bool {
        if self.loading.take_if(|(loading, _)| *loading == id).is_none() {
            return false;
        }
        let mut cluster = match result {
            Ok(cluster) => cluster,
            Err(error) => {
                self.load_failed(out, error);
                return false;
            }
        };
        for (name, slot) in RecordName::ALL.into_iter().zip(&mut self.slots) {
            if let Some(applied) = slot.applied.as_ref().filter(|it| it.confirmed_at >= id) {
                cluster.set(applied.value.clone(), applied.version.clone());
                self.changed = true;
            } else if id > slot.outdated_at {
                slot.doubt.take_if(|expected| expected.as_ref() != cluster.version(name));
            }
        }
        let routine =
            self.loaded_at + out.ttl.percent(timing::ROUTINE_LOAD) <= out.now && !self.changed;
        self.watch.note_read(routine && self.cluster.as_deref().is_some_and(|it| *it != cluster));
        self.cluster = Some(Arc::new(cluster));
        (self.loaded_by, self.loaded_at, self.wall_clock) = (id, out.now, wall_clock);
        self.error = None;
        self.backoff.reset();
        true
    }

    fn load_failed(&mut self, out: &Outbox, error: StoreError) {
        self.error = Some(error);
        self.backoff.fail(out.now, out.ttl);
    }

    pub fn follow_up(&mut self, out: &mut Outbox) {
        for index in 0..self.slots.len() {
            if let Some(&Write { id, give_up_at, .. }) = self.slots[index].writing.as_ref()
                && out.due(give_up_at)
            {
                self.written(out, id, Err(WriteError::Unknown(StoreError::timed_out())));
            }
        }
        if self.loading.take_if(|(_, give_up_at)| out.due(*give_up_at)).is_some() {
            self.load_failed(out, StoreError::timed_out());
        }
        if self.loading.is_some() {
            return;
        }
        let wanted = self.changed || self.error.is_some() || self.loaded_by <= self.needed_after;
        if (wanted || out.due(self.loaded_at + out.ttl.percent(timing::ROUTINE_LOAD)))
            && out.due(self.backoff.ready_at())
        {
            let (id, give_up_at) = (out.id(), out.call_deadline());
            self.loading = Some((id, give_up_at));
            self.changed = false;
            out.push(Effect::Load { id, give_up_at });
        }
    }
}
