//! Waiting for something that PostgreSQL gives no event for.

use std::time::{Duration, Instant};

use super::error::{Error, Result};

/// Looks closely at first, when it usually happens, and ever less often after that.
pub struct Pace(Instant);

impl Pace {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }

    pub async fn pause(&self) {
        let pause =
            (self.elapsed() / 20).clamp(Duration::from_millis(1), Duration::from_millis(250));
        tokio::time::sleep(pause).await;
    }

    pub async fn pause_within(&self, limit: Duration, what: &'static str) -> Result<()> {
        if self.elapsed() > limit {
            return Err(Error::TimedOut(what));
        }
        self.pause().await;
        Ok(())
    }
}
