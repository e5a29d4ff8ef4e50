//! Faults on the way between one client and its store.

use std::future::{pending, ready};

use async_trait::async_trait;
use futures_util::StreamExt;
use tokio::sync::watch;

use crate::{
    ClusterStore, Grant, LeaderLock, LeaseRecord, Observation, RecordName, Renewal, Snapshot,
    StoreError, Ttl, Version, Watch, WriteError,
};

/// What happens to a client's traffic.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Calls reach nobody and never return. Watches are silent.
    BlackHole,
    /// Calls fail at once. Watches are silent.
    Refuse,
    /// Writes are applied but never return. Reads work.
    LoseReplies,
    /// Writes are held until the fault ends, and are applied then even if the caller has given up.
    /// Reads work.
    DelayWrites,
}

/// A lock or store whose calls can be made to fail. Its clones share their faults.
#[derive(Clone, Debug)]
pub struct Faulty<T> {
    inner: T,
    line: watch::Sender<Line>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Line {
    fault: Option<Fault>,
    /// Watches that were opened in an earlier generation are silent.
    generation: u64,
    observations: u64,
}

impl<T: Clone + Send + Sync + 'static> Faulty<T> {
    /// Wraps `inner`, with no fault yet.
    pub fn new(inner: T) -> Self {
        Self { inner, line: watch::Sender::default() }
    }

    /// Starts a fault, in place of the last one.
    pub fn inject(&self, fault: Fault) {
        self.line.send_modify(|line| line.fault = Some(fault));
    }

    /// Ends the fault. Calls that it swallowed stay lost.
    pub fn heal(&self) {
        self.line.send_modify(|line| line.fault = None);
    }

    /// Makes the watches that are open now fall silent for good, without ending them.
    pub fn silence_watches(&self) {
        self.line.send_modify(|line| line.generation += 1);
    }

    /// How many reads of the lock have been answered.
    pub fn observations(&self) -> u64 {
        self.line.borrow().observations
    }

    async fn reach(&self) -> Result<&T, StoreError> {
        let fault = self.line.borrow().fault;
        match fault {
            Some(Fault::BlackHole) => pending().await,
            Some(Fault::Refuse) => Err(StoreError::Unavailable("connection refused".into())),
            _ => Ok(&self.inner),
        }
    }

    async fn send<R, E, Write>(&self, write: impl FnOnce(T) -> Write) -> Result<R, E>
    where
        R: Send + 'static,
        E: From<StoreError> + Send + 'static,
        Write: Future<Output = Result<R, E>> + Send + 'static,
    {
        let write = write(self.reach().await?.clone());
        let fault = self.line.borrow().fault;
        match fault {
            Some(Fault::LoseReplies) => {
                let _lost = write.await;
                pending().await
            }
            Some(Fault::DelayWrites) => {
                let mut line = self.line.subscribe();
                let delivery = tokio::spawn(async move {
                    let held = line.wait_for(|line| line.fault != Some(Fault::DelayWrites));
                    held.await.map(drop).map_err(|_| StoreError::timed_out())?;
                    write.await
                });
                delivery.await.unwrap_or_else(|_| Err(StoreError::timed_out().into()))
            }
            _ => write.await,
        }
    }

    fn muffle(&self, watch: Watch) -> Watch {
        let line = self.line.subscribe();
        let opened_in = line.borrow().generation;
        let audible = move |_: &()| {
            let Line { fault, generation, .. } = *line.borrow();
            let cut = matches!(fault, Some(Fault::BlackHole | Fault::Refuse));
            ready(!cut && generation == opened_in)
        };
        watch.filter(audible).boxed()
    }
}

#[async_trait]
impl<T: LeaderLock + Clone + 'static> LeaderLock for Faulty<T> {
    async fn observe(&self) -> Result<Observation, StoreError> {
        let seen = self.reach().await?.observe().await?;
        self.line.send_modify(|line| line.observations += 1);
        Ok(seen)
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        Ok(self.muffle(self.reach().await?.watch().await?))
    }

    async fn acquire(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError> {
        let (expected, record) = (expected.cloned(), record.clone());
        self.send(|lock| async move { lock.acquire(expected.as_ref(), &record).await }).await
    }

    async fn renew(
        &self,
        expected: &Version,
        record: &LeaseRecord,
        renewal: Renewal,
    ) -> Result<Version, WriteError> {
        let (expected, record) = (expected.clone(), record.clone());
        self.send(|lock| async move { lock.renew(&expected, &record, renewal).await }).await
    }

    async fn release(&self, expected: &Version, record: &LeaseRecord) -> Result<(), WriteError> {
        let (expected, record) = (expected.clone(), record.clone());
        self.send(|lock| async move { lock.release(&expected, &record).await }).await
    }
}

#[async_trait]
impl<T: ClusterStore + Clone + 'static> ClusterStore for Faulty<T> {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        self.reach().await?.load().await
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        Ok(self.muffle(self.reach().await?.watch().await?))
    }

    async fn write(
        &self,
        name: RecordName,
        value: &str,
        expected: Option<&Version>,
    ) -> Result<Version, WriteError> {
        let (value, expected) = (value.to_owned(), expected.cloned());
        self.send(|store| async move { store.write(name, &value, expected.as_ref()).await }).await
    }

    async fn delete(&self, name: RecordName, expected: &Version) -> Result<(), WriteError> {
        let expected = expected.clone();
        self.send(|store| async move { store.delete(name, &expected).await }).await
    }

    async fn announce(&self, member: &str, value: &str, ttl: Ttl) -> Result<(), StoreError> {
        let (member, value) = (member.to_owned(), value.to_owned());
        self.send(|store| async move { store.announce(&member, &value, ttl).await }).await
    }

    async fn withdraw(&self, member: &str) -> Result<(), StoreError> {
        let member = member.to_owned();
        self.send(|store| async move { store.withdraw(&member).await }).await
    }
}
