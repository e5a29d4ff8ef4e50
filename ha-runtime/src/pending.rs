//! A store that may not have been reached yet.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dcs_core::{
    ClusterStore, Grant, LeaderLock, LeaseRecord, Observation, RecordName, Renewal, Snapshot,
    StoreError, Ttl, Version, Watch, WriteError,
};
use tokio::sync::watch;
use tracing::Instrument;

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A Kubernetes API server refuses everyone for a moment as it starts.
const REFUSALS_BELIEVED: u32 = 5;

/// A lock and its cluster's records that connect in the background.
///
/// A member must not wait for its store before it starts its [`Agent`](crate::Agent): it may have
/// a primary to stop, or promises to make to one. Give the agent a clone of this as its lock and
/// another as its records. Each call fails as the last attempt to connect did, until one succeeds.
#[derive(Clone)]
pub struct PendingStore(watch::Receiver<LastAttempt>);

type LastAttempt = Option<Result<Store, StoreError>>;

#[derive(Clone)]
struct Store {
    lock: Arc<dyn LeaderLock>,
    cluster: Arc<dyn ClusterStore>,
}

impl PendingStore {
    /// Calls `attempt` until it gives a lock that can be read, pausing up to a second in between.
    ///
    /// `name` stands for the store in the log. The attempts end early if the store
    /// [refuses](Self::refused) them, or when the last clone is dropped.
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn connect<L, C, F>(
        name: impl Into<String>,
        mut attempt: impl FnMut() -> F + Send + 'static,
    ) -> Self
    where
        L: LeaderLock + 'static,
        C: ClusterStore + 'static,
        F: Future<Output = Result<(L, C), StoreError>> + Send + 'static,
    {
        let (name, (attempts, last)) = (name.into(), watch::channel(None));
        let connecting = async move {
            tokio::select! {
                () = keep_trying(&name, || readable(attempt()), &attempts) => {}
                () = attempts.closed() => {}
            }
        };
        tokio::spawn(connecting.in_current_span());
        Self(last)
    }

    /// Returns if trying again cannot help, as with a wrong password. Once connected, it never does.
    ///
    /// Call [`Handle::shutdown`](crate::Handle::shutdown) before exiting with the error. To exit at
    /// once could leave a primary that nothing has armed a guard for.
    pub async fn refused(&self) -> StoreError {
        let mut attempts = self.0.clone();
        while attempts.changed().await.is_ok() {}
        match self.store().await {
            Ok(_) => std::future::pending().await,
            Err(error) => error,
        }
    }

    async fn store(&self) -> Result<Store, StoreError> {
        let last = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        last.unwrap_or_else(|| Err(StoreError::Unavailable("connecting was cut short".into())))
    }

    async fn for_writing(&self) -> Result<Store, WriteError> {
        self.store().await.map_err(WriteError::NotApplied)
    }
}

impl fmt::Debug for PendingStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let connected = matches!(*self.0.borrow(), Some(Ok(_)));
        f.debug_struct("PendingStore").field("connected", &connected).finish()
    }
}

