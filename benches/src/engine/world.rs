//! Real engines on a perfect store, network and service, in virtual time, to record their inputs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dcs_core::machine::Call;
use dcs_core::memory::MemoryStore;
use dcs_core::{ClusterStore, Holder, Mono, Nonce, Snapshot, drive};
use futures_util::FutureExt;
use ha_engine::records::Cluster;
use ha_engine::{
    Abilities, Action, Condition, Config, Effect, Engine, Fields, Fork, Id, Input, Position,
    Replica, Report, Setup, Timeline,
};

/// How long each message takes.
const LATENCY: Duration = Duration::from_micros(500);

/// All that one engine was told.
pub struct Trace {
    setup: Setup,
    steps: Vec<(Mono, Input, Option<Snapshot>)>,
}

impl Trace {
    pub fn len(&self) -> usize {
        self.steps.len()
    }

    /// A new engine and its inputs. Each read is decoded anew and shares nothing, as in an agent.
    pub fn rewind(&self) -> (Engine, Vec<(Mono, Input)>) {
        let step = |(now, input, read): &(Mono, Input, Option<Snapshot>)| match (input, read) {
            (Input::Loaded { id, .. }, Some(read)) => (*now, loaded(*id, read)),
            _ => (*now, input.clone()),
        };
        (Engine::new(Mono::ZERO, self.setup.clone()), self.steps.iter().map(step).collect())
    }

    /// The last read of the store.
    pub fn snapshot(&self) -> Option<&Snapshot> {
        self.steps.iter().rev().find_map(|(.., read)| read.as_ref())
    }
}

struct Member {
    engine: Engine,
    service: Report,
    trace: Trace,
    alive: bool,
}

struct World {
    now: Mono,
    store: MemoryStore,
    members: Vec<Member>,
    mail: VecDeque<(Mono, usize, Input, Option<Snapshot>)>,
    /// Who asked each question, and under which id. The index is the id that the peer sees.
    questions: Vec<(usize, Id)>,
    /// The end of the log, which grows while there is a primary.
    written: Position,
}

/// The first leader, which forms a cluster and leads it for a minute, and the one that follows it
/// for that minute and then takes over.
pub fn record(members: usize) -> [Trace; 2] {
    let mut world = World {
        now: Mono::ZERO,
        store: MemoryStore::new(),
        members: (0..members).map(member).collect(),
        mail: (0..members).map(|index| (Mono::ZERO, index, Input::Tick, None)).collect(),
        questions: Vec::new(),
        written: Position(1),
    };
    world.run_for(Duration::from_secs(60));
    assert_eq!(world.members[0].service.sync.standbys.len(), members - 1, "no cluster formed");
    world.members[0].alive = false;
    world.run_for(Duration::from_secs(15));
    assert_eq!(world.members[1].service.condition, Condition::Primary, "nobody took over");
    let mut traces = world.members.into_iter().map(|member| member.trace);
    std::array::from_fn(|_| traces.next().expect("two members"))
}

fn member(index: usize) -> Member {
    let name: Arc<str> = index.to_string().into();
    let holder = Holder::new(name.clone(), Nonce::random());
    let abilities = Abilities::NONE.synchronous().durable();
    let mut setup = Setup::new(holder, name.clone(), name, abilities, index as u64);
    setup.tags.failover_priority = if index == 1 { 2 } else { 1 };
    setup.config = Config::for_new_cluster(Fields::new()).expect("the defaults are valid");
    setup.may_bootstrap = index == 0;
    let engine = Engine::new(Mono::ZERO, setup.clone());
    let trace = Trace { setup, steps: Vec::new() };
    Member { engine, service: Report::new(Condition::Empty), trace, alive: true }
}

fn loaded(id: Id, read: &Snapshot) -> Input {
    Input::Loaded { id, result: Ok(Cluster::decode(read)), wall_clock: jiff::Timestamp::UNIX_EPOCH }
}

fn at_once<T>(call: impl Future<Output = T>) -> T {
    call.now_or_never().expect("a store in memory does not wait")
}

