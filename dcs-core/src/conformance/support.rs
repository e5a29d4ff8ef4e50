//! Small things that the checks share.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use tokio::time::{sleep, timeout};

use super::Harness;
use crate::{Grant, Holder, LeaderLock, LeaseRecord, Nonce, Observation, Token, Ttl, Watch, clock};

/// How long a check waits for what must happen. Only a failure takes this long.
pub(super) const PATIENCE: Duration = Duration::from_secs(40);

/// The `ttl` that every backend is tested with.
pub(super) const SHORT: u64 = 3;

/// A `ttl` so long that no timer derived from it fires within [`PATIENCE`].
pub(super) const ENDLESS: u64 = 600;

pub(super) fn fresh_name() -> String {
    format!("conf-{}", Nonce::random())
}

pub(super) fn ttl(seconds: u64) -> Ttl {
    Ttl::from_secs(seconds).expect("the suite's ttls are valid")
}

pub(super) async fn connect(harness: &dyn Harness, name: &str) -> Arc<dyn LeaderLock> {
    harness.lock(name).await.expect("connecting to the lock")
}

pub(super) async fn observe(lock: &dyn LeaderLock) -> Observation {
    lock.observe().await.expect("reading the lock")
}

/// The record that starts a term of a new process.
pub(super) fn claim(name: &str) -> LeaseRecord {
    LeaseRecord {
        holder: Holder { name: name.into(), nonce: Nonce::random() },
        token: None,
        ttl: ttl(60),
        counter: 1,
        released: false,
        extra: serde_json::Map::new(),
    }
}

/// Moves `record` on to its holder's next write.
pub(super) fn next(record: &mut LeaseRecord) -> &LeaseRecord {
    record.counter += 1;
    record
}

pub(super) fn released(record: &mut LeaseRecord) -> LeaseRecord {
    LeaseRecord { released: true, ..next(record).clone() }
}

/// Acquires the lock whatever its state, and puts the token into `record`.
pub(super) async fn seize(lock: &dyn LeaderLock, record: &mut LeaseRecord) -> Grant {
    let version = observe(lock).await.version;
    let grant = lock.acquire(version.as_ref(), next(record)).await.expect("acquiring the lock");
    record.token = Some(grant.token);
    grant
}

pub(super) async fn stored_token(lock: &dyn LeaderLock) -> Option<Token> {
    observe(lock).await.record?.token
}

pub(super) async fn eventually(what: &str, holds: impl AsyncFnMut() -> bool) {
    eventually_within(PATIENCE, what, holds).await;
}

pub(super) async fn eventually_within(
    limit: Duration,
    what: &str,
    mut holds: impl AsyncFnMut() -> bool,
) {
    let deadline = clock::now() + limit;
    while !holds().await {
        assert!(clock::now() < deadline, "timed out waiting until {what}");
        sleep(Duration::from_millis(25)).await;
    }
}

/// Takes wake-ups until there is a lull, and counts them.
pub(super) async fn drain(watch: &mut Watch) -> usize {
    let mut wakeups = 0;
    while let Ok(wakeup) = timeout(Duration::from_millis(100), watch.next()).await {
        assert!(wakeup.is_some(), "the watch broke for no reason");
        wakeups += 1;
        assert!(wakeups < 50, "the watch keeps waking though nothing changes");
    }
    wakeups
}

/// Makes a change and expects the watch to tell of it.
pub(super) async fn wakes<T>(watch: &mut Watch, what: &str, change: impl Future<Output = T>) -> T {
    drain(watch).await;
    let outcome = change.await;
    let wakeup = timeout(PATIENCE, watch.next()).await;
    assert_eq!(wakeup, Ok(Some(())), "the watch did not wake on {what}");
    outcome
}
