//! Random faults under continuous writes, judged by what the clients saw. `scripts/soak` runs it.

mod evidence;
mod faults;
mod footprint;
mod judge;
mod mistakes;
mod plan;
mod world;

use std::path::PathBuf;
use std::process::ExitCode;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::{Parser, ValueEnum, value_parser};
use testkit::network::Sandbox;

use evidence::Journal;
use judge::Judge;
use plan::{Kind, Planner, Round};
use world::World;

/// Applies random faults to three members and a store of three servers, in namespaces of its own.
#[derive(Debug, Parser)]
#[command(name = "scripts/soak", bin_name = "scripts/soak")]
struct Args {
    /// The store.
    #[arg(long, default_value = "etcd")]
    store: StoreName,
    /// Begins no fault after this time. By default 10, or a minute for each of --faults.
    #[arg(long, value_parser = value_parser!(u32).range(1..=1440))]
    minutes: Option<u32>,
    /// Ends after this many faults.
    #[arg(long, value_parser = value_parser!(u32).range(1..=10_000))]
    faults: Option<u32>,
    /// Chooses the faults and their times. Random by default.
    #[arg(long, default_value_t = fastrand::u64(..1_000_000), hide_default_value = true)]
    seed: u64,
    /// The lock's time to live, in seconds.
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(2..=25))]
    ttl: u32,
    /// How commits are replicated.
    #[arg(long, default_value = "quorum")]
    mode: Mode,
    /// The share of rounds, in percent, after which the next fault does not wait for a rejoin.
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u8).range(..=100))]
    hasty: u8,
    /// Turns failsafe_mode off.
    #[arg(long)]
    no_failsafe: bool,
    /// Draws no operator's mistakes.
    #[arg(long)]
    no_mistakes: bool,
    /// Adds a client that commits 100 times a second from within a procedure.
    #[arg(long)]
    procedure: bool,
    /// Draws only these kinds of fault.
    #[arg(long, value_delimiter = ',')]
    only: Vec<Kind>,
    /// The ha-postgres to test.
    #[arg(long)]
    binary: PathBuf,
    /// Where a failed run leaves its logs and data.
    #[arg(long)]
    logs: PathBuf,
    /// Leaves them there after a clean run too.
    #[arg(long)]
    keep: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum StoreName {
    Etcd,
    Consul,
    Zookeeper,
    /// With Endpoints.
    Kubernetes,
    /// Kubernetes with ConfigMaps.
    Configmaps,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Mode {
    Quorum,
    /// synchronous_mode on.
    Sync,
    /// Rows may be lost, and nothing but fencing stops a second writer.
    Async,
}

impl Args {
    fn span(&self) -> Duration {
        Duration::from_secs(60) * self.minutes.or(self.faults).unwrap_or(10)
    }

    fn name(&self) -> String {
        let Self { store, mode, ttl, seed, .. } = self;
        format!("{}-{}-ttl{ttl}-seed{seed}", name_of(store), name_of(mode))
    }
}

/// As it is written on the command line.
fn name_of(value: &impl ValueEnum) -> String {
    value.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
}

fn main() -> Result<ExitCode> {
    let args = Args::parse();
    ensure!(args.binary.is_file(), "{} is not a file", args.binary.display());
    let mut planner = Planner::new(&args)?;
    let sandbox = Sandbox::enter()?;
    let journal = Journal::create(&sandbox)?;
    journal.note(format!("starting {}", args.name()));
    let mut world = World::prepare(&sandbox, &args, journal.clone())?;

    let outcome = soak(&mut world, &mut planner, &args);
    match &outcome {
        Ok(()) => journal.note(format!("{} is clean", args.name())),
        Err(error) => journal.note(format!("{} FAILED: {error:#}", args.name())),
    }
    if outcome.is_err() || args.keep {
        let folder = evidence::keep(&sandbox, &world, &args)?;
        println!("The logs and the data are in {}", folder.display());
    }
    Ok(if outcome.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn soak(world: &mut World, planner: &mut Planner, args: &Args) -> Result<()> {
    world.cluster.form()?;
    let mut judge = Judge::start(world, args)?;
    let began = Instant::now();
    let mut rounds = || {
        judge.settle(world)?;
        mistakes::renew_snapshots(world)?;
        while began.elapsed() < args.span() && judge.faults() < args.faults.unwrap_or(u32::MAX) {
            let round = planner.next_round();
            if round.faults[0].kind.is_mistake() {
                judge.settle(world)?;
                mistakes::await_floors(world);
            }
            thread::sleep(round.calm);
            disturb(world, &mut judge, &round)?;
            judge.await_write(world)?;
            if !round.hasty {
                judge.settle(world)?;
                mistakes::renew_snapshots(world)?;
            }
        }
        judge.conclude(world)
    };
    let outcome = rounds();
    world.journal.note(judge.summary(world, began.elapsed()));
    outcome
}

/// Begins and heals each fault of the round at its time.
fn disturb(world: &mut World, judge: &mut Judge, round: &Round) -> Result<()> {
    let (began, primary) = (Instant::now(), judge.last_writer());
    let mut events = Vec::new();
    for (index, fault) in round.faults.iter().enumerate() {
        events.extend([(fault.delay, false, index), (fault.delay + fault.hold, true, index)]);
    }
    events.sort();
    let mut remedies: Vec<_> = round.faults.iter().map(|_| None).collect();
    for (time, healing, index) in events {
        thread::sleep(time.saturating_sub(began.elapsed()));
        let fault = &round.faults[index];
        if !healing {
            if matches!(fault.kind, Kind::PromoteByHand | Kind::WriteUnseen) {
                judge.avoid((primary + fault.target) % world::MEMBERS);
            }
            let applied = faults::apply(world, fault, primary, judge.faults() + 1)?;
            applied.iter().for_each(|applied| judge.count(applied.kind));
            remedies[index] = applied;
        } else if let Some(applied) = remedies[index].take() {
            applied.heal(world)?;
        }
    }
    Ok(())
}
