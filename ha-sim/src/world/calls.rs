//! The way between an agent and the store, where calls, replies and wake-ups go astray.

use std::sync::Arc;

use dcs_core::machine::{Call, CallId, Reply};
use dcs_core::{StoreError, Ttl, Version, WriteError};
use ha_engine::records::{self, RecordValue};
use ha_engine::{Id, Input};
use jiff::Timestamp;

use super::clock::{MS, NEVER, Nanos, SECOND, nanos};
use super::{Event, Serial, World};
use crate::{Cue, Member, Members};

pub enum StoreCall {
    Lock(CallId, Call),
    Load(Id),
    Write(Id, RecordValue, Option<Version>),
    Announce(Id, Arc<records::Member>, Ttl),
}

impl StoreCall {
    pub fn is_write(&self) -> bool {
        !matches!(self, Self::Lock(_, Call::Observe) | Self::Load(_))
    }

    /// The answer of a store that is in trouble. It leaves open whether a write was applied.
    fn error(&self) -> Input {
        let error = StoreError::Unavailable(String::from("no quorum"));
        match *self {
            Self::Lock(id, ref call) => Input::Lock(id, lock_error(call, error)),
            Self::Load(id) => {
                Input::Loaded { id, result: Err(error), wall_clock: Timestamp::UNIX_EPOCH }
            }
            Self::Write(id, ..) => Input::Written(id, Err(error.into())),
            Self::Announce(id, ..) => Input::Announced(id, Err(error)),
        }
    }
}

fn lock_error(call: &Call, error: StoreError) -> Reply {
    match call {
        Call::Observe => Reply::Observed(Err(error)),
        Call::Acquire { .. } => Reply::Acquired(Err(error.into())),
        Call::Renew { .. } => Reply::Renewed(Err(error.into())),
        Call::Release { .. } => Reply::Released(Err(error.into())),
    }
}

#[derive(Clone, Copy)]
pub enum Watched {
    Lock,
    Cluster,
}

impl Watched {
    pub const BOTH: [Self; 2] = [Self::Lock, Self::Cluster];
}

#[derive(Default)]
pub struct Watch {
    /// The engine's number for it, if it is open.
    epoch: Option<u64>,
    pub silent: bool,
    /// A wake-up is on its way, and further ones merge with it.
    waking: bool,
}

/// What every wall clock shows at that time.
pub fn wall_clock(now: Nanos) -> Timestamp {
    let (seconds, nanos) = (1_800_000_000 + (now / SECOND) as i64, (now % SECOND) as i32);
    Timestamp::new(seconds, nanos).unwrap_or(Timestamp::MAX)
}

impl World {
    /// The time that a message to or from the store takes, unless it is lost.
    fn store_hop(&mut self, member: Member) -> Option<Nanos> {
        let c = &self.hosts[member].conditions;
        match c.store_delay {
            _ if c.store_cut || (c.store_lossy && self.rng.u8(..3) == 0) => None,
            0 => Some(self.hop()),
            percent => Some(self.rng.u64(MS..=self.ttl / 100 * u64::from(percent))),
        }
    }

    #[inline]
    pub(super) fn call(&mut self, member: Member, call: StoreCall) {
        let Some(agent) = self.hosts[member].agent.as_ref().map(|agent| agent.serial) else {
            return;
        };
        match call {
            StoreCall::Write(_, RecordValue::Sync(_), _) => self.cue(member, Cue::SyncRecordWrite),
            StoreCall::Write(_, RecordValue::Failsafe(_), _) => {
                self.cue(member, Cue::FailsafeRecordWrite)
            }
            _ => {}
        }
        let Some(mut delay) = self.store_hop(member) else { return };
        let c = self.hosts[member].conditions;
        if c.store_errors {
            self.tell(member, delay, call.error());
            if call.is_write() && self.rng.u8(..4) == 0 {
                let delay = self.rng.u64(..self.ttl / 4);
                self.after(delay, Event::Call(member, 0, call));
            }
        } else if call.is_write() {
            if c.late_writes && self.rng.bool() {
                delay = self.rng.u64(..2 * self.ttl);
            }
            self.after(delay, Event::Call(member, agent, call));
        } else if delay > 2 * MS {
            self.after(delay, Event::Call(member, agent, call));
        } else {
            // Most reads are served as they are sent, which saves an event and leaves them older.
            self.serve(member, agent, call);
        }
    }

