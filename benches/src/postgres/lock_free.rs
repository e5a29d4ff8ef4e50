//! When a dead primary's lock became free, as a third party sees it in etcd.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dcs_core::{LeaderKey, Observation};
use testkit::PATIENCE;
use tokio::time::{sleep, timeout};

use super::bed::Bed;
use super::faults::Loss;
use crate::stores::Client;

/// From the first moment at which a successor may take the lock until its first commit.
pub fn measure(bed: &mut Bed, loss: Loss) -> Result<Duration> {
    let (primary, _) = bed.settle()?;
    let path = format!("service/{}", bed.spec.cluster.scope);
    let client = crate::block_on(Client::connect(&bed.cluster.store, &path))?;
    let ttl = bed.spec.ttl();
    let observer =
        crate::RUNTIME.spawn(async move { timeout(PATIENCE, free_at(client, ttl)).await });
    let failover = bed.lose_host(primary, loss)?;
    let free_at = crate::block_on(observer)???;
    bed.cluster.members[primary].start()?;
    Ok(failover.first_write.acknowledged - free_at)
}

/// Our lock is free one `ttl` after the last keep-alive, whose time shows in the ticks of etcd's
/// countdown. Patroni's is free when etcd removes the key. Each is dated by the last look before
/// it, so the estimate errs on the early side.
async fn free_at(client: Client, ttl: Duration) -> Result<Instant> {
    let mut asked_at = Instant::now();
    let first = client.lock.observe().await?;
    let (mut last_idle, mut kept_alive_at) = (Duration::ZERO, None);
    loop {
        sleep(Duration::from_millis(5)).await;
        let before = std::mem::replace(&mut asked_at, Instant::now());
        let seen = client.lock.observe().await?;
        match (&first.key, &seen.key) {
            (LeaderKey::Foreign { .. }, key) if *key != first.key => return Ok(before),
            (LeaderKey::Foreign { .. }, _) => {}
            (_, &LeaderKey::KeptAlive { idle }) if token(&seen) == token(&first) => {
                if idle > last_idle {
                    kept_alive_at = Some(before - idle);
                }
                last_idle = idle;
                // Nothing more can be learnt, and further looks would compete with the takeover.
                if idle + Duration::from_secs(1) >= ttl {
                    break;
                }
            }
            _ => break,
        }
    }
    Ok(kept_alive_at.context("the countdown never ticked")? + ttl)
}

fn token(seen: &Observation) -> Option<dcs_core::Token> {
    seen.record.as_ref()?.token
}
