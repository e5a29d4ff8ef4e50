//! The test that every backend's example passes, as they share their flags and output.

use anyhow::{Context, Result, ensure};

use crate::{Launch, PATIENCE, Process, Signal};

/// Passes one lock along several runs of `example`, which finds its store through `store_flags`.
pub fn hand_over(example: &str, store_flags: &[&str]) -> Result<()> {
    hand_over_with(example, |launch| launch.args(store_flags))
}

/// The same, for an example that needs more than flags.
pub fn hand_over_with(example: &str, point_at_store: impl Fn(Launch) -> Launch) -> Result<()> {
    let dir = tempfile::tempdir()?;
    let start = |id: &str, ttl: &str| {
        let launch = point_at_store(Launch::new(example, dir.path().join(id)));
        launch.args(["--lock", "demo", "--id", id, "--ttl", ttl]).spawn()
    };
    let mut last_token = 0;
    let mut leads = |process: &mut Process| {
        process.wait_for_log("leading token=")?;
        let log = process.log();
        let token = log.lines().find_map(|line| line.strip_prefix("leading token="));
        let token: u64 = token.context("no line starts with the token")?.parse()?;
        ensure!(token > last_token, "token {token} came after {last_token}");
        last_token = token;
        Ok(())
    };
    let stops = |process: &mut Process, signal| {
        process.signal(signal)?;
        ensure!(process.wait(PATIENCE)?.success(), "it failed: {}", process.log());
        ensure!(process.log().contains("stopped leading\n"), "it said: {}", process.log());
        Ok(())
    };

    // No test waits as long as this ttl, so only a release can pass the lock on.
    let mut terminated = start("terminated", "600")?;
    leads(&mut terminated)?;
    let mut interrupted = start("interrupted", "600")?;
    stops(&mut terminated, Signal::TERM)?;
    leads(&mut interrupted)?;
    stops(&mut interrupted, Signal::INT)?;

    let mut frozen = start("frozen", "3")?;
    leads(&mut frozen)?;
    frozen.freeze()?;
    let mut killed = start("killed", "3")?;
    leads(&mut killed)?;
    frozen.thaw()?;
    frozen.wait_for_log("stopped leading\n")?;
    frozen.kill();

    let mut last = start("last", "3")?;
    killed.kill();
    leads(&mut last)
}
