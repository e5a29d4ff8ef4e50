//! A run as plain data: a cluster, and what befalls it when.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use proptest::prelude::{Strategy, TestCaseError, any};
use proptest::test_runner::{Config, TestError, TestRunner};

use crate::world::World;
use crate::{Blueprint, Failure, Fault, Members, Operation, Tally, Timeline, Violation};

/// Faults come for so many `ttl`.
pub(crate) const STORM: u32 = 27;
/// A run lasts at least so many.
const SHORTEST_RUN: u64 = 30;
/// No generated plan has more steps.
pub(crate) const MOST_STEPS: usize = 120;

/// Everything that decides a run. Running it twice gives the same result.
#[derive(Clone, PartialEq)]
#[non_exhaustive]
pub struct Plan {
    /// Decides every delay and every toss of a coin.
    pub seed: u64,
    /// The cluster.
    pub blueprint: Blueprint,
    /// The faults and operations.
    pub steps: Vec<Step>,
}

/// One fault or operation of a [`Plan`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    /// When, from the start of the run.
    pub at: Duration,
    /// If set, the step then waits until some member reaches this moment.
    pub cue: Option<Cue>,
    /// What happens.
    pub deed: Deed,
}

/// What a [`Step`] does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Deed {
    /// A fault begins.
    Inject {
        /// On whom.
        target: Target,
        /// Which.
        fault: Fault,
        /// For how long. `None` outlasts even the end of the faults.
        lasts: Option<Duration>,
    },
    /// An operator acts.
    Operate(Operation),
}

impl Deed {
    fn looks_back(self) -> bool {
        matches!(
            self,
            Self::Inject { fault: Fault::DiskRestored(_) | Fault::DiskSwapped(_), .. }
                | Self::Operate(Operation::RestoreStore(_))
        )
    }
}

/// Whom a fault strikes, decided when it does.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Target {
    /// These members.
    These(Members),
    /// The present or last primary.
    Primary,
    /// One of the others, counted from the primary.
    Standby(usize),
    /// All of the others.
    Standbys,
    /// The member that gave the cue.
    Cued,
}

/// A moment at which a fault is most likely to find a race.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cue {
    /// A member enters the race for the lock.
    Race,
    /// It has won the lock.
    LockWon,
    /// It is asked for its vote.
    Vote,
    /// It has decided to promote.
    Promotion,
    /// It has begun to lead.
    Lead,
    /// It sends a write of the `sync` record.
    SyncRecordWrite,
    /// It sends a write of the `failsafe` record.
    FailsafeRecordWrite,
    /// It changes what its commits wait for.
    SetSync,
    /// It leads on promises.
    Failsafe,
    /// It gives up the lead.
    Demotion,
    /// It clones or rewinds.
    Copy,
}

/// How a [`Plan`] went.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Outcome {
    /// What happened how often.
    pub tally: Tally,
    /// The violation that ended it, if one did.
    pub failure: Option<Failure>,
    /// What happened, if it was recorded.
    pub timeline: Timeline,
}

impl Plan {
    /// Runs the plan, stops the faults, and waits for the cluster to recover: first by itself,
    /// and then with the commands that its members ask for.
    pub fn run(&self) -> Outcome {
        self.execute(false)
    }

    /// The same, recording the timeline.
    pub fn replay(&self) -> Outcome {
        self.execute(true)
    }

    fn execute(&self, recorded: bool) -> Outcome {
        let mut world = World::new(self.blueprint.clone(), self.seed, recorded);
        let ran = catch_unwind(AssertUnwindSafe(|| {
            world.past =
                self.steps.iter().any(|step| step.deed.looks_back()).then(Default::default);
            self.steps.iter().for_each(|step| world.schedule(*step));
            world.members().for_each(|member| world.start_agent(member));
            world.run_until(u64::from(STORM) * world.ttl);
            if world.violation.is_none() {
                world.settle(SHORTEST_RUN * world.ttl);
            }
            if world.violation.is_none() {
                world.follow_advice();
            }
        }));
        if let Err(panic) = ran {
            let text = panic.downcast_ref::<String>().map(String::as_str);
            let text = text.or(panic.downcast_ref::<&str>().copied()).unwrap_or_default();
            world.fail(Violation::Panic(text.into()));
        }
        let (at, timeline) = (Duration::from_nanos(world.now), world.timeline.unwrap_or_default());
        let failure = |violation| Failure { violation, at, timeline: timeline.clone() };
        world.tally.simulated = at;
        Outcome { tally: world.tally, failure: world.violation.map(failure), timeline }
    }

    /// Plans for `blueprint`, for use in `proptest!`. They shrink by losing steps.
    pub fn strategy(blueprint: Blueprint) -> impl Strategy<Value = Self> {
        (any::<u64>().no_shrink(), all_kept(MOST_STEPS)).prop_map(move |(seed, kept)| {
            Self::for_blueprint(blueprint.clone(), seed).keeping(&kept)
        })
    }

    /// The plan without the steps that its failure does not need. One that passes stays as it is.
    pub fn shrink(&self) -> Self {
        let kind = |plan: &Self| Some(std::mem::discriminant(&plan.run().failure?.violation));
        let Some(wanted) = kind(self) else { return self.clone() };
        let plans = all_kept(self.steps.len()).prop_map(|kept| self.keeping(&kept));
        let config = Config {
            cases: 1,
            max_shrink_iters: 10_000,
            failure_persistence: None,
            ..Config::default()
        };
        let result = TestRunner::new(config).run(&plans, |plan| match kind(&plan) {
            Some(found) if found == wanted => Err(TestCaseError::fail("it still fails")),
            _ => Ok(()),
        });
        match result {
            Err(TestError::Fail(_, plan)) if plan.steps.len() < self.steps.len() => plan.shrink(),
            _ => self.clone(),
        }
    }

    fn keeping(&self, kept: &[bool]) -> Self {
        let steps = self.steps.iter().zip(kept).filter(|(_, kept)| **kept);
        Self { steps: steps.map(|(step, _)| *step).collect(), ..self.clone() }
    }
}

/// Flags that all start as true, and shrink to false.
fn all_kept(count: usize) -> impl Strategy<Value = Vec<bool>> {
    vec![proptest::bool::weighted(1.0); count]
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}: {}", self.seed, self.blueprint)?;
        self.steps.iter().try_for_each(|Step { at, cue, deed }| {
            let cue = cue.map(|cue| format!("at the next {cue:?}: ")).unwrap_or_default();
            writeln!(f, "{:9.3}  {cue}{deed:?}", at.as_secs_f64())
        })
    }
}
