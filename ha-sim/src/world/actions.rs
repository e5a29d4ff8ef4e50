//! Actions on a service, as slow, half-done and late as their contract allows.
//!
//! An action begins, which may change something at once, and leaves a pending change that takes
//! effect later. A start, a promotion and a stop then go on without the agent.

use ha_engine::{Action, Id, Input, Source, StopMode, SyncRule, Timeline};

use super::clock::{MS, Nanos};
use super::service::{Data, Run};
use super::{Event, Serial, World};
use crate::log::Log;
use crate::{Cue, Member, Violation};

/// The action that an agent is waiting for.
pub struct Running {
    id: Id,
    serial: Serial,
    /// Until it has begun.
    action: Option<Action>,
}

#[derive(Debug)]
pub struct Pending {
    serial: Serial,
    change: Change,
}

#[derive(Debug)]
enum Change {
    Create,
    /// A clone or a rewind ends with this log, if the source is still there.
    Copy(Member, Log),
    ServeAsStandby,
    ServeAsPrimary(SyncRule),
    Follow(Member),
    Seal,
    Promote(SyncRule, Timeline),
    SetRule(SyncRule),
    Stop(StopMode),
}

impl Change {
    fn needs_agent(&self) -> bool {
        matches!(self, Self::Create | Self::Copy(..) | Self::Follow(_) | Self::SetRule(_))
    }

    fn usual_time(&self) -> Nanos {
        MS * match self {
            Self::Create | Self::Copy(..) => 600,
            Self::ServeAsStandby | Self::ServeAsPrimary(_) => 250,
            Self::Promote(..) | Self::Stop(StopMode::Clean) => 80,
            _ => 30,
        }
    }
}

type Refusal = &'static str;

impl World {
    pub(super) fn act(&mut self, member: Member, id: Id, action: Action) {
        self.detail(member, || format!("action: {action:?}"));
        let abilities = self.blueprint.service.abilities;
        let busy = self.hosts[member].agent.as_ref().is_some_and(|agent| agent.action.is_some());
        let is_used = self.hosts[member].service.data.is_some_and(|data| !data.unused);
        let breach = match &action {
            Action::Stop(_) => None,
            _ if busy => Some("began an action while another ran"),
            Action::StartPrimary { .. } if !abilities.durable && is_used => {
                Some("started a primary that is not durable")
            }
            Action::SetSync(_) if !abilities.synchronous => Some("set a rule that cannot be set"),
            Action::Rewind { .. } if !self.blueprint.service.can_rewind => Some("may not rewind"),
            _ => None,
        };
        if let Some(breach) = breach {
            return self.fail(Violation::Protocol(member, breach));
        }
        match action {
            Action::SetSync(_) => self.cue(member, Cue::SetSync),
            Action::Clone { discard: true, .. } => self.judge_deletion(member),
            Action::Stop(_) => self.abandon_action(member),
            _ => {}
        }
        let (serial, delay) = (self.next_serial(), self.hop());
        if let Some(agent) = &mut self.hosts[member].agent {
            agent.action = Some(Running { id, serial, action: Some(action) });
            self.after(delay, Event::Begin(member, serial));
        }
    }

    fn running(&mut self, member: Member) -> Option<&mut Running> {
        self.hosts[member].agent.as_mut()?.action.as_mut()
    }

    pub(super) fn begin(&mut self, member: Member, serial: Serial) {
        let running = self.running(member).filter(|running| running.serial == serial);
        let Some(action) = running.and_then(|running| running.action.take()) else { return };
        self.flow();
        let fails = self.hosts[member].conditions.failing_actions && self.rng.bool();
        let begun = match fails && self.rng.bool() {
            true => Err("it could not begin"),
            false => self.first_half(member, action),
        };
        match begun {
            Err(refusal) => self.fail_action(member, refusal),
            Ok(change) => {
                self.schedule_change(member, serial, change.usual_time());
                self.hosts[member].service.pending.push(Pending { serial, change });
                if fails {
                    self.fail_action(member, "it failed half-way");
                }
            }
        }
    }

    fn schedule_change(&mut self, member: Member, serial: Serial, usual: Nanos) {
        let slow = self.hosts[member].conditions.slow_actions;
        let delay = self.rng.u64(usual / 8..if slow { self.ttl * 3 / 2 } else { usual });
        self.after(delay, Event::Change(member, serial));
    }

    /// Lets the changes that a fault held up or slowed down take effect soon.
    pub(super) fn hurry_changes(&mut self, member: Member) {
        for index in 0..self.hosts[member].service.pending.len() {
            let Pending { serial, change } = &self.hosts[member].service.pending[index];
            self.schedule_change(member, *serial, change.usual_time());
        }
    }

    fn source(&self, source: &Source) -> Result<Member, Refusal> {
        Member::named(&source.conn_url).filter(|it| self.exists(*it)).ok_or("no such address")
    }

