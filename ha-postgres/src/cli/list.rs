//! `list`. It reads only the store, so it works when no member does.

use ha_runtime::api::MemberView;
use serde_json::Value;

use super::table::{size, table};
use super::{Cluster, Output};

pub fn run(cluster: &Cluster, output: Output) -> anyhow::Result<()> {
    let view = cluster.view();
    let headings = ["MEMBER", "HOST", "ROLE", "STATE", "TIMELINE", "LAG", "RESTART", "TAGS"];
    let mut text = format!("Cluster {}\n", view.scope);
    text += &table(headings, view.members.iter().map(row).collect());
    if cluster.leader.is_none() {
        text += "There is no leader.\n";
    }
    if view.pause {
        text += "The cluster is paused: there is no automatic failover, and no fencing.\n";
    }
    if let Some(planned) = &view.scheduled_switchover {
        let to = planned.to.as_deref().unwrap_or("the best standby");
        text += &format!("A switchover to {to} is scheduled for {}.\n", planned.at);
    }
    if cluster.has_lost_records() {
        text += "The store has no records of this cluster. Check the scope and the store's address; \
                 if they are right, start every member, or see `accept-data`.\n";
    }
    let request = ha_engine::records::value_of(&cluster.records.failover);
    if let Some(name) = request.and_then(|request| request.accepted_member()) {
        text += &format!(
            "The data of {name} is accepted, and no other member will be promoted; \
             `accept-data --cancel` withdraws this.\n"
        );
    }
    let records = dcs_core::RecordName::ALL.into_iter().filter_map(|it| cluster.records.fault(it));
    let members = cluster.records.members.values().filter_map(|member| member.as_ref().err());
    records.chain(members).for_each(|fault| super::tell(format_args!("warning: {fault}")));
    output.print(&view, text)
}

fn row(member: &MemberView) -> [String; 8] {
    let host = match (&member.host, member.port) {
        (Some(host), Some(port)) if host.contains(':') => format!("[{host}]:{port}"),
        (Some(host), Some(port)) => format!("{host}:{port}"),
        (host, _) => host.clone().unwrap_or_default(),
    };
    let unknown = if member.role == "leader" { "" } else { "unknown" };
    let restart = match member.other.get("scheduled_restart").and_then(|it| it["schedule"].as_str())
    {
        Some(at) => at,
        None if member.pending_restart() => "pending",
        None => "",
    };
    let tag = |(name, value): (&String, &Value)| match value {
        Value::Bool(true) => name.clone(),
        Value::String(text) => format!("{name}={text}"),
        other => format!("{name}={other}"),
    };
    [
        member.name.clone(),
        host,
        member.role.replace('_', " "),
        member.state.clone(),
        member.timeline.map(|timeline| timeline.to_string()).unwrap_or_default(),
        member.lag().map_or(unknown.into(), size),
        restart.into(),
        member.tags.iter().map(tag).collect::<Vec<_>>().join(", "),
    ]
}
