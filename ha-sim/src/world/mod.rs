//! The simulated world: hosts, a store and a network on one virtual clock, with the real engine
//! in each host's agent.

mod actions;
mod agent;
mod calls;
pub mod clock;
mod cues;
mod eligible;
mod faults;
mod guard;
mod judge;
mod liveness;
mod mistakes;
mod operator;
mod peers;
mod queue;
mod replication;
mod service;
mod store;
mod store_mistakes;

use std::ops::{Index, IndexMut};
use std::sync::Arc;
use std::time::Duration;

use dcs_core::Mono;
use fastrand::Rng;
use ha_engine::{Id, Input, Name, Question, Settings, Stamp, Tags};

use crate::log::Tree;
use crate::plan::Step;
use crate::{Blueprint, Entry, Fault, Member, Members, Note, Tally, Timeline, Violation};
use agent::Agent;
use calls::{StoreCall, Watched};
use clock::{Clock, MS, NEVER, Nanos, SECOND, nanos};
use faults::{Active, Conditions};
use guard::Guard;
use judge::Judge;
use queue::Queue;
use replication::Link;
use service::Service;
use store::Store;

/// Tells one agent, process or action from those before it, so that their late events are ignored.
type Serial = u32;

/// More steps than this within one `ttl` mean that an engine is spinning.
const MOST_STEPS_PER_TTL: u64 = 100_000;

pub struct World {
    pub blueprint: Blueprint,
    pub now: Nanos,
    pub hosts: Hosts,
    pub store: Store,
    /// The store that a member with the wrong address reaches.
    other_store: Store,
    /// What the disks and the store held earlier, if anything may be put back.
    pub past: Option<mistakes::Past>,
    pub judge: Judge,
    pub tally: Tally,
    pub timeline: Option<Timeline>,
    pub violation: Option<Violation>,
    /// The blueprint's `ttl`, which scales the faults.
    pub ttl: Nanos,
    /// The longest `ttl` that has been in force.
    longest_ttl: Nanos,
    /// When the stores next expire keys.
    sweep_at: Nanos,
    rng: Rng,
    queue: Queue<Event>,
    serial: Serial,
    faults: Vec<Active>,
    /// The steps of a plan that wait for their cue.
    waiting: Vec<Step>,
    tree: Tree,
    links: Vec<Link>,
    /// The bytes a second that clients write.
    traffic: u64,
    /// Writes and replication have been brought up to this time.
    flowed_to: Nanos,
    /// When the steps were last counted, and how many there had been.
    pace: (Nanos, u64),
}

pub struct Host {
    pub agent: Option<Agent>,
    pub service: Service,
    pub clock: Clock,
    name: Name,
    /// Its own letter. Only a twin has another name.
    address: Name,
    tags: Tags,
    guard: Option<Guard>,
    conditions: Conditions,
    /// When its engine wants a tick.
    tick_at: Nanos,
    /// What came while it could not run.
    held: Vec<Event>,
    /// When a fault last concerned it.
    troubled_at: Option<Nanos>,
    /// A lease renewed by then may outlast the lock: the clock has stood still since.
    stale_until: Option<Mono>,
}

pub struct Hosts(Vec<Host>);

impl Index<Member> for Hosts {
    type Output = Host;

    fn index(&self, member: Member) -> &Host {
        &self.0[member.index()]
    }
}

impl IndexMut<Member> for Hosts {
    fn index_mut(&mut self, member: Member) -> &mut Host {
        &mut self.0[member.index()]
    }
}

#[expect(clippy::large_enum_variant, reason = "most events are inputs, and a box each is slower")]
enum Event {
    /// An input reaches an agent.
    Input(Member, Serial, Input),
    /// A watch wakes an agent.
    Wake(Member, Serial, Watched),
    /// A question reaches a host, with the id that leads back to the asker.
    Question(Member, Id, Question),
    /// An agent's call reaches the store.
    Call(Member, Serial, StoreCall),
    /// The store expires keys.
    Sweep,
    /// The `sync` record has been written, after the store was lost.
    StoreRewritten,
    /// The guard reads its next request.
    GuardTurn(Member),
    /// The guard, or its backstop, looks at the deadline.
    GuardTimer(Member),
    /// A service's process dies.
    Crash(Member, Serial),
    /// The agent begins an action.
    Begin(Member, Serial),
    /// A change in a service takes effect.
    Change(Member, Serial),
    /// An agent's stamp reaches the disk that it was meant for, if that is still there.
    Stamp(Member, Serial, Serial, Id, Arc<Stamp>),
    /// A standby tries to reach its upstream.
    Connect(Member, Serial),
    /// A step of a plan is due, and is taken or starts to wait for its cue.
    Due(Step),
    /// A step is taken on this member's cue.
    Cued(Step, Member),
    /// A fault ends.
    Heal(Serial),
}