    fn open(&self, member: Member, source: &Source) -> Result<(Member, Log), Refusal> {
        let source = self.source(source)?;
        let log = self.hosts[source].service.log().filter(|_| self.can_open(member, source));
        Ok((source, log.ok_or("the source cannot be reached")?))
    }

    fn first_half(&mut self, member: Member, action: Action) -> Result<Change, Refusal> {
        let service = &self.hosts[member].service;
        let (run, data) = (service.run, service.data);
        let replaceable = data.is_none_or(|data| data.unused);
        match (action, run) {
            (Action::Stop(mode), _) => Ok(Change::Stop(mode)),
            _ if self.hosts[member].conditions.disk_full => Err("the disk is full"),
            _ if service.frozen => Err("the service does not answer"),
            (Action::Bootstrap, Run::Down) if replaceable => {
                self.wipe(member);
                Ok(Change::Create)
            }
            (Action::Clone { source, discard }, Run::Down) if replaceable || discard => {
                let (source, log) = self.open(member, &source)?;
                self.wipe(member);
                Ok(Change::Copy(source, log))
            }
            (Action::Rewind { source }, Run::Down) => {
                let (source, theirs) = self.open(member, &source)?;
                let own = data.ok_or("there is no data")?.log;
                let common =
                    self.tree.common(own, theirs).ok_or("the logs have nothing in common")?;
                // With timelines it goes back to where those part, and no further.
                if self.blueprint.service.timelines
                    && self.tree.seemingly_common(own, theirs) > common.end
                {
                    return Err("the logs differ before their timelines part");
                }
                Ok(Change::Copy(source, common))
            }
            (Action::StartStandby { upstream }, Run::Down) => {
                let upstream = upstream.map(|upstream| self.source(&upstream)).transpose()?;
                self.spawn(member, upstream).map(|()| Change::ServeAsStandby)
            }
            (Action::StartPrimary { sync }, Run::Down) => {
                if data.is_some_and(|data| !data.was_primary) {
                    // The disk may have been swapped since the engine last looked.
                    if self.judge.saw_mistake {
                        return Err("the data is a standby's");
                    }
                    self.fail(Violation::Protocol(member, "started a standby's data as a primary"));
                }
                self.spawn(member, None).map(|()| Change::ServeAsPrimary(sync))
            }
            (Action::Follow { upstream }, Run::Standby | Run::Recovering) => {
                Ok(Change::Follow(self.source(&upstream)?))
            }
            (Action::Detach, Run::Standby) => {
                // The setting is gone at once, but the connection goes on acknowledging.
                self.hosts[member].service.upstream = None;
                Ok(Change::Seal)
            }
            (Action::Promote { sync, timeline }, Run::Standby) => {
                Ok(Change::Promote(sync, timeline))
            }
            (Action::SetSync(rule), Run::Primary) => Ok(Change::SetRule(rule)),
            _ => Err("the service is in no state for that"),
        }
    }

    pub(super) fn spawn(
        &mut self,
        member: Member,
        upstream: Option<Member>,
    ) -> Result<(), Refusal> {
        if self.guard_refuses_start(member) {
            return Err("the guard's deadline has passed");
        }
        let process = self.next_serial();
        let host = &mut self.hosts[member];
        host.service.data.as_mut().ok_or("there is no data")?.unused = false;
        let service = &mut host.service;
        (service.run, service.process) = (Run::Recovering, process);
        (service.upstream, service.sealed) = (upstream, false);
        service.pending.clear();
        if host.conditions.crash_loop {
            let life = self.rng.u64(10 * MS..self.ttl / 2);
            self.after(life, Event::Crash(member, process));
        }
        Ok(())
    }

    pub(super) fn complete(&mut self, member: Member, serial: Serial) {
        let host = &mut self.hosts[member];
        let Some(index) = host.service.pending.iter().position(|p| p.serial == serial) else {
            return;
        };
        let stuck = host.conditions.disk_hung || host.service.frozen;
        let held = match host.service.pending[index].change {
            Change::Stop(StopMode::Immediate) => false,
            Change::Stop(StopMode::Clean) => stuck && host.service.run != Run::Down,
            _ => stuck || host.conditions.held_actions,
        };
        if held {
            return;
        }
        let change = host.service.pending.remove(index).change;
        let stops = matches!(change, Change::Stop(_)) && host.service.run != Run::Down;
        let result = self.second_half(member, change);
        if self.running(member).is_some_and(|running| running.serial == serial) {
            self.end_action(member, result);
        } else {
            if stops {
                self.fail_action(member, "the service exited");
            }
            self.service_changed(member);
        }
    }

