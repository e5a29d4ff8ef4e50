//! The lock: an ephemeral `leader` node, and beside it the lease record.
//!
//! A multi can compare only a node's version, which starts over when the node is created anew. So
//! the record has a child with a random name, which tells its incarnations apart, and our leader
//! nodes are at another version than Patroni's.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use dcs_core::layout::{Key, KeyPath, check_value};
use dcs_core::{
    Grant, LeaderKey, LeaderLock, LeaseRecord, Nonce, Observation, Renewal, StoreError, Token,
    Version, Watch, WriteError,
};
use tokio::sync::Mutex;
use zookeeper_client::CreateMode;

use crate::ephemeral::Ephemeral;
use crate::link::Route;
use crate::names::checked_path;
use crate::session::Session;
use crate::tree::{CREATED_VERSION, Multi, Node};
use crate::{ZooKeeper, ZooKeeperConfig, watch};

/// The field of the stored record that names the session of its leader node.
const SESSION_FIELD: &str = "session";

/// A [`LeaderLock`] on ZooKeeper.
///
/// Dropping it removes its leader node. The record stays to be waited out.
pub struct ZooKeeperLock {
    route: Route,
    path: KeyPath,
    key: Mutex<Ephemeral>,
}

#[derive(Clone, Debug, Default, PartialEq)]
struct Mark {
    lease: Option<LeaseMark>,
    leader: Option<LeaderMark>,
}

#[derive(Clone, Debug, PartialEq)]
struct LeaseMark {
    version: i32,
    /// The name of the record's child.
    incarnation: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct LeaderMark {
    czxid: i64,
    version: i32,
    foreign: bool,
}

impl ZooKeeperLock {
    /// Connects with default settings and opens the lock at `path`, such as `billing/scheduler`.
    ///
    /// For credentials, TLS or many locks, use [`ZooKeeper`].
    pub async fn connect(
        hosts: impl IntoIterator<Item = impl AsRef<str>>,
        path: &str,
    ) -> Result<Self, StoreError> {
        checked_path(path)?;
        ZooKeeper::connect(ZooKeeperConfig::new(hosts)).await?.lock(path)
    }

    pub(crate) fn new(route: Route, path: KeyPath) -> Self {
        Self { route, path, key: Mutex::default() }
    }

    /// Begins a multi that stores `record` if the stored one is as `expected`.
    async fn swap_record(
        &self,
        session: &Session,
        expected: &Mark,
        record: &LeaseRecord,
    ) -> Result<(Multi, LeaseMark), WriteError> {
        let mut stored = record.clone();
        match record.released {
            true => stored.extra.remove(SESSION_FIELD),
            false => stored.extra.insert(SESSION_FIELD.into(), owner_name(session.id()).into()),
        };
        let (lease, json) = (self.path.lease(), stored.encode());
        check_value(&json)?;
        self.confirm_foreign_key(session, expected).await?;

        let (multi, version) = match &expected.lease {
            Some(LeaseMark { version, .. }) => {
                (Multi::default().set(&lease, json, Some(*version)), version.wrapping_add(1))
            }
            None => {
                session.ensure(self.path.as_str()).await.map_err(WriteError::NotApplied)?;
                (Multi::default().create(&lease, json, CreateMode::Persistent), CREATED_VERSION)
            }
        };
        let known = expected.lease.as_ref().and_then(|lease| lease.incarnation.clone());
        let incarnation = known.clone().unwrap_or_else(|| Nonce::random().to_string());
        let child = format!("{lease}/{incarnation}");
        let multi = match known {
            Some(_) => multi.check(&child, None),
            None => multi.create(&child, "", CreateMode::Persistent),
        };
        Ok((multi, LeaseMark { version, incarnation: Some(incarnation) }))
    }

    /// No multi can tell one foreign key from the next, so look just before replacing one.
    async fn confirm_foreign_key(&self, session: &Session, mark: &Mark) -> Result<(), WriteError> {
        let Some(key) = mark.leader.filter(|key| key.foreign) else { return Ok(()) };
        let reading = session.read(&[&self.path.leader()], None).await;
        match reading.map_err(WriteError::NotApplied)?.take(0) {
            Some(node) if node.stat.czxid == key.czxid => Ok(()),
            _ => Err(WriteError::Refused),
        }
    }

    /// Stores `record` with a new leader node on `session`. Returns the write's zxid too.
    async fn seize(
        &self,
        key: &mut Ephemeral,
        session: &Arc<Session>,
        expected: &Mark,
        record: &LeaseRecord,
    ) -> Result<(Version, i64), WriteError> {
        let path = self.path.leader();
        let (mut multi, lease) = self.swap_record(session, expected, record).await?;
        if let Some(leader) = expected.leader {
            multi = multi.delete(&path, Some(leader.version));
        }
        let multi = multi.create(&path, record.holder.name.as_bytes(), CreateMode::Ephemeral);
        let czxid = key.create(session, &path, multi, key_lifetime(record)).await?.czxid;
        let leader = LeaderMark { czxid, version: CREATED_VERSION, foreign: false };
        Ok((Version::new(Mark { lease: Some(lease), leader: Some(leader) }), czxid))
    }

