//! What the tests of whole clusters share.

use std::fmt::Display;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use testkit::postgres::{Cluster, History, Member, Options, Writers};
use testkit::{PATIENCE, wait_until};

/// Short, yet long enough that a busy machine rarely costs a leader its lock.
pub const TTL: Duration = Duration::from_secs(5);

/// Three members with the default settings.
pub fn options() -> Options {
    Options::installed_or(env!("CARGO_BIN_EXE_ha-postgres"))
}

/// Three members in quorum mode, with [`TTL`].
pub fn quick() -> Options {
    options().settings(json!({"ttl": TTL.as_secs()}))
}

/// A healthy cluster in which every standby is synchronous, its clients, and its primary.
pub fn under_writes(options: Options) -> (Cluster, Writers, usize) {
    let cluster = Cluster::start(options).unwrap();
    let writers = Writers::start(&cluster).unwrap();
    let primary = protected(&cluster);
    (cluster, writers, primary)
}

/// Waits until every standby streams and counts for the quorum, and returns the primary.
pub fn protected(cluster: &Cluster) -> usize {
    cluster.wait_healthy().unwrap();
    cluster.wait_synchronous(cluster.members.len() - 1).unwrap();
    cluster.primary().unwrap()
}

/// Once the cluster is whole again: one writer at a time, and every member has every row.
pub fn judge(cluster: &Cluster, writers: Writers) -> History {
    cluster.wait_healthy().unwrap();
    writers.wait_for_write(|_| true).unwrap();
    let history = writers.stop();
    history.check_one_writer().unwrap();
    cluster.check_nothing_lost(&history).unwrap();
    for member in 0..cluster.members.len() {
        let complete = || {
            let missing = cluster.missing_on(member, &history)?;
            ensure!(missing.is_empty(), "member {member} lacks {} rows", missing.len());
            Ok(())
        };
        soon("a standby to catch up", complete);
    }
    history
}

/// Checks again and again that something stays true for `span`.
pub fn throughout(span: Duration, mut check: impl FnMut() -> Result<()>) {
    let start = Instant::now();
    while start.elapsed() < span {
        check().with_context(|| format!("after {:?}", start.elapsed())).unwrap();
        thread::sleep(Duration::from_millis(100));
    }
}

/// Fails unless the member's server is still the process `postmaster`.
pub fn still_runs(member: &Member, postmaster: u32) -> Result<()> {
    ensure!(member.postmaster_pid()? == postmaster, "{}'s server was restarted", member.name);
    Ok(())
}

/// Waits until the member leads and its guard is armed.
pub fn wait_guarded(member: &Member) {
    let guarded = || {
        let status = member.get("/primary")?.ok()?.json()?;
        ensure!(status["fencing"]["armed"] == true && status["token"].is_number(), "{status}");
        Ok(())
    };
    soon("an armed guard", guarded);
}

/// Shows a time under `--nocapture`. No test depends on one.
pub fn report(what: impl Display, time: Duration) {
    let load = std::fs::read_to_string("/proc/loadavg").unwrap_or_default();
    let test = thread::current();
    let (test, load) =
        (test.name().unwrap_or_default(), load.split(' ').next().unwrap_or_default());
    println!("measured: {test}: {what}: {time:.3?} (load {load})");
}

/// Waits until `probe` succeeds.
#[track_caller]
pub fn soon<T>(what: &str, probe: impl FnMut() -> Result<T>) -> T {
    wait_until(what, PATIENCE, probe).unwrap()
}

/// Waits until the member's server answers `query` with `wanted`.
#[track_caller]
pub fn wait_for_answer(member: &Member, query: &str, wanted: &str) {
    soon(query, || {
        let answer = member.sql(query)?;
        ensure!(answer == wanted, "{} answers {answer:?}, not {wanted:?}", member.name);
        Ok(())
    });
}

/// Waits until the member has logged `text`.
#[track_caller]
pub fn wait_for_log(member: &Member, text: &str) {
    soon(text, || {
        ensure!(member.log().contains(text), "{}'s log is:\n{}", member.name, member.log());
        Ok(())
    });
}