async fn keep_trying<F: Future<Output = Result<Store, StoreError>>>(
    name: &str,
    mut attempt: impl FnMut() -> F,
    attempts: &watch::Sender<LastAttempt>,
) {
    let (mut pause, mut refusals) = (FIRST_PAUSE, 0);
    loop {
        let outcome = attempt().await;
        let is_first = attempts.send_replace(Some(outcome.clone())).is_none();
        let Err(error) = outcome else { return tracing::info!("connected to {name}") };
        match error {
            StoreError::Unavailable(_) => refusals = 0,
            StoreError::Unauthenticated(_) | StoreError::PermissionDenied(_)
                if refusals + 1 < REFUSALS_BELIEVED =>
            {
                refusals += 1;
            }
            _ => return,
        }
        if is_first {
            tracing::warn!("cannot use {name}, and will keep trying: {error}");
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// ZooKeeper takes any password, and most stores show a missing permission only on a read.
async fn readable<L: LeaderLock + 'static, C: ClusterStore + 'static>(
    attempt: impl Future<Output = Result<(L, C), StoreError>>,
) -> Result<Store, StoreError> {
    let (lock, cluster) = attempt.await?;
    let read = tokio::time::timeout(Ttl::default().duration(), lock.observe()).await;
    match read.map_err(|_| StoreError::timed_out())? {
        Ok(_) | Err(StoreError::Malformed { .. }) => {
            Ok(Store { lock: Arc::new(lock), cluster: Arc::new(cluster) })
        }
        Err(error) => Err(error),
    }
}

#[async_trait]
impl LeaderLock for PendingStore {
    async fn observe(&self) -> Result<Observation, StoreError> {
        self.store().await?.lock.observe().await
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        self.store().await?.lock.watch().await
    }

    async fn acquire(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError> {
        self.for_writing().await?.lock.acquire(expected, record).await
    }

    async fn renew(
        &self,
        expected: &Version,
        record: &LeaseRecord,
        renewal: Renewal,
    ) -> Result<Version, WriteError> {
        self.for_writing().await?.lock.renew(expected, record, renewal).await
    }

    async fn release(&self, expected: &Version, record: &LeaseRecord) -> Result<(), WriteError> {
        self.for_writing().await?.lock.release(expected, record).await
    }
}

#[async_trait]
impl ClusterStore for PendingStore {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        self.store().await?.cluster.load().await
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        self.store().await?.cluster.watch().await
    }

    async fn write(
        &self,
        name: RecordName,
        value: &str,
        expected: Option<&Version>,
    ) -> Result<Version, WriteError> {
        self.for_writing().await?.cluster.write(name, value, expected).await
    }

    async fn delete(&self, name: RecordName, expected: &Version) -> Result<(), WriteError> {
        self.for_writing().await?.cluster.delete(name, expected).await
    }

    async fn announce(&self, member: &str, value: &str, ttl: Ttl) -> Result<(), StoreError> {
        self.store().await?.cluster.announce(member, value, ttl).await
    }

    async fn withdraw(&self, member: &str) -> Result<(), StoreError> {
        self.store().await?.cluster.withdraw(member).await
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use dcs_core::memory::MemoryStore;
    use tokio::time::{sleep, timeout};

    use super::*;

    const MINUTE: Duration = Duration::from_secs(60);

    /// A store whose first attempts fail, and the count of all its attempts.
    fn failing(times: u32, error: StoreError) -> (PendingStore, Arc<AtomicU32>) {
        let (attempts, memory) = (Arc::new(AtomicU32::new(0)), MemoryStore::new());
        let count = attempts.clone();
        let attempt = move || {
            let fails = count.fetch_add(1, Relaxed) < times;
            let store = (memory.client(), memory.client());
            std::future::ready(if fails { Err(error.clone()) } else { Ok(store) })
        };
        (PendingStore::connect("memory", attempt), attempts)
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_outage_is_retried_for_ever_and_about_once_a_second() {
        for (error, gives_up, tries) in [
            (StoreError::timed_out(), false, 63),
            (StoreError::Unauthenticated("no".into()), true, 5),
            (StoreError::Tls("no".into()), true, 1),
        ] {
            let (store, attempts) = failing(u32::MAX, error.clone());
            let refusal = timeout(MINUTE, store.refused()).await.ok();
            assert_eq!((refusal, attempts.load(Relaxed)), (gives_up.then(|| error.clone()), tries));
            assert_eq!(store.observe().await, Err(error));
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_write_is_not_applied_until_the_store_is_reached() {
        let (store, attempts) = failing(3, StoreError::timed_out());
        let write = || store.write(RecordName::Config, "{}", None);
        assert_eq!(write().await, Err(WriteError::NotApplied(StoreError::timed_out())));
        assert!(timeout(MINUTE, store.refused()).await.is_err());
        write().await.unwrap();
        assert_eq!(attempts.load(Relaxed), 4);
    }

    #[tokio::test(start_paused = true)]
    async fn the_attempts_end_with_the_last_clone() {
        let (store, attempts) = failing(u32::MAX, StoreError::timed_out());
        store.observe().await.unwrap_err();
        drop(store);
        sleep(MINUTE).await;
        assert_eq!(attempts.load(Relaxed), 1);
    }
}
