//! A cluster under a script's control.

use std::time::Duration;

use ha_engine::records::Cluster;
use ha_engine::{Activity, CommandError, Status, SyncRule};

use crate::world::World;
use crate::world::clock::nanos;
use crate::{
    A, Blueprint, Cue, Deed, Failure, Fault, Member, Members, Operation, Step, Tally, Target,
    Timeline, Violation,
};

/// A simulated cluster that a script drives step by step. The judge watches throughout.
///
/// Times are given in `ttl`s of the blueprint. A method that takes a member panics if the cluster
/// has no such member.
pub struct Sim {
    world: World,
}

impl Sim {
    /// Members without data, all starting at once.
    ///
    /// # Panics
    /// If the blueprint has no members, or more than [`Member::LIMIT`].
    pub fn new(blueprint: Blueprint, seed: u64) -> Self {
        let mut world = scripted(blueprint, seed);
        world.members().for_each(|member| world.start_agent(member));
        Self { world }
    }

    /// A cluster at rest, in which [`A`] leads and the others stream.
    pub fn formed(blueprint: Blueprint) -> Result<Self, Failure> {
        Self::formed_with_seed(blueprint, 0)
    }

    /// The same, with other delays and tosses of the coin.
    pub fn formed_with_seed(blueprint: Blueprint, seed: u64) -> Result<Self, Failure> {
        let mut sim = Self { world: scripted(blueprint, seed) };
        sim.world.start_agent(A);
        sim.run_until("a first primary", 3.0, |sim| sim.primary() == Some(A))?;
        sim.world.members().skip(1).for_each(|member| sim.world.start_agent(member));
        sim.run_for(2.0)?;
        sim.world.await_rest(sim.after(3.0));
        sim.verdict().map(|()| sim)
    }

    /// Starts a fault.
    pub fn inject(&mut self, members: impl Into<Members>, fault: Fault) {
        self.world.inject(members.into(), fault, false);
    }

    /// Starts a fault on the next member to reach `cue`, within 40 ms of that.
    pub fn inject_on_cue(&mut self, cue: Cue, fault: Fault) {
        let deed = Deed::Inject { target: Target::Cued, fault, lasts: Some(Duration::MAX) };
        self.world.schedule(Step { at: self.now(), cue: Some(cue), deed });
    }

    /// Ends a fault.
    pub fn heal(&mut self, members: impl Into<Members>, fault: Fault) {
        self.world.heal(members.into(), Some(fault));
    }

    /// Acts as an operator, and returns whether the operation applied.
    pub fn operate(&mut self, operation: Operation) -> bool {
        self.world.operate(operation)
    }

    /// Lets time pass.
    pub fn run_for(&mut self, ttls: f64) -> Result<(), Failure> {
        self.world.run_until(self.after(ttls));
        self.world.flow();
        self.verdict()
    }

    /// Runs until `reached` holds, which it must within `ttls`. It is asked after every step.
    pub fn run_until(
        &mut self,
        what: &str,
        ttls: f64,
        reached: impl FnMut(&Self) -> bool,
    ) -> Result<(), Failure> {
        if !self.watch(ttls, reached) {
            self.world.fail(Violation::TimedOut(what.into()));
        }
        self.verdict()
    }

    /// Lets time pass, and requires `holds` after every step.
    pub fn run_while(
        &mut self,
        what: &str,
        ttls: f64,
        mut holds: impl FnMut(&Self) -> bool,
    ) -> Result<(), Failure> {
        if self.watch(ttls, |sim| !holds(sim)) {
            self.world.fail(Violation::Interrupted(what.into()));
        }
        self.verdict()
    }

    /// Heals every fault, repairs `config`, resumes the cluster and withdraws any request. Then
    /// requires what a random run does: a primary within 3 x `ttl` if a member is eligible, and
    /// everyone streaming.
    pub fn settle(&mut self) -> Result<(), Failure> {
        self.world.settle(0);
        self.verdict()
    }

    fn watch(&mut self, ttls: f64, mut reached: impl FnMut(&Self) -> bool) -> bool {
        let (end, mut running) = (self.after(ttls), true);
        while !reached(self) {
            if !running {
                return false;
            }
            running = self.world.step(end);
            self.world.flow();
        }
        true
    }

    fn after(&self, ttls: f64) -> u64 {
        self.world.now + nanos(self.ttl().mul_f64(ttls))
    }

    fn verdict(&self) -> Result<(), Failure> {
        self.world.violation.clone().map_or(Ok(()), |violation| {
            Err(Failure { violation, at: self.now(), timeline: self.timeline().clone() })
        })
    }

    /// The time since the start.
    pub fn now(&self) -> Duration {
        Duration::from_nanos(self.world.now)
    }

    /// The blueprint's `ttl`.
    pub fn ttl(&self) -> Duration {
        self.world.blueprint.settings.ttl.duration()
    }

    /// The member whose service accepts writes, if exactly one does.
    pub fn primary(&self) -> Option<Member> {
        let writers = self.world.judge.writers;
        writers.iter().next().filter(|_| writers.len() == 1)
    }

    /// Whether a member's service accepts writes.
    pub fn is_writable(&self, member: Member) -> bool {
        self.world.judge.writers.contains(member)
    }

    /// Whether a member's service serves readers.
    pub fn is_readable(&self, member: Member) -> bool {
        self.world.hosts[member].service.is_serving()
    }

    /// The member from which a standby really receives the log.
    pub fn streams_from(&self, member: Member) -> Option<Member> {
        self.world.streams_from(member)
    }

    /// Where a member's log really ends, if it has data.
    pub fn log_end(&self, member: Member) -> Option<u64> {
        self.world.hosts[member].service.log().map(|log| log.end)
    }

    /// What a member's commits wait for, or did when it was last the primary.
    pub fn sync_rule(&self, member: Member) -> &SyncRule {
        &self.world.hosts[member].service.rule
    }

    /// How long ago a commit was last acknowledged.
    pub fn since_last_commit(&self) -> Duration {
        let last = self.world.judge.last_commit.map_or(0, |(_, at)| at);
        Duration::from_nanos(self.world.now - last)
    }

    /// The member that the store names as the lock's holder.
    pub fn lock_holder(&self) -> Option<Member> {
        self.world.store.holder()
    }

    /// The records in the store.
    pub fn records(&self) -> &Cluster {
        &self.world.store.cluster
    }

    /// What a member's engine says that it is doing, if its agent is running.
    pub fn activity(&self, member: Member) -> Option<&Activity> {
        self.world.activity(member)
    }

    /// Everything that a member's engine knows, if its agent is running.
    pub fn status(&self, member: Member) -> Option<Status> {
        self.world.hosts[member].agent.as_ref().map(|agent| agent.engine.status())
    }

    /// How the last restart or reinitialization of a member ended, once it has.
    pub fn command_result(&self, member: Member) -> Option<&Result<(), CommandError>> {
        self.world.hosts[member].agent.as_ref()?.finished.as_ref()
    }

    /// What has happened how often.
    pub fn tally(&self) -> &Tally {
        &self.world.tally
    }

    /// What has happened.
    pub fn timeline(&self) -> &Timeline {
        static EMPTY: Timeline = Timeline { entries: Vec::new() };
        self.world.timeline.as_ref().unwrap_or(&EMPTY)
    }
}

fn scripted(blueprint: Blueprint, seed: u64) -> World {
    let mut world = World::new(blueprint, seed, true);
    world.past = Some(Default::default());
    world
}

impl Drop for Sim {
    /// Shows what led to a failed assertion.
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.timeline());
        }
    }
}
