//! Atomic reads and writes of several nodes.

use dcs_core::{StoreError, WriteError};
use zookeeper_client::{
    self as zk, Acls, CreateMode, MultiReadResult, MultiWriteError, MultiWriteResult, Stat,
};

use crate::errors;
use crate::session::Session;

/// The version of a node that [`Multi::create`] made. One that Patroni made is at 0.
pub(crate) const CREATED_VERSION: i32 = 1;

pub(crate) struct Node {
    pub(crate) data: Vec<u8>,
    pub(crate) stat: Stat,
}

impl Node {
    pub(crate) fn text(&self) -> String {
        String::from_utf8_lossy(&self.data).into_owned()
    }
}

/// What one read found at one instant.
#[derive(Default)]
pub(crate) struct Reading {
    /// In the order asked for.
    pub(crate) nodes: Vec<Option<Node>>,
    pub(crate) children: Vec<String>,
}

impl Reading {
    pub(crate) fn take(&mut self, index: usize) -> Option<Node> {
        self.nodes.get_mut(index)?.take()
    }
}

impl Session {
    /// Reads the nodes at `paths` and the children of `parent`, once the server has caught up with
    /// the one that it takes for the leader.
    pub(crate) async fn read(
        &self,
        paths: &[&str],
        parent: Option<&str>,
    ) -> Result<Reading, StoreError> {
        let Some(first) = paths.first() else { return Ok(Reading::default()) };
        let results = self.call(async {
            let mut reader = self.client.new_multi_reader();
            paths.iter().try_for_each(|path| reader.add_get_data(path))?;
            parent.iter().try_for_each(|path| reader.add_get_children(path))?;
            // Both go out now, and the server keeps their order.
            let (synced, results) = (self.client.sync(first), reader.commit());
            synced.await?;
            results.await
        });
        let results = results.await.map_err(|error| errors::from_call(first, error))?;
        let mut reading = Reading::default();
        for (result, path) in results.into_iter().zip(paths.iter().chain(&parent)) {
            match result {
                MultiReadResult::Data { data, stat } => {
                    reading.nodes.push(Some(Node { data, stat }))
                }
                MultiReadResult::Children { children } => reading.children = children,
                MultiReadResult::Error { err } if err != zk::Error::NoNode => {
                    return Err(errors::from_call(path, err));
                }
                _ => reading.nodes.push(None),
            }
        }
        Ok(reading)
    }

    /// Creates the node at `path` and its ancestors, where they are missing.
    pub(crate) async fn ensure(&self, path: &str) -> Result<(), StoreError> {
        let options = CreateMode::Persistent.with_acls(Acls::new(&self.acls));
        // Creating a node that exists still needs the right to create it.
        let ensured = match self.call(self.client.check_stat(path)).await {
            Ok(None) => self.call(self.client.mkdir(path, &options)).await,
            found => found.map(drop),
        };
        ensured.map_err(|error| errors::from_call(path, error))
    }
}

/// Operations that are applied together or not at all.
#[derive(Default)]
pub(crate) struct Multi(Vec<(String, Op)>);

enum Op {
    Check(Option<i32>),
    Create(CreateMode),
    Set(Vec<u8>, Option<i32>),
    Delete(Option<i32>),
}

impl Multi {
    /// Demands that the node exists, at `version` if that is given.
    pub(crate) fn check(self, path: &str, version: Option<i32>) -> Self {
        self.push(path, Op::Check(version))
    }

    /// Creates a node at [`CREATED_VERSION`]. Only setting its data returns its `Stat`.
    pub(crate) fn create(self, path: &str, data: impl Into<Vec<u8>>, mode: CreateMode) -> Self {
        self.push(path, Op::Create(mode)).set(path, data, None)
    }

    pub(crate) fn set(self, path: &str, data: impl Into<Vec<u8>>, version: Option<i32>) -> Self {
        self.push(path, Op::Set(data.into(), version))
    }

    pub(crate) fn delete(self, path: &str, version: Option<i32>) -> Self {
        self.push(path, Op::Delete(version))
    }

    /// Demands that the node is at `version`, or absent for `None`, and leaves it absent.
    pub(crate) fn clear(self, path: &str, version: Option<i32>) -> Self {
        match version {
            Some(_) => self.delete(path, version),
            // A check cannot ask for absence.
            None => self.push(path, Op::Create(CreateMode::Ephemeral)).delete(path, None),
        }
    }

    fn push(mut self, path: &str, op: Op) -> Self {
        self.0.push((path.into(), op));
        self
    }

    /// Commits, and returns the `Stat` of the last node whose data was set.
    pub(crate) async fn commit(&self, session: &Session) -> Result<Stat, WriteError> {
        self.judge(session.call(self.send(session)).await)
    }

    pub(crate) fn judge(
        &self,
        outcome: Result<Option<Stat>, MultiWriteError>,
    ) -> Result<Stat, WriteError> {
        let index = match outcome {
            Err(MultiWriteError::OperationFailed { index, .. }) => index,
            _ => 0,
        };
        let path = self.0.get(index).map_or("", |(path, _)| path);
        let stat = outcome.map_err(|error| errors::from_multi(path, error))?;
        Ok(stat.ok_or_else(|| StoreError::Unavailable(format!("no result for node {path}")))?)
    }

    /// Waits for the outcome as long as the connection lasts.
    pub(crate) async fn send(&self, session: &Session) -> Result<Option<Stat>, MultiWriteError> {
        let mut writer = session.client.new_multi_writer();
        for (path, op) in &self.0 {
            match op {
                Op::Check(version) => writer.add_check_version(path, version.unwrap_or(-1)),
                Op::Create(mode) => {
                    writer.add_create(path, &[], &mode.with_acls(Acls::new(&session.acls)))
                }
                Op::Set(data, version) => writer.add_set_data(path, data, *version),
                Op::Delete(version) => writer.add_delete(path, *version),
            }?;
        }
        Ok(writer.commit().await?.into_iter().rev().find_map(|result| match result {
            MultiWriteResult::SetData { stat } => Some(stat),
            _ => None,
        }))
    }
}
