//! Measures how long a lock takes to pass on.

use std::fmt;
use std::time::Duration;

use super::Harness;
use super::stage::Stage;
use crate::{Ttl, clock};

/// The time from a holder's end until its successor's work starts, in each round, sorted.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Takeover {
    /// The holder vanished without a word.
    pub after_kill: Vec<Duration>,
    /// The holder began a clean shutdown.
    pub after_release: Vec<Duration>,
}

/// Measures `rounds` takeovers of each kind, one after another.
///
/// A kill drops all of the holder's calls. The kills are spread over the renewal cycle, and the
/// first comes just after a renewal, which is the worst case. Of the harness it calls only
/// [`lock`](Harness::lock).
pub async fn measure_takeover(harness: &dyn Harness, ttl: Ttl, rounds: u32) -> Takeover {
    let mut takeover = Takeover::default();
    for round in 0..rounds {
        let stage = Stage::new(harness);
        let first = stage.holder("a", ttl.as_secs()).await;
        let second = stage.rival("b", ttl.as_secs()).await;
        let released_at = clock::now();
        drop(first);
        let started_at = stage.led_by(&second).await.first;
        takeover.after_release.push(started_at - released_at);

        let third = stage.rival("c", ttl.as_secs()).await;
        let phase = ttl.renew_interval() * round / rounds + Duration::from_millis(10);
        clock::sleep_until(started_at + ttl.renew_interval() + phase).await;
        let killed_at = clock::now();
        second.cut_off();
        drop(second);
        // The wait below is only patient enough for what follows the `ttl`.
        clock::sleep_until(killed_at + ttl.percent(70)).await;
        takeover.after_kill.push(stage.led_by(&third).await.first - killed_at);
    }
    takeover.after_kill.sort();
    takeover.after_release.sort();
    takeover
}

impl fmt::Display for Takeover {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (cause, times) in [("kill", &self.after_kill), ("release", &self.after_release)] {
            if let (Some(least), Some(most)) = (times.first(), times.last()) {
                let (median, n) = (times[times.len() / 2], times.len());
                writeln!(
                    f,
                    "after a {cause}: median {median:.3?} ({least:.3?} to {most:.3?}, n={n})"
                )?;
            }
        }
        Ok(())
    }
}
