//! The loop: it gives the engine each event, publishes the status, and starts each effect.

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use dcs_core::{LeaderLock, Mono, Ttl, clock};
use ha_engine::{Answer, Command, CommandError, Effect, Engine, Id, Input, Status};
use tokio::sync::{mpsc, oneshot, watch};

use super::fence::Fence;
use super::handle::Request;
use super::journal::Journal;
use super::service::Service;
use super::snapshot::differ_in_substance;
use super::store::Store;
use super::tasks::{Event, Tasks};
use super::{Shared, Snapshot};
use crate::Details;
use crate::api::{FencingLayers, Peer, ScheduledRestart};
use crate::watchdog::Systemd;

#[derive(Clone, Copy)]
enum Exit {
    ShutDown,
    Left,
}

pub(super) struct Driver {
    engine: Engine,
    shared: Arc<Shared>,
    store: Store,
    service: Service,
    fence: Fence,
    systemd: Systemd,
    journal: Journal,
    tasks: Tasks,
    inbox: mpsc::Receiver<Request>,
    snapshots: watch::Sender<Arc<Snapshot>>,
    scheduled_restart: watch::Receiver<Option<ScheduledRestart>>,
    details: Arc<Details>,
    tended_at: Mono,
    last_id: u64,
    askers: BTreeMap<Id, oneshot::Sender<Answer>>,
    commands: BTreeMap<Id, (Command, oneshot::Sender<Result<(), CommandError>>)>,
    exit: Option<Exit>,
}

impl Driver {
    pub fn new(
        engine: Engine,
        shared: Arc<Shared>,
        lock: Arc<dyn LeaderLock>,
        fence: Fence,
        systemd: Systemd,
        snapshots: watch::Sender<Arc<Snapshot>>,
        inbox: mpsc::Receiver<Request>,
    ) -> Self {
        Self {
            engine,
            store: Store::new(shared.clone(), lock),
            service: Service::new(shared.resource.clone()),
            scheduled_restart: shared.scheduled_restart.subscribe(),
            shared,
            fence,
            systemd,
            journal: Journal::default(),
            tasks: Tasks::default(),
            inbox,
            snapshots,
            details: Arc::default(),
            tended_at: Mono::ZERO,
            last_id: 0,
            askers: BTreeMap::new(),
            commands: BTreeMap::new(),
            exit: None,
        }
    }

    pub async fn run(mut self) {
        self.service.start(&mut self.tasks);
        self.service.notice(&self.status());
        self.systemd.ready();
        self.handle(Input::Tick);
        let exit = loop {
            while let Some(input) = self.fence.attend(clock::now(), self.ttl()) {
                self.handle(input);
            }
            if let Some(exit) = self.exit {
                break exit;
            }
            if let Some(input) = self.next_input().await {
                self.handle(input);
            }
        };
        self.end(exit).await;
    }

    async fn next_input(&mut self) -> Option<Input> {
        // Events that are always ready must not starve the tasks that carry out effects.
        tokio::task::coop::consume_budget().await;
        let (now, ttl) = (clock::now(), self.ttl());
        let tick_at = self.engine.next_deadline();
        let pause = self.systemd.interval().unwrap_or(ttl.duration()).min(ttl.duration());
        let due = tick_at.min(self.fence.next_feed()).min(now + pause).max(now);
        self.store.follow_watches(&self.engine, ttl);
        self.shared.pulse.beat(now, due, self.fence.armed.or(self.status().lease), ttl);
        self.systemd.progress();

        // Unbiased, so that a flood of one kind cannot hide another.
        tokio::select! {
            Some(joined) = self.tasks.next() => Some(self.take_event(joined.ok()?)),
            Some(request) = self.inbox.recv() => self.take_request(request),
            input = self.store.woken() => Some(input),
            input = self.fence.next() => Some(input),
            () = self.service.changed() => Some(Input::ServiceChanged),
            Ok(()) = self.scheduled_restart.changed() => Some(Input::ServiceChanged),
            () = clock::sleep_until(due) => (due >= tick_at).then_some(Input::Tick),
        }
    }

    fn take_event(&mut self, event: Event) -> Input {
        let mut input = match event {
            Event::Input(input) => *input,
            Event::Lock { id, reply, took } => {
                self.journal.lock_reply(&reply, took);
                Input::Lock(id, reply)
            }
        };
        match &mut input {
            Input::Loaded { result: Ok(cluster), .. } => self.store.vet(cluster),
            Input::Probed(_, report) => {
                let details = self.service.details();
                if *self.details != details {
                    self.details = Arc::new(details);
                }
                // This is the way into the member's entry, where `patronictl` looks for it.
                if let Some(restart) = &*self.shared.scheduled_restart.borrow() {
                    let fields = Arc::make_mut(&mut report.member_fields);
                    fields.insert("scheduled_restart".into(), restart.to_json());
                }
            }
            _ => {}
        }
        self.journal.input(&input);
        input
    }

