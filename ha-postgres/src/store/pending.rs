//! A store that may not have been reached yet.
//!
//! A member must not wait for its store: it has a primary to stop, or promises to make to one.

use std::time::Duration;

use async_trait::async_trait;
use dcs_core::{
    ClusterStore, Grant, LeaderLock, LeaseRecord, Observation, RecordName, Renewal, Snapshot,
    StoreError, Ttl, Version, Watch, WriteError,
};
use tokio::sync::watch;

use super::{Store, StoreConfig};

const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// A Kubernetes API server refuses everyone for a moment as it starts.
const REFUSALS_BELIEVED: u32 = 5;

type LastAttempt = Option<Result<Store, StoreError>>;

/// Fails each call as the last attempt to connect did, until one succeeds.
#[derive(Clone)]
pub struct Pending(watch::Receiver<LastAttempt>);

impl Pending {
    /// The store, and the work of connecting to it, which fails if retrying cannot help.
    pub fn new(config: StoreConfig) -> (Self, impl Future<Output = Result<(), StoreError>>) {
        let (attempts, last) = watch::channel(None);
        (Self(last), keep_connecting(config, attempts))
    }

    async fn store(&self) -> Result<Store, StoreError> {
        let last = self.0.clone().wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        last.unwrap_or_else(|| Err(StoreError::Unavailable("the member is stopping".into())))
    }

    async fn for_writing(&self) -> Result<Store, WriteError> {
        self.store().await.map_err(WriteError::NotApplied)
    }
}

async fn keep_connecting(
    config: StoreConfig,
    attempts: watch::Sender<LastAttempt>,
) -> Result<(), StoreError> {
    let (mut pause, mut refusals, mut logged) = (FIRST_PAUSE, 0, false);
    loop {
        let attempt = connect_and_read(&config).await;
        attempts.send_replace(Some(attempt.clone()));
        let Err(error) = attempt else {
            tracing::info!("connected to {}", config.describe());
            return Ok(());
        };
        match error {
            StoreError::Unavailable(_) => refusals = 0,
            StoreError::Unauthenticated(_) | StoreError::PermissionDenied(_)
                if refusals + 1 < REFUSALS_BELIEVED =>
            {
                refusals += 1;
            }
            _ => return Err(error),
        }
        if !std::mem::replace(&mut logged, true) {
            tracing::warn!("cannot use {}, and will keep trying: {error}", config.describe());
        }
        tokio::time::sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

/// ZooKeeper takes any password, and most stores show a missing permission only on a read.
async fn connect_and_read(config: &StoreConfig) -> Result<Store, StoreError> {
    let store = config.connect().await?;
    let read = tokio::time::timeout(Ttl::default().duration(), store.lock.observe()).await;
    match read.map_err(|_| StoreError::timed_out())? {
        Ok(_) | Err(StoreError::Malformed { .. }) => Ok(store),
        Err(error) => Err(error),
    }
}

#[async_trait]
impl LeaderLock for Pending {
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
impl ClusterStore for Pending {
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
    use std::sync::Arc;
    use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

    use dcs_core::layout::KeyPath;

    use super::*;
    use crate::store::Backend;

    struct Failing(StoreError, AtomicU32);

    #[async_trait]
    impl Backend for Failing {
        fn describe(&self) -> String {
            "nothing".into()
        }

        async fn connect(&self, _: &str) -> Result<Store, StoreError> {
            self.1.fetch_add(1, Relaxed);
            Err(self.0.clone())
        }
    }

    /// Whether it gave up within a minute, and after how many attempts.
    async fn connect(error: StoreError) -> (bool, u32) {
        let backend = Arc::new(Failing(error.clone(), AtomicU32::new(0)));
        let config = StoreConfig { backend: backend.clone(), path: KeyPath::new("a").unwrap() };
        let (store, connecting) = Pending::new(config);
        let ended = tokio::time::timeout(Duration::from_secs(60), connecting).await;
        assert_eq!(store.observe().await, Err(error));
        (ended.is_ok(), backend.1.load(Relaxed))
    }

    #[tokio::test(start_paused = true)]
    async fn only_an_outage_is_retried_for_ever_and_about_once_a_second() {
        assert_eq!(connect(StoreError::timed_out()).await, (false, 63));
        assert_eq!(connect(StoreError::Unauthenticated("no".into())).await, (true, 5));
        assert_eq!(connect(StoreError::Tls("no".into())).await, (true, 1));
    }
}
