//! A cluster as a command sees it: its records, and a way to its members.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use dcs_core::{LeaderKey, Observation, Snapshot};
use ha_engine::records;
use ha_runtime::api::{Client, ClientError, ClusterView};
use tokio::time::timeout;

use crate::config::{Document, Source};
use crate::store::Store;

/// How long the store may take over one call.
pub const PATIENCE: Duration = Duration::from_secs(10);

pub struct Cluster {
    pub scope: String,
    /// The member whose file was given.
    pub own_name: Option<String>,
    pub store: Store,
    pub client: Client,
    pub records: records::Cluster,
    pub leader: Option<String>,
}

impl Cluster {
    pub async fn open(source: &Source) -> anyhow::Result<Self> {
        let access = Document::load(source)?.access()?;
        let (scope, place) = (access.scope, access.store.describe());
        let first = async {
            let store = access.store.connect().await?;
            let (snapshot, lock) = read(&store).await?;
            anyhow::Ok((store, snapshot, lock))
        };
        let (store, snapshot, lock) = first.await.with_context(|| format!("cannot use {place}"))?;
        let exists = !snapshot.records.is_empty() || !snapshot.members.is_empty();
        ensure!(exists, "there is no cluster {scope} on {place}; check scope and namespace");
        let (client, records) = (Client::new(&access.client)?, records::Cluster::decode(&snapshot));
        Ok(Self { scope, own_name: access.name, store, client, records, leader: holder(lock) })
    }

    /// Reads the records and the lock again.
    pub async fn reread(&mut self) -> anyhow::Result<()> {
        let (snapshot, lock) = read(&self.store).await?;
        (self.records, self.leader) = (records::Cluster::decode(&snapshot), holder(lock));
        Ok(())
    }

    /// Whether members have data, and the store has no record that it was ever a cluster's.
    pub fn has_lost_records(&self) -> bool {
        let mut members = self.records.members.values().flatten();
        self.records.initialize.is_none()
            && members.any(|member| member.role == records::MemberRole::Replica)
    }

    pub fn view(&self) -> ClusterView {
        ClusterView::new(&self.scope, &self.records, self.leader.as_deref())
    }

    /// The members' addresses, with that of `first` first.
    fn api_urls(&self, first: Option<&str>) -> Vec<String> {
        let mut members = self.view().members;
        members.sort_by_key(|member| Some(&*member.name) != first);
        members.into_iter().filter_map(|member| member.api_url).collect()
    }

    /// Makes a request of one member after another, while it fails in a way that allows that.
    pub async fn ask<T>(
        &self,
        first: Option<&str>,
        try_next: impl Fn(&ClientError) -> bool,
        request: impl AsyncFn(&str) -> Result<T, ClientError>,
    ) -> anyhow::Result<T> {
        let mut failures = String::new();
        for url in self.api_urls(first) {
            match request(&url).await {
                Err(error) if try_next(&error) => failures += &format!("\n  {error}"),
                result => return Ok(result?),
            }
        }
        bail!("no member of {} answers{failures}", self.scope)
    }
}

async fn read(store: &Store) -> anyhow::Result<(Snapshot, Observation)> {
    let both = async { tokio::try_join!(store.cluster.load(), store.lock.observe()) };
    Ok(timeout(PATIENCE, both).await.context("no answer")??)
}

fn holder(lock: Observation) -> Option<String> {
    match (lock.key, lock.record) {
        (LeaderKey::Foreign { name, .. }, _) => Some(name.to_string()),
        (LeaderKey::Absent, _) => None,
        (_, record) => record.filter(|it| !it.released).map(|it| it.holder.name.to_string()),
    }
}
