//! The same requests to the same servers, first under Patroni and then under `ha-postgres`.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use testkit::postgres::http::request;
use testkit::postgres::{Agent, Cluster, Member};

use super::{hand_to, under_patroni};
use crate::support::soon;

const CHECKS: &str = "/ /primary /master /read-write /leader /standby-leader /standby_leader \
    /replica /read-only /sync /synchronous /quorum /async /asynchronous /read-only-sync \
    /read-only-synchronous /read-only-quorum /health /replica?lag=1GB /async?lag=1000000000 \
    /replica?tag_rack=a /replica?tag_rack=b /read-only?tag_rack=a /primary?tag_rack=b";
const PROBES: [&str; 3] = ["/liveness", "/readiness", "/readiness?lag=1GB&mode=write"];
const DOCUMENTS: [&str; 6] =
    ["/patroni", "/health", "/cluster", "/config", "/history", "/failsafe"];
/// Of a value whose name holds one of these, only the type is compared.
const MOVING: [&str; 5] = ["lsn", "lag", "location", "last_seen", "replayed_timestamp"];

type Facts = BTreeMap<String, String>;

/// Requests that change nothing, since each is refused.
fn refused(leader: &str, standby: &str) -> Vec<(&'static str, &'static str, Value)> {
    let scheduled = |time| json!({"leader": leader, "scheduled_at": time});
    vec![
        ("POST", "/switchover", json!({"candidate": standby})),
        ("POST", "/switchover", json!({"leader": standby})),
        ("POST", "/switchover", json!({"leader": leader, "candidate": leader})),
        ("POST", "/switchover", json!({"leader": leader, "candidate": "nobody"})),
        ("POST", "/switchover", scheduled("2001-01-01T10:00:00+00:00")),
        ("POST", "/switchover", scheduled("2099-01-01T10:00:00")),
        ("POST", "/switchover", scheduled("some day")),
        ("POST", "/failover", json!({"leader": leader})),
        ("POST", "/failover", json!({"candidate": "nobody"})),
        ("POST", "/failover", json!({"candidate": standby, "scheduled_at": "2099-01-01T10:00Z"})),
        ("DELETE", "/switchover", json!({})),
        ("DELETE", "/restart", json!({})),
        ("POST", "/restart", json!({"colour": "blue"})),
        ("POST", "/restart", json!({"role": "king"})),
        ("POST", "/restart", json!({"timeout": "-1"})),
        ("POST", "/restart", json!({"postgres_version": "9.6.0"})),
        ("POST", "/restart", json!({"schedule": "2001-01-01T10:00:00+00:00"})),
        ("PATCH", "/config", json!({})),
    ]
}

fn survey(cluster: &Cluster) -> Result<Facts> {
    let mut facts = Facts::new();
    let [leader, standby, ..] = &cluster.members[..] else { unreachable!() };
    for member in &cluster.members {
        let checks =
            CHECKS.split(' ').flat_map(|path| ["GET", "HEAD", "OPTIONS"].map(|it| (it, path)));
        for (method, path) in checks.chain(PROBES.map(|path| ("GET", path))) {
            let status = request(member.api_addr, method, path, None)?.status;
            facts.insert(format!("{} {method} {path}", member.name), status.to_string());
        }
        let mut requests = refused(&leader.name, &standby.name);
        if member.name == leader.name {
            let caller = json!({"name": standby.name, "conn_url": "", "api_url": ""});
            requests.extend([("POST", "/reinitialize", json!({})), ("POST", "/failsafe", caller)]);
        }
        for (method, path, body) in requests {
            let key = format!("{} {method} {path} {body}", member.name);
            facts.insert(key, member.send(method, path, body)?.status.to_string());
        }
        for path in DOCUMENTS {
            flatten(format!("{} {path}", member.name), &member.get(path)?.json()?, &mut facts);
        }
        add_metrics(member, &mut facts)?;
    }
    Ok(facts)
}

fn is_moving(name: &str) -> bool {
    MOVING.iter().any(|word| name.contains(word))
}

fn flatten(path: String, value: &Value, facts: &mut Facts) {
    let mut descend = |key: &str, value| flatten(format!("{path}.{key}"), value, facts);
    match value {
        Value::Object(fields) => fields.iter().for_each(|(key, value)| descend(key, value)),
        Value::Array(items) => items.iter().enumerate().for_each(|(index, item)| {
            descend(item["application_name"].as_str().unwrap_or(&index.to_string()), item)
        }),
        Value::Number(_) if is_moving(&path) => drop(facts.insert(path, "a number".into())),
        Value::String(_) if is_moving(&path) => drop(facts.insert(path, "a text".into())),
        _ => drop(facts.insert(path, value.to_string())),
    }
}

fn add_metrics(member: &Member, facts: &mut Facts) -> Result<()> {
    for line in member.get("/metrics")?.ok()?.body.lines().filter(|line| !line.starts_with('#')) {
        let (series, value) = line.rsplit_once("} ").context("no value")?;
        let (name, labels) = series.split_once('{').context("no labels")?;
        let mut labels: Vec<_> = labels.split(',').collect();
        labels.sort_unstable();
        let value: f64 = value.parse()?;
        let value = if is_moving(name) { value.min(1.0) } else { value.trunc() };
        facts.insert(format!("{} {name} {labels:?}", member.name), value.to_string());
    }
    Ok(())
}

#[test]
#[ignore = "needs PostgreSQL, etcd and Patroni"]
fn our_replies_hold_all_that_patronis_do() {
    let mut cluster = Cluster::prepare(under_patroni()).unwrap();
    cluster.members[1].configure(json!({"bootstrap": null, "tags": {"rack": "a"}}));
    cluster.members[2].configure(json!({"bootstrap": null, "tags": {"nosync": true}}));
    cluster.form().unwrap();
    cluster.wait_synchronous(1).unwrap();
    cluster.members[0].sql("CREATE TABLE committed ()").unwrap();
    cluster
        .patch_settings(json!({"postgresql": {"parameters": {"max_connections": 120}}}))
        .unwrap();
    for member in &cluster.members {
        soon("every member's pending restart", || {
            let view = member.get("/cluster")?.body;
            ensure!(view.matches("new_value").count() == 3, "{view}");
            Ok(())
        });
    }
    let theirs = survey(&cluster).unwrap();
    assert!(theirs.len() > 500, "{theirs:#?}");

    hand_to(Agent::HaPostgres, &mut cluster, &[0, 1, 2]);
    soon("the same replies", || {
        let ours = survey(&cluster)?;
        let differences = theirs.iter().filter(|(key, value)| ours.get(*key) != Some(value));
        let describe = |(key, value)| format!("{key}: {:?} for {value}", ours.get(key));
        let differences: Vec<_> = differences.map(describe).collect();
        ensure!(differences.is_empty(), "{}", differences.join("\n"));
        Ok(())
    });
}