    fn take_request(&mut self, request: Request) -> Option<Input> {
        self.last_id += 1;
        let id = Id(self.last_id);
        match request {
            Request::Ask(_, reply) if reply.is_closed() => None,
            Request::Ask(question, reply) => {
                self.askers.retain(|_, asker| !asker.is_closed());
                self.askers.insert(id, reply);
                Some(Input::Asked(id, question))
            }
            Request::Command(command, reply) => {
                if command == Command::Shutdown {
                    self.systemd.stopping();
                }
                self.commands.insert(id, (command, reply));
                Some(Input::Command(id, command))
            }
            Request::Retag(tags) => Some(Input::Retagged(tags)),
            Request::Leave => {
                self.exit = Some(Exit::Left);
                None
            }
        }
    }

    fn handle(&mut self, input: Input) {
        let now = clock::now();
        let effects = self.engine.handle(now, input);
        for effect in &effects {
            if let Effect::Changed(activity) = effect {
                self.journal.activity(now, activity);
            }
        }
        // First, so that health checks fail before a stop begins, and an answer finds its status.
        self.publish(now);
        for effect in effects {
            self.start(effect);
        }
    }

    fn publish(&mut self, now: Mono) {
        let (before, status) = (self.snapshots.borrow().clone(), self.engine.status());
        self.journal.status(&before.status, &status);
        self.journal.counters.fences = self.fence.fences;
        let systemd = self.systemd.interval().is_some();
        let layers = FencingLayers { systemd, ..self.fence.layers() };
        let news = differ_in_substance(&before.status, &status);
        let changed = news
            || (before.status.lease, before.status.store_seen_at)
                != (status.lease, status.store_seen_at);
        let same_besides = Arc::ptr_eq(&before.details, &self.details)
            && (before.layers, before.counters) == (layers, self.journal.counters);
        if !changed && same_besides {
            return;
        }
        let status = Arc::new(status);
        self.snapshots.send_replace(Arc::new(Snapshot {
            status: status.clone(),
            details: self.details.clone(),
            layers,
            counters: self.journal.counters,
            activity_since: self.journal.activity_since,
            document: OnceLock::new(),
        }));
        if changed {
            self.service.notice(&status);
        }
        if news || now >= self.tended_at + self.ttl().duration() {
            self.tended_at = now;
            self.service.tend(status);
        }
    }

    fn start(&mut self, effect: Effect) {
        let tasks = &mut self.tasks;
        match effect {
            Effect::Lock(request) => self.store.call_lock(tasks, request),
            Effect::Load { id, give_up_at } => self.store.load(tasks, id, give_up_at),
            Effect::Write { id, give_up_at, value, expected } => {
                self.store.write(tasks, id, give_up_at, value, expected);
            }
            Effect::Announce { id, give_up_at, member, ttl } => {
                let announced = self.store.announce(give_up_at, &member, ttl);
                tasks.answer(async move { Input::Announced(id, announced.await) });
            }
            Effect::Probe(id) => self.service.probe(tasks, id),
            Effect::Act(id, action) => self.service.act(tasks, id, action),
            Effect::Stamp(id, stamp) => self.service.stamp(tasks, id, stamp),
            Effect::FindEntry(id, end) => self.service.find_entry(tasks, id, end),
            Effect::Ask { id, give_up_at, name, api_url, question } => {
                let (shared, snapshot) = (self.shared.clone(), self.snapshots.borrow().clone());
                tasks.answer(async move {
                    let client = &shared.policy().loop_client;
                    let peer =
                        Peer { client, scope: &shared.scope, name: &name, api_url: &api_url };
                    Input::Answered(id, peer.ask(&question, &snapshot.status, give_up_at).await)
                });
            }
            Effect::Answer(id, answer) => {
                if let Some(asker) = self.askers.remove(&id) {
                    let _ = asker.send(answer);
                }
            }
            Effect::Guard(lease) => self.fence.request(lease),
            Effect::Finish(id, result) => {
                if let Some((command, reply)) = self.commands.remove(&id) {
                    if command == Command::Shutdown && result.is_ok() {
                        self.exit = Some(Exit::ShutDown);
                    }
                    let _ = reply.send(result);
                }
            }
            Effect::Changed(_) => {}
        }
    }

    async fn end(mut self, exit: Exit) {
        self.inbox.close();
        self.tasks.shut_down().await;
        self.fence.drain().await;
        self.fence.close_watchdog();
        let (status, ttl) = (self.status(), self.ttl());
        if matches!(exit, Exit::ShutDown) && status.announces {
            // The entry stays until it expires, and says how the service was left.
            let by = clock::now() + ttl.call_timeout();
            let _ = self.store.announce(by, &status.member, ttl).await;
        }
        if matches!(exit, Exit::Left) || status.token.is_some() {
            self.store.abandon();
        }
    }

    fn status(&self) -> Arc<Status> {
        self.snapshots.borrow().status.clone()
    }

    fn ttl(&self) -> Ttl {
        self.snapshots.borrow().status.config.settings().ttl
    }
}
