//! Runs the jobs of the chosen cases, and keeps each case's figures in a file.

use std::sync::Mutex;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

use super::plan::Job;
use super::{Case, Options, Pace, Plan, report};

/// Keeps overlapping jobs from all creating their clusters at once.
const STAGGER: Duration = Duration::from_secs(3);

/// A job that fails is reported, and the others go on.
pub fn run(cases: &[Case], options: &Options) -> Result<()> {
    let (mut recorders, mut jobs) = (Vec::new(), Vec::new());
    for (index, case) in cases.iter().enumerate() {
        let mut plan = Plan::new(options);
        (case.plan)(&mut plan);
        recorders.push(plan.rows);
        jobs.extend(plan.jobs.into_iter().map(|job| (index, job)));
    }

    let (start, total, begun) = (Instant::now(), jobs.len(), AtomicUsize::new(0));
    let failures = Mutex::new(Vec::new());
    let perform = |(index, job): (usize, Job)| {
        let (number, seconds) = (begun.fetch_add(1, Relaxed) + 1, start.elapsed().as_secs());
        eprintln!("[{number}/{total} at {}:{:02}] {}", seconds / 60, seconds % 60, job.name);
        let result = (job.work)(options);
        // Held until the file is written, since jobs of one case may end together.
        let mut failures = failures.lock().expect("saving does not panic");
        if let Err(error) = result {
            eprintln!("FAILED {}: {error:#}", job.name);
            failures.push(job.name);
        }
        let rows = recorders[index].iter().map(|recorder| recorder.row().clone());
        report::save(&options.out, &cases[index], rows)
    };
    let (together, in_turn): (Vec<_>, Vec<_>) =
        jobs.into_iter().partition(|(_, job)| options.overlap && job.pace == Pace::Waits);
    thread::scope(|scope| {
        let start = |job| (scope.spawn(|| perform(job)), thread::sleep(STAGGER)).0;
        let threads: Vec<_> = together.into_iter().map(start).collect();
        threads.into_iter().try_for_each(|thread| thread.join().expect("a job panicked"))
    })?;
    in_turn.into_iter().try_for_each(perform)?;

    let failures = failures.into_inner().expect("saving does not panic");
    ensure!(failures.is_empty(), "these jobs failed: {}", failures.join("; "));
    Ok(())
}
