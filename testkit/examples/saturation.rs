//! Checks that a busy machine causes no false fence. `scripts/saturation` runs it.

use std::time::{Duration, Instant};
use std::{env, fs, thread};

use anyhow::{Context, Result, ensure};
use testkit::postgres::{Cluster, Load, Member, Options, Writers};
use testkit::{Launch, program};

const SPINNERS_PER_CORE: usize = 2;

fn main() -> Result<()> {
    let binary = env::args_os().nth(1).context("give the path of ha-postgres")?;
    let minutes = env::args().nth(2).map_or(Ok(10), |minutes| minutes.parse::<u64>()).ok();
    let minutes = minutes.filter(|it| (1..=60).contains(it)).context("give 1 to 60 minutes")?;
    let span = Duration::from_secs(minutes * 60);

    let cluster = Cluster::start(Options::new(binary))?;
    cluster.wait_synchronous(2)?;
    let writers = Writers::start_with(&cluster, Load { max_time: span * 2, ..Load::default() })?;
    let postmasters =
        || cluster.members.iter().map(Member::postmaster_pid).collect::<Result<Vec<_>>>();
    let before = postmasters()?;

    let (began, spinners) =
        (Instant::now(), thread::available_parallelism()?.get() * SPINNERS_PER_CORE);
    println!(
        "{spinners} processes spin for {minutes} min beside three members at the default ttl."
    );
    // Processes, not threads: the scheduler would give all our threads together one server's share.
    let spin = format!("while ((SECONDS <= {})); do :; done", span.as_secs());
    let spinner = Launch::new(program("bash")?, "/dev/null").args(["-c", &spin]);
    let _spinners = (0..spinners).map(|_| spinner.clone().spawn()).collect::<Result<Vec<_>>>()?;
    for minute in 1..=minutes {
        thread::sleep(Duration::from_secs(minute * 60).saturating_sub(began.elapsed()));
        let (history, load) = (writers.history(), fs::read_to_string("/proc/loadavg")?);
        let (rows, gap) = (history.writes.len(), history.longest_gap());
        let load = load.split(' ').next().unwrap_or_default();
        println!("{minute:2} min: load {load}, {rows} rows, longest write gap {gap:.0?}");
        let undisturbed =
            postmasters().is_ok_and(|now| now == before) && history.reigns().len() == 1;
        let logs = || cluster.members.iter().map(Member::log).collect::<String>();
        ensure!(undisturbed, "a server was stopped or promoted:\n{}", logs());
    }
    writers.wait_for_write(|_| true)?;
    cluster.check_nothing_lost(&writers.stop())?;
    println!("No server was stopped, and the lead never changed.");
    Ok(())
}
