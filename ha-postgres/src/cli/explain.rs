//! `explain`.

use clap::Args;
use ha_runtime::api::{Candidacy, Explanation, FencingLayers};

use super::table::{size, table};
use super::{Cluster, Common};

#[derive(Args)]
pub struct Explain {
    #[command(flatten)]
    pub common: Common,
    /// Judge as a failover to this member would
    #[arg(long, value_name = "MEMBER")]
    candidate: Option<String>,
    /// Judge as a failover with this flag would
    #[arg(long, requires = "candidate")]
    old_primary_is_down: bool,
}

impl Explain {
    pub async fn run(&self, cluster: &Cluster) -> anyhow::Result<()> {
        let explanation =
            fetch(cluster, self.candidate.as_deref(), self.old_primary_is_down).await?;
        self.common.output.print(&explanation, text(&explanation))
    }
}

/// Asks the candidate, or else the leader, whose fencing is what matters. Patroni cannot say.
pub async fn fetch(
    cluster: &Cluster,
    candidate: Option<&str>,
    old_primary_is_down: bool,
) -> anyhow::Result<Explanation> {
    let request =
        async |url: &str| cluster.client.explain(url, candidate, old_primary_is_down).await;
    cluster.ask(candidate.or(cluster.leader.as_deref()), |_| true, request).await
}

fn text(explanation: &Explanation) -> String {
    let Explanation { scope, name, activity, synchronous_mode, members, .. } = explanation;
    let leader =
        explanation.leader.as_deref().map_or("no leader".into(), |it| format!("led by {it}"));
    let paused = if explanation.pause { ", paused" } else { "" };
    let verdicts = if members.is_empty() {
        "There is no standby to promote.\n".into()
    } else {
        table(["MEMBER", "PROMOTABLE", "COULD LOSE", "WHY"], members.iter().map(row).collect())
    };
    let remedy = |it: &Candidacy| Some(format!("{}: {}\n", it.name, it.remedy.as_ref()?));
    let remedies: String = members.iter().filter_map(remedy).collect();
    format!(
        "Cluster {scope}, {leader}, synchronous_mode {synchronous_mode}{paused}\n\n\
         {verdicts}{remedies}\n{name}: {activity}\n{}",
        fencing(explanation.fencing)
    )
}

fn row(member: &Candidacy) -> [String; 4] {
    [
        member.name.clone(),
        if member.eligible { "yes" } else { "no" }.into(),
        match (member.bytes_at_stake, member.least_bytes_at_stake) {
            (Some(bytes), _) => size(bytes),
            (None, 0) => "unknown".into(),
            (None, least) => format!("unknown, {} or more", size(least)),
        },
        member.evidence.clone(),
    ]
}

/// What promoting a member would lose, in a sentence.
pub fn at_stake(member: &Candidacy) -> String {
    let unknown =
        "How much would be lost is unknown: the last primary cannot say where its WAL ended.";
    match (member.bytes_at_stake, member.least_bytes_at_stake) {
        (Some(0), _) => "It has every acknowledged commit so far.".into(),
        (Some(bytes), _) => {
            format!("It lacks {} of the WAL, whose commits will be lost.", size(bytes))
        }
        (None, 0) => unknown.into(),
        (None, least) => format!("{unknown} It lacks {} at least.", size(least)),
    }
}

fn fencing(layers: FencingLayers) -> String {
    let all = [
        ("guard", layers.guard),
        ("kernel backstop", layers.backstop),
        ("watchdog device", layers.watchdog),
        ("systemd watchdog", layers.systemd),
    ];
    let named = |wanted| {
        let names: Vec<_> = all.iter().filter(|it| it.1 == wanted).map(|it| it.0).collect();
        if names.is_empty() { "none".into() } else { names.join(", ") }
    };
    let state = if layers.armed { "armed" } else { "not armed" };
    format!("Its fencing is {state}. In force: {}. Not in force: {}.", named(true), named(false))
}
