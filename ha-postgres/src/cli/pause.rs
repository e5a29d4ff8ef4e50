//! `pause` and `resume`. They write to the store, so they work when no member does.

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use dcs_core::{RecordName, WriteError};
use futures_util::StreamExt;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::cluster::PATIENCE;
use super::{Cluster, Output, tell};

/// Patroni's members may take a `loop_wait`, which is 10 s by default.
const MEMBERS_PATIENCE: Duration = Duration::from_secs(15);

pub async fn set(mut cluster: Cluster, pause: bool, output: Output) -> anyhow::Result<()> {
    let written = timeout(PATIENCE, write(&mut cluster, pause)).await;
    let changed = written.context("the store does not answer, so the outcome is unknown")??;
    let _ = timeout(MEMBERS_PATIENCE, until_noticed(&mut cluster, pause)).await;
    let unaware = unaware(&cluster, pause);
    let state =
        if pause { "paused: there is no automatic failover, and no fencing" } else { "not paused" };
    if !unaware.is_empty() {
        tell(format_args!("warning: these have not confirmed it: {}", unaware.join(", ")));
    }
    let report = json!({"ok": true, "pause": pause, "changed": changed, "unconfirmed": unaware});
    output.print(&report, format_args!("The cluster {} is {state}.", cluster.scope))
}

/// Returns whether the record had to be changed.
async fn write(cluster: &mut Cluster, pause: bool) -> anyhow::Result<bool> {
    loop {
        let Some(stored) = &cluster.records.config else {
            bail!("the cluster has no config record yet");
        };
        let config = stored.value.clone()?;
        if config.settings().pause == pause {
            return Ok(false);
        }
        let mut document = config.document().clone();
        document.remove("pause");
        document.extend(pause.then(|| ("pause".into(), true.into())));
        let (store, text) = (&cluster.store.cluster, Value::from(document).to_string());
        match store.write(RecordName::Config, &text, Some(&stored.version)).await {
            Err(WriteError::Refused) => cluster.reread().await?,
            written => return Ok(written.map(|_| true)?),
        }
    }
}

async fn until_noticed(cluster: &mut Cluster, pause: bool) -> anyhow::Result<()> {
    let mut changes = cluster.store.cluster.watch().await?;
    loop {
        cluster.reread().await?;
        if unaware(cluster, pause).is_empty() {
            return Ok(());
        }
        ensure!(changes.next().await.is_some(), "the watch ended");
    }
}

fn unaware(cluster: &Cluster, pause: bool) -> Vec<&str> {
    let names = cluster.records.members.keys().map(|name| &**name);
    names.filter(|name| cluster.records.member(name).is_none_or(|it| it.pause != pause)).collect()
}
