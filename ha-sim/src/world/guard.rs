//! The guard: it outlives the agent, and stops the service when a deadline passes.

use std::collections::VecDeque;

use dcs_core::{Lease, Mono, Nonce};
use ha_engine::Input;

use super::clock::{MS, NEVER, nanos};
use super::service::Run;
use super::{Event, World};
use crate::Member;

pub struct Guard {
    nonce: Nonce,
    pub lease: Option<Lease>,
    /// What the agent has sent, and the guard has not read yet.
    requests: VecDeque<Option<Lease>>,
}

impl World {
    /// Finds or starts the guard for a new agent, and returns its nonce and lease.
    pub(super) fn attach_guard(&mut self, member: Member) -> (Nonce, Option<Lease>) {
        let fresh = Guard { nonce: Nonce(self.rng.u64(..)), lease: None, requests: [].into() };
        let guard = self.hosts[member].guard.get_or_insert(fresh);
        guard.requests.clear();
        (guard.nonce, guard.lease)
    }

    /// A guard exits when neither an agent nor a service is left.
    pub(super) fn retire_idle_guard(&mut self, member: Member) {
        let host = &mut self.hosts[member];
        if host.agent.is_none() && host.service.run == Run::Down {
            host.guard = None;
        }
    }

    pub(super) fn request_guard(&mut self, member: Member, lease: Option<Lease>) {
        if let Some(guard) = &mut self.hosts[member].guard {
            guard.requests.push_back(lease);
            let delay = self.hop() / 4;
            self.after(delay, Event::GuardTurn(member));
        }
    }

    pub(super) fn guard_turn(&mut self, member: Member) {
        let Some(guard) = &mut self.hosts[member].guard else { return };
        let Some(lease) = guard.requests.pop_front() else { return };
        if std::mem::replace(&mut guard.lease, lease).is_some() != lease.is_some() {
            let state = if lease.is_some() { "armed" } else { "disarmed" };
            self.detail(member, || format!("guard: {state}"));
        }
        self.set_guard_timer(member);
        self.tell(member, MS / 10, Input::Guarded(lease));
    }

    /// When the guard acts, or the kernel in place of a frozen one.
    fn guard_deadline(&self, member: Member) -> Option<(Lease, Mono)> {
        let host = &self.hosts[member];
        let lease = host.guard.as_ref()?.lease?;
        let frozen = host.conditions.guard_frozen;
        Some((lease, if frozen { lease.backstop_at() } else { lease.fence_at() }))
    }

    pub(super) fn set_guard_timer(&mut self, member: Member) {
        let due = self.guard_deadline(member).map(|(_, at)| self.hosts[member].clock.when(at));
        if let Some(at) = due.filter(|at| *at != NEVER) {
            self.queue.push(at.max(self.now), Event::GuardTimer(member));
        }
    }

    pub(super) fn guard_timer(&mut self, member: Member) {
        let now = self.local_time(member);
        let Some((lease, _)) = self.guard_deadline(member).filter(|(_, at)| *at <= now) else {
            return;
        };
        let host = &self.hosts[member];
        if host.service.run == Run::Down || host.conditions.vm_paused {
            return;
        }
        if host.conditions.guard_frozen {
            self.detail(member, || "guard: killed by the backstop".into());
            return self.kill_guard(member);
        }
        // A fence that has begun is not revoked by a later lease.
        let (process, most) = (host.service.process, nanos(lease.kill_at() - now));
        let delay = if self.rng.bool() { most } else { self.rng.u64(..=most) };
        self.detail(member, || "guard: fencing".into());
        self.after(delay, Event::Crash(member, process));
    }

    pub(super) fn guard_refuses_start(&self, member: Member) -> bool {
        let lease = self.hosts[member].guard.as_ref().and_then(|guard| guard.lease);
        lease.is_some_and(|lease| lease.fence_at() <= self.local_time(member))
    }

    /// A live agent starts a new guard with the same nonce and lease.
    pub(super) fn kill_guard(&mut self, member: Member) {
        if let Some(guard) = &mut self.hosts[member].guard {
            guard.requests.clear();
            self.crash_service(member);
            self.tell(member, MS, Input::GuardLost);
        }
    }
}
