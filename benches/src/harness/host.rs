//! What the kernel says of the machine and of a process.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// The one-minute load average.
pub fn load() -> f64 {
    let text = fs::read_to_string("/proc/loadavg").unwrap_or_default();
    text.split(' ').next().and_then(|load| load.parse().ok()).unwrap_or(f64::NAN)
}

/// Waits for `window`, and returns the share of a core that each group of processes used in it.
pub fn cpu_shares<const N: usize>(groups: [&[u32]; N], window: Duration) -> Result<[f64; N]> {
    let (start, mut latest) = (Instant::now(), [const { BTreeMap::new() }; N]);
    let mut before = None;
    loop {
        // Only a thread's time is given exactly, and only while it lives, so look often.
        for (threads, pids) in latest.iter_mut().zip(groups) {
            pids.iter().try_for_each(|&pid| note_threads(pid, threads))?;
        }
        let used = latest.each_ref().map(|threads| threads.values().sum::<Duration>());
        let (before, elapsed) = (*before.get_or_insert(used), start.elapsed());
        if elapsed >= window {
            return Ok(std::array::from_fn(|n| (used[n] - before[n]).div_duration_f64(elapsed)));
        }
        sleep(Duration::from_millis(250).min(window - elapsed));
    }
}

fn note_threads(pid: u32, threads: &mut BTreeMap<PathBuf, Duration>) -> Result<()> {
    for task in fs::read_dir(format!("/proc/{pid}/task"))? {
        let file = task?.path().join("schedstat");
        let text = fs::read_to_string(&file).unwrap_or_default();
        if let Some(nanos) = text.split(' ').next().and_then(|nanos| nanos.parse().ok()) {
            threads.insert(file, Duration::from_nanos(nanos));
        }
    }
    Ok(())
}

/// Its proportional set size, in bytes.
pub fn pss(pid: u32) -> Result<f64> {
    let rollup = fs::read_to_string(format!("/proc/{pid}/smaps_rollup"))?;
    let line = rollup.lines().find_map(|line| line.strip_prefix("Pss:")).context("no Pss")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? * 1024.0)
}

/// A time within one `period` of a loop, so that what follows meets it at a random phase.
pub fn random_phase(period: Duration) -> Duration {
    period.mul_f64(fastrand::f64())
}
