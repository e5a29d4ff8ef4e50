//! The state machine of one member.
//!
//! An input only updates what the engine knows. Then the member's [`Role`] looks at all of it and
//! asks for whatever is missing, so the order in which answers arrive decides nothing.

mod adoption;
mod announce;
mod candidate;
mod claims;
mod comparison;
mod failsafe;
mod floors;
mod guard;
mod handover;
mod health;
mod housekeeping;
mod invariants;
mod leader;
mod ledger;
mod memory;
mod namesake;
mod orders;
mod outbox;
mod peers;
mod promises;
mod promotion;
mod provenance;
mod questions;
mod race;
mod replication;
mod resign;
mod restart;
mod service;
mod stamping;
mod standby;
mod standing;
mod succession;
mod upstream;
mod votes;

use std::sync::Arc;

use dcs_core::machine::{Intent, LockMachine, LockState};
use dcs_core::{Lease, Mono, Nonce, RecordName, Ttl};

use crate::eligibility::Reason;
use crate::stamp::Memory;
use crate::{
    Abilities, Action, Activity, Config, Effect, Input, Name, Settings, Setup, Status, SyncMode,
    Tags, timing,
};

/// Every decision of one member: `(now, input) -> effects`.
#[derive(Debug)]
pub struct Engine {
    role: Role,
    member: MemberContext,
}

/// Where the member stands towards the lead. Each state owns what only it needs.
#[derive(Debug)]
enum Role {
    Standby(Box<standby::Standby>),
    /// It has the lock, and is not yet a primary.
    Candidate(Box<candidate::Candidate>),
    Leader(Box<leader::Leader>),
    /// It may still be accepting writes, and must stop before it lets go.
    Resigning(resign::Resigning),
}

/// What one look by a role comes to.
enum Turn {
    Stay(Activity, Wants),
    /// The new role has its say in the same step, and nothing that the old one wanted counts.
    Become(Role),
    /// Nothing here can accept writes: the term ends on the spot, and the member is a standby.
    Release,
}

/// What a role wants of the lock and of the guard.
#[derive(Clone, Copy, Debug)]
struct Wants {
    lock: Intent,
    guard: guard::Arming,
}

/// What every role works with.
#[derive(Debug)]
struct MemberContext {
    name: Name,
    nonce: Nonce,
    api_url: Arc<str>,
    conn_url: Arc<str>,
    tags: Tags,
    abilities: Abilities,
    may_bootstrap: bool,
    config: Arc<Config>,
    /// `config` came from the store.
    config_is_stored: bool,
    /// The config's settings, as far as the service can follow them.
    settings: Settings,

    activity: Activity,
    out: outbox::Outbox,
    lock: LockMachine,
    ledger: ledger::Ledger,
    service: service::Service,
    stamping: stamping::Stamping,
    provenance: provenance::Provenance,
    comparison: comparison::Comparison,
    /// The latest records that this agent has read for its data's cluster.
    seen: Option<Memory>,
    namesake: namesake::Namesake,
    peers: peers::Peers,
    guard: guard::Guard,
    succession: succession::Succession,
    questions: Vec<questions::Waiting>,
    votes: votes::Votes,
    promises: promises::Promises,
    orders: orders::Orders,
    announcer: announce::Announcer,
    abstain_until: Mono,
    refused_request: Option<Reason>,
}

impl Engine {
    /// An engine that knows nothing yet. Give it an [`Input::Tick`] to start it.
    pub fn new(now: Mono, setup: Setup) -> Self {
        let config = Arc::new(setup.config);
        let mut member = MemberContext {
            name: setup.holder.name.clone(),
            nonce: setup.holder.nonce,
            stamping: stamping::Stamping::new(setup.holder.name.clone(), setup.seed),
            provenance: provenance::Provenance::new(now),
            comparison: comparison::Comparison::default(),
            seen: None,
            namesake: namesake::Namesake::new(setup.inherited_lease.is_some()),
            api_url: setup.api_url,
            conn_url: setup.conn_url,
            tags: setup.tags,
            abilities: setup.abilities,
            may_bootstrap: setup.may_bootstrap,
            config: config.clone(),
            config_is_stored: false,
            settings: Settings::default(),
            activity: Activity::Starting,
            out: outbox::Outbox::new(now),
            lock: LockMachine::new(setup.holder, config.settings().ttl),
            ledger: ledger::Ledger::default(),
            service: service::Service::new(setup.inherited_lease.is_some()),
            peers: peers::Peers::default(),
            guard: guard::Guard::new(setup.inherited_lease),
            succession: succession::Succession::default(),
            questions: Vec::new(),
            votes: votes::Votes::default(),
            promises: promises::Promises::new(now),
            orders: orders::Orders::default(),
            announcer: announce::Announcer::default(),
            abstain_until: Mono::ZERO,
            refused_request: None,
        };
        member.configure(config);
        Self { role: Role::Standby(Box::default()), member }
    }

