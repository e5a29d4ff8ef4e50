//! The engine of member `a`, with the test playing its store, its service, its guard and its peers.
//!
//! All of them do as they are asked at once, until a test says otherwise. Times are in `ttl`s.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use dcs_core::machine::{Call, Reply};
use dcs_core::{
    Grant, Holder, LeaderKey, Lease, LeaseRecord, Mono, Observation, Token, Ttl, WriteError,
};
use ha_engine::records::Cluster;
use ha_engine::{
    Abilities, Action, Activity, Answer, Condition, Effect, Engine, Entry, Fork, Id, Input, Name,
    Position, Question, Replica, Report, Setup, Stamp, Standing, Status, StopMode, SyncRule,
    Timeline,
};
use serde_json::{Value, json};

use crate::fixtures::*;

pub struct Stage {
    /// What the next agent starts from.
    pub setup: Setup,
    engine: Option<Engine>,
    pub now: Mono,
    pub cluster: Cluster,
    pub lock: Observation,
    /// The lock's holder, if it is another member, keeps renewing it.
    pub is_renewed: bool,
    pub store_is_up: bool,
    pub service: Report,
    /// Entries after this position are not the cluster's.
    pub forked_at: u64,
    /// Entries up to this position are gone.
    pub log_begins_at: u64,
    /// What each peer answers. The others are silent.
    pub peers: BTreeMap<Name, Standing>,
    /// What they say when asked whether they have this member's last entry.
    pub peers_hold: Option<bool>,
    pub guard: Option<Lease>,
    /// Such effects are not carried out until they are [released](Self::release).
    pub holds_back: fn(&Effect) -> bool,
    pub held: Vec<Effect>,
    /// Everything that the engine has asked for since the stage was set, or last cleared.
    pub effects: Vec<Effect>,
    inputs: VecDeque<Input>,
}

pub fn lock_of(name: &str, token: Token) -> Observation {
    let record = LeaseRecord::new(Holder::new(name, nonce_of(name)), Ttl::default());
    Observation::new(Some(new_version()), Some(record.with_token(token)), LeaderKey::Written)
}

pub fn no_lock() -> Observation {
    Observation::new(None, None, LeaderKey::Absent)
}

pub fn any_of(standbys: &str) -> SyncRule {
    SyncRule { standbys: names(standbys), acks: 1 }
}

impl Stage {
    fn new(leader: &str, voters: &str, condition: Condition) -> Self {
        let abilities = Abilities::NONE.synchronous().durable().checksums();
        let mut service = Report::new(condition);
        (service.timeline, service.history) = (Timeline(2), [FORK].into());
        (service.identity, service.can_rewind) = (Some("ours".into()), true);
        let mut stage = Self {
            setup: Setup::new(Holder::new("a", nonce_of("a")), url("a"), "a", abilities, 1),
            engine: None,
            now: Mono::ZERO + Duration::from_secs(1),
            cluster: led_by(leader, voters, 1),
            lock: lock_of(leader, TERM),
            is_renewed: true,
            store_is_up: true,
            service,
            forked_at: u64::MAX,
            log_begins_at: 0,
            peers: ["b", "c"].map(|name| (name.into(), standby(name, 100))).into(),
            peers_hold: Some(true),
            guard: None,
            holds_back: |_| false,
            held: Vec::new(),
            effects: Vec::new(),
            inputs: VecDeque::new(),
        };
        stage.log_ends_at(100);
        stage.edit_stamp(|stamp| *stamp = json!({ "id": data_of("a"), "member": "a" }));
        stage
    }

    /// The primary of term 5, with the voters `b` and `c`. Its agent has yet to start.
    pub fn primary() -> Self {
        let mut stage = Self::new("a", "b c", Condition::Primary);
        stage.service.sync = any_of("b c");
        stage.replicas(&[("b", 100), ("c", 100)]);
        stage
    }

    /// The same, once it leads.
    pub fn leading() -> Self {
        Self::primary().at_rest(Activity::Leading(TERM))
    }

