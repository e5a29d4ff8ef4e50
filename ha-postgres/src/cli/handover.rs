//! `switchover` and `failover`.

use anyhow::{Context, bail, ensure};
use clap::Args;
use ha_runtime::api::{ClientError, Handover};
use serde_json::json;

use super::{Cluster, Common, confirm, explain, tell};

#[derive(Args)]
pub struct Switchover {
    #[command(flatten)]
    pub common: Common,
    /// The standby to promote [default: the best]
    #[arg(long, value_name = "MEMBER")]
    candidate: Option<String>,
    /// Refuse unless this member leads
    #[arg(long, alias = "primary", value_name = "MEMBER")]
    leader: Option<String>,
    /// Do it later, at a time such as 2030-01-01T10:00:00+00:00
    #[arg(long, value_name = "TIME")]
    scheduled: Option<String>,
    /// Cancel the scheduled switchover
    #[arg(long, conflicts_with_all = ["candidate", "leader", "scheduled"])]
    cancel: bool,
    /// A switchover asks nothing, but scripts pass this to both commands
    #[arg(short = 'y', long = "yes", alias = "force", hide = true)]
    _yes: bool,
}

impl Switchover {
    pub async fn run(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let leader = self.leader.clone().or(cluster.leader.clone());
        ensure!(self.cancel || leader.is_some(), "there is no leader to hand over; see `explain`");
        let mut to = Handover::default();
        to.leader = leader;
        to.candidate = self.candidate.clone();
        to.scheduled_at = self.scheduled.clone();
        let request = async |url: &str| match self.cancel {
            true => cluster.client.cancel_switchover(url).await,
            false => cluster.client.switchover(url, &to).await,
        };
        let said = cluster.ask(to.leader.as_deref(), ClientError::is_unreachable, request).await?;
        self.common.output.print(&json!({"ok": true, "message": said}), &said)
    }
}

#[derive(Args)]
pub struct Failover {
    #[command(flatten)]
    pub common: Common,
    /// The standby to promote
    #[arg(long, value_name = "MEMBER")]
    candidate: String,
    /// Accept the loss without being asked
    #[arg(short, long, alias = "force")]
    yes: bool,
    /// Vouch that the old primary is down. If it is not, there will be two
    #[arg(long)]
    old_primary_is_down: bool,
}

impl Failover {
    pub async fn run(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let (name, old_primary_is_down) = (self.candidate.as_str(), self.old_primary_is_down);
        ensure!(cluster.leader.as_deref() != Some(name), "{name} is the leader already");
        let judged = explain::fetch(cluster, Some(name), old_primary_is_down).await?.members;
        let candidate = judged.iter().find(|member| member.name == name);
        let candidate = candidate.with_context(|| format!("{name} is no member; see `list`"))?;
        if !candidate.eligible {
            let remedy = candidate.remedy.as_ref().map(|it| format!("; {it}")).unwrap_or_default();
            bail!("{name} cannot be promoted: {}{remedy}", candidate.evidence);
        }
        tell(format_args!(
            "{name} can be promoted: {}.\n{}",
            candidate.evidence,
            explain::at_stake(candidate)
        ));
        if old_primary_is_down {
            tell("You vouch that the old primary is down. If it is not, there will be two.");
        }
        if !self.yes {
            confirm(format_args!("Fail over to {name}?"))?;
        }

        let mut to = Handover::default();
        to.candidate = Some(name.into());
        to.old_primary_is_down = old_primary_is_down;
        let request = async |url: &str| cluster.client.failover(url, &to).await;
        let said = cluster.ask(Some(name), ClientError::is_unreachable, request).await?;
        self.common
            .output
            .print(&json!({"ok": true, "message": said, "candidate": candidate}), &said)
    }
}
