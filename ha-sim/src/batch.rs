//! Many seeds at once.

use std::fmt;
use std::ops::{ControlFlow, Range};
use std::sync::Mutex;

use crate::{Blueprint, Failure, Outcome, Plan, Tally};

/// A failing plan, shrunk. `Debug` prints it and its timeline, so a test can simply return it.
#[derive(Clone)]
#[non_exhaustive]
pub struct Counterexample {
    /// The plan, without the steps that the failure does not need.
    pub plan: Plan,
    /// How that plan fails.
    pub failure: Failure,
}

impl Counterexample {
    /// Shrinks a plan, if it fails.
    pub fn of(plan: &Plan) -> Option<Self> {
        let plan = plan.shrink();
        Some(Self { failure: plan.replay().failure?, plan })
    }
}

impl fmt::Display for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {}: {}", self.plan.seed, self.failure)
    }
}

impl fmt::Debug for Counterexample {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\n{:?}{:?}", self.plan, self.failure)
    }
}

impl std::error::Error for Counterexample {}

impl Blueprint {
    /// Runs this cluster through the faults of each seed, and stops at the first violation.
    ///
    /// # Panics
    /// If the blueprint has no members, or more than [`Member::LIMIT`](crate::Member::LIMIT).
    pub fn check(&self, seeds: Range<u64>) -> Result<Tally, Box<Counterexample>> {
        let mut tally = Tally::default();
        for plan in seeds.map(|seed| Plan::for_blueprint(self.clone(), seed)) {
            let outcome = plan.run();
            if let Some(found) = outcome.failure.and_then(|_| Counterexample::of(&plan)) {
                return Err(Box::new(found));
            }
            tally += outcome.tally;
        }
        Ok(tally)
    }
}

/// Runs each seed on one of `threads` threads, and reports its outcome until told to stop.
pub fn run_seeds(
    seeds: Range<u64>,
    threads: usize,
    run: impl Fn(u64) -> Outcome + Sync,
    report: impl FnMut(u64, Outcome) -> ControlFlow<()> + Send,
) {
    let shared = Mutex::new((seeds, report));
    let work = || {
        let mut finished = None;
        while let Ok(mut shared) = shared.lock() {
            let (seeds, report) = &mut *shared;
            if finished.take().is_some_and(|(seed, outcome)| report(seed, outcome).is_break()) {
                *seeds = 0..0;
            }
            let Some(seed) = seeds.next() else { return };
            drop(shared);
            finished = Some((seed, run(seed)));
        }
    };
    std::thread::scope(|scope| (0..threads.max(1)).for_each(|_| drop(scope.spawn(work))));
}
