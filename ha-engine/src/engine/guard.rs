//! Keeps the guard's deadline in step with the lease.

use dcs_core::machine::Backoff;
use dcs_core::{Lease, Mono};

use super::outbox::Outbox;
use crate::{Effect, timing};

/// What a role wants of the guard.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Arming {
    With(Lease),
    Off,
    /// It keeps the deadline that it has, if any: the service may be writing, with no new lease.
    Unchanged,
}

#[derive(Debug)]
pub(super) struct Guard {
    /// What it is to be armed with.
    wanted: Option<Lease>,
    /// Every required fencing layer could be used.
    pub usable: bool,
    /// What it was last told, unless that may have been lost.
    sent: Option<Option<Lease>>,
    armed: Option<Lease>,
    /// While one is outstanding, an earlier confirmation says nothing.
    disarms_sent: u32,
    unconfirmed_since: Option<Mono>,
    backoff: Backoff,
}

impl Guard {
    pub fn new(inherited: Option<Lease>) -> Self {
        Self {
            wanted: inherited,
            usable: true,
            sent: Some(inherited),
            armed: inherited,
            disarms_sent: 0,
            unconfirmed_since: None,
            backoff: Backoff::default(),
        }
    }

    pub fn lease(&self) -> Option<Lease> {
        self.wanted
    }

    /// Whether the service may be made to accept writes now.
    pub fn is_armed(&self, now: Mono) -> bool {
        self.wanted.is_some() && self.armed.is_some_and(|lease| now < lease.stop_at())
    }

    pub fn is_disarmed(&self) -> bool {
        self.sent == Some(None) && self.disarms_sent == 0
    }

    /// Whether it has been asked to arm for too long without saying that it has.
    pub fn is_unresponsive(&self, out: &mut Outbox) -> bool {
        self.unconfirmed_since
            .is_some_and(|since| out.due(since + out.ttl.percent(timing::GUARD_CONFIRMATION)))
    }

    pub fn confirmed(&mut self, lease: Option<Lease>) {
        self.backoff.reset();
        match lease {
            None => self.disarms_sent = self.disarms_sent.saturating_sub(1),
            Some(_) if self.disarms_sent > 0 || self.sent.flatten().is_none() => {}
            Some(_) => (self.armed, self.unconfirmed_since) = (lease, None),
        }
    }

    pub fn lost(&mut self, out: &Outbox) {
        (self.sent, self.armed, self.disarms_sent) = (None, None, 0);
        self.backoff.fail(out.now, out.ttl);
    }

    pub fn follow_up(&mut self, out: &mut Outbox, arming: Arming) {
        match arming {
            Arming::With(lease) => self.wanted = Some(lease),
            Arming::Off => self.wanted = None,
            Arming::Unchanged => {}
        }
        if self.sent == Some(self.wanted) {
            return;
        }
        self.unconfirmed_since = self.wanted.map(|_| self.unconfirmed_since.unwrap_or(out.now));
        if out.due(self.backoff.ready_at()) {
            if self.wanted.is_none() {
                self.armed = None;
                self.disarms_sent += 1;
            }
            self.sent = Some(self.wanted);
            out.push(Effect::Guard(self.wanted));
        }
    }
}
