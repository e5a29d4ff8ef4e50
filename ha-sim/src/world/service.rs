//! A member's data service: its state, its ends, and what a probe sees of it.

use std::sync::Arc;

use ha_engine::{
    Condition, Entry, Id, Input, LogEnd, Position, Replica, Report, Stamp, SyncRule, Timeline,
};

use super::actions::Pending;
use super::clock::MS;
use super::replication::Link;
use super::{Event, Serial, World};
use crate::Member;
use crate::log::Log;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Run {
    #[default]
    Down,
    Recovering,
    Standby,
    Primary,
}

#[derive(Clone, Copy, Debug)]
pub struct Data {
    pub log: Log,
    pub was_primary: bool,
    pub unused: bool,
    /// It has been sent a log that is not its own, and confirms what it cannot apply.
    pub garbled: bool,
}

impl Data {
    pub fn new(log: Log, was_primary: bool) -> Self {
        Self { log, was_primary, unused: false, garbled: false }
    }
}

#[derive(Debug, Default)]
pub struct Service {
    pub run: Run,
    pub data: Option<Data>,
    /// The file that lies with the data.
    pub stamp: Option<Arc<Stamp>>,
    /// Changes whenever the data is replaced, so that a write to the old does not land on the new.
    pub(super) disk: Serial,
    /// It runs as a primary that no agent has offered to clients.
    pub by_hand: bool,
    /// What a primary's commits wait for.
    pub rule: SyncRule,
    pub(super) process: Serial,
    pub(super) upstream: Option<Member>,
    /// The series of attempts to reach the upstream.
    pub(super) attempt: Serial,
    pub(super) sealed: bool,
    /// How much of its log it does not know of yet, after a restart.
    pub(super) unreported: u64,
    /// How much of a primary's log has been acknowledged to clients.
    pub(super) acknowledged: u64,
    pub(super) frozen: bool,
    /// Changes that have begun.
    pub(super) pending: Vec<Pending>,
}

impl Service {
    pub fn log(&self) -> Option<Log> {
        self.data.map(|data| data.log)
    }

    pub fn is_serving(&self) -> bool {
        matches!(self.run, Run::Standby | Run::Primary)
    }

    pub(super) fn set_log(&mut self, log: Log) {
        if let Some(data) = &mut self.data {
            data.log = log;
        }
    }
}

impl World {
    /// Leaves a member with what a new one has: nothing, or an empty log if it needs no bootstrap.
    pub(super) fn wipe(&mut self, member: Member) {
        let disk = self.next_serial();
        let service = &mut self.hosts[member].service;
        (service.sealed, service.stamp, service.disk) = (false, None, disk);
        self.hosts[member].service.data = (!self.blueprint.service.timelines).then(|| {
            if self.tree.next_id() == 0 {
                self.tree.plant(Timeline::NONE);
            }
            Data::new(Log { branch: 0, end: 0 }, false)
        });
    }

    pub(super) fn crash_service(&mut self, member: Member) {
        if self.hosts[member].service.run == Run::Down {
            return;
        }
        self.detail(member, || "service: crashed".into());
        self.halt(member, false);
        self.fail_action(member, "the service exited");
        self.service_changed(member);
    }

    /// Ends the service's process, and with it every change that had begun.
    pub(super) fn halt(&mut self, member: Member, clean: bool) {
        self.flow();
        let run = self.hosts[member].service.run;
        if run == Run::Down {
            return;
        }
        let sealed = clean && run == Run::Primary;
        if sealed {
            self.send_rest_of_log(member);
        }
        self.close_links(member, true);
        self.judge_writable(member, false);
        let unreported = if sealed { 0 } else { self.rng.u64(..=4 * self.traffic + 100) };
        let service = &mut self.hosts[member].service;
        (service.run, service.process, service.frozen, service.by_hand) =
            (Run::Down, 0, false, false);
        (service.sealed, service.unreported) = (sealed, unreported);
        service.pending.clear();
        if let Some(log) = service.log().filter(|_| !self.blueprint.service.abilities.durable) {
            let snapshot = if clean { log.end } else { self.rng.u64(..=log.end) };
            service.set_log(self.tree.prefix(log, snapshot));
        }
        self.retire_idle_guard(member);
    }

    /// Lets the agent know, as a real service mostly can.
    pub(super) fn service_changed(&mut self, member: Member) {
        if self.rng.u8(..8) > 0 {
            let delay = self.hop();
            self.tell(member, delay, Input::ServiceChanged);
        }
    }

