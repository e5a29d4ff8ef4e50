//! The effects of one step, and the time of the next.

use std::time::Duration;

use dcs_core::{Mono, Ttl};

use crate::{Effect, Id};

#[derive(Debug)]
pub(super) struct Outbox {
    pub now: Mono,
    pub ttl: Ttl,
    effects: Vec<Effect>,
    wake_at: Mono,
    last_id: Id,
}

impl Outbox {
    pub fn new(now: Mono) -> Self {
        Self { now, ttl: Ttl::default(), effects: Vec::new(), wake_at: now, last_id: Id(0) }
    }

    pub fn begin(&mut self, now: Mono) {
        self.now = self.now.max(now);
        self.wake_at = Mono::NEVER;
    }

    pub fn push(&mut self, effect: Effect) {
        self.effects.push(effect);
    }

    /// What this step has asked for so far.
    pub fn effects(&self) -> &[Effect] {
        &self.effects
    }

    pub fn take(&mut self) -> Vec<Effect> {
        std::mem::take(&mut self.effects)
    }

    /// A new id. Ids rise, so they also tell which of two requests was made first.
    pub fn id(&mut self) -> Id {
        self.last_id.0 += 1;
        self.last_id
    }

    /// A point in the order of requests: whatever has a greater id was asked for afterwards.
    pub fn mark(&self) -> Id {
        self.last_id
    }

    /// When to give up on a call that is made now.
    pub fn call_deadline(&mut self) -> Mono {
        let deadline = self.now + self.ttl.call_timeout();
        self.wake_by(deadline);
        deadline
    }

    /// Whether `time` has come. If not, there will be a step when it does.
    pub fn due(&mut self, time: Mono) -> bool {
        if time > self.now {
            self.wake_by(time);
        }
        time <= self.now
    }

    pub fn wake_by(&mut self, time: Mono) {
        self.wake_at = self.wake_at.min(time);
    }

    pub fn wake_at(&self) -> Mono {
        self.wake_at
    }

    /// How often to look for something awaited `since`: eagerly at first, then less and less.
    pub fn pace(&self, since: Mono, last_look: Mono) -> Duration {
        ((last_look - since) / 4).clamp(Duration::from_millis(3), self.ttl.renew_interval())
    }
}
