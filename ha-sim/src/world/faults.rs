//! How faults begin and end.

use std::time::Duration;

use ha_engine::{Command, Input};

use super::calls::Watched;
use super::clock::MS;
use super::service::Run;
use super::{Serial, World};
use crate::fault::variant_name;
use crate::{Fault, Member, Members, Note, StoreKind};

pub struct Active {
    pub serial: Serial,
    pub members: Members,
    pub fault: Fault,
    /// It is not healed when the faults stop.
    pub for_good: bool,
}

/// What the active faults add up to on one host.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Conditions {
    pub store_cut: bool,
    pub store_errors: bool,
    pub loses_replies: bool,
    pub store_lossy: bool,
    pub store_delay: u8,
    pub reply_delay: u8,
    pub late_writes: bool,
    pub held_writes: bool,
    pub stale_reads: bool,
    pub keys_linger: bool,
    pub mute: Members,
    pub deaf: Members,
    pub slow_peers: bool,
    pub api_cut: bool,
    pub replication_cut: bool,
    pub slow_replica: bool,
    pub drift: i8,
    pub vm_paused: bool,
    pub off: bool,
    pub agent_killed: bool,
    pub agent_frozen: bool,
    pub leaving: bool,
    pub guard_frozen: bool,
    pub no_fencing: bool,
    pub crash_loop: bool,
    pub service_frozen: bool,
    pub disk_hung: bool,
    pub disk_full: bool,
    pub probe_delay: u8,
    pub slow_actions: bool,
    pub failing_actions: bool,
    pub held_actions: bool,
    pub started_writable: bool,
    pub has_twin: bool,
    pub wrong_store: bool,
}

impl Conditions {
    fn add(&mut self, fault: Fault) {
        match fault {
            Fault::StoreCut => self.store_cut = true,
            Fault::StoreErrors => self.store_errors = true,
            Fault::StoreLosesReplies => self.loses_replies = true,
            Fault::StoreLossy => self.store_lossy = true,
            Fault::StoreSlow(percent) => self.store_delay = self.store_delay.max(percent),
            Fault::SlowReplies(percent) => self.reply_delay = self.reply_delay.max(percent),
            Fault::LateWrites => self.late_writes = true,
            Fault::HeldWrites => self.held_writes = true,
            Fault::StaleReads => self.stale_reads = true,
            Fault::KeysLinger => self.keys_linger = true,
            Fault::Isolated => {
                self.add(Fault::StoreCut);
                self.add(Fault::Partition(Members::ALL));
            }
            Fault::Partition(others) => {
                self.mute.add(others);
                self.deaf.add(others);
            }
            Fault::Mute(others) => self.mute.add(others),
            Fault::Deaf(others) => self.deaf.add(others),
            Fault::SlowPeers => self.slow_peers = true,
            Fault::ApiCut => self.api_cut = true,
            Fault::ReplicationCut => self.replication_cut = true,
            Fault::SlowReplica => self.slow_replica = true,
            Fault::ClockDrift(thousandths) => self.drift = thousandths,
            Fault::VmPaused => self.vm_paused = true,
            Fault::PowerOff | Fault::DiskLost | Fault::DiskRestored(_) => self.off = true,
            Fault::AgentKilled => self.agent_killed = true,
            Fault::AgentFrozen => self.agent_frozen = true,
            Fault::Leaves => self.leaving = true,
            Fault::GuardFrozen => self.guard_frozen = true,
            Fault::NoFencing => self.no_fencing = true,
            Fault::CrashLoop => self.crash_loop = true,
            Fault::ServiceFrozen => self.service_frozen = true,
            Fault::DiskHung => self.disk_hung = true,
            Fault::DiskFull => self.disk_full = true,
            Fault::Busy(percent) => self.probe_delay = self.probe_delay.max(percent),
            Fault::SlowActions => self.slow_actions = true,
            Fault::FailingActions => self.failing_actions = true,
            Fault::HeldActions => self.held_actions = true,
            Fault::StartedWritable => self.started_writable = true,
            Fault::Twin | Fault::CopiedTwin => self.has_twin = true,
            Fault::WrongStore => self.wrong_store = true,
            Fault::DiskSwapped(_)
            | Fault::PromotedByHand
            | Fault::ForkedUnseen
            | Fault::SilentWatches
            | Fault::KeysDropped
            | Fault::CountdownRestarts
            | Fault::GuardKilled
            | Fault::ServiceCrash => {}
        }
    }

    pub fn wants_agent(&self) -> bool {
        !(self.off || self.agent_killed || self.leaving)
    }

    fn store_answers(&self) -> bool {
        !(self.store_cut || self.store_errors || self.loses_replies)
    }
}

