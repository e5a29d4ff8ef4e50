//! Waiting for a condition, with a deadline.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// A deadline for things that take seconds, generous enough for a busy machine.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Calls `probe` until it succeeds, blocking the thread. Past `limit`, reports its last error.
pub fn wait_until<T>(
    what: &str,
    limit: Duration,
    mut probe: impl FnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    loop {
        match probe() {
            Err(_) if start.elapsed() < limit => std::thread::sleep(pause(start)),
            outcome => return outcome.with_context(|| gave_up(what, limit)),
        }
    }
}

/// [`wait_until`] for async code. A probe that hangs is cut off at the deadline.
pub async fn eventually<T>(
    what: &str,
    limit: Duration,
    mut probe: impl AsyncFnMut() -> Result<T>,
) -> Result<T> {
    let start = Instant::now();
    let mut last_error = anyhow::anyhow!("the probe did not return");
    while let Some(left) = limit.checked_sub(start.elapsed()) {
        match tokio::time::timeout(left, probe()).await {
            Ok(Ok(value)) => return Ok(value),
            Ok(Err(error)) => last_error = error,
            Err(_) => break,
        }
        tokio::time::sleep(pause(start)).await;
    }
    Err(last_error.context(gave_up(what, limit)))
}

/// Short at first, longer once the wait is long anyway.
fn pause(start: Instant) -> Duration {
    (start.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(200))
}

fn gave_up(what: &str, limit: Duration) -> String {
    format!("waited {limit:?} in vain for {what}")
}
