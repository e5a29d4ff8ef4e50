//! Benchmarks beside the peers. `scripts/bench` builds and runs them.

mod engine;
mod harness;
mod library;
mod postgres;
mod stores;

use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use clap::Parser;
use clap::builder::PossibleValuesParser;
use tokio::runtime::Runtime;

use harness::Section::{Grid, List, Targets};
use harness::report::Report;
use harness::{Case, Options, Plan, Section};
use postgres::{false_failovers, interfaces, targets};

const fn case(name: &'static str, section: Section, plan: fn(&mut Plan)) -> Case {
    Case { name, section, plan }
}

const CASES: &[Case] = &[
    case("host-loss", Targets, targets::host_loss),
    case("host-loss-tightest", Targets, targets::host_loss_tightest),
    case("lock-free", Targets, targets::lock_free),
    case("switchover", Targets, targets::switchover),
    case("postmaster", Targets, targets::postmaster),
    case("rejoin", Targets, targets::rejoin),
    case("formation", Targets, targets::formation),
    case("idle", Targets, interfaces::idle),
    case("health-checks", Targets, interfaces::health_checks),
    case("handover", Targets, library::handover::plan),
    case("locks", Targets, library::locks::plan),
    case("engine", Targets, engine::steps),
    case("conditions", List, postgres::conditions::plan),
    case("requests", List, postgres::requests::plan),
    case("store-calls", Grid, library::calls::plan),
    case("pure-calls", List, engine::calls),
    case("store-failover", Grid, false_failovers::store_failover),
    case("saturation", Grid, false_failovers::saturation),
];

/// Measures this project beside its peers, on real servers that it starts on loopback.
#[derive(Debug, Parser)]
#[command(name = "scripts/bench", bin_name = "scripts/bench")]
struct Args {
    /// What to run: a case, `targets` for those of the main table, `wide` for the others, or
    /// `none` to write the report again.
    #[arg(default_value = "targets", value_parser = case_names())]
    cases: Vec<String>,
    #[command(flatten)]
    options: Options,
    /// Also put the tables and the chart into performance.md in this folder.
    #[arg(long, value_name = "DOCS")]
    publish: Option<PathBuf>,
    /// Be the process whose locks the case `locks` weighs.
    #[arg(long, hide = true, requires = "etcd")]
    hold_locks: Option<u16>,
    #[arg(long, hide = true)]
    etcd: Option<String>,
}

fn case_names() -> PossibleValuesParser {
    ["targets", "wide", "none"].into_iter().chain(CASES.iter().map(|case| case.name)).into()
}

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().expect("a runtime"));

fn block_on<F: Future>(future: F) -> F::Output {
    RUNTIME.block_on(future)
}

fn main() -> Result<()> {
    let args = Args::parse();
    if let Some((count, etcd)) = args.hold_locks.zip(args.etcd) {
        return block_on(library::locks::hold(count, &etcd));
    }
    let is_chosen = |case: &&Case| {
        let group = if case.section == Targets { "targets" } else { "wide" };
        args.cases.iter().any(|name| name == case.name || name == group)
    };
    let chosen: Vec<_> = CASES.iter().filter(is_chosen).copied().collect();
    let outcome = harness::run(&chosen, &args.options);

    let out = &args.options.out;
    print!("\n{}", Report::load(out, &chosen)?.markdown());
    let report = Report::load(out, CASES)?;
    report.write(out)?;
    println!("The last figures of every case, and the chart, are in {}.", out.display());
    outcome?;
    args.publish.map_or(Ok(()), |docs| report.publish(&docs))
}
