//! A cluster's records and members, in Patroni's keys.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use dcs_core::layout::{Key, KeyPath, check_value};
use dcs_core::{
    ClusterStore, Record, RecordName, Snapshot, StoreError, Ttl, Version, Watch, WriteError,
};
use etcd_client::{Compare, CompareOp, GetOptions, Txn, TxnOp};

use crate::Etcd;
use crate::client::put_leased;
use crate::session::{LeaseId, Session};

/// One [`ClusterStore`] in etcd.
#[derive(Clone, Debug)]
pub struct EtcdCluster {
    etcd: Etcd,
    path: KeyPath,
    /// The leases that we granted, by key. One that we merely find on a member's key may be
    /// Patroni's, and keep its leader key alive as well.
    leases: Arc<Mutex<HashMap<String, (LeaseId, Ttl)>>>,
}

/// A record's [`Version`].
#[derive(Debug, PartialEq)]
struct Revision(i64);

impl EtcdCluster {
    pub(crate) fn new(etcd: Etcd, path: KeyPath) -> Self {
        Self { etcd, path, leases: Arc::default() }
    }

    fn leases(&self) -> MutexGuard<'_, HashMap<String, (LeaseId, Ttl)>> {
        self.leases.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `write` if the key is still at `expected`, and returns the store's new revision.
    async fn swap(
        &self,
        key: &str,
        expected: Option<&Version>,
        write: TxnOp,
    ) -> Result<Revision, WriteError> {
        let Revision(expected) = expected.map_or(Ok(&Revision(0)), Version::mark)?;
        let unchanged = Compare::mod_revision(key, CompareOp::Equal, *expected);
        let outcome = self.etcd.txn(Txn::new().when([unchanged]).and_then([write])).await?;
        outcome.succeeded.then_some(Revision(outcome.revision)).ok_or(WriteError::Refused)
    }

    /// A lease for `key` whose countdown has just restarted.
    async fn fresh_lease(
        &self,
        session: &Session,
        key: &str,
        ttl: Ttl,
    ) -> Result<LeaseId, StoreError> {
        let known = self.leases().get(key).copied();
        if let Some((lease, _)) = known.filter(|&(_, granted)| granted == ttl)
            && session.keep_alive(lease).await?.is_some()
        {
            return Ok(lease);
        }
        let lease = session.grant(ttl).await?;
        self.leases().insert(key.into(), (lease, ttl));
        Ok(lease)
    }
}

#[async_trait]
impl ClusterStore for EtcdCluster {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        // Not the whole prefix, which may hold other clusters.
        let mut reads =
            RecordName::ALL.map(|name| TxnOp::get(self.path.record(name), None)).to_vec();
        reads.push(TxnOp::get(self.path.members() + "/", Some(GetOptions::new().with_prefix())));
        let mut snapshot = Snapshot::default();
        for found in self.etcd.txn(Txn::new().and_then(reads)).await?.found {
            let value = String::from_utf8_lossy(found.value()).into_owned();
            match found.key_str().ok().and_then(|key| self.path.classify(key)) {
                Some(Key::Record(name)) => {
                    let version = Version::new(Revision(found.mod_revision()));
                    snapshot.records.insert(name, Record::new(value, version));
                }
                Some(Key::Member(name)) => drop(snapshot.members.insert(name.into(), value)),
                Some(Key::Lock) | None => {}
            }
        }
        Ok(snapshot)
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        let path = self.path.clone();
        let relevant = move |key: &[u8]| str::from_utf8(key).is_ok_and(|k| path.is_cluster_key(k));
        self.etcd.watch(&self.path.prefix(), relevant).await
    }

    async fn write(
        &self,
        name: RecordName,
        value: &str,
        expected: Option<&Version>,
    ) -> Result<Version, WriteError> {
        check_value(value)?;
        let key = self.path.record(name);
        self.swap(&key, expected, TxnOp::put(&*key, value, None)).await.map(Version::new)
    }

    async fn delete(&self, name: RecordName, expected: &Version) -> Result<(), WriteError> {
        let key = self.path.record(name);
        self.swap(&key, Some(expected), TxnOp::delete(&*key, None)).await.map(drop)
    }

    async fn announce(&self, member: &str, value: &str, ttl: Ttl) -> Result<(), StoreError> {
        let key = &*self.path.member(member)?;
        check_value(value)?;
        let announce = |session: Session| async move {
            let lease = self.fresh_lease(&session, key, ttl).await?;
            // A transaction with a write in either branch would cost every etcd member a disk sync.
            let unchanged = [
                Compare::value(key, CompareOp::Equal, value),
                Compare::lease(key, CompareOp::Equal, lease.0),
            ];
            if !session.txn(Txn::new().when(unchanged)).await?.succeeded {
                session.txn(Txn::new().and_then([put_leased(key, value, lease)])).await?;
            }
            Ok(())
        };
        self.etcd.pool.call(announce).await
    }

    async fn withdraw(&self, member: &str) -> Result<(), StoreError> {
        let key = self.path.member(member)?;
        self.etcd.txn(Txn::new().and_then([TxnOp::delete(&*key, None)])).await?;
        let granted = self.leases().remove(&key);
        if let Some((lease, _)) = granted {
            self.etcd.discard(lease).await;
        }
        Ok(())
    }
}