impl World {
    pub fn inject(&mut self, members: Members, fault: Fault, for_good: bool) -> Serial {
        self.flow();
        let members = self.susceptible(members, fault);
        self.note_fault(members, Note::Fault, fault);
        *self.tally.faults.entry(variant_name(&fault)).or_default() += 1;
        let serial = self.next_serial();
        if !fault.is_momentary() {
            self.faults.push(Active { serial, members, fault, for_good });
        }
        for member in self.members().filter(|member| members.contains(*member)) {
            self.update_conditions(member);
            self.strike(member, fault);
        }
        serial
    }

    /// Does what a fault does at the moment that it begins.
    fn strike(&mut self, member: Member, fault: Fault) {
        match fault {
            Fault::SilentWatches => {
                let watches = self.hosts[member].agent.iter_mut().flat_map(|it| &mut it.watches);
                watches.for_each(|watch| watch.silent = true);
            }
            Fault::KeysDropped => self.store.drop_keys(self.now, member),
            Fault::CountdownRestarts => self.store.restart_countdown(self.now, member),
            Fault::DiskLost => self.wipe(member),
            Fault::GuardKilled => self.kill_guard(member),
            Fault::ServiceCrash | Fault::CrashLoop => self.crash_service(member),
            Fault::ServiceFrozen => {
                let service = &mut self.hosts[member].service;
                service.frozen = service.run != Run::Down;
            }
            _ => self.make_mistake(member, fault),
        }
        self.wake_watchers();
    }

    /// Ends one fault on some members, or all their faults.
    pub fn heal(&mut self, members: Members, fault: Option<Fault>) {
        self.flow();
        for member in self.members().filter(|member| members.contains(*member)) {
            for index in 0..self.faults.len() {
                let active = &mut self.faults[index];
                if active.members.contains(member) && fault.is_none_or(|it| it == active.fault) {
                    active.members.remove(member);
                    let healed = active.fault;
                    self.note(member, || Note::Healed(healed));
                }
            }
            self.update_conditions(member);
        }
    }

    pub(super) fn heal_where(&mut self, ends: impl Fn(&Active) -> bool) {
        self.flow();
        let mut members = Members::default();
        while let Some(index) = self.faults.iter().position(&ends) {
            let active = self.faults.remove(index);
            self.note_fault(active.members, Note::Healed, active.fault);
            members.add(active.members);
        }
        self.members().filter(|it| members.contains(*it)).for_each(|it| self.update_conditions(it));
    }

    pub(super) fn update_conditions(&mut self, member: Member) {
        let mut new = Conditions::default();
        let active = self.faults.iter().filter(|active| active.members.contains(member));
        active.for_each(|active| new.add(active.fault));
        let local = self.local_time(member);
        let host = &mut self.hosts[member];
        let old = std::mem::replace(&mut host.conditions, new);
        host.troubled_at = Some(self.now);
        host.clock.set_rate(self.now, new.drift, new.vm_paused);
        host.service.frozen &= new.service_frozen;
        if new.vm_paused {
            // Keep-alives leave no trace, so others take a while to see that they have resumed.
            let unseen =
                if self.blueprint.store == StoreKind::Etcd { 2 * self.longest_ttl } else { 0 };
            host.stale_until = Some(local + Duration::from_nanos(unseen));
        }

        if new.off || new.agent_killed {
            self.end_agent(member);
        }
        if new.off {
            self.crash_service(member);
            self.hosts[member].service.pending.clear();
        }
        if old.started_writable && !new.started_writable && self.hosts[member].service.by_hand {
            self.stop_by_hand(member);
        }
        if old.has_twin && !new.has_twin {
            self.remove_twins(member);
        }
        if old.off && !new.off {
            self.withdraw_vouching();
        }
        if new.leaving && !old.leaving {
            self.command(member, Command::Shutdown);
        }
        if new.no_fencing != old.no_fencing {
            self.tell(member, MS, Input::FencingUsable(!new.no_fencing));
        }
        if new.wants_agent() && !new.vm_paused && self.hosts[member].agent.is_none() {
            self.start_agent(member);
        }
        if new.store_answers() && (!old.store_answers() || new.wrong_store != old.wrong_store) {
            Watched::BOTH.into_iter().for_each(|watched| self.notify(member, watched));
        }
        if old.keys_linger {
            self.sweep();
        }
        if old.slow_actions || old.held_actions || old.disk_hung || old.service_frozen {
            self.hurry_changes(member);
        }
        if let Some(id) = self.hosts[member].agent.as_mut().and_then(|it| it.hung_probe.take()) {
            self.probe(member, id);
        }
        self.set_guard_timer(member);
        self.set_tick(member);
        for event in std::mem::take(&mut self.hosts[member].held) {
            self.after(0, event);
        }
    }
}