impl World {
    /// Hosts with nothing running on them yet.
    pub fn new(blueprint: Blueprint, seed: u64, recorded: bool) -> Self {
        let members = blueprint.members.len();
        assert!((1..=Member::LIMIT).contains(&members), "{members} members: give 1 to 7");
        let ttl = nanos(blueprint.settings.ttl.duration());
        let mut world = Self {
            now: 0,
            hosts: Hosts(Vec::new()),
            store: Store::new(blueprint.store, 0),
            other_store: Store::new(blueprint.store, 1),
            past: None,
            judge: Judge::new(&blueprint),
            tally: Tally::default(),
            timeline: recorded.then(Timeline::default),
            violation: None,
            ttl,
            longest_ttl: ttl,
            sweep_at: NEVER,
            rng: Rng::with_seed(seed),
            queue: Queue::new(),
            serial: 1,
            faults: Vec::new(),
            waiting: Vec::new(),
            tree: Tree::default(),
            links: Vec::new(),
            traffic: 100_000,
            flowed_to: 0,
            pace: (0, 0),
            blueprint,
        };
        for tags in world.blueprint.members.clone() {
            world.add_host(tags);
        }
        world
    }

    fn add_host(&mut self, tags: Tags) -> Member {
        let member = Member::at(self.hosts.0.len());
        self.hosts.0.push(Host {
            agent: None,
            service: Service::default(),
            clock: Clock::new(self.now, self.rng.u64(..1000 * SECOND)),
            name: member.name().into(),
            address: member.name().into(),
            tags,
            guard: None,
            conditions: Conditions::default(),
            tick_at: NEVER,
            held: Vec::new(),
            troubled_at: None,
            stale_until: None,
        });
        self.wipe(member);
        member
    }

    pub fn members(&self) -> impl Iterator<Item = Member> + use<> {
        (0..self.hosts.0.len()).map(Member::at)
    }

    pub fn exists(&self, member: Member) -> bool {
        member.index() < self.hosts.0.len()
    }

