//! What operators do to disks and services behind the agents' backs.

use std::collections::VecDeque;
use std::sync::Arc;

use ha_engine::records::value_of;
use ha_engine::{Stamp, SyncRule, Timeline, Unfit};

use super::World;
use super::clock::Nanos;
use super::service::{Data, Run};
use super::store::Store;
use crate::{Fault, Member, Members};

/// What the disks and the store have held, oldest first.
#[derive(Default)]
pub struct Past {
    disks: [VecDeque<(Nanos, Disk)>; Member::LIMIT],
    pub(super) stores: VecDeque<(Nanos, Store)>,
}

#[derive(Clone)]
struct Disk {
    data: Data,
    stamp: Option<Arc<Stamp>>,
    /// It is that of a primary which was stopped cleanly.
    sealed: bool,
}

/// The last of `snapshots` that is at least as old as `time`, or else the first.
pub(super) fn as_of<T: Clone>(snapshots: &VecDeque<(Nanos, T)>, time: Nanos) -> Option<T> {
    let older = snapshots.partition_point(|(at, _)| *at <= time);
    snapshots.get(older.saturating_sub(1)).map(|(_, snapshot)| snapshot.clone())
}

impl World {
    fn disk(&self, member: Member) -> Option<Disk> {
        let service = &self.hosts[member].service;
        let sealed = service.sealed && service.run == Run::Down;
        Some(Disk { data: service.data?, stamp: service.stamp.clone(), sealed })
    }

    pub(super) fn take_snapshot(&mut self, member: Member) {
        let (now, pause) = (self.now, self.ttl / 20);
        let Some(past) = &self.past else { return };
        let is_due = |last: Option<Nanos>| last.is_none_or(|at| at + pause <= now);
        let disk =
            self.disk(member).filter(|_| is_due(past.disks[member.index()].back().map(|it| it.0)));
        let store =
            is_due(past.stores.back().map(|it| it.0 + 4 * pause)).then(|| self.store.clone());
        if let Some(past) = &mut self.past {
            past.disks[member.index()].extend(disk.map(|disk| (now, disk)));
            past.stores.extend(store.map(|store| (now, store)));
        }
    }

    /// So many tenths of `ttl` ago.
    pub(super) fn ago(&self, tenths: u8) -> Nanos {
        self.now.saturating_sub(self.ttl / 10 * u64::from(tenths))
    }

    /// Those of `members` to whom a fault can happen now.
    pub(super) fn susceptible(&mut self, mut members: Members, fault: Fault) -> Members {
        if fault == Fault::WrongStore {
            let unaware =
                self.members().filter(|it| !self.remembers_more_than(*it, &self.other_store));
            unaware.for_each(|member| members.remove(member));
            self.judge.note_lost_store(Default::default());
        }
        members
    }

    pub(super) fn make_mistake(&mut self, member: Member, fault: Fault) {
        let (host, kind) = (&self.hosts[member], self.blueprint.service);
        let is_idle = host.agent.as_ref().is_none_or(|agent| agent.action.is_none())
            && host.service.pending.is_empty();
        let is_up = !host.conditions.off && self.is_working(member) && is_idle;
        // The last primary's successor is no mistake that an agent could undo: it must not run at all.
        let can_write = is_up
            && host.service.data.is_some_and(|data| !data.unused)
            && host.service.run != Run::Primary;
        match fault {
            Fault::DiskRestored(age) => self.restore(member, age),
            Fault::DiskSwapped(age) if is_idle && !host.conditions.vm_paused => {
                self.crash_service(member);
                self.restore(member, age);
            }
            Fault::PromotedByHand
                if can_write
                    && host.service.run == Run::Standby
                    && self.leaves_a_trace(member, true) =>
            {
                self.write_by_hand(member, kind.timelines);
            }
            Fault::StartedWritable if can_write && self.leaves_a_trace(member, false) => {
                self.halt(member, true);
                self.write_by_hand(member, false);
            }
            Fault::ForkedUnseen
                if can_write
                    && host.agent.is_none()
                    && kind.abilities.checksums
                    && kind.abilities.durable =>
            {
                let upstream = host.service.upstream;
                self.halt(member, true);
                self.hosts[member]
                    .service
                    .log()
                    .into_iter()
                    .for_each(|log| self.judge.note_unnoticeable(log));
                self.write_by_hand(member, false);
                let junk = self.rng.u64(..=self.traffic.saturating_mul(self.ttl / 500_000_000));
                self.hosts[member].service.data.iter_mut().for_each(|data| data.log.end += junk);
                self.stop_by_hand(member);
                if self.spawn(member, upstream).is_ok() {
                    self.serve_as_standby(member);
                }
            }
            Fault::Twin | Fault::CopiedTwin => self.add_twin(member, fault == Fault::CopiedTwin),
            _ => {}
        }
    }