    /// A standby of `b`, and its voter beside `c`. Its agent has yet to start.
    pub fn standby() -> Self {
        let mut stage = Self::new("b", "a c", Condition::Standby);
        (stage.service.upstream, stage.service.streaming) = (Some("b".into()), true);
        let leader = stage.peer("b");
        (leader.leads, leader.writable, leader.sealed) = (true, true, false);
        stage
    }

    /// The same, once it follows.
    pub fn following() -> Self {
        Self::standby().at_rest(Activity::Following("b".into()))
    }

    /// Starts the agent, and forgets what it did on its way to `activity`.
    #[track_caller]
    pub fn at_rest(mut self, activity: Activity) -> Self {
        self.run(1.1);
        assert_eq!(self.activity(), activity);
        self.effects.clear();
        self
    }

    /// The next run begins with a new agent, which finds the guard as it is.
    pub fn restart_agent(&mut self) {
        (self.engine, self.setup.seed) = (None, self.setup.seed + 1);
        self.inputs.clear();
    }

    pub fn peer(&mut self, name: &str) -> &mut Standing {
        self.peers.entry(name.into()).or_insert_with(|| standby(name, 100))
    }

    /// `b` goes silent, and its lock is left to expire.
    pub fn lose_leader(&mut self) {
        self.peers.remove("b");
        (self.is_renewed, self.service.streaming) = (false, false);
    }

    pub fn pause(&mut self, pause: bool) {
        self.cluster.edit_settings(|settings| settings.pause = pause);
    }

    pub fn log_ends_at(&mut self, position: u64) {
        self.service.position = Some(Position(position));
        self.service.last_entry = Some(self.entry(Position(position)));
    }

    pub fn replicas(&mut self, flushed: &[(&str, u64)]) {
        let replica = |&(name, at): &(&str, u64)| Replica::new(name.into(), Position(at));
        self.service.replicas = flushed.iter().map(replica).collect();
    }

    /// The service begins a timeline at the end of its log, as its primary.
    pub fn promote(&mut self, timeline: Timeline) {
        let it = &mut self.service;
        if timeline != it.timeline && it.timeline != Timeline::NONE {
            let fork = Fork { ended: it.timeline, at: it.position.unwrap() };
            it.history = it.history.iter().copied().chain([fork]).collect();
            it.timeline = timeline;
        }
        (it.condition, it.upstream) = (Condition::Primary, None);
        (it.sealed, it.streaming) = (false, false);
    }

    pub fn crash(&mut self) {
        let it = &mut self.service;
        if !matches!(it.condition, Condition::Stopped { .. } | Condition::Empty) {
            it.condition = Condition::Stopped { was_primary: it.condition == Condition::Primary };
        }
        (it.sealed, it.streaming, it.upstream, it.replicas) = (false, false, None, Vec::new());
    }

    pub fn stamp(&self) -> Value {
        json!(self.service.stamp)
    }

    pub fn edit_stamp(&mut self, edit: impl FnOnce(&mut Value)) {
        let mut stamp = self.stamp();
        edit(&mut stamp);
        self.service.stamp = Some(Arc::new(Stamp::decode(&stamp.to_string()).unwrap()));
    }

    pub fn status(&self) -> Status {
        self.engine.as_ref().expect("the agent has started").status()
    }

    pub fn activity(&self) -> Activity {
        self.status().activity
    }

    pub fn is_writable(&self) -> bool {
        self.service.condition == Condition::Primary
    }

    pub fn actions(&self) -> Vec<Action> {
        let action = |effect: &Effect| match effect {
            Effect::Act(_, action) => Some(action.clone()),
            _ => None,
        };
        self.effects.iter().filter_map(action).collect()
    }

    pub fn has_been(&self, activity: Activity) -> bool {
        self.effects.iter().any(|it| matches!(it, Effect::Changed(to) if *to == activity))
    }

