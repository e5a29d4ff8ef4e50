//! The lock: a `leader` key on a session, and beside it the lease record.

use std::sync::Arc;

use async_trait::async_trait;
use dcs_core::layout::{Key, KeyPath};
use dcs_core::{
    Grant, LeaderKey, LeaderLock, LeaseRecord, Observation, Renewal, StoreError, Token, Version,
    Watch, WriteError,
};
use tokio::sync::Mutex;

use crate::http::Api;
use crate::kv::{self, Entry, Txn};
use crate::session::SessionKeeper;
use crate::{Consul, ConsulConfig, watch};

/// The field of the stored record that names the session of its leader key.
const SESSION_FIELD: &str = "session";

/// A [`LeaderLock`] on Consul.
///
/// Dropping it destroys its session, and so the leader key. The record stays to be waited out.
#[derive(Debug)]
pub struct ConsulLock {
    api: Arc<Api>,
    path: KeyPath,
    leader_key: String,
    lease_key: String,
    session: Mutex<SessionKeeper>,
}

/// When each key last changed. Raft indexes never repeat, so neither does this.
#[derive(Clone, Debug, Default, PartialEq)]
struct Mark {
    lease: Option<u64>,
    leader: Option<u64>,
    /// The session that holds the leader key.
    session: Option<String>,
}

impl ConsulLock {
    /// Connects with default settings and opens the lock at `path`, such as `billing/scheduler`.
    ///
    /// For a token, TLS or many locks, use [`Consul`].
    pub async fn connect(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        path: &str,
    ) -> Result<Self, StoreError> {
        KeyPath::new(path)?;
        Consul::connect(ConsulConfig::new(endpoints)).await?.lock(path)
    }

    pub(crate) fn new(api: Arc<Api>, path: KeyPath) -> Self {
        let (leader_key, lease_key) = (kv::key(&path.leader()), kv::key(&path.lease()));
        let session = Mutex::new(SessionKeeper::new(api.clone(), leader_key.clone()));
        Self { api, path, leader_key, lease_key, session }
    }

    /// Stores `record` if neither key has changed since `expected`.
    fn swap_record(&self, expected: &Mark, record: &LeaseRecord, session: Option<&str>) -> Txn {
        let mut stored = record.clone();
        match session {
            Some(id) => stored.extra.insert(SESSION_FIELD.into(), id.into()),
            None => stored.extra.remove(SESSION_FIELD),
        };
        let txn = Txn::default().expect(&self.leader_key, expected.leader);
        txn.swap(&self.lease_key, expected.lease, &stored.encode())
    }

    /// Stores `record` with a new leader key on `session`. Returns the write's index too.
    async fn seize(
        &self,
        expected: &Mark,
        record: &LeaseRecord,
        session: String,
    ) -> Result<(Version, u64), WriteError> {
        let txn = self.swap_record(expected, record, Some(&session));
        let txn = txn.seize(&self.leader_key, &record.holder.name, &session);
        let index = txn.commit(&self.api).await?;
        let mark = Mark { lease: Some(index), leader: Some(index), session: Some(session) };
        Ok((Version::new(mark), index))
    }
}

/// The record as its writer gave it, and the session that it was written for.
fn decode(lease: &Entry) -> Result<(LeaseRecord, Option<String>), StoreError> {
    let mut record = LeaseRecord::decode(&lease.key, &lease.value)?;
    record.token.get_or_insert(Token(lease.modify_index));
    let session = record.extra.remove(SESSION_FIELD);
    Ok((record, session.and_then(|id| id.as_str().map(Into::into))))
}

#[async_trait]
impl LeaderLock for ConsulLock {
    async fn observe(&self) -> Result<Observation, StoreError> {
        let listing = kv::list(&self.api, &self.leader_key).await?;
        let (leader, lease) = (listing.get(&self.leader_key), listing.get(&self.lease_key));
        if lease.is_none() {
            // Fails if the record is hidden rather than absent.
            kv::get(&self.api, &self.lease_key).await?;
        }
        let (record, session) = lease.map(decode).transpose()?.unzip();
        let key = match (leader, &record, session.flatten()) {
            (None, ..) => LeaderKey::Absent,
            (Some(leader), Some(record), session @ Some(_))
                if leader.session == session && leader.value == record.holder.name.as_bytes() =>
            {
                LeaderKey::Written
            }
            (Some(leader), ..) => LeaderKey::Foreign { name: leader.text().into(), ttl: None },
        };
        let mark = Mark {
            lease: lease.map(|entry| entry.modify_index),
            leader: leader.map(|entry| entry.modify_index),
            session: leader.and_then(|entry| entry.session.clone()),
        };
        let version = (mark != Mark::default()).then(|| Version::new(mark));
        Ok(Observation::new(version, record, key))
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        let path = self.path.clone();
        let relevant = move |key: &str| path.classify(key) == Some(Key::Lock);
        watch::open(&self.api, self.leader_key.clone(), relevant).await
    }

    async fn acquire(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError> {
        let expected =
            expected.map(Version::mark::<Mark>).transpose()?.cloned().unwrap_or_default();
        let mut keeper = self.session.lock().await;
        let session = keeper.renew(record.ttl).await.map_err(WriteError::NotApplied)?;
        let (version, index) = self.seize(&expected, record, session).await?;
        keeper.settle();
        Ok(Grant::new(version, record.token.unwrap_or(Token(index))))
    }

    async fn renew(
        &self,
        expected: &Version,
        record: &LeaseRecord,
        _: Renewal,
    ) -> Result<Version, WriteError> {
        let expected = expected.mark::<Mark>()?;
        let mut keeper = self.session.lock().await;
        let session = match keeper.lasting(expected.session.as_deref(), record.ttl) {
            Some(session) => session,
            None => keeper.renew(record.ttl).await.map_err(WriteError::NotApplied)?,
        };
        let version = if expected.session.as_ref() == Some(&session) {
            let txn = self.swap_record(expected, record, Some(&session));
            Version::new(Mark { lease: Some(txn.commit(&self.api).await?), ..expected.clone() })
        } else {
            // The key is on an earlier process's session, which nobody keeps alive.
            self.seize(expected, record, session).await?.0
        };
        keeper.settle();
        Ok(version)
    }

    async fn release(&self, expected: &Version, record: &LeaseRecord) -> Result<(), WriteError> {
        let txn = self.swap_record(expected.mark()?, record, None).delete(&self.leader_key);
        let mut keeper = self.session.lock().await;
        txn.commit(&self.api).await?;
        // Not left to `Drop`, whose task a process that exits now would never run.
        keeper.close().await;
        Ok(())
    }
}
