//! A cluster's records and members, at Patroni's paths.

use std::collections::HashMap;
use std::fmt;
use std::sync::{Arc, Mutex};

use async_trait::async_trait;
use dcs_core::layout::{KeyPath, check_value};
use dcs_core::{
    ClusterStore, Record, RecordName, Snapshot, StoreError, Ttl, Version, Watch, WriteError,
};
use zookeeper_client::{self as zk, CreateMode, MultiWriteError, Stat};

use crate::ephemeral::Ephemeral;
use crate::link::Route;
use crate::names::check_characters;
use crate::session::Session;
use crate::tree::{Multi, Node};
use crate::{errors, unpoisoned, watch};

/// A [`ClusterStore`] on ZooKeeper. Dropping it withdraws the members that it announced.
pub struct ZooKeeperCluster {
    route: Route,
    path: KeyPath,
    members: Mutex<HashMap<String, Arc<tokio::sync::Mutex<Ephemeral>>>>,
}

/// The zxid of a record's last write. Unlike the node's version, it never repeats.
#[derive(Debug, PartialEq)]
struct Mzxid(i64);

impl ZooKeeperCluster {
    pub(crate) fn new(route: Route, path: KeyPath) -> Self {
        Self { route, path, members: Mutex::default() }
    }

    fn member_path(&self, member: &str) -> Result<String, StoreError> {
        let path = self.path.member(member)?;
        check_characters(member).map(|()| path)
    }

    /// Gives an existing record a new `value`, or deletes it.
    ///
    /// A multi cannot compare zxids, so a read does. In case the record is deleted and created anew
    /// before the multi lands, each deletion raises the version of the cluster's own node.
    async fn replace(
        &self,
        path: &str,
        value: Option<&str>,
        expected: &Version,
    ) -> Result<Stat, WriteError> {
        let session = self.route.session().await.map_err(WriteError::NotApplied)?;
        let parent = self.path.as_str();
        loop {
            let reading = session.read(&[parent, path], None).await;
            let mut reading = reading.map_err(WriteError::NotApplied)?;
            let current = |node: &Node| expected.get() == Some(&Mzxid(node.stat.mzxid));
            let found = reading.take(0).zip(reading.take(1).filter(current));
            let (cluster, record) = found.ok_or(WriteError::Refused)?;
            let (deletions, version) = (Some(cluster.stat.version), Some(record.stat.version));
            let multi = match value {
                Some(value) => Multi::default().check(parent, deletions).set(path, value, version),
                None => Multi::default().set(parent, cluster.data, deletions).delete(path, version),
            };
            match session.call(multi.send(&session)).await {
                // Nothing was written, and what was deleted may have been another record.
                Err(MultiWriteError::OperationFailed {
                    index: 0,
                    source: zk::Error::BadVersion,
                }) => {}
                outcome => return multi.judge(outcome),
            }
        }
    }

    async fn create(&self, path: &str, value: &str) -> Result<Stat, WriteError> {
        let session = self.route.session().await.map_err(WriteError::NotApplied)?;
        session.ensure(self.path.as_str()).await.map_err(WriteError::NotApplied)?;
        Multi::default().create(path, value, CreateMode::Persistent).commit(&session).await
    }

    async fn publish(
        &self,
        session: &Arc<Session>,
        entry: &mut Ephemeral,
        (path, value, ttl): (&str, &str, Ttl),
    ) -> Result<(), WriteError> {
        let multi = match session.read(&[path], None).await?.take(0) {
            Some(node) if entry.extend(session, node.stat.czxid, ttl.duration()) => {
                if node.data != value.as_bytes() {
                    let update = Multi::default().set(path, value, Some(node.stat.version));
                    update.commit(session).await?;
                }
                return Ok(());
            }
            Some(_) => Multi::default().delete(path, None),
            None => session.ensure(&self.path.members()).await.map(|()| Multi::default())?,
        };
        let multi = multi.create(path, value, CreateMode::Ephemeral);
        entry.create(session, path, multi, ttl.duration()).await.map(drop)
    }

    /// Sends a write that changes nothing. `sync` asks no quorum, so a deposed leader answers it.
    async fn confirm_quorum(&self, session: &Session) -> Result<(), StoreError> {
        let check = Multi::default().check(self.path.as_str(), None);
        match session.call(check.send(session)).await {
            Err(MultiWriteError::RequestFailed { source }) => {
                Err(errors::from_call(self.path.as_str(), source))
            }
            // A check that fails is committed too.
            _ => Ok(()),
        }
    }
}

impl fmt::Debug for ZooKeeperCluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZooKeeperCluster").field("path", &self.path).finish_non_exhaustive()
    }
}

#[async_trait]
impl ClusterStore for ZooKeeperCluster {
    async fn load(&self) -> Result<Snapshot, StoreError> {
        let (session, members) = (self.route.session().await?, self.path.members());
        self.confirm_quorum(&session).await?;
        let paths = RecordName::ALL.map(|name| self.path.record(name));
        let found = session.read(&paths.each_ref().map(String::as_str), Some(&members)).await?;
        let records = RecordName::ALL.into_iter().zip(found.nodes).filter_map(|(name, node)| {
            let version = Version::new(Mzxid(node.as_ref()?.stat.mzxid));
            Some((name, Record::new(node?.text(), version)))
        });

        let paths: Vec<_> = found.children.iter().map(|name| format!("{members}/{name}")).collect();
        let paths: Vec<_> = paths.iter().map(String::as_str).collect();
        let entries = found.children.into_iter().zip(session.read(&paths, None).await?.nodes);
        let members = entries.filter_map(|(name, node)| Some((name, node?.text())));
        Ok(Snapshot::new(records.collect(), members.collect()))
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        let path = self.path.clone();
        let relevant = move |node: &str| path.is_cluster_key(node);
        watch::open(self.route.session().await?, self.path.as_str(), relevant).await
    }

    async fn write(
        &self,
        name: RecordName,
        value: &str,
        expected: Option<&Version>,
    ) -> Result<Version, WriteError> {
        check_value(value)?;
        let path = self.path.record(name);
        let stat = match expected {
            Some(expected) => self.replace(&path, Some(value), expected).await?,
            None => self.create(&path, value).await?,
        };
        Ok(Version::new(Mzxid(stat.mzxid)))
    }

    async fn delete(&self, name: RecordName, expected: &Version) -> Result<(), WriteError> {
        self.replace(&self.path.record(name), None, expected).await.map(drop)
    }

    async fn announce(&self, member: &str, value: &str, ttl: Ttl) -> Result<(), StoreError> {
        let path = self.member_path(member)?;
        check_value(value)?;
        let entry = unpoisoned(&self.members).entry(member.into()).or_default().clone();
        let mut entry = entry.lock().await;
        let session = self.route.session_for(ttl).await?;
        loop {
            match self.publish(&session, &mut entry, (&path, value, ttl)).await {
                Ok(()) => return Ok(()),
                Err(WriteError::NotApplied(error) | WriteError::Unknown(error)) => {
                    return Err(error);
                }
                // Nothing was written: the node came or went after it was read.
                Err(WriteError::Refused) => {}
            }
        }
    }

    async fn withdraw(&self, member: &str) -> Result<(), StoreError> {
        let (path, session) = (self.member_path(member)?, self.route.session().await?);
        let deleted = session.call(session.client.delete(&path, None)).await;
        unpoisoned(&self.members).remove(member);
        match deleted {
            Ok(()) | Err(zk::Error::NoNode) => Ok(()),
            Err(error) => Err(errors::from_call(&path, error)),
        }
    }
}