    /// Asks as a peer would, and waits for the answer.
    pub fn ask(&mut self, question: Question) -> Answer {
        let seen = self.effects.len();
        self.give(Input::Asked(Id(0), question));
        let answer = |stage: &Self| {
            stage.effects[seen..].iter().find_map(|effect| match effect {
                Effect::Answer(_, answer) => Some(answer.clone()),
                _ => None,
            })
        };
        self.run_until(0.2, |stage| answer(stage).is_some());
        answer(self).unwrap()
    }

    pub fn give(&mut self, input: Input) {
        self.inputs.push_back(input);
    }

    /// Carries out what was held back, and holds nothing back any more.
    pub fn release(&mut self) {
        self.holds_back = |_| false;
        std::mem::take(&mut self.held).into_iter().for_each(|effect| self.perform(effect));
    }

    /// Answers the action that was last held back with a failure.
    pub fn fail_action(&mut self) {
        let Some(Effect::Act(id, _)) = self.held.pop() else { panic!("no action is held back") };
        self.give(Input::Acted(id, Err("it would not".into())));
    }

    pub fn is_released(&self) -> bool {
        self.lock.record.as_ref().is_some_and(|record| record.released)
    }

    pub fn run(&mut self, ttls: f64) {
        self.comes_to(ttls, |_| false);
    }

    #[track_caller]
    pub fn run_until(&mut self, ttls: f64, reached: impl Fn(&Self) -> bool) {
        assert!(self.comes_to(ttls, reached), "it did not happen");
    }

    /// Wakes the engine for whatever the test has changed, and runs it until `reached` holds or the
    /// time is up. Each input takes a millisecond.
    pub fn comes_to(&mut self, ttls: f64, reached: impl Fn(&Self) -> bool) -> bool {
        let end = self.now + Ttl::default().duration().mul_f64(ttls);
        self.inputs.extend([Input::ServiceChanged, Input::ClusterChanged, Input::LockChanged]);
        while self.now < end {
            let engine = self.engine.get_or_insert_with(|| {
                self.setup.inherited_lease = self.guard;
                Engine::new(self.now, self.setup.clone())
            });
            let input = self.inputs.pop_front().unwrap_or_else(|| {
                self.now = engine.next_deadline().clamp(self.now, end);
                Input::Tick
            });
            self.now = self.now + Duration::from_millis(1);
            for effect in engine.handle(self.now, input) {
                self.effects.push(effect.clone());
                match (self.holds_back)(&effect) {
                    true => self.held.push(effect),
                    false => self.perform(effect),
                }
            }
            if reached(self) {
                return true;
            }
        }
        false
    }

    fn entry(&self, end: Position) -> Entry {
        Entry::new(end, if end.0 > self.forked_at { !end.0 } else { end.0 })
    }

    pub fn perform(&mut self, effect: Effect) {
        let input = match effect {
            Effect::Lock(_)
            | Effect::Load { .. }
            | Effect::Write { .. }
            | Effect::Announce { .. }
                if !self.store_is_up =>
            {
                return;
            }
            Effect::Lock(request) => Input::Lock(request.id, self.call_lock(request.call)),
            Effect::Load { id, .. } => {
                let result = Ok(self.cluster.clone());
                Input::Loaded { id, result, wall_clock: Default::default() }
            }
            Effect::Write { id, value, expected, .. } => {
                let (name, mut result) = (value.name(), Err(WriteError::Refused));
                if self.cluster.version(name) == expected.as_ref() {
                    self.cluster.put(value);
                    result = Ok(self.cluster.version(name).unwrap().clone());
                }
                Input::Written(id, result)
            }
            Effect::Announce { id, member, .. } => {
                self.cluster.members.insert("a".into(), Ok(member));
                Input::Announced(id, Ok(()))
            }
            Effect::Probe(id) => {
                let mut report = self.service.clone();
                report.last_entry.take_if(|_| !self.setup.abilities.checksums);
                Input::Probed(id, report)
            }
            Effect::Act(id, action) => {
                self.act(action);
                Input::Acted(id, Ok(()))
            }
            Effect::Stamp(id, stamp) => {
                self.service.stamp = Some(stamp);
                Input::Stamped(id, Ok(()))
            }
            Effect::FindEntry(id, end) => {
                let is_there = end.position.0 > self.log_begins_at
                    && Some(end.position) <= self.service.position;
                Input::FoundEntry(id, is_there.then(|| self.entry(end.position)))
            }
            Effect::Ask { id, name, question, .. } => {
                let answer = self.peers.get(&name).map(|standing| match question {
                    Question::Failsafe { .. } => Answer::Promise,
                    Question::Holds(_) => Answer::Holds(self.peers_hold),
                    _ => Answer::Standing(standing.clone()),
                });
                Input::Answered(id, answer)
            }
            Effect::Guard(lease) => {
                self.guard = lease;
                Input::Guarded(lease)
            }
            Effect::Answer(..) | Effect::Finish(..) | Effect::Changed(_) => return,
        };
        self.give(input);
    }

