//! `patronictl` on a cluster of ours, judged by what then happens to the servers.

use std::fs;
use std::time::Duration;

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::Signal;
use testkit::postgres::{Cluster, Options, StoreKind, signal};

use super::{list, order, patronictl, promote};
use crate::support::{
    TTL, judge, options, protected, soon, still_runs, throughout, under_writes, wait_for_answer,
};

const FAR_AHEAD: &str = "2099-01-01T10:00:00+00:00";

fn check_list(cluster: &Cluster, timeline: u32) {
    let primary = protected(cluster);
    soon("the list", || {
        let rows = list(cluster);
        ensure!(rows.len() == cluster.members.len(), "{rows:?}");
        for (index, (row, member)) in rows.iter().zip(&cluster.members).enumerate() {
            let (role, state) = if index == primary {
                ("Leader", "running")
            } else {
                ("Quorum Standby", "streaming")
            };
            let shown = json!(["Member", "Host", "Role", "State", "TL"].map(|key| &row[key]));
            ensure!(shown == json!([member.name, member.sql_addr, role, state, timeline]), "{row}");
            let lags = [&row["Receive Lag"], &row["Replay Lag"]];
            ensure!(index == primary || lags.iter().all(|lag| lag.is_number()), "{row}");
        }
        Ok(())
    });
}

fn list_and_switch_over(store: StoreKind) {
    let (cluster, writers, old) = under_writes(Options { store, ..options().members(2) });
    check_list(&cluster, 1);
    promote(&cluster, "switchover", 1 - old);
    check_list(&cluster, 2);
    assert_eq!(judge(&cluster, writers).reigns().len(), 2);
}

#[test]
#[ignore = "needs PostgreSQL, Consul and Patroni"]
fn lists_and_switches_over_on_consul() {
    list_and_switch_over(StoreKind::Consul);
}

#[test]
#[ignore = "needs PostgreSQL, ZooKeeper and Patroni"]
fn lists_and_switches_over_on_zookeeper() {
    list_and_switch_over(StoreKind::ZooKeeper);
}

#[test]
#[ignore = "needs PostgreSQL, kube-apiserver and Patroni"]
fn lists_and_switches_over_on_kubernetes() {
    list_and_switch_over(StoreKind::Endpoints);
}

#[test]
#[ignore = "needs PostgreSQL, etcd and Patroni"]
fn shows_and_moves_the_primary_on_etcd() {
    let (cluster, writers, first) = under_writes(options());
    let [second, third] = cluster.others(first)[..] else { unreachable!() };
    let name = |index: usize| &cluster.members[index].name;
    check_list(&cluster, 1);
    let topology = patronictl(&cluster, "topology");
    let is_below = |index| topology.contains(&format!("+ {}", name(index)));
    assert_eq!([first, second, third].map(is_below), [false, true, true]);
    assert_eq!(
        patronictl(&cluster, "version demo").matches("Patroni 4.1.6 PostgreSQL 15.").count(),
        3
    );

    patronictl(&cluster, &format!("switchover --force --scheduled {FAR_AHEAD}"));
    assert!(patronictl(&cluster, "list").contains(&format!("scheduled at: {FAR_AHEAD}")));
    order(&cluster, "flush demo switchover --force");
    assert!(!patronictl(&cluster, "list").contains("scheduled"));

    for (verb, candidate) in [("switchover", second), ("failover", third)] {
        promote(&cluster, verb, candidate);
        writers.wait_for_write(|write| write.member == candidate).unwrap();
        protected(&cluster);
    }
    let at = schedule(&cluster, &format!("switchover --force --candidate {}", name(first)));
    writers.wait_for_write(|write| write.member == first).unwrap();
    assert!(Timestamp::now() >= at);
    check_list(&cluster, 4);

    let history = patronictl(&cluster, "history --format json");
    let history: Vec<Value> = serde_json::from_str(&history).unwrap();
    let history: Vec<_> = history.iter().map(|row| [&row["TL"], &row["New Leader"]]).collect();
    assert_eq!(json!(history), json!([[1, name(second)], [2, name(third)], [3, name(first)]]));
    assert_eq!(judge(&cluster, writers).reigns().len(), 4);
}

