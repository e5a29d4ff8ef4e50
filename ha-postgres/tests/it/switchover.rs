//! Planned handovers lose nothing, in any mode.

use std::time::Instant;

use anyhow::ensure;
use serde_json::{Value, json};
use testkit::postgres::{Cluster, Writers};
use testkit::{PATIENCE, wait_until};

use crate::support::{judge, quick, report};

/// Switches over twice in each mode, changing the mode under writes.
fn switch_over_in_each_mode(members: usize) {
    let cluster = Cluster::start(quick().members(members)).unwrap();
    let writers = Writers::start(&cluster).unwrap();
    for (mode, synchronous) in [(json!("quorum"), members - 1), (json!(true), 1), (json!(false), 0)]
    {
        cluster.patch_settings(json!({"synchronous_mode": mode})).unwrap();
        for _ in 0..2 {
            switch_over(&cluster, &writers, &mode, synchronous);
        }
    }
    assert_eq!(judge(&cluster, writers).reigns().len(), 7);
}

fn switch_over(cluster: &Cluster, writers: &Writers, mode: &Value, synchronous: usize) {
    let old = cluster.wait_healthy().unwrap();
    let synchronous = cluster.wait_synchronous(synchronous).unwrap();
    let new = synchronous.first().copied().unwrap_or((old + 1) % cluster.members.len());
    let began = Instant::now();
    writers.wait_for_write(|write| write.member == old).unwrap();

    let request =
        json!({"leader": cluster.members[old].name, "candidate": cluster.members[new].name});
    cluster.members[old].send("POST", "/switchover", request).unwrap().ok().unwrap();
    assert_eq!(writers.wait_for_write(|_| true).unwrap().member, new);
    report(format_args!("write gap in mode {mode}"), writers.history().since(began).longest_gap());
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn with_two_members() {
    switch_over_in_each_mode(2);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn with_three_members() {
    switch_over_in_each_mode(3);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn what_standbys_do_without_meanwhile_comes_back() {
    let archive = json!({"postgresql": {"recovery_conf": {"restore_command": "false"}}});
    let cluster = Cluster::start(quick().settings(archive)).unwrap();
    switch_over(&cluster, &Writers::start(&cluster).unwrap(), &json!("quorum"), 2);
    for standby in cluster.others(cluster.wait_healthy().unwrap()) {
        let settings =
            "SELECT current_setting('restore_command') || current_setting('wal_init_zero')";
        let are_usual = || {
            let shown = cluster.members[standby].sql(settings)?;
            ensure!(shown == "falseon", "they are {shown}");
            Ok(())
        };
        wait_until("the usual settings", PATIENCE, are_usual).unwrap();
    }
}
