//! A member's data service: its state, its ends, and what a probe sees of it.

use std::sync::Arc;

use ha_engine::{Condition, Fields, Id, Input, Position, Replica, Report, SyncRule, Timeline};

use super::actions::Pending;
use super::clock::MS;
use super::{Serial, World};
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
}

#[derive(Debug, Default)]
pub struct Service {
    pub run: Run,
    pub data: Option<Data>,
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
    no_fields: Arc<Fields>,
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
        self.hosts[member].service.sealed = false;
        self.hosts[member].service.data = (!self.blueprint.service.timelines).then(|| {
            if self.tree.next_id() == 0 {
                self.tree.plant(Timeline::NONE);
            }
            Data { log: Log { branch: 0, end: 0 }, was_primary: false, unused: false }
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
        (service.run, service.process, service.frozen) = (Run::Down, 0, false);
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
        let report = self.report(member);
        self.tell(member, delay, Input::Probed(id, report));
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
        let known = standby || primary || (stopped && (service.sealed || !data.was_primary));
        let position = known.then(|| Position(data.log.end.saturating_sub(service.unreported)));
        let branch = self.tree.branch(data.log);
        let senders = self.links.iter().filter(|link| primary && link.is_listed_by(member));
        Report {
            condition,
            identity: kind.timelines.then(|| branch.identity.clone()),
            unused: data.unused,
            timeline: branch.timeline,
            position,
            sealed: service.sealed && known,
            replayed: position.filter(|_| standby),
            history: branch.history.clone(),
            can_rewind: kind.can_rewind,
            upstream: service.upstream.filter(|_| !stopped).map(|up| self.hosts[up].name.clone()),
            streaming: standby && self.link_into(member).is_some(),
            sync: if primary { service.rule.clone() } else { SyncRule::default() },
            replicas: senders
                .map(|link| Replica {
                    name: self.hosts[link.down].name.clone(),
                    flushed: Position(link.confirmed),
                })
                .collect(),
            member_fields: service.no_fields.clone(),
            status_fields: service.no_fields.clone(),
        }
    }
}