    /// Applies a call, and sends the reply to the agent that made it.
    #[inline]
    pub(super) fn serve(&mut self, member: Member, agent: Serial, call: StoreCall) {
        let c = self.hosts[member].conditions;
        let slowed = self.ttl / 100 * u64::from(c.reply_delay);
        let delay = self.store_hop(member).filter(|_| !c.loses_replies).map(|hop| hop + slowed);
        let is_astray = c.wrong_store;
        self.swap_stores_if(is_astray);
        let reply = match call {
            StoreCall::Lock(id, call) => Input::Lock(id, self.serve_lock(member, call)),
            StoreCall::Load(id) => {
                let wall_clock = wall_clock(self.now + delay.unwrap_or(0));
                Input::Loaded { id, result: Ok(self.store.cluster.clone()), wall_clock }
            }
            StoreCall::Write(id, value, expected) => {
                Input::Written(id, self.serve_write(member, value, expected))
            }
            StoreCall::Announce(id, entry, ttl) => {
                let original = self.original(member);
                self.store.announce(self.now, (original, &self.hosts[member].name), entry, ttl);
                self.sweep_by(self.now + nanos(ttl.duration()));
                Input::Announced(id, Ok(()))
            }
        };
        self.swap_stores_if(is_astray);
        if matches!(reply, Input::Written(..)) {
            self.remove_twins_of_a_sole_member();
        }
        if matches!(reply, Input::Lock(_, Reply::Acquired(Ok(_)))) {
            self.sweep();
        }
        if let Some(delay) = delay {
            self.after(delay, Event::Input(member, agent, reply));
        }
        self.wake_watchers();
    }

    fn serve_lock(&mut self, member: Member, call: Call) -> Reply {
        let stale = self.hosts[member].conditions.stale_reads;
        let age = if stale { self.rng.u64(..self.ttl) } else { 0 };
        let reply = self.store.lock_call(self.now, self.now.saturating_sub(age), call);
        match &reply {
            Reply::Acquired(Ok(grant)) => {
                self.detail(member, || format!("store: acquired, token {}", grant.token));
                self.judge.note_grant(member);
            }
            Reply::Acquired(Err(_)) => self.detail(member, || "store: acquire refused".into()),
            Reply::Renewed(Err(_)) => self.detail(member, || "store: renewal refused".into()),
            Reply::Released(Ok(())) => self.detail(member, || "store: released".into()),
            _ => {}
        }
        reply
    }

    fn serve_write(
        &mut self,
        member: Member,
        value: RecordValue,
        expected: Option<Version>,
    ) -> Result<Version, WriteError> {
        if self.store.cluster.version(value.name()) != expected.as_ref() {
            self.detail(member, || format!("store: write of {} refused", value.name()));
            return Err(WriteError::Refused);
        }
        if let RecordValue::Sync(record) = &value {
            self.judge_sync_record(record);
            // Agents that were held back may start, now that the store knows the cluster again.
            if self.judge.store_was_lost {
                self.after(0, Event::StoreRewritten);
            }
        }
        if !matches!(value, RecordValue::Status(_) | RecordValue::History(_)) {
            self.detail(member, || format!("store: {} = {}", value.name(), value.encode()));
        }
        Ok(self.store.put(value))
    }

    fn sweep_by(&mut self, at: Nanos) {
        if at < self.sweep_at {
            self.sweep_at = at;
            self.queue.push(at, Event::Sweep);
        }
    }

    pub(super) fn sweep(&mut self) {
        let mut mortal = Members::default();
        self.members()
            .filter(|m| !self.hosts[*m].conditions.keys_linger)
            .for_each(|m| mortal.add(m));
        let next = self.store.sweep(self.now, mortal).min(self.other_store.sweep(self.now, mortal));
        if self.sweep_at <= self.now {
            self.sweep_at = NEVER;
        }
        self.sweep_by(next);
        self.wake_watchers();
    }

    #[inline]
    pub(super) fn wake_watchers(&mut self) {
        for watched in Watched::BOTH {
            let stores = [&mut self.store, &mut self.other_store];
            if stores
                .map(|it| std::mem::take(&mut it.unannounced[watched as usize]))
                .contains(&true)
            {
                self.members().for_each(|member| self.notify(member, watched));
            }
        }
    }

    pub(super) fn notify(&mut self, member: Member, watched: Watched) {
        let host = &self.hosts[member];
        let Some(agent) = &host.agent else { return };
        let (watch, serial) = (&agent.watches[watched as usize], agent.serial);
        let deaf = watch.silent || host.conditions.loses_replies || host.conditions.store_errors;
        if watch.epoch.is_none() || watch.waking || deaf {
            return;
        }
        if let (Some(delay), Some(agent)) = (self.store_hop(member), &mut self.hosts[member].agent)
        {
            agent.watches[watched as usize].waking = true;
            self.after(delay, Event::Wake(member, serial, watched));
        }
    }

    pub(super) fn wake(&mut self, member: Member, watched: Watched) {
        let Some(agent) = &mut self.hosts[member].agent else { return };
        agent.watches[watched as usize].waking = false;
        match watched {
            Watched::Lock => self.feed(member, Input::LockChanged),
            Watched::Cluster => self.feed(member, Input::ClusterChanged),
        }
    }

    /// Opens and closes watches as the engine wants them.
    #[inline]
    pub(super) fn open_watches(&mut self, member: Member) {
        for watched in Watched::BOTH {
            let Some(agent) = &mut self.hosts[member].agent else { return };
            let epoch = match watched {
                Watched::Lock => agent.engine.lock_watch(),
                Watched::Cluster => Some(agent.engine.cluster_watch()),
            };
            let watch = &mut agent.watches[watched as usize];
            if watch.epoch != epoch {
                (watch.epoch, watch.silent) = (epoch, false);
                self.notify(member, watched);
            }
        }
    }
}
