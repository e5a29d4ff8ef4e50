//! A cluster's records and members, under Patroni's keys.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError};

use async_trait::async_trait;
use dcs_core::layout::{Key, KeyPath};
use dcs_core::{
    ClusterStore, Record, RecordName, Snapshot, StoreError, Ttl, Version, Watch, WriteError,
};

use crate::http::Api;
use crate::kv::{self, Txn};
use crate::session::SessionKeeper;
use crate::{errors, watch};

type SharedKeeper = Arc<tokio::sync::Mutex<SessionKeeper>>;

/// A [`ClusterStore`] on Consul. Dropping it withdraws the members that it announced.
#[derive(Debug)]
pub struct ConsulCluster {
    api: Arc<Api>,
    path: KeyPath,
    /// By the member's key.
    sessions: Mutex<HashMap<String, SharedKeeper>>,
}

/// The Raft index of a record's last write.
#[derive(Debug, PartialEq)]
struct ModifyIndex(u64);

impl ConsulCluster {
    pub(crate) fn new(api: Arc<Api>, path: KeyPath) -> Self {
        Self { api, path, sessions: Mutex::default() }
    }

    fn record_key(&self, name: RecordName) -> String {
        kv::key(&self.path.record(name))
    }

    fn member_key(&self, member: &str) -> Result<String, StoreError> {
        Ok(kv::key(&self.path.member(member)?))
    }

    fn sessions(&self) -> std::sync::MutexGuard<'_, HashMap<String, SharedKeeper>> {
        self.sessions.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

fn index(version: &Version) -> Result<u64, WriteError> {
    version.mark().map(|&ModifyIndex(index)| index)
}

#[async_trait]
impl ClusterStore for ConsulCluster {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        // Not the whole prefix, which may hold other clusters.
        let mut prefixes = RecordName::ALL.map(|name| self.record_key(name)).to_vec();
        prefixes.push(kv::key(&self.path.members()) + "/");
        let mut snapshot = Snapshot::default();
        for entry in kv::list_all(&self.api, &prefixes).await? {
            match self.path.classify(&entry.key) {
                Some(Key::Record(name)) => {
                    let version = Version::new(ModifyIndex(entry.modify_index));
                    snapshot.records.insert(name, Record::new(entry.text(), version));
                }
                Some(Key::Member(name)) => drop(snapshot.members.insert(name.into(), entry.text())),
                Some(Key::Lock) | None => {}
            }
        }
        if snapshot.records.is_empty() {
            // Fails if the cluster is hidden rather than new.
            kv::get(&self.api, &self.record_key(RecordName::Initialize)).await?;
        }
        Ok(snapshot)
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        let (prefix, path) = (kv::key(&self.path.prefix()), self.path.clone());
        watch::open(&self.api, prefix, move |key| path.is_cluster_key(key)).await
    }

    async fn write(
        &self,
        name: RecordName,
        value: &str,
        expected: Option<&Version>,
    ) -> Result<Version, WriteError> {
        let expected = expected.map(index).transpose()?;
        let txn = Txn::default().swap(&self.record_key(name), expected, value);
        Ok(Version::new(ModifyIndex(txn.commit(&self.api).await?)))
    }

    async fn delete(&self, name: RecordName, expected: &Version) -> Result<(), WriteError> {
        let key = self.record_key(name);
        let txn = Txn::default().expect(&key, Some(index(expected)?)).delete(&key);
        txn.apply(&self.api).await.map(drop)
    }

    async fn announce(&self, member: &str, value: &str, ttl: Ttl) -> Result<(), StoreError> {
        let key = self.member_key(member)?;
        let new_keeper = || Arc::new(SessionKeeper::new(self.api.clone(), key.clone()).into());
        let keeper = self.sessions().entry(key.clone()).or_insert_with(new_keeper).clone();
        let mut keeper = keeper.lock().await;
        let session = keeper.renew(ttl).await?;
        let stands = kv::get(&self.api, &key).await?.is_some_and(|entry| {
            entry.session.as_ref() == Some(&session) && entry.value == value.as_bytes()
        });
        if !stands {
            let txn = Txn::default().seize(&key, value, &session);
            txn.commit(&self.api).await.map_err(errors::cause)?;
        }
        keeper.settle();
        Ok(())
    }

    async fn withdraw(&self, member: &str) -> Result<(), StoreError> {
        let key = self.member_key(member)?;
        Txn::default().delete(&key).apply(&self.api).await.map_err(errors::cause)?;
        let keeper = self.sessions().remove(&key);
        if let Some(keeper) = keeper {
            keeper.lock().await.close().await;
        }
        Ok(())
    }
}
