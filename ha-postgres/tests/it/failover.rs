//! The primary's host is lost, on every store.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::time::Instant;

use anyhow::ensure;
use serde_json::json;
use testkit::Signal;
use testkit::postgres::{Cluster, Options, StoreKind, Version, Writers, signal};

use crate::support::{
    judge, options, protected, quick, report, soon, under_writes, wait_for_answer,
};

/// Kills every process of the primary under writes, and brings it back with a log that has diverged.
fn lose_the_primary(options: Options) {
    let (mut cluster, writers, old) = under_writes(options);
    let primary = &mut cluster.members[old];
    primary.sql("CREATE TABLE unreplicated (id int)").unwrap();
    // A clone would replace this folder, and a rewind keeps it.
    let base = File::open(primary.data_dir().join("base")).unwrap();
    let senders = primary.sql("SELECT pid FROM pg_stat_replication").unwrap();
    senders.lines().for_each(|pid| signal(pid.parse().unwrap(), Signal::STOP).unwrap());
    primary.sql("SET synchronous_commit = local; INSERT INTO unreplicated VALUES (1)").unwrap();

    let lost_at = Instant::now();
    primary.kill().unwrap();
    let first = writers.wait_for_write(|write| write.member != old).unwrap();
    report("from the loss to the successor's first commit", first.acknowledged - lost_at);

    let restarted_at = Instant::now();
    cluster.members[old].start().unwrap();
    soon("the old primary to stream", || cluster.streams(old, first.member));
    report("from the restart to streaming", restarted_at.elapsed());
    judge(&cluster, writers);
    assert_eq!(cluster.members[old].sql("SELECT count(*) FROM unreplicated").unwrap(), "0");
    let now = cluster.members[old].data_dir().join("base").metadata().unwrap();
    assert_eq!(now.ino(), base.metadata().unwrap().ino(), "it was cloned instead of rewound");
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn on_etcd() {
    lose_the_primary(options());
}

#[test]
#[ignore = "needs PostgreSQL and Consul"]
fn on_consul() {
    lose_the_primary(Options { store: StoreKind::Consul, ..quick() });
}

#[test]
#[ignore = "needs PostgreSQL and ZooKeeper"]
fn on_zookeeper() {
    lose_the_primary(Options { store: StoreKind::ZooKeeper, ..quick() });
}

#[test]
#[ignore = "needs PostgreSQL and kube-apiserver"]
fn on_kubernetes_endpoints() {
    lose_the_primary(Options { store: StoreKind::Endpoints, ..quick() });
}

#[test]
#[ignore = "needs PostgreSQL and kube-apiserver"]
fn on_kubernetes_config_maps() {
    lose_the_primary(Options { store: StoreKind::ConfigMaps, ..quick() });
}

#[test]
#[ignore = "needs PostgreSQL 18 and etcd"]
fn on_postgresql_18_with_passwords() {
    let rules =
        ["host all all samenet scram-sha-256", "host replication all samenet scram-sha-256"];
    let overrides = json!({"postgresql": {"pg_hba": rules}});
    lose_the_primary(Options { version: Version::V18, overrides, ..quick() });
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn every_host_lost_at_once_loses_nothing() {
    let (mut cluster, writers, _) = under_writes(quick());
    cluster.members.iter().for_each(|member| member.signal_all(Signal::STOP));
    cluster.members.iter_mut().for_each(|member| member.kill().unwrap());
    cluster.form().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_member_tagged_nofailover_is_passed_over() {
    let mut cluster = Cluster::prepare(quick()).unwrap();
    cluster.members[1].configure(json!({"tags": {"nofailover": true, "nosync": true}}));
    cluster.members[0].start().unwrap();
    soon("a primary", || cluster.members[0].get("/primary")?.ok());
    cluster.members[1..].iter_mut().for_each(|member| member.start().unwrap());
    cluster.wait_healthy().unwrap();
    assert_eq!(cluster.wait_synchronous(1).unwrap(), [2]);
    let writers = Writers::start(&cluster).unwrap();

    cluster.members[0].kill().unwrap();
    assert_eq!(writers.wait_for_write(|write| write.member != 0).unwrap().member, 2);
    cluster.members[0].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_primary_that_is_shut_down_hands_over() {
    let (mut cluster, writers, old) = under_writes(quick());
    assert!(cluster.members[old].process().terminate().unwrap().success());
    writers.wait_for_write(|write| write.member != old).unwrap();
    let gone = || {
        let left = cluster.members[old].pids();
        ensure!(left.is_empty(), "{left:?} are left");
        Ok(())
    };
    soon("the server and the guard to end", gone);
    cluster.members[old].start().unwrap();
    protected(&cluster);
    report("write gap", judge(&cluster, writers).longest_gap());
}

/// Until PostgreSQL 16, `pg_rewind` overlooks a timeline that has no checkpoint.
#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_successor_that_is_lost_before_its_first_checkpoint_is_rewound() {
    let settings = json!({"synchronous_mode": false, "check_timeline": false});
    let mut cluster = Cluster::start(quick().settings(settings)).unwrap();
    let (writers, first) = (Writers::start(&cluster).unwrap(), cluster.primary().unwrap());
    let [second, third] = cluster.others(first)[..] else { unreachable!() };
    cluster
        .members
        .iter()
        .for_each(|member| drop(soon("the table", || member.sql("TABLE writes"))));
    signal(cluster.members[second].pid_of("checkpointer").unwrap(), Signal::STOP).unwrap();
    cluster.members[third].kill().unwrap();
    cluster.members[first].kill().unwrap();
    writers.wait_for_write(|write| write.member == second).unwrap();

    // Recovered as a standby, it still has no checkpoint.
    let brief = &mut cluster.members[second];
    brief.kill().unwrap();
    brief.configure(json!({"tags": {"nofailover": true}}));
    brief.start().unwrap();
    wait_for_answer(
        brief,
        "SELECT pg_is_in_recovery(), timeline_id FROM pg_control_checkpoint()",
        "t|1",
    );
    brief.kill().unwrap();

    cluster.members[third].start().unwrap();
    writers.wait_for_write(|write| write.member == third).unwrap();
    cluster.members[second].start().unwrap();
    soon("the second primary to stream", || cluster.streams(second, third));
}