    /// Looks at once and answers later, so that the answer is as old as it can be.
    pub(super) fn probe(&mut self, member: Member, id: Id) {
        let c = self.hosts[member].conditions;
        if c.disk_hung {
            return self.hosts[member].agent.iter_mut().for_each(|it| it.hung_probe = Some(id));
        }
        let delay = match c.probe_delay {
            0 => self.hop(),
            percent => self.rng.u64(MS..=self.ttl / 100 * u64::from(percent)),
        };
        self.flow();
        self.take_snapshot(member);
        let report = self.report(member);
        self.tell(member, delay, Input::Probed(id, report));
    }

    pub(super) fn write_stamp(&mut self, member: Member, id: Id, stamp: Arc<Stamp>) {
        let (delay, host) = (self.hop(), &self.hosts[member]);
        if let Some(agent) = &host.agent {
            self.after(delay, Event::Stamp(member, agent.serial, host.service.disk, id, stamp));
        }
    }

    pub(super) fn store_stamp(&mut self, member: Member, disk: Serial, id: Id, stamp: Arc<Stamp>) {
        let host = &mut self.hosts[member];
        let is_there = host.service.disk == disk && host.service.data.is_some();
        let lands = is_there && !host.conditions.disk_full;
        if lands {
            host.service.stamp = Some(stamp);
        }
        let result = if lands { Ok(()) } else { Err("the file cannot be written".into()) };
        self.tell(member, MS / 10, Input::Stamped(id, result));
    }

    /// Any position will do as the end of an entry, and the branch that wrote it as its checksum.
    fn entry(&self, log: Log, end: u64) -> Option<Entry> {
        (end <= log.end)
            .then(|| Entry::new(Position(end), self.tree.prefix(log, end).branch as u64))
    }

    pub(super) fn find_entry(&mut self, member: Member, id: Id, end: LogEnd) {
        self.flow();
        let entry =
            self.hosts[member].service.log().and_then(|log| self.entry(log, end.position.0));
        let delay = self.hop() / 4;
        self.tell(member, delay, Input::FoundEntry(id, entry));
    }

    fn report(&self, member: Member) -> Report {
        let (host, kind) = (&self.hosts[member], self.blueprint.service);
        let service = &host.service;
        let Some(data) = service.data else { return Report::new(Condition::Empty) };
        let condition = match service.run {
            Run::Down => Condition::Stopped { was_primary: data.was_primary },
            _ if service.frozen => Condition::Failing { cause: "it takes no new client".into() },
            _ if host.conditions.disk_full => Condition::Failing { cause: "disk full".into() },
            Run::Recovering => Condition::Starting,
            Run::Standby => Condition::Standby,
            Run::Primary => Condition::Primary,
        };
        let (standby, primary) = (condition == Condition::Standby, condition == Condition::Primary);
        let stopped = service.run == Run::Down;
        // A service with checksums reads the end of its log from its files.
        let reads_files =
            kind.abilities.checksums && !matches!(condition, Condition::Failing { .. });
        let known =
            standby || primary || (stopped && (service.sealed || !data.was_primary || reads_files));
        let unreported = if stopped && reads_files { 0 } else { service.unreported };
        let position = known.then(|| Position(data.log.end.saturating_sub(unreported)));
        let branch = self.tree.branch(data.log);
        let senders = self.links.iter().filter(|link| primary && link.is_listed_by(member));
        let mut report = Report::new(condition);
        report.identity = kind.timelines.then(|| branch.identity.clone());
        (report.unused, report.stamp) = (data.unused, service.stamp.clone());
        (report.timeline, report.history) = (branch.timeline, branch.history.clone());
        (report.position, report.sealed) = (position, service.sealed && known);
        report.replayed = position.filter(|_| standby);
        report.last_entry = self.entry(data.log, data.log.end).filter(|_| reads_files);
        // It may have streamed what was written by hand on its upstream. Without checksums, only the
        // next upstream's refusal shows that.
        let offered = service.upstream.and_then(|upstream| self.hosts[upstream].service.log());
        let is_refused = !kind.abilities.checksums
            && self.tree.is_stray(data.log)
            && offered.is_some_and(|offered| !self.tree.contains(offered, data.log));
        report.diverged = standby && (data.garbled || is_refused);
        (report.can_rewind, report.discard) = (kind.can_rewind, kind.discard);
        report.upstream =
            service.upstream.filter(|_| !stopped).map(|up| self.hosts[up].address.clone());
        report.streaming = standby && self.link_into(member).is_some();
        if primary {
            report.sync = service.rule.clone();
        }
        let replica = |link: &Link| {
            Replica::new(self.hosts[link.down].name.clone(), Position(link.confirmed))
        };
        report.replicas = senders.map(replica).collect();
        report
    }
}
