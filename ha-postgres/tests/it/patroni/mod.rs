//! Real Patroni and `patronictl` as the judges of compatibility.

mod api;
mod ctl;
mod migration;
mod mixed;

use std::process::Command;

use anyhow::ensure;
use serde_json::{Value, json};
use testkit::postgres::{Agent, Cluster, Member, Options};
use testkit::{output, program};

use crate::support::{options, soon};

/// A cluster that Patroni creates and runs, at its shortest `ttl`.
fn under_patroni() -> Options {
    Options { agent: Agent::Patroni, ..options() }.settings(json!({
        "ttl": 20,
        "loop_wait": 1,
        "retry_timeout": 9,
        "synchronous_mode": "quorum",
        "failsafe_mode": true,
        "postgresql": {"use_pg_rewind": true},
    }))
}

/// Runs `patronictl` with the first member's file. It also exits with 0 when it was refused.
fn patronictl(cluster: &Cluster, arguments: &str) -> String {
    let member = &cluster.members[0];
    let mut command = Command::new(program("patronictl").unwrap());
    command.env_clear().envs(member.env.clone());
    command.arg("-c").arg(member.dir.join("patroni.yml")).args(arguments.split(' '));
    let printed = output(&mut command).unwrap();
    println!("$ patronictl {arguments}\n{printed}");
    printed
}

/// Runs `patronictl`, and fails unless an agent told it of success.
fn order(cluster: &Cluster, arguments: &str) {
    let printed = patronictl(cluster, arguments);
    assert!(printed.contains("Success") && !printed.contains("Failed"), "{printed}");
}

/// What `patronictl list` shows of each member.
fn list(cluster: &Cluster) -> Vec<Value> {
    serde_json::from_str(&patronictl(cluster, "list --extended --format json")).unwrap()
}

/// Has `patronictl` make `candidate` the primary, by a `switchover` or a `failover`.
fn promote(cluster: &Cluster, verb: &str, candidate: usize) {
    order(cluster, &format!("{verb} --force --candidate {}", cluster.members[candidate].name));
    assert_eq!(cluster.wait_healthy().unwrap(), candidate);
}

/// The procedure of the migration guide for these members, without the cost of starting Python.
fn hand_to(agent: Agent, cluster: &mut Cluster, members: &[usize]) {
    cluster.patch_settings(json!({"pause": true})).unwrap();
    cluster.members.iter().for_each(|member| wait_for_pause(member, true));
    replace_agents(agent, cluster, members);
    cluster.patch_settings(json!({"pause": null})).unwrap();
    cluster.members.iter().for_each(|member| wait_for_pause(member, false));
}

/// In a paused cluster.
fn replace_agents(agent: Agent, cluster: &mut Cluster, members: &[usize]) {
    for &index in members {
        let member = &mut cluster.members[index];
        assert!(member.process().terminate().unwrap().success());
        member.agent = agent;
        member.start().unwrap();
    }
    members.iter().for_each(|&index| wait_for_pause(&cluster.members[index], true));
    cluster.wait_healthy().unwrap();
}

fn wait_for_pause(member: &Member, paused: bool) {
    soon("the right agent to know of the pause", || {
        let status = member.get("/patroni")?.json()?;
        ensure!(status["standing"].is_object() == (member.agent == Agent::HaPostgres), "{status}");
        ensure!(status["state"] == "running" && (status["pause"] == true) == paused, "{status}");
        Ok(())
    });
}
