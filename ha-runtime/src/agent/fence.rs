//! Hands each lease to the guard, in order, and runs the watchdog device with it.

use std::collections::VecDeque;

use dcs_core::{Lease, Mono, Ttl, clock};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use ha_engine::Input;
use tokio::sync::broadcast::{self, error::RecvError};

use super::journal::Complaint;
use super::tasks::or_never;
use crate::api::FencingLayers;
use crate::guard::{Event, Guard, GuardError};
use crate::watchdog::Watchdog;

/// A request to the guard, and how it went.
type Answer = (Option<Lease>, Result<(), GuardError>);

pub(super) struct Fence {
    guard: Option<Guard>,
    events: Option<broadcast::Receiver<Event>>,
    watchdog: Watchdog,
    queued: VecDeque<Option<Lease>>,
    call: Option<BoxFuture<'static, Answer>>,
    /// The lease that the guard has confirmed, and that the watchdog is fed under.
    pub armed: Option<Lease>,
    /// What the engine was last told.
    usable: bool,
    guard_trouble: Complaint,
    watchdog_trouble: Complaint,
    /// How often the guard has had to stop the service.
    pub fences: u64,
}

impl Fence {
    pub fn new(guard: Option<Guard>, watchdog: Watchdog) -> Self {
        Self {
            events: guard.as_ref().map(Guard::events),
            guard,
            watchdog,
            queued: VecDeque::new(),
            call: None,
            armed: None,
            usable: true,
            guard_trouble: Complaint::default(),
            watchdog_trouble: Complaint::default(),
            fences: 0,
        }
    }

    /// Arms the guard with `lease`, or disarms it, after every earlier request.
    pub fn request(&mut self, lease: Option<Lease>) {
        self.queued.push_back(lease);
    }

    /// Waits for the guard's next answer or event. Cancel-safe.
    pub async fn next(&mut self) -> Input {
        if self.call.is_none() {
            self.call =
                self.queued.pop_front().map(|lease| tell(self.guard.clone(), lease).boxed());
        }
        let event = self.events.as_mut().map(broadcast::Receiver::recv);
        tokio::select! {
            (lease, result) = or_never(self.call.as_mut()) => {
                self.call = None;
                self.answered(lease, result)
            }
            event = or_never(event) => self.heard(event),
        }
    }

    /// Feeds the watchdog, and returns what the engine must be told of fencing, if anything.
    pub fn attend(&mut self, now: Mono, ttl: Ttl) -> Option<Input> {
        if self.armed.is_some_and(|lease| self.watchdog.feed(lease, now).is_err()) {
            self.armed = None;
            return Some(self.lost());
        }
        let device = self.watchdog.check(ttl);
        self.watchdog_trouble.note("this member cannot lead", device.as_ref().err());
        // A guard that has died is usually replaced at once, so only a failed request counts.
        let guard_is_gone = self.guard_trouble.stands() && !self.layers().guard;
        let usable = device.is_ok() && !guard_is_gone;
        (std::mem::replace(&mut self.usable, usable) != usable)
            .then_some(Input::FencingUsable(usable))
    }

    pub fn next_feed(&self) -> Mono {
        self.armed.and(self.watchdog.next_feed()).unwrap_or(Mono::NEVER)
    }

    pub fn layers(&self) -> FencingLayers {
        let layers = self.guard.as_ref().map(Guard::layers).unwrap_or_default();
        FencingLayers {
            armed: self.armed.is_some(),
            guard: layers.guard,
            backstop: layers.backstop,
            watchdog: self.watchdog.is_active(),
            systemd: false,
        }
    }

    /// Lets the guard hear what is still queued.
    pub async fn drain(&mut self) {
        while self.call.is_some() || !self.queued.is_empty() {
            self.next().await;
        }
    }

    pub fn close_watchdog(&mut self) {
        self.armed = None;
        self.watchdog.close();
    }

    fn answered(&mut self, lease: Option<Lease>, result: Result<(), GuardError>) -> Input {
        self.guard_trouble.note("the guard did not confirm a request", result.as_ref().err());
        if lease.is_none() {
            self.close_watchdog();
        }
        if result.is_err() {
            return self.lost();
        }
        self.armed = lease.filter(|lease| self.watchdog.feed(*lease, clock::now()).is_ok());
        if self.armed == lease { Input::Guarded(lease) } else { self.lost() }
    }

    /// The engine starts afresh and asks again, so an older disarm must not follow its next arm's
    /// confirmation.
    fn lost(&mut self) -> Input {
        self.queued.clear();
        Input::GuardLost
    }

    fn heard(&mut self, event: Result<Event, RecvError>) -> Input {
        match event {
            Ok(Event::Fenced) => {
                self.fences += 1;
                tracing::warn!("the lease ran out, and the guard is stopping the service");
                Input::ServiceChanged
            }
            Ok(Event::Exited(exit)) => {
                tracing::debug!(%exit, "the service is gone");
                Input::ServiceChanged
            }
            Ok(Event::GuardDied) | Err(RecvError::Lagged(_)) => self.lost(),
            Err(RecvError::Closed) => {
                self.events = None;
                self.lost()
            }
        }
    }
}

async fn tell(guard: Option<Guard>, lease: Option<Lease>) -> Answer {
    let result = match (guard, lease) {
        (Some(guard), Some(lease)) => guard.arm(lease).await,
        (Some(guard), None) => guard.disarm().await,
        (None, _) => Ok(()),
    };
    (lease, result)
}