    /// Takes in one event, and returns what to do about it, in order.
    ///
    /// # Panics
    /// If the step has broken one of the engine's own invariants, which no input should be able to
    /// cause. None of its effects are then carried out, and the guard stops a primary.
    pub fn handle(&mut self, now: Mono, input: Input) -> Vec<Effect> {
        if now > self.next_deadline() + self.member.out.ttl.percent(timing::AGENT_STALL) {
            self.member.service.agent_stalled(now);
            self.member.comparison.distrust();
        }
        self.member.out.begin(now);
        self.absorb(input);
        let wants = self.decide();
        self.member.follow_up(&self.role, wants);
        self.assert_invariants(wants);
        self.member.out.take()
    }

    /// When it needs an [`Input::Tick`], if nothing happens before.
    pub fn next_deadline(&self) -> Mono {
        self.member.out.wake_at()
    }

    /// Which watch on the lock the driver should have open, if any. A new number asks for a new one.
    pub fn lock_watch(&self) -> Option<u64> {
        self.member.lock.watch_epoch()
    }

    /// The same for the watch on the records and members, which is always wanted.
    pub fn cluster_watch(&self) -> u64 {
        self.member.ledger.watch_epoch()
    }

    /// What it is doing.
    pub fn activity(&self) -> &Activity {
        &self.member.activity
    }

    /// Everything that it knows, as of the last input.
    pub fn status(&self) -> Status {
        let (member, now) = (&self.member, self.member.out.now);
        let promisee = member.promises.promisee(now);
        let lease = self.role.lease();
        Status {
            activity: member.activity.clone(),
            member: Arc::new(member.describe(&self.role)),
            standing: member.standing(&self.role),
            report: member.service.last_report().cloned(),
            lease,
            offered: matches!(&self.role, Role::Leader(leader) if leader.is_offered()),
            announces: member.announces(),
            token: member.lock.tenure(now).map(|tenure| tenure.token),
            leader: match member.lock.state(now) {
                LockState::Mine(_) => Some(member.name.clone()),
                LockState::Held { name, .. } => Some(name.clone()),
                _ if lease.is_some() => Some(member.name.clone()),
                _ => promisee.cloned(),
            },
            leader_token: match member.lock.state(now) {
                LockState::Held { token, .. } => token,
                _ => None,
            },
            failsafe_active: member.activity == Activity::Failsafe || promisee.is_some(),
            config: member.config.clone(),
            cluster: member.ledger.cluster().cloned(),
            store_seen_at: member.lock.last_contact().max(member.ledger.last_contact()),
            store_error: member.lock.error().or(member.ledger.error()).cloned(),
            peers: member.peers.addresses(),
            refused_request: member.refused_request.clone(),
        }
    }

    fn absorb(&mut self, input: Input) {
        let member = &mut self.member;
        let now = member.out.now;
        match input {
            Input::Tick => {}
            Input::Lock(id, reply) => member.lock.handle(now, id, reply),
            Input::LockChanged => member.lock.wake(),
            Input::ClusterChanged => member.ledger.wake(),
            Input::Loaded { id, result, wall_clock } => {
                if member.ledger.loaded(&member.out, id, result, wall_clock) {
                    member.take_in_cluster();
                }
            }
            Input::Written(id, result) => member.ledger.written(&member.out, id, result),
            Input::Announced(id, result) => {
                member.announcer.announced(&member.out, id, result.is_ok())
            }
            Input::ServiceChanged => member.service.probe_by(now),
            Input::Probed(id, report) => member.probed(id, report),
            Input::Acted(id, result) => member.service.acted(&member.out, id, result),
            Input::Stamped(id, result) => {
                member.stamping.stamped(&member.out, id, result);
                // Reports take from the stamp what the service lacks.
                let completes = |it: &crate::Stamp| it.course.is_some() || it.identity.is_some();
                if member.stamping.stamp().is_some_and(completes) {
                    member.service.probe_by(now);
                }
            }
            Input::FoundEntry(id, entry) => member.comparison.found(id, entry),
            Input::Answered(id, answer) => {
                member.namesake_answered(&self.role, id, answer.as_ref());
                if let Role::Standby(standby) = &mut self.role {
                    standby.proving.answered(member, id, answer.as_ref());
                }
                member.peers.answered(id, answer);
            }
            Input::Asked(id, question) => member.asked(&self.role, id, question),
            Input::Guarded(lease) => member.guard.confirmed(lease),
            Input::GuardLost => member.guard.lost(&member.out),
            Input::FencingUsable(usable) => member.guard.usable = usable,
            Input::Retagged(tags) => member.tags = tags,
            Input::Command(id, command) => member.commanded(&self.role, id, command),
        }
        member.peers.expire(now);
        member.succession.observe(member.lock.last_seen(), member.ledger.claim());
        member.service.is_being_stamped = member.stamping.is_writing();
        member.check_name(&self.role);
        member.review_data(&self.role);
        member.finish_restart();
    }