impl World {
    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.now < end {
            let alive = self.members.iter().enumerate().filter(|(_, member)| member.alive);
            let timer = alive.map(|(index, member)| (member.engine.next_deadline(), index)).min();
            let (due, index) = timer.expect("someone is alive");
            let letter = self.mail.pop_front_if(|(arrival, ..)| *arrival <= due);
            let (time, index, input, read) = letter.unwrap_or((due, index, Input::Tick, None));
            self.now = self.now.max(time);
            let member = &mut self.members[index];
            if !member.alive {
                continue;
            }
            if index < 2 {
                member.trace.steps.push((self.now, input.clone(), read));
            }
            for effect in member.engine.handle(self.now, input) {
                self.perform(index, effect);
            }
        }
    }

    fn send(&mut self, to: usize, input: Input) {
        self.mail.push_back((self.now + LATENCY, to, input, None));
    }

    fn broadcast(&mut self, input: &Input) {
        (0..self.members.len()).for_each(|to| self.send(to, input.clone()));
    }

    fn perform(&mut self, from: usize, effect: Effect) {
        let answer = match effect {
            Effect::Lock(request) => {
                if request.call != Call::Observe {
                    self.broadcast(&Input::LockChanged);
                }
                Input::Lock(request.id, at_once(drive::perform(&self.store, request)))
            }
            Effect::Load { id, .. } => {
                let read = at_once(self.store.load()).expect("the store is up");
                return self.mail.push_back((
                    self.now + LATENCY,
                    from,
                    loaded(id, &read),
                    Some(read),
                ));
            }
            Effect::Write { id, value, expected, .. } => {
                self.broadcast(&Input::ClusterChanged);
                let text = value.encode();
                Input::Written(
                    id,
                    at_once(self.store.write(value.name(), &text, expected.as_ref())),
                )
            }
            Effect::Announce { id, member, .. } => {
                self.broadcast(&Input::ClusterChanged);
                let (name, text) = (from.to_string(), member.encode());
                Input::Announced(id, at_once(self.store.announce(&name, &text, dcs_core::Ttl::MAX)))
            }
            Effect::Probe(id) => Input::Probed(id, self.probe(from)),
            Effect::Act(id, action) => {
                act(&mut self.members[from].service, action);
                Input::Acted(id, Ok(()))
            }
            Effect::Ask { id, name, question, .. } => {
                self.questions.push((from, id));
                let asked = Input::Asked(Id(self.questions.len() as u64 - 1), question);
                return self.send(name.parse().expect("names are indexes"), asked);
            }
            Effect::Answer(Id(number), answer) => {
                let (to, id) = self.questions[number as usize];
                return self.send(to, Input::Answered(id, Some(answer)));
            }
            Effect::Stamp(id, stamp) => {
                self.members[from].service.stamp = Some(stamp);
                Input::Stamped(id, Ok(()))
            }
            Effect::FindEntry(id, _) => Input::FoundEntry(id, None),
            Effect::Guard(lease) => Input::Guarded(lease),
            Effect::Finish(..) | Effect::Changed(_) => return,
        };
        self.send(from, answer);
    }

    fn probe(&mut self, index: usize) -> Report {
        let upstream = self.members[index].service.upstream.as_ref();
        let source = upstream.and_then(|url| self.members.get(url.parse::<usize>().ok()?));
        let source = source.filter(|it| it.alive).map(|it| it.service.clone());
        let name: Arc<str> = index.to_string().into();
        let followers = (self.members.iter())
            .filter(|member| member.service.upstream.as_ref() == Some(&name))
            .map(|member| Replica::new(member.trace.setup.holder.name.clone(), self.written));
        let replicas = followers.collect();

        let service = &mut self.members[index].service;
        service.streaming = source.is_some();
        if let Some(source) = source {
            (service.timeline, service.history) = (source.timeline, source.history);
        }
        if service.condition == Condition::Primary {
            self.written.0 += 8192;
            service.replicas = replicas;
        }
        if service.condition != Condition::Empty {
            (service.position, service.replayed) = (Some(self.written), Some(self.written));
        }
        service.clone()
    }
}

fn act(service: &mut Report, action: Action) {
    service.identity = Some("data".into());
    service.timeline = service.timeline.max(Timeline(1));
    service.condition = match action {
        Action::Bootstrap | Action::Stop(_) => Condition::Stopped { was_primary: true },
        Action::Clone { .. } | Action::Rewind { .. } => Condition::Stopped { was_primary: false },
        Action::StartStandby { upstream } => {
            service.upstream = upstream.map(|source| source.conn_url);
            Condition::Standby
        }
        Action::Follow { upstream } => {
            service.upstream = Some(upstream.conn_url);
            Condition::Standby
        }
        Action::Detach => {
            service.upstream = None;
            Condition::Standby
        }
        Action::Promote { sync, timeline } => {
            let fork = Fork { ended: service.timeline, at: service.position.unwrap_or_default() };
            (service.sync, service.timeline, service.history) = (sync, timeline, [fork].into());
            Condition::Primary
        }
        Action::StartPrimary { sync } | Action::SetSync(sync) => {
            service.sync = sync;
            Condition::Primary
        }
    };
    service.sealed = service.condition == Condition::Standby && service.upstream.is_none();
}