    fn call_lock(&mut self, call: Call) -> Reply {
        let own = self.setup.holder.clone();
        let mut write = |expected, record: LeaseRecord| {
            if expected != self.lock.version {
                return Err(WriteError::Refused);
            }
            let last = self.lock.record.as_ref().and_then(|record| record.token).unwrap_or(TERM);
            let (version, token) = (new_version(), record.token.unwrap_or(Token(last.0 + 1)));
            let key = if record.released { LeaderKey::Absent } else { LeaderKey::Written };
            self.lock =
                Observation::new(Some(version.clone()), Some(record.with_token(token)), key);
            Ok(Grant::new(version, token))
        };
        match call {
            Call::Acquire { expected, record } => Reply::Acquired(write(expected, record)),
            Call::Renew { expected, record, .. } => {
                Reply::Renewed(write(Some(expected), record).map(|grant| grant.version))
            }
            Call::Release { expected, record } => {
                Reply::Released(write(Some(expected), record).map(drop))
            }
            Call::Observe => {
                if let Some(record) = self.lock.record.as_mut().filter(|it| it.holder != own) {
                    record.counter += u64::from(self.is_renewed);
                }
                Reply::Observed(Ok(self.lock.clone()))
            }
        }
    }

    fn act(&mut self, action: Action) {
        let it = &mut self.service;
        match action {
            Action::Bootstrap | Action::Clone { .. } | Action::Rewind { .. } => {
                it.condition = Condition::Stopped { was_primary: action == Action::Bootstrap };
                it.unused = action == Action::Bootstrap;
                it.identity = Some(if it.unused { "new" } else { "ours" }.into());
                (it.timeline, it.history, it.diverged) = (Timeline(2), [FORK].into(), false);
                self.forked_at = u64::MAX;
                self.log_ends_at(100);
            }
            Action::StartStandby { upstream } => {
                (it.condition, it.sealed) = (Condition::Standby, upstream.is_none());
                it.streaming = upstream.is_some();
                it.upstream = upstream.map(|source| source.conn_url);
            }
            Action::Follow { upstream } => {
                (it.upstream, it.streaming, it.sealed) = (Some(upstream.conn_url), true, false);
            }
            Action::Detach => (it.upstream, it.streaming, it.sealed) = (None, false, true),
            Action::StartPrimary { sync } => {
                (it.condition, it.sync) = (Condition::Primary, sync);
                (it.sealed, it.unused) = (false, false);
            }
            Action::Promote { sync, timeline } => {
                it.sync = sync;
                self.promote(timeline);
            }
            Action::SetSync(rule) => it.sync = rule,
            Action::Stop(mode) => {
                let sealed = self.is_writable() && mode == StopMode::Clean;
                self.crash();
                self.service.sealed = sealed;
            }
        }
    }
}

impl Drop for Stage {
    /// Shows what led to a failed assertion.
    fn drop(&mut self) {
        for effect in self.effects.iter().filter(|_| std::thread::panicking()).take(500) {
            match effect {
                Effect::Changed(activity) => eprintln!("{activity}"),
                Effect::Act(_, action) => eprintln!("  {action:?}"),
                _ => {}
            }
        }
    }
}