    /// Whether writing by hand leaves anything that an agent could go by.
    fn leaves_a_trace(&self, member: Member, promotes: bool) -> bool {
        let (kind, service) = (self.blueprint.service, &self.hosts[member].service);
        let is_known_standby =
            service.stamp.as_ref().is_some_and(|stamp| stamp.encode().contains("standby_on"));
        let claim = value_of(&self.store.cluster.sync).and_then(|record| record.claim.as_ref());
        let has_led = claim.is_none_or(|it| {
            it.branches.iter().any(|branch| branch.by.as_ref() == Some(&self.hosts[member].name))
        });
        match kind.abilities.durable {
            true => claim.is_some() && (kind.abilities.checksums || (is_known_standby && !has_led)),
            false => claim.is_some() && promotes && kind.timelines,
        }
    }

    fn write_by_hand(&mut self, member: Member, on_next_timeline: bool) {
        let (Some(old), process) = (self.hosts[member].service.log(), self.next_serial()) else {
            return;
        };
        self.close_links(member, false);
        let timeline = Timeline(self.tree.branch(old).timeline.0 + u32::from(on_next_timeline));
        let log = self.tree.fork(old, timeline);
        self.tree.mark_stray(log, true);
        self.judge.note_writes_by_hand(member, old, on_next_timeline);
        // Its operator, or the settings that it had as a standby, keep to strict mode.
        let rule = SyncRule { acks: self.judge.strict.into(), ..SyncRule::default() };
        let service = &mut self.hosts[member].service;
        service.data.iter_mut().for_each(|data| (data.log, data.was_primary) = (log, true));
        (service.run, service.process, service.by_hand) = (Run::Primary, process, true);
        (service.rule, service.upstream) = (rule, None);
        (service.sealed, service.unreported) = (false, 0);
        self.detail(member, || format!("service: by hand on timeline {timeline} from {}", old.end));
        self.service_changed(member);
    }

    pub(super) fn stop_by_hand(&mut self, member: Member) {
        self.halt(member, true);
        self.fail_action(member, "the service exited");
        self.service_changed(member);
    }

    fn restore(&mut self, member: Member, age: u8) {
        let snapshot =
            self.past.as_ref().and_then(|past| as_of(&past.disks[member.index()], self.ago(age)));
        if let Some(disk) = snapshot {
            self.judge_restore(member, disk.data.log);
            self.put_disk(member, disk);
        }
    }

    fn put_disk(&mut self, member: Member, Disk { data, stamp, sealed }: Disk) {
        self.wipe(member);
        let service = &mut self.hosts[member].service;
        (service.data, service.stamp, service.sealed, service.unreported) =
            (Some(data), stamp, sealed, 0);
        self.detail(member, || format!("disk: put back to {}", data.log.end));
    }

    fn add_twin(&mut self, original: Member, is_copy: bool) {
        let is_first = self.named(original.name()).eq([original]);
        let is_formed =
            value_of(&self.store.cluster.failsafe).is_some_and(|record| record.len() != 1);
        // Such a copy looks like the primary's own volume on a new host, and nothing fences a paused
        // machine. The manual lists it as not promised.
        let is_unfenced = is_copy
            && self.hosts[original].conditions.vm_paused
            && self.judge.writers.contains(original);
        if !is_first || !is_formed || is_unfenced || self.members().count() == Member::LIMIT {
            return;
        }
        let twin = self.add_host(self.hosts[original].tags.clone());
        self.hosts[twin].name = self.hosts[original].name.clone();
        self.detail(twin, || format!("host: a twin of {original}"));
        if let Some(disk) = self.disk(original).filter(|_| is_copy) {
            self.judge.note_unnoticeable(disk.data.log);
            self.put_disk(twin, disk);
        }
        self.update_conditions(twin);
    }

    /// A primary that needs nobody's promise goes on unheard, and nothing could tell a copy of it
    /// from that primary at a new address. So no twin stays while the `failsafe` record has one name.
    pub(super) fn remove_twins_of_a_sole_member(&mut self) {
        let record = value_of(&self.store.cluster.failsafe).filter(|record| record.len() == 1);
        let sole = record.and_then(|record| Member::named(record.keys().next()?));
        if let Some(sole) = sole.filter(|it| self.hosts[*it].conditions.has_twin) {
            self.heal(sole.into(), Some(Fault::Twin));
            self.heal(sole.into(), Some(Fault::CopiedTwin));
        }
    }

    /// Switches the twins off for good, and restarts an original that had given way to one.
    pub(super) fn remove_twins(&mut self, original: Member) {
        for twin in self.named(original.name()).filter(|it| *it != original).collect::<Vec<_>>() {
            self.inject(twin.into(), Fault::PowerOff, true);
        }
        if self.hosts[original]
            .agent
            .as_ref()
            .is_some_and(|it| it.engine.status().standing.unfit == Some(Unfit::NameTaken))
        {
            self.end_agent(original);
        }
    }
}