/// Schedules a command for a few seconds ahead, or further if it takes that long to start.
fn schedule(cluster: &Cluster, command: &str) -> Timestamp {
    let before = Timestamp::now();
    patronictl(cluster, "list");
    let now = Timestamp::now();
    let at = now + now.duration_since(before) * 4 + Duration::from_secs(3);
    let printed = patronictl(cluster, &format!("{command} --scheduled {at:.6}"));
    assert!(printed.contains(" scheduled"), "{printed}");
    at - Duration::from_millis(1)
}

#[test]
#[ignore = "needs PostgreSQL, etcd and Patroni"]
fn configures_and_maintains_members_on_etcd() {
    let (mut cluster, writers, primary) = under_writes(options().members(2));
    let standby = 1 - primary;
    edit_the_config_and_restart(&cluster);
    restart_on_schedule(&cluster, standby);
    reload(&mut cluster, standby);
    reinitialize(&cluster, standby);
    pause_and_resume(&cluster, standby);
    assert_eq!(judge(&cluster, writers).reigns().len(), 1);
}

fn edit_the_config_and_restart(cluster: &Cluster) {
    patronictl(cluster, "edit-config --force -q -s ttl=12 -p work_mem=7MB -p max_connections=120");
    let shown = patronictl(cluster, "show-config");
    for line in ["ttl: 12", "work_mem: 7MB", "synchronous_mode: quorum"] {
        assert!(shown.contains(line));
    }
    cluster.members.iter().for_each(|member| wait_for_answer(member, "SHOW work_mem", "7MB"));
    let wait_for_reason = |reason: Value| {
        soon("pending restarts", || {
            let rows = list(cluster);
            ensure!(rows.iter().all(|row| row["Pending restart reason"] == reason), "{rows:?}");
            Ok(())
        })
    };
    wait_for_reason(json!("max_connections: 100->120"));

    order(cluster, "restart demo --force --pending --role replica");
    order(cluster, "restart demo --force --pending --role leader");
    for member in &cluster.members {
        assert_eq!(member.sql("SHOW max_connections").unwrap(), "120");
    }
    wait_for_reason(Value::Null);
}

fn restart_on_schedule(cluster: &Cluster, index: usize) {
    let member = &cluster.members[index];
    let (restart, postmaster) =
        (format!("restart demo {} --force", member.name), member.postmaster_pid().unwrap());
    assert!(patronictl(cluster, &format!("{restart} --pg-version 9.6.0")).contains("Failed"));
    order(cluster, &format!("{restart} --scheduled {FAR_AHEAD}"));
    assert_eq!(list(cluster)[index]["Scheduled restart"], FAR_AHEAD);
    order(cluster, &format!("flush demo {} restart --force", member.name));
    assert_eq!(list(cluster)[index]["Scheduled restart"], Value::Null);
    still_runs(member, postmaster).unwrap();

    let at = schedule(cluster, &restart);
    wait_for_answer(member, &format!("SELECT pg_postmaster_start_time() > '{at}'"), "t");
}

fn reload(cluster: &mut Cluster, index: usize) {
    let member = &mut cluster.members[index];
    member
        .configure(json!({"tags": {"rack": 7}, "postgresql": {"parameters": {"work_mem": "9MB"}}}));
    member.write_config().unwrap();
    let member = &cluster.members[index];
    patronictl(cluster, &format!("reload demo {} --force", member.name));
    wait_for_answer(member, "SHOW work_mem", "9MB");
    soon("the new tag", || {
        ensure!(list(cluster)[index]["Tags"] == json!({"rack": 7}));
        Ok(())
    });
}

fn reinitialize(cluster: &Cluster, index: usize) {
    let member = &cluster.members[index];
    let stray = member.data_dir().join("stray");
    fs::write(&stray, "").unwrap();
    order(cluster, &format!("reinit demo {} --force --wait", member.name));
    assert!(!stray.exists());
    protected(cluster);
}

fn pause_and_resume(cluster: &Cluster, standby: usize) {
    let member = &cluster.members[standby];
    order(cluster, "pause --wait");
    assert!(patronictl(cluster, "list").contains("Maintenance mode: on"));
    signal(member.postmaster_pid().unwrap(), Signal::INT).unwrap();
    let is_down = || {
        ensure!(member.postmaster_pid().is_err(), "the server runs");
        Ok(())
    };
    soon("the server to stop", is_down);
    throughout(TTL, is_down);
    assert_eq!(list(cluster)[standby]["State"], "stopped");
    order(cluster, "resume --wait");
    protected(cluster);
}
