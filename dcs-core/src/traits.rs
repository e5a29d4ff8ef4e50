//! What a backend implements.
//!
//! Callers bound every call with a timeout and drop the future when it passes, so a backend needs
//! no timing logic. It must not retry a write, and after a call that failed or was dropped it
//! should try another server next.

use async_trait::async_trait;
use futures_util::stream::BoxStream;

use crate::{
    Grant, LeaseRecord, Observation, RecordName, Renewal, Snapshot, StoreError, Ttl, Version,
    WriteError,
};

/// Yields whenever something may have changed since the watch was opened, and ends when it breaks.
///
/// It only wakes the caller, who then reads. Spurious and merged wake-ups are fine.
pub type Watch = BoxStream<'static, ()>;

/// One lock in one store: atomic reads and conditional writes, with no opinion on when to use them.
///
/// Each write replaces the lease record and the leader key together or not at all, and is
/// [refused](WriteError::Refused) unless the lock's version is still `expected`.
#[async_trait]
pub trait LeaderLock: Send + Sync {
    /// Reads the lock, as freshly as the store allows.
    async fn observe(&self) -> Result<Observation, StoreError>;

    /// Opens a watch on the lock.
    async fn watch(&self) -> Result<Watch, StoreError>;

    /// Stores `record` with a new leader key, replacing any key that is there.
    ///
    /// A record without a token starts a term, whose token must exceed every earlier one. A record
    /// with a token continues its term, and the grant repeats that token.
    async fn acquire(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError>;

    /// Proves that the lock is unchanged, restarts any native countdown and stores `record`.
    ///
    /// The countdown must restart *before* the record is stored. A rival that read the new record
    /// beside the old idle time would take the lock from a live holder.
    ///
    /// Returns the new version, which equals `expected` only after a silent renewal. `expected` may
    /// come from [`observe`](Self::observe) in a restarted process that resumes its term; a backend
    /// then also takes charge of the key's native lease or session.
    async fn renew(
        &self,
        expected: &Version,
        record: &LeaseRecord,
        renewal: Renewal,
    ) -> Result<Version, WriteError>;

    /// Stores `record`, which is marked released, and removes the leader key if there is one.
    async fn release(&self, expected: &Version, record: &LeaseRecord) -> Result<(), WriteError>;
}

/// The records and the members of one cluster.
#[async_trait]
pub trait ClusterStore: Send + Sync {
    /// Reads every record and member. The result holds all that was written before the call.
    async fn load(&self) -> Result<Snapshot, StoreError>;

    /// Opens a watch on the records and members. Renewals of the lock should not wake it.
    async fn watch(&self) -> Result<Watch, StoreError>;

    /// Stores `value` if the record's version is `expected`, where `None` means absent.
    async fn write(
        &self,
        name: RecordName,
        value: &str,
        expected: Option<&Version>,
    ) -> Result<Version, WriteError>;

    /// Removes the record if its version is `expected`.
    async fn delete(&self, name: RecordName, expected: &Version) -> Result<(), WriteError>;

    /// Publishes a member's JSON, replacing whatever stands under its name.
    ///
    /// Callers repeat this within `ttl`, and an unchanged value should wake no watch. The entry goes
    /// some time after the last call: about `ttl`, or whatever the store's own liveness allows.
    async fn announce(&self, member: &str, value: &str, ttl: Ttl) -> Result<(), StoreError>;

    /// Removes a member's entry now.
    async fn withdraw(&self, member: &str) -> Result<(), StoreError>;
}
