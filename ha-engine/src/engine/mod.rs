//! The state machine of one member.

use dcs_core::Mono;

use crate::{Activity, Effect, Input, Setup, Status};

/// Every decision of one member: `(now, input) -> effects`.
#[derive(Debug)]
pub struct Engine;

#[allow(unused_variables)]
impl Engine {
    /// An engine that knows nothing yet. Give it an [`Input::Tick`] to start it.
    pub fn new(now: Mono, setup: Setup) -> Self {
        Self
    }
    /// Takes in one event, and returns what to do about it, in order.
    pub fn handle(&mut self, now: Mono, input: Input) -> Vec<Effect> {
        Vec::new()
    }
    /// When it needs an [`Input::Tick`], if nothing happens before.
    pub fn next_deadline(&self) -> Mono {
        Mono::NEVER
    }
    /// Which watch on the lock the driver should have open, if any. A new number asks for a new one.
    pub fn lock_watch(&self) -> Option<u64> {
        None
    }
    /// The same for the watch on the records and members, which is always wanted.
    pub fn cluster_watch(&self) -> u64 {
        0
    }
    /// What it is doing.
    pub fn activity(&self) -> &Activity {
        &Activity::Starting
    }
    /// Everything that it knows, as of the last input.
    pub fn status(&self) -> Status {
        unimplemented!()
    }
}