    /// The record as its writer gave it, and whether `leader` is the node that was written with it.
    fn decode(
        &self,
        lease: &Node,
        leader: Option<&Node>,
    ) -> Result<(LeaseRecord, bool), StoreError> {
        let mut record = LeaseRecord::decode(&self.path.lease(), &lease.data)?;
        record.token.get_or_insert(token(lease.stat.mzxid));
        let session = record.extra.remove(SESSION_FIELD);
        let matches = leader.zip(session).is_some_and(|(leader, session)| {
            session == owner_name(leader.stat.ephemeral_owner)
                && leader.data == record.holder.name.as_bytes()
        });
        Ok((record, matches))
    }
}

impl fmt::Debug for ZooKeeperLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZooKeeperLock").field("path", &self.path).finish_non_exhaustive()
    }
}

fn token(zxid: i64) -> Token {
    Token(zxid.cast_unsigned())
}

/// A session's id as ZooKeeper's own tools show it.
fn owner_name(session: i64) -> String {
    format!("{session:#x}")
}

/// Well past the `ttl`, when successors write: a node that went just then would fail their multi.
fn key_lifetime(record: &LeaseRecord) -> Duration {
    record.ttl.duration() * 2
}

#[async_trait]
impl LeaderLock for ZooKeeperLock {
    async fn observe(&self) -> Result<Observation, StoreError> {
        let (session, lease_path) = (self.route.session().await?, self.path.lease());
        let mut found =
            session.read(&[&self.path.leader(), &lease_path], Some(&lease_path)).await?;
        let (leader, lease) = (found.take(0), found.take(1));
        let decoded = lease.as_ref().map(|lease| self.decode(lease, leader.as_ref()));
        let (record, matches) = decoded.transpose()?.unzip();
        let foreign = matches != Some(true);
        let key = match &leader {
            None => LeaderKey::Absent,
            Some(node) if foreign => LeaderKey::Foreign { name: node.text().into(), ttl: None },
            Some(_) => LeaderKey::Written,
        };
        let incarnation = found.children.into_iter().min();
        let mark = Mark {
            lease: lease.map(|Node { stat, .. }| LeaseMark { version: stat.version, incarnation }),
            leader: leader.map(|Node { stat, .. }| LeaderMark {
                czxid: stat.czxid,
                version: stat.version,
                foreign,
            }),
        };
        let version = (mark != Mark::default()).then(|| Version::new(mark));
        Ok(Observation::new(version, record, key))
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        let path = self.path.clone();
        let relevant = move |node: &str| path.classify(node) == Some(Key::Lock);
        watch::open(self.route.session().await?, self.path.as_str(), relevant).await
    }

    async fn acquire(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError> {
        let expected =
            expected.map(Version::mark::<Mark>).transpose()?.cloned().unwrap_or_default();
        let mut key = self.key.lock().await;
        let session = self.route.session_for(record.ttl).await.map_err(WriteError::NotApplied)?;
        let (version, zxid) = self.seize(&mut key, &session, &expected, record).await?;
        Ok(Grant::new(version, record.token.unwrap_or(token(zxid))))
    }

    async fn renew(
        &self,
        expected: &Version,
        record: &LeaseRecord,
        _: Renewal,
    ) -> Result<Version, WriteError> {
        let expected = expected.mark::<Mark>()?;
        let mut key = self.key.lock().await;
        let session = self.route.session_for(record.ttl).await.map_err(WriteError::NotApplied)?;
        let kept = |leader: &LeaderMark| {
            !leader.foreign && key.extend(&session, leader.czxid, key_lifetime(record))
        };
        let Some(leader) = expected.leader.filter(kept) else {
            // The node is on an earlier session, of this process or of the one before.
            return Ok(self.seize(&mut key, &session, expected, record).await?.0);
        };
        let (multi, lease) = self.swap_record(&session, expected, record).await?;
        multi.check(&self.path.leader(), Some(leader.version)).commit(&session).await?;
        Ok(Version::new(Mark { lease: Some(lease), leader: Some(leader) }))
    }

    async fn release(&self, expected: &Version, record: &LeaseRecord) -> Result<(), WriteError> {
        let expected = expected.mark::<Mark>()?;
        let mut key = self.key.lock().await;
        let session = self.route.session().await.map_err(WriteError::NotApplied)?;
        let (multi, _) = self.swap_record(&session, expected, record).await?;
        let version = expected.leader.map(|leader| leader.version);
        multi.clear(&self.path.leader(), version).commit(&session).await?;
        *key = Ephemeral::default();
        Ok(())
    }
}