    fn decide(&mut self) -> Wants {
        // Each change of role leads to one that waits for something, so this ends in a few turns.
        loop {
            let member = &mut self.member;
            let turn = match &mut self.role {
                Role::Standby(standby) => standby.step(member),
                Role::Candidate(candidate) => candidate.step(member),
                Role::Leader(leader) => leader.step(member),
                Role::Resigning(resigning) => resigning.step(member),
            };
            match turn {
                Turn::Become(role) => self.role = role,
                Turn::Release => {
                    member.lock.set_intent(Intent::Release);
                    self.role = Role::Standby(Box::default());
                }
                Turn::Stay(activity, wants) => {
                    member.tell(activity);
                    return wants;
                }
            }
        }
    }
}

impl Role {
    fn can_vote(&self) -> bool {
        matches!(self, Self::Standby(_) | Self::Resigning(_))
    }

    fn lease(&self) -> Option<Lease> {
        match self {
            Self::Leader(leader) => leader.lease(),
            _ => None,
        }
    }
}

impl MemberContext {
    fn now(&self) -> Mono {
        self.out.now
    }

    /// Its own `ttl` or the lock holder's, which may go by other settings.
    fn longest_ttl(&self) -> Ttl {
        let record = self.lock.last_seen().and_then(|seen| seen.record.as_ref());
        record.map_or(self.out.ttl, |record| record.ttl.max(self.out.ttl))
    }

    fn tell(&mut self, activity: Activity) {
        if activity != self.activity {
            self.out.push(Effect::Changed(activity.clone()));
            self.activity = activity;
        }
    }

    fn configure(&mut self, config: Arc<Config>) {
        self.settings = config.settings().clone();
        if !self.abilities.synchronous {
            self.settings.synchronous_mode = SyncMode::Off;
        }
        self.lock.set_ttl(self.settings.ttl);
        self.out.ttl = self.settings.ttl;
        self.config = config;
    }

    fn take_in_cluster(&mut self) {
        let Some(cluster) = self.ledger.cluster().cloned() else { return };
        if let Some(Ok(config)) = cluster.config.as_ref().map(|stored| &stored.value) {
            self.config_is_stored = true;
            if !Arc::ptr_eq(config, &self.config) {
                self.configure(config.clone());
            }
        }
        let keeps_all = self.is_store_behind();
        if self.peers.update(&self.out, &self.name, &cluster, keeps_all) && self.service.may_write()
        {
            // A standby came, went or changed its tags: commits may have to wait for others.
            self.service.probe_by(self.now());
        }
    }

    /// Why this member may not race, or change its data, on the records as they are.
    fn store_obstacle(&self) -> Option<&dcs_core::StoreError> {
        match self.ledger.cluster() {
            None => self.ledger.error(),
            Some(cluster) => cluster.fault(RecordName::Config).filter(|_| !self.config_is_stored),
        }
    }

    /// Sends what the role's decisions and the passing of time call for.
    fn follow_up(&mut self, role: &Role, wants: Wants) {
        let now = self.now();
        self.guard.follow_up(&mut self.out, wants.guard);
        self.lock.set_intent(wants.lock);
        if let Some(request) = self.lock.poll(now) {
            self.out.push(Effect::Lock(request));
        }
        self.out.wake_by(self.lock.next_deadline(now));
        self.answer_questions(role);
        self.announce(role);
        self.finish_shutdown(role);
        let is_being_made = self.service.action().is_some_and(Action::makes_data);
        let is_ours = self.service.last_report().is_some_and(|report| self.is_our_data(report));
        if is_ours && !is_being_made && self.namesake.is_own() {
            self.stamping.follow_up(&mut self.out);
        }
        self.comparison.follow_up();
        self.ledger.follow_up(&mut self.out);
        self.service.follow_up(&mut self.out, &self.settings);
        self.peers.follow_up(&mut self.out);
    }
}
