//! `ha-engine` in a plain synchronous loop: no async runtime, no threads, and a clock of our own.
//!
//! One member finds its service stopped, elects itself and promotes it. The service then crashes
//! and is restarted, and at last the store stops answering, so the member demotes in time.

mod store;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dcs_core::{Holder, Mono, Nonce};
use ha_engine::{
    Abilities, Action, Condition, Effect, Engine, Input, Position, Report, Settings, Setup, Stamp,
};

use store::Store;

fn main() {
    let holder = Holder::new("solo", Nonce(1));
    // A real driver draws the nonce and the seed at random.
    let mut setup =
        Setup::new(holder, "http://solo/patroni", "log://solo", Abilities::NONE.durable(), 1);
    let mut settings = Settings::default();
    settings.failsafe_mode = false;
    setup.config = settings.into();
    let mut member = Member {
        engine: Engine::new(Mono::ZERO, setup),
        now: Mono::ZERO,
        store: Some(Store::default()),
        service: Condition::Stopped { was_primary: false },
        stamp: None,
    };
    member.run_for(Duration::from_secs(5));

    member.say("(the service crashes)");
    member.service = Condition::Stopped { was_primary: true };
    member.feed(Input::ServiceChanged);
    member.run_for(Duration::from_secs(5));

    member.say("(the store stops answering)");
    member.store = None;
    member.run_for(Duration::from_secs(10));
}

struct Member {
    engine: Engine,
    now: Mono,
    store: Option<Store>,
    service: Condition,
    /// What a real driver stores with the data.
    stamp: Option<Arc<Stamp>>,
}

impl Member {
    /// The whole driver: sleep until the engine's next deadline, and tell it that time has passed.
    fn run_for(&mut self, span: Duration) {
        let end = self.now + span;
        while self.engine.next_deadline() <= end {
            self.now = self.now.max(self.engine.next_deadline());
            self.feed(Input::Tick);
        }
        self.now = end;
    }

    fn feed(&mut self, input: Input) {
        let mut inputs = VecDeque::from([input]);
        while let Some(input) = inputs.pop_front() {
            for effect in self.engine.handle(self.now, input) {
                inputs.extend(self.carry_out(effect));
            }
        }
    }

    /// Everything here is instant. A real driver must not let a slow action hold up the loop.
    fn carry_out(&mut self, effect: Effect) -> Option<Input> {
        match effect {
            Effect::Changed(activity) => {
                self.say(activity);
                None
            }
            Effect::Probe(id) => {
                let mut report = Report::new(self.service.clone());
                (report.position, report.stamp) = (Some(Position(0)), self.stamp.clone());
                report.sealed = self.service == Condition::Standby;
                Some(Input::Probed(id, report))
            }
            Effect::Stamp(id, stamp) => {
                self.stamp = Some(stamp);
                Some(Input::Stamped(id, Ok(())))
            }
            Effect::Act(id, action) => {
                self.service = match action {
                    Action::Promote { .. } | Action::StartPrimary { .. } => Condition::Primary,
                    Action::Stop(_) => Condition::Stopped { was_primary: true },
                    _ => Condition::Standby,
                };
                Some(Input::Acted(id, Ok(())))
            }
            // This service lives and dies with its agent, so it needs no guard.
            Effect::Guard(lease) => Some(Input::Guarded(lease)),
            // A store that is down answers nothing: the engine keeps its own deadlines.
            other => self.store.as_mut()?.serve(other),
        }
    }

    fn say(&self, what: impl std::fmt::Display) {
        println!("{:5.1} s  {what}", (self.now - Mono::ZERO).as_secs_f64());
    }
}
