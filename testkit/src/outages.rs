//! The loss of one of a store's servers, for the tests and measurements of any backend.

use std::time::{Duration, Instant};

use anyhow::Result;
use dcs_core::{LeaderLock, Renewal, StoreError};
use tokio::time::{sleep, timeout};

use crate::elections::{keeps_its_term, seize};
use crate::{PATIENCE, Store};

/// What happens to which server.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Outage {
    FollowerKilled,
    FollowerFrozen,
    LeaderKilled,
    LeaderFrozen,
    OnlyServerRestarted,
}

impl Outage {
    /// The index of the server that it hits.
    pub fn victim(self, store: &Store) -> Result<usize> {
        match self {
            Self::FollowerKilled | Self::FollowerFrozen => Ok(usize::from(store.leader()? == 0)),
            Self::LeaderKilled | Self::LeaderFrozen => store.leader(),
            Self::OnlyServerRestarted => Ok(0),
        }
    }

    /// Begins it, and does not wait for the store to recover.
    pub fn strike(self, store: &mut Store, victim: usize) {
        let server = store.server(victim);
        match self {
            Self::FollowerKilled | Self::LeaderKilled => server.kill(),
            Self::FollowerFrozen | Self::LeaderFrozen => server.freeze().expect("freezing"),
            Self::OnlyServerRestarted => server.restart().expect("restarting"),
        }
    }
}

/// Sees a lock with a `ttl` of `seconds` keep its term through `outage`, and returns the victim.
///
/// `connect` gets every server's address, beginning with the victim's, and the lock's path.
pub async fn outlasts<L: LeaderLock + 'static>(
    store: &mut Store,
    outage: Outage,
    seconds: u64,
    connect: impl AsyncFn(Vec<String>, &str) -> Result<L, StoreError>,
) -> usize {
    let victim = outage.victim(store).expect("choosing a server");
    let mut endpoints: Vec<_> = store.addrs().iter().map(ToString::to_string).collect();
    endpoints.rotate_left(victim);
    let lock =
        async || connect(endpoints.clone(), &format!("{outage:?}")).await.expect("connecting");
    keeps_its_term([lock().await, lock().await], seconds, || outage.strike(store, victim)).await;
    victim
}

/// The time from `fault` until the store confirms a write again. Each call gets half a second.
pub async fn recovery(lock: &dyn LeaderLock, fault: impl FnOnce()) -> Duration {
    let (_, record) = seize(lock, "a", 600).await;
    let write = async || {
        let version = lock.observe().await.ok()?.version?;
        lock.renew(&version, &record, Renewal::MustWrite).await.ok()
    };
    fault();
    let failed_at = Instant::now();
    while !matches!(timeout(Duration::from_millis(500), write()).await, Ok(Some(_))) {
        assert!(failed_at.elapsed() < PATIENCE, "the store never recovered");
        sleep(Duration::from_millis(20)).await;
    }
    failed_at.elapsed()
}
