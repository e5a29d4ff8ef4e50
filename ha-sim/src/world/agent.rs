//! A member's agent: the real engine, and a driver for its effects.

use dcs_core::machine::Reply;
use dcs_core::{Holder, Mono};
use ha_engine::{Activity, Answer, Command, CommandError, Effect, Engine, Id, Input, Setup};

use super::actions::Running;
use super::calls::{StoreCall, Watch};
use super::clock::{MS, NEVER, Nanos};
use super::{Event, Serial, World};
use crate::{Member, Note};

/// The ids of commands, one for each kind.
const SHUTDOWN: Id = Id(0);
const RESTART: Id = Id(1);
const REINITIALIZE: Id = Id(2);

pub struct Agent {
    pub engine: Engine,
    /// How the last command ended.
    pub finished: Option<Result<(), CommandError>>,

    pub(super) serial: Serial,
    pub(super) action: Option<Running>,
    /// The probe that waits for a hung disk.
    pub(super) hung_probe: Option<Id>,
    /// The watch on the lock, and the one on the cluster.
    pub(super) watches: [Watch; 2],
    /// When it last heard a peer say that it leads.
    pub(super) heard_leader_at: Option<Mono>,
    /// An operator has told it to delete its data, and it has not done so yet.
    pub(super) is_to_reinitialize: bool,
    label: &'static str,
}

impl World {
    pub fn start_agent(&mut self, member: Member) {
        if self.would_be_misled(member) {
            return;
        }
        let (nonce, inherited_lease) = self.attach_guard(member);
        let host = &self.hosts[member];
        let holder = Holder::new(host.name.clone(), nonce);
        let (address, abilities) = (host.address.clone(), self.blueprint.service.abilities);
        let mut setup = Setup::new(holder, address.clone(), address, abilities, self.rng.u64(..));
        (setup.tags, setup.inherited_lease) = (host.tags.clone(), inherited_lease);
        // An agent keeps the last settings that it has read, for a store that has lost them.
        let kept = self.store.config().filter(|_| self.judge.store_was_lost);
        setup.config = kept.cloned().unwrap_or_else(|| self.blueprint.settings.clone().into());
        let engine = Engine::new(self.local_time(member), setup);
        self.hosts[member].agent = Some(Agent {
            label: engine.activity().label(),
            engine,
            finished: None,
            serial: self.next_serial(),
            action: None,
            hung_probe: None,
            heard_leader_at: None,
            is_to_reinitialize: false,
            watches: Default::default(),
        });
        self.note(member, || Note::Activity(Activity::Starting));
        self.excuse_blind_start();
        self.tell(member, 0, Input::Tick);
        if self.hosts[member].conditions.no_fencing {
            self.tell(member, 0, Input::FencingUsable(false));
        }
    }

    pub(super) fn end_agent(&mut self, member: Member) {
        self.abandon_action(member);
        if self.hosts[member].agent.take().is_some() {
            self.note(member, || Note::AgentGone);
        }
        self.hosts[member].tick_at = NEVER;
        self.retire_idle_guard(member);
    }

    pub(super) fn is_agent(&self, member: Member, serial: Serial) -> bool {
        self.hosts[member].agent.as_ref().is_some_and(|agent| agent.serial == serial)
    }

    /// Sends an input to the member's present agent, if it has one.
    #[inline]
    pub(super) fn tell(&mut self, member: Member, delay: Nanos, input: Input) {
        if let Some(agent) = &self.hosts[member].agent {
            self.after(delay, Event::Input(member, agent.serial, input));
        }
    }

    pub(super) fn command(&mut self, member: Member, command: Command) {
        let id = match command {
            Command::Shutdown => SHUTDOWN,
            Command::Restart => RESTART,
            _ => REINITIALIZE,
        };
        self.tell(member, MS, Input::Command(id, command));
    }

    /// Gives the engine one input, and carries out its effects.
    #[inline]
    pub(super) fn feed(&mut self, member: Member, input: Input) {
        let now = self.local_time(member);
        let Some(agent) = &mut self.hosts[member].agent else { return };
        let granted =
            matches!(input, Input::Lock(_, Reply::Acquired(Ok(_)) | Reply::Renewed(Ok(_))));
        match &input {
            Input::Answered(_, Some(Answer::Standing(its))) if its.leads => {
                agent.heard_leader_at = Some(now)
            }
            Input::Command(REINITIALIZE, _) => agent.is_to_reinitialize = true,
            _ => {}
        }
        for effect in agent.engine.handle(now, input) {
            self.carry_out(member, effect);
        }
        if granted {
            self.check_holder(member);
        }
        self.judge_adoption(member);
        self.set_tick(member);
        self.open_watches(member);
        self.check_pace(member);
    }

    pub(super) fn set_tick(&mut self, member: Member) {
        let host = &mut self.hosts[member];
        let running = host.agent.as_ref().filter(|_| !host.conditions.agent_frozen);
        host.tick_at = running.map_or(NEVER, |agent| host.clock.when(agent.engine.next_deadline()));
    }

    #[inline]
    fn carry_out(&mut self, member: Member, effect: Effect) {
        match effect {
            Effect::Lock(request) => self.call(member, StoreCall::Lock(request.id, request.call)),
            Effect::Load { id, .. } => self.call(member, StoreCall::Load(id)),
            Effect::Write { id, value, expected, .. } => {
                self.call(member, StoreCall::Write(id, value, expected));
            }
            Effect::Announce { id, member: entry, ttl, .. } => {
                self.call(member, StoreCall::Announce(id, entry, ttl));
            }
            Effect::Probe(id) => self.probe(member, id),
            Effect::Act(id, action) => self.act(member, id, action),
            Effect::Stamp(id, stamp) => self.write_stamp(member, id, stamp),
            Effect::FindEntry(id, end) => self.find_entry(member, id, end),
            Effect::Ask { id, name, api_url, question, .. } => {
                self.ask(member, id, &name, &api_url, question)
            }
            Effect::Answer(id, answer) => self.answer(member, id, Some(answer)),
            Effect::Guard(lease) => self.request_guard(member, lease),
            Effect::Finish(id, result) => self.finish(member, id, result),
            Effect::Changed(activity) => self.changed(member, activity),
        }
    }

    fn finish(&mut self, member: Member, id: Id, result: Result<(), CommandError>) {
        self.detail(member, || format!("command finished: {result:?}"));
        // As in the runtime, an agent whose service has not stopped goes on. Its operator tries again.
        if id == SHUTDOWN && result.is_err() {
            if self.hosts[member].conditions.leaving {
                self.command(member, Command::Shutdown);
            }
        } else if id == SHUTDOWN {
            // The entry stays until it expires, and says how the service was left.
            let status = self.hosts[member].agent.as_ref().map(|agent| agent.engine.status());
            if let Some(status) = status.filter(|status| status.announces) {
                self.call(
                    member,
                    StoreCall::Announce(SHUTDOWN, status.member, status.config.settings().ttl),
                );
            }
            self.end_agent(member);
            if !self.hosts[member].conditions.leaving {
                self.start_agent(member);
            }
        } else if let Some(agent) = &mut self.hosts[member].agent {
            agent.finished = Some(result);
        }
    }

    fn changed(&mut self, member: Member, activity: Activity) {
        let Some(agent) = &mut self.hosts[member].agent else { return };
        let (from, to) = (agent.label, activity.label());
        agent.label = to;
        if from != to {
            *self.tally.transitions.entry((from, to)).or_default() += 1;
            self.judge_activity(member, &activity);
            self.cue_activity(member, &activity);
        }
        self.note(member, || Note::Activity(activity));
    }
}
