//! The simulator's command line.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use clap::Parser;
use clap::builder::RangedU64ValueParser;
use ha_sim::{Member, Outcome, Plan, Tally, run_seeds};

/// Runs the real lock machine and engine through random faults, and judges them from outside.
///
/// Exits with 1 after a violation.
#[derive(Parser)]
#[command(version)]
struct Args {
    /// How many seeds to run
    #[arg(long, value_name = "N", default_value_t = 1000)]
    seeds: u64,
    /// The first of them
    #[arg(long, value_name = "S", default_value_t = 0)]
    first_seed: u64,
    /// How many to run at once
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = up_to(1024))]
    threads: usize,
    /// Go on after a violation, and list every seed that has one
    #[arg(long)]
    keep_going: bool,
    /// Start with this many members, whatever the seed would choose
    #[arg(long, value_name = "N", value_parser = up_to(Member::LIMIT))]
    members: Option<usize>,
    /// Leave out operators' mistakes, and services other than PostgreSQL and Redis
    #[arg(long)]
    faults_only: bool,
    /// Replay one seed and print its timeline
    #[arg(long, value_name = "S", conflicts_with_all = ["seeds", "first_seed", "threads", "keep_going"])]
    seed: Option<u64>,
    /// First drop the steps that the seed's violation does not need
    #[arg(long, requires = "seed")]
    shrink: bool,
    /// Draw the replay, with a lane for each member
    #[arg(long, value_name = "FILE", requires = "seed")]
    svg: Option<PathBuf>,
    /// Turn on a deliberate bug, or several with commas between
    #[cfg(deliberate_bugs)]
    #[arg(long, value_name = "NAME", value_parser = |name: &str| io::Result::Ok(&*name.to_owned().leak()))]
    bug: Option<&'static str>,
}

fn up_to(most: usize) -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=most as u64)
}

impl Args {
    /// The plan of a seed, to be run on this thread.
    fn plan(&self, seed: u64) -> Plan {
        #[cfg(deliberate_bugs)]
        dcs_core::bugs::activate(self.bug);
        let make = if self.faults_only { Plan::without_mistakes } else { Plan::with_members };
        make(self.members, seed)
    }
}

fn main() -> ExitCode {
    let args = Args::parse();
    let clean = match args.seed {
        Some(seed) => replay(&args, seed, &mut io::stdout().lock()),
        None => batch(&args, &mut io::stdout()),
    };
    match clean {
        Ok(clean) => ExitCode::from(u8::from(!clean)),
        Err(error) => {
            if error.kind() != io::ErrorKind::BrokenPipe {
                eprintln!("ha-sim: {error}");
            }
            ExitCode::from(2)
        }
    }
}

fn replay(args: &Args, seed: u64, out: &mut impl Write) -> io::Result<bool> {
    let plan = if args.shrink { args.plan(seed).shrink() } else { args.plan(seed) };
    let Outcome { tally, failure, timeline, .. } = plan.replay();
    let verdict = match &failure {
        Some(failure) => format!("seed {seed}: {failure}"),
        None => format!("seed {seed}: no violation"),
    };
    if let Some(path) = &args.svg {
        std::fs::write(path, timeline.to_svg(&verdict, tally.simulated)).map_err(|cause| {
            io::Error::other(format!("cannot write {}: {cause}", path.display()))
        })?;
    }
    writeln!(out, "{plan:?}\n{timeline}{verdict}")?;
    Ok(failure.is_none())
}

fn batch(args: &Args, out: &mut impl Write) -> io::Result<bool> {
    let seeds = args.first_seed..args.first_seed.saturating_add(args.seeds);
    let (mut tally, mut failures, mut done) = (Tally::default(), Vec::new(), 0_u64);
    let (started, mut shown) = (Instant::now(), Instant::now());
    let report = |seed, outcome: Outcome| {
        tally += outcome.tally;
        if let Some(failure) = outcome.failure {
            eprintln!("seed {seed} fails: {}", failure.violation);
            failures.push((seed, failure));
        }
        done += 1;
        if shown.elapsed() > Duration::from_secs(2).max(started.elapsed() / 8) {
            shown = Instant::now();
            eprintln!("{done} of {} seeds, {} violations", args.seeds, failures.len());
        }
        match failures.is_empty() || args.keep_going {
            true => ControlFlow::Continue(()),
            false => ControlFlow::Break(()),
        }
    };
    run_seeds(seeds, args.threads, |seed| args.plan(seed).run(), report);

    let (simulated, took) = (tally.simulated.as_secs_f64(), started.elapsed().as_secs_f64());
    writeln!(
        out,
        "{tally}\n{done} seeds, {} violations: {} steps and {simulated:.0} simulated seconds in \
         {took:.1} s, {:.0} a second",
        failures.len(),
        tally.steps,
        simulated / took,
    )?;
    failures.sort_by_key(|(seed, _)| *seed);
    if let Some((seed, _)) = failures.first() {
        writeln!(out, "\nThe first, shrunk; see it with --seed {seed} --shrink")?;
        writeln!(out, "{:?}", args.plan(*seed).shrink())?;
    }
    for (seed, failure) in &failures {
        writeln!(out, "seed {seed}: {failure}")?;
    }
    Ok(failures.is_empty())
}