    fn second_half(&mut self, member: Member, change: Change) -> Result<(), Refusal> {
        self.flow();
        let run = self.hosts[member].service.run;
        match change {
            Change::Create => {
                let log = self.tree.plant(Timeline(self.blueprint.service.timelines.into()));
                self.replace_data(member, Data { unused: true, ..Data::new(log, true) });
            }
            Change::Copy(source, log) if self.can_open(member, source) => {
                self.replace_data(member, Data::new(log, false));
                // A copy of the files brings along the source's stamp.
                self.hosts[member].service.stamp = self.hosts[source].service.stamp.clone();
            }
            Change::Copy(..) => {
                self.interrupt_copy(member);
                return Err("the source went away");
            }
            Change::ServeAsStandby => self.serve_as_standby(member),
            Change::ServeAsPrimary(rule) => self.serve_as_primary(member, rule, None),
            Change::Promote(rule, timeline) if run == Run::Standby => {
                self.serve_as_primary(member, rule, Some(timeline));
            }
            Change::Follow(upstream) if run != Run::Primary => {
                self.close_links(member, false);
                let service = &mut self.hosts[member].service;
                (service.upstream, service.sealed) = (Some(upstream), false);
                self.start_connecting(member);
            }
            Change::Seal
                if run == Run::Standby && self.hosts[member].service.upstream.is_none() =>
            {
                self.close_links(member, false);
                let service = &mut self.hosts[member].service;
                (service.sealed, service.unreported) = (true, 0);
            }
            Change::Promote(..) | Change::Follow(_) | Change::Seal => {
                return Err("the service has changed meanwhile");
            }
            Change::SetRule(rule) => {
                self.hosts[member].service.rule = rule;
                self.acknowledge(member);
            }
            Change::Stop(mode) => self.halt(member, mode == StopMode::Clean),
        }
        Ok(())
    }

    fn replace_data(&mut self, member: Member, data: Data) {
        let service = &mut self.hosts[member].service;
        (service.data, service.sealed, service.unreported) = (Some(data), data.was_primary, 0);
    }

    /// An interrupted rewind may not have touched anything yet.
    fn interrupt_copy(&mut self, member: Member) {
        if self.rng.bool() {
            self.wipe(member);
        }
    }

    pub(super) fn serve_as_standby(&mut self, member: Member) {
        let serial = self.next_serial();
        let service = &mut self.hosts[member].service;
        service.run = Run::Standby;
        service.data.iter_mut().for_each(|data| data.was_primary = false);
        if service.upstream.is_some() {
            return self.start_connecting(member);
        }
        service.pending.push(Pending { serial, change: Change::Seal });
        self.schedule_change(member, serial, 100 * MS);
    }

    /// Starts to accept writes, on a new timeline if this is a promotion.
    fn serve_as_primary(&mut self, member: Member, rule: SyncRule, least: Option<Timeline>) {
        let Some(old) = self.hosts[member].service.log() else { return };
        let mut timeline = self.tree.branch(old).timeline;
        self.tally.promotions += u64::from(least.is_some());
        if let Some(least) = least.filter(|_| self.blueprint.service.timelines) {
            timeline = least.max(Timeline(timeline.0 + 1));
            // The number was in a store that is gone, and in no memory that was asked.
            let is_unknowable = self.judge.store_was_lost
                && (self.judge.forced.contains(member)
                    || !self.judge.unnoticeable.is_empty()
                    || !self.blueprint.service.abilities.durable);
            if self.tree.has_timeline(old, timeline) && !is_unknowable {
                self.fail(Violation::TimelineReused(member, timeline));
            }
        }
        self.close_links(member, false);
        self.tree.adopt(old);
        let log = self.tree.fork(old, timeline);
        let service = &mut self.hosts[member].service;
        service.data = Some(Data::new(log, true));
        (service.run, service.rule, service.upstream) = (Run::Primary, rule, None);
        (service.sealed, service.unreported, service.acknowledged) = (false, 0, log.end);
        self.detail(member, || format!("service: on timeline {timeline} from {}", old.end));
        self.judge_writable(member, true);
    }

    fn end_action(&mut self, member: Member, result: Result<(), Refusal>) {
        let running = self.hosts[member].agent.as_mut().and_then(|agent| agent.action.take());
        if let Some(Running { id, .. }) = running {
            if let Err(refusal) = result {
                self.detail(member, || format!("action failed: {refusal}"));
            }
            let delay = self.hop();
            self.tell(member, delay, Input::Acted(id, result.map_err(Into::into)));
        }
    }

    /// Fails the running action, if it has begun.
    pub(super) fn fail_action(&mut self, member: Member, refusal: Refusal) {
        if self.running(member).is_some_and(|running| running.action.is_none()) {
            self.cut_short(member);
            self.end_action(member, Err(refusal));
        }
    }

    /// The agent no longer waits for its action, because it has died or wants a stop.
    pub(super) fn abandon_action(&mut self, member: Member) {
        self.cut_short(member);
        self.hosts[member].agent.iter_mut().for_each(|agent| agent.action = None);
    }

    /// What cannot go on without the agent happens now or never.
    fn cut_short(&mut self, member: Member) {
        let pending = &mut self.hosts[member].service.pending;
        let Some(index) = pending.iter().position(|pending| pending.change.needs_agent()) else {
            return;
        };
        match pending.remove(index).change {
            Change::Copy(..) => self.interrupt_copy(member),
            change if self.rng.bool() => drop(self.second_half(member, change)),
            _ => {}
        }
    }
}
