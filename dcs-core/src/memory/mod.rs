//! A store in this process's memory, with injectable faults, for tests and demos.
//!
//! ```
//! use dcs_core::LeaderLock;
//! use dcs_core::memory::{Fault, MemoryStore};
//!
//! # #[tokio::main(flavor = "current_thread")] async fn main() {
//! let store = MemoryStore::new();
//! let (a, b) = (store.client(), store.client());
//! a.inject(Fault::Refuse);
//! assert!(a.observe().await.is_err());
//! assert!(b.observe().await.is_ok());
//! # }
//! ```

mod faults;
mod state;

use std::time::Duration;

use async_trait::async_trait;
use futures_util::{StreamExt, stream};
use tokio::sync::watch;

pub use faults::{Fault, Faulty};

use crate::{
    ClusterStore, Grant, LeaderLock, LeaseRecord, Mono, Observation, RecordName, Renewal, Snapshot,
    StoreError, Ttl, Version, Watch, WriteError, clock,
};
use state::{Key, State};

/// How a holder's renewals show in the store.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum RenewalStyle {
    /// Each rewrites the lease record, as on Consul, ZooKeeper and Kubernetes.
    #[default]
    Written,
    /// They restart a countdown that removes the leader key when it runs out, as on etcd.
    KeptAlive,
}

/// One lock and one cluster's records. Clones are the same store, and it spawns no task.
#[derive(Clone, Debug, Default)]
pub struct MemoryStore {
    state: watch::Sender<State>,
}

/// A connection to a [`MemoryStore`] that can fail by itself.
pub type MemoryClient = Faulty<MemoryStore>;

impl MemoryStore {
    /// An empty store whose renewals are [written](RenewalStyle::Written).
    pub fn new() -> Self {
        Self::default()
    }

    /// An empty store with the given kind of renewal.
    pub fn with_style(style: RenewalStyle) -> Self {
        Self { state: watch::Sender::new(State::new(style)) }
    }

    /// A new client, with faults of its own.
    pub fn client(&self) -> MemoryClient {
        Faulty::new(self.clone())
    }

    /// Starts or ends an outage, in which every call fails and every watch breaks.
    pub fn set_outage(&self, outage: bool) {
        self.state.send_modify(|state| state.outage = outage);
    }

    /// Removes the leader key, whoever holds it, and leaves the lease record.
    pub fn delete_leader_key(&self) {
        self.state.send_modify(|state| state.set_key(None));
    }

    /// Removes the lock, the records and the members.
    pub fn delete_everything(&self) {
        self.state.send_modify(State::clear);
    }

    /// Stores a [foreign](crate::LeaderKey::Foreign) leader key. Planting it again renews it.
    pub fn plant_foreign_key(&self, name: &str, ttl: Option<Duration>) {
        let key = Key::Foreign { name: name.into(), ttl };
        self.state.send_modify(|state| state.set_key(Some(key)));
    }

    fn transact<T, E: From<StoreError>>(
        &self,
        transaction: impl FnOnce(&mut State, Mono) -> Result<T, E>,
    ) -> Result<T, E> {
        let mut result = None;
        self.state.send_if_modified(|state| {
            let marks = |s: &State| (s.lock_revision, s.cluster_revision, s.next_expiry());
            let (before, now) = (marks(state), clock::now());
            if !state.outage {
                state.sweep(now);
                result = Some(transaction(state, now));
            }
            marks(state) != before
        });
        result.unwrap_or_else(|| Err(StoreError::Unavailable("the store is down".into()).into()))
    }

    fn watch_for(&self, revision: fn(&State) -> u64) -> Result<Watch, StoreError> {
        let read = move |store: &Self| {
            store.transact(|state, _| Ok::<_, StoreError>((revision(state), state.next_expiry())))
        };
        let start = (self.clone(), self.state.subscribe(), read(self)?.0);
        let wakeups = stream::unfold(start, move |(store, mut changes, seen)| async move {
            loop {
                let (latest, next_expiry) = read(&store).ok()?;
                if latest != seen {
                    return Some(((), (store, changes, latest)));
                }
                tokio::select! {
                    _ = changes.changed() => {}
                    () = clock::sleep_until(next_expiry) => {}
                }
            }
        });
        Ok(wakeups.boxed())
    }
}

#[async_trait]
impl LeaderLock for MemoryStore {
    async fn observe(&self) -> Result<Observation, StoreError> {
        self.transact(|state, now| Ok(state.observe(now)))
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        self.watch_for(|state| state.lock_revision)
    }

    async fn acquire(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError> {
        self.transact(|state, now| state.acquire(now, expected, record))
    }

    async fn renew(
        &self,
        expected: &Version,
        record: &LeaseRecord,
        renewal: Renewal,
    ) -> Result<Version, WriteError> {
        self.transact(|state, now| state.renew(now, expected, record, renewal))
    }

    async fn release(&self, expected: &Version, record: &LeaseRecord) -> Result<(), WriteError> {
        self.transact(|state, _| state.release(expected, record))
    }
}

#[async_trait]
impl ClusterStore for MemoryStore {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        self.transact(|state, _| Ok(state.load()))
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        self.watch_for(|state| state.cluster_revision)
    }

    async fn write(
        &self,
        name: RecordName,
        value: &str,
        expected: Option<&Version>,
    ) -> Result<Version, WriteError> {
        self.transact(|state, _| state.write(name, value, expected))
    }

    async fn delete(&self, name: RecordName, expected: &Version) -> Result<(), WriteError> {
        self.transact(|state, _| state.delete(name, expected))
    }

    async fn announce(&self, member: &str, value: &str, ttl: Ttl) -> Result<(), StoreError> {
        self.transact(|state, now| state.announce(member, value, now + ttl.duration()))
    }

    async fn withdraw(&self, member: &str) -> Result<(), StoreError> {
        self.transact(|state, _| state.withdraw(member))
    }
}
