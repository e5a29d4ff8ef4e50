//! `accept-data`. It writes to the store, so it works when no member does.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, bail, ensure};
use clap::Args;
use dcs_core::RecordName;
use futures_util::{StreamExt, stream};
use ha_engine::records::{FailoverRequest, RecordValue, value_of};
use ha_runtime::api::Candidacy;
use serde_json::json;
use tokio::time::timeout;

use super::cluster::PATIENCE;
use super::{Cluster, Common, confirm, explain, tell};

/// How long an agent that is running takes at most to show up after it has read the request.
const AGENT_PATIENCE: Duration = Duration::from_secs(5);
/// How long the command waits for a server that is recovering. The request outlasts it.
const PROMOTION_PATIENCE: Duration = Duration::from_secs(300);
/// The verdicts that waiting does not change.
const FINAL_REFUSALS: [&str; 4] =
    ["nofailover", "bad_record", "primary_unguarded", "not_in_failsafe"];

#[derive(Args)]
pub struct AcceptData {
    #[command(flatten)]
    pub common: Common,
    /// The member whose data is to be the cluster's
    #[arg(required_unless_present = "cancel")]
    member: Option<String>,
    /// Accept the loss without being asked
    #[arg(short, long, alias = "force")]
    yes: bool,
    /// Vouch that the old primary is down. If it is not, there will be two
    #[arg(long)]
    old_primary_is_down: bool,
    /// Withdraw an acceptance that has not been carried out yet
    #[arg(long, conflicts_with_all = ["member", "old_primary_is_down"])]
    cancel: bool,
}

impl AcceptData {
    pub async fn run(&self, mut cluster: Cluster) -> anyhow::Result<()> {
        let Some(name) = self.member.as_deref() else {
            let pending = value_of(&cluster.records.failover).and_then(|it| it.accepted_member());
            let name = pending.context("no acceptance is pending")?.clone();
            write(&cluster, FailoverRequest::default()).await?;
            let report = json!({"ok": true, "cancelled": name});
            return self
                .common
                .output
                .print(&report, format_args!("The data of {name} is no longer accepted."));
        };
        // A member with another cluster's data has no entry.
        ensure!(
            cluster.records.knows(name) || cluster.own_name.as_deref() == Some(name),
            "{name} is no member of {}; see `list`, or give that member's own file",
            cluster.scope
        );
        let leads = cluster.leader.as_deref() == Some(name)
            && cluster.records.member(name).is_some_and(|it| it.leader);
        ensure!(!leads, "{name} is the leader already");

        let judged = candidacy(&cluster, name).await;
        tell(format_args!(
            "The data of {name} will be the cluster's, whatever the other members hold."
        ));
        tell(judged.as_ref().map_or(
            "How much would be lost is unknown: its agent does not answer, or its data is another cluster's.".into(),
            explain::at_stake,
        ));
        if let Some(leader) = cluster.leader.as_deref().filter(|leader| *leader != name) {
            tell(format_args!("{leader} is the primary now, and will be stopped."));
        }
        tell(
            "Other members are rewound or cloned where the settings allow it, and otherwise wait to be reinitialized.",
        );
        if cluster.has_lost_records() {
            tell(format_args!(
                "WARNING: this store has no records of {}. If the scope, the namespace or the \
                 store's address is wrong, the cluster may be running elsewhere, and there will be \
                 two primaries.",
                cluster.scope
            ));
        }
        if self.old_primary_is_down {
            tell("You vouch that the old primary is down. If it is not, there will be two.");
        }
        if !self.yes {
            confirm(format_args!("Accept the data of {name}?"))?;
        }

        cluster.reread().await?;
        let mut request =
            FailoverRequest::accept_data(name.into(), &cluster.records, jiff::Timestamp::now());
        request.old_primary_is_down = self.old_primary_is_down;
        write(&cluster, request.clone()).await?;
        let is_done = await_outcome(&mut cluster, name, &request).await?;
        let said = match is_done {
            true => format!("{name} is the primary, and its data is the cluster's."),
            false if cluster.leader.as_deref().is_some_and(|leader| leader != name) => format!(
                "{name} is not ready. The primary hands over if it is within 6 x ttl, and \
                 otherwise drops the request; `list` shows whether it still stands."
            ),
            false => format!(
                "{name} will be promoted once its agent and its server run. Until then no other \
                 member is; `accept-data --cancel` withdraws this."
            ),
        };
        self.common.output.print(
            &json!({"ok": true, "promoted": is_done, "message": said, "candidate": judged}),
            &said,
        )
    }
}

async fn candidacy(cluster: &Cluster, name: &str) -> Option<Candidacy> {
    let members = explain::fetch(cluster, None, false).await.ok()?.members;
    members.into_iter().find(|member| member.name == name && member.rule != "unreachable")
}

async fn write(cluster: &Cluster, request: FailoverRequest) -> anyhow::Result<()> {
    let text = RecordValue::Failover(Arc::new(request)).encode();
    let write = cluster.store.cluster.write(
        RecordName::Failover,
        &text,
        cluster.records.version(RecordName::Failover),
    );
    timeout(PATIENCE, write)
        .await
        .context("the store does not answer, so the outcome is unknown")??;
    Ok(())
}

/// Returns whether the member leads, or else the request still stands.
async fn await_outcome(
    cluster: &mut Cluster,
    name: &str,
    request: &FailoverRequest,
) -> anyhow::Result<bool> {
    // A watch ends when it breaks, and the reads below go on without it.
    let mut changes = cluster.store.cluster.watch().await?.chain(stream::pending());
    let began = Instant::now();
    loop {
        cluster.reread().await?;
        let records = &cluster.records;
        let is_claimed = Some(records.serial().accepted_at) >= request.accepted_at;
        if is_claimed && records.member(name).is_some_and(|member| member.leader) {
            return Ok(true);
        }
        let stands = value_of(&records.failover) == Some(request);
        ensure!(
            is_claimed || stands,
            "the request was turned down or replaced; see the log of {name}, and the leader's"
        );
        let judged = if is_claimed { None } else { candidacy(cluster, name).await };
        if let Some(refused) = judged
            .as_ref()
            .filter(|it| FINAL_REFUSALS.contains(&it.rule.as_str()) && cluster.leader.is_none())
        {
            write(cluster, FailoverRequest::default()).await?;
            let remedy = refused.remedy.as_deref().unwrap_or_default();
            bail!("nothing was changed: {name} cannot be promoted: {}; {remedy}", refused.evidence);
        }
        let patience =
            if is_claimed || judged.is_some() { PROMOTION_PATIENCE } else { AGENT_PATIENCE };
        if began.elapsed() > patience {
            return Ok(false);
        }
        // A lock's expiry changes no record.
        let _ = timeout(Duration::from_secs(1), changes.next()).await;
    }
}