    /// The hosts that run under a name.
    fn named<'a>(&'a self, name: &'a str) -> impl Iterator<Item = Member> {
        self.members().filter(move |member| *self.hosts[*member].name == *name)
    }

    /// The member whose name a host has: itself, unless it is a twin.
    fn original(&self, host: Member) -> Member {
        Member::named(&self.hosts[host].name).unwrap_or(host)
    }

    /// The settings in the store.
    pub fn settings(&self) -> &Settings {
        self.store.config().map_or(&self.blueprint.settings, |c| c.settings())
    }

    /// Runs until `end` or a violation.
    pub fn run_until(&mut self, end: Nanos) {
        while self.step(end) {}
    }

    /// Simulates the next event. Returns false after a violation, or if none is due by `end`.
    pub fn step(&mut self, end: Nanos) -> bool {
        if self.violation.is_some() {
            return false;
        }
        let (mut at, mut ticking) = (self.queue.next_at(), None);
        for (index, host) in self.hosts.0.iter().enumerate() {
            if host.tick_at < at {
                (at, ticking) = (host.tick_at, Some(index));
            }
        }
        self.now = self.now.max(at.min(end));
        if at > end {
            return false;
        }
        match ticking {
            Some(index) => self.feed(Member::at(index), Input::Tick),
            None => self.queue.pop().into_iter().for_each(|event| self.dispatch(event)),
        }
        self.tally.steps += 1;
        self.check_writers();
        true
    }

    #[inline]
    fn dispatch(&mut self, event: Event) {
        if let Some(member) = self.blocked_host(&event) {
            return self.hosts[member].held.push(event);
        }
        match event {
            Event::Input(member, agent, input) if self.is_agent(member, agent) => {
                self.feed(member, input);
            }
            Event::Wake(member, agent, watched) if self.is_agent(member, agent) => {
                self.wake(member, watched);
            }
            Event::Stamp(member, agent, disk, id, stamp) if self.is_agent(member, agent) => {
                self.store_stamp(member, disk, id, stamp);
            }
            Event::Input(..) | Event::Wake(..) | Event::Stamp(..) => {}
            Event::Question(member, id, question) => self.receive_question(member, id, question),
            Event::Call(member, agent, call) => self.serve(member, agent, call),
            Event::StoreRewritten => self.start_held_back_agents(),
            Event::Sweep => self.sweep(),
            Event::GuardTurn(member) => self.guard_turn(member),
            Event::GuardTimer(member) => self.guard_timer(member),
            Event::Crash(member, process) if self.hosts[member].service.process == process => {
                self.crash_service(member);
            }
            Event::Crash(..) => {}
            Event::Begin(member, action) => self.begin(member, action),
            Event::Change(member, change) => self.complete(member, change),
            Event::Connect(member, attempt) => self.connect(member, attempt),
            Event::Due(step) => self.due(step),
            Event::Cued(step, member) => self.take(step, Some(member)),
            Event::Heal(fault) => self.heal_where(|active| active.serial == fault),
        }
    }

    /// The host that cannot take `event` now, and holds it until its conditions change.
    #[inline]
    fn blocked_host(&self, event: &Event) -> Option<Member> {
        let (member, blocks): (_, fn(&Conditions) -> bool) = match event {
            Event::Input(member, ..)
            | Event::Wake(member, ..)
            | Event::Question(member, ..)
            | Event::Begin(member, _) => (member, |c| c.agent_frozen || c.vm_paused),
            Event::Stamp(member, ..) => (member, |c| c.disk_hung || c.vm_paused),
            Event::GuardTurn(member) => (member, |c| c.guard_frozen || c.vm_paused),
            Event::Crash(member, _) | Event::Change(member, _) | Event::Connect(member, _) => {
                (member, |c| c.vm_paused)
            }
            Event::Call(member, _, call) if call.is_write() => (member, |c| c.held_writes),
            _ => return None,
        };
        blocks(&self.hosts[*member].conditions).then_some(*member)
    }

    #[inline]
    fn after(&mut self, delay: Nanos, event: Event) {
        self.queue.push(self.now.saturating_add(delay), event);
    }

    fn next_serial(&mut self) -> Serial {
        self.serial += 1;
        self.serial
    }

    /// The time that a message takes on a healthy network.
    fn hop(&mut self) -> Nanos {
        let most = if self.rng.u8(..16) == 0 { 20 * MS } else { 2 * MS };
        self.rng.u64(MS / 10..most)
    }

    fn local_time(&self, member: Member) -> Mono {
        self.hosts[member].clock.read(self.now)
    }

    /// Whether a packet gets from one host to another that is on.
    fn reaches(&self, from: Member, to: Member) -> bool {
        let (sender, receiver) = (&self.hosts[from].conditions, &self.hosts[to].conditions);
        !(sender.mute.contains(to) || receiver.deaf.contains(from) || sender.off || receiver.off)
    }

    pub fn fail(&mut self, violation: Violation) {
        self.violation.get_or_insert(violation);
    }

    #[inline]
    fn note(&mut self, member: impl Into<Option<Member>>, note: impl FnOnce() -> Note) {
        if let Some(timeline) = &mut self.timeline {
            let (at, member) = (Duration::from_nanos(self.now), member.into());
            timeline.entries.push(Entry { at, member, note: note() });
        }
    }

    #[inline]
    fn detail(&mut self, member: Member, text: impl FnOnce() -> String) {
        self.note(member, || Note::Detail(text()));
    }

    fn note_fault(&mut self, members: Members, note: fn(Fault) -> Note, fault: Fault) {
        for member in self.members().filter(|member| members.contains(*member)) {
            self.note(member, || note(fault));
        }
    }

    /// Catches an engine that asks for work without end, which would otherwise hang the run.
    fn check_pace(&mut self, member: Member) {
        if self.now > self.pace.0 + self.ttl {
            self.pace = (self.now, self.tally.steps);
        } else if self.tally.steps > self.pace.1 + MOST_STEPS_PER_TTL {
            self.fail(Violation::Protocol(member, "is in a busy loop"));
        }
    }
}
