//! Volumes that are put back from a snapshot, and members that are made from an old backup.

use serde_json::json;
use testkit::Signal;
use testkit::postgres::{Cluster, Writers, signal};

use super::{diverge, kill_all, outlast_the_floor, stays_out, write_rows};
use crate::support::{judge, protected, quick, soon, under_writes, wait_for_log};

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_primary_put_back_from_a_snapshot_does_not_lead_though_it_boots_first() {
    let (mut cluster, writers, old) = under_writes(quick());
    cluster.members[old].take_snapshot().unwrap();
    outlast_the_floor(&writers);
    kill_all(&mut cluster);
    cluster.members[old].restore_snapshot().unwrap();
    cluster.members[old].start().unwrap();
    stays_out(&cluster.members[old]);
    wait_for_log(&cluster.members[old], "its data was put back");

    cluster.others(old).into_iter().for_each(|other| cluster.members[other].start().unwrap());
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_primary_put_back_under_its_running_agent_is_not_restarted_in_place() {
    let (mut cluster, writers, old) = under_writes(quick());
    cluster.members[old].take_snapshot().unwrap();
    outlast_the_floor(&writers);
    let member = &mut cluster.members[old];
    member.process().freeze().unwrap();
    member.shell("pg_ctl stop -m immediate").unwrap();
    member.restore_snapshot().unwrap();
    member.process().thaw().unwrap();
    assert_ne!(writers.wait_for_write(|_| true).unwrap().member, old);
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_voter_put_back_from_a_snapshot_does_not_vouch_for_a_standby_that_lags() {
    let (mut cluster, writers, old) = under_writes(quick());
    let [behind, restored] = cluster.others(old)[..] else { unreachable!() };
    cluster.members[restored].take_snapshot().unwrap();
    protected(&cluster);
    // Its receiver does not time out, so it stays a voter.
    signal(cluster.members[behind].pid_of("walreceiver").unwrap(), Signal::STOP).unwrap();
    outlast_the_floor(&writers);
    kill_all(&mut cluster);
    cluster.members[restored].restore_snapshot().unwrap();

    [behind, restored].into_iter().for_each(|it| cluster.members[it].start().unwrap());
    [behind, restored].into_iter().for_each(|it| stays_out(&cluster.members[it]));
    cluster.members[old].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_new_member_from_an_old_backup_is_not_promoted_after_a_clean_stop() {
    let settings = json!({"synchronous_mode": false, "maximum_lag_on_failover": 1 << 30});
    let mut cluster = Cluster::prepare(quick().members(2).settings(settings)).unwrap();
    let newcomer = cluster.members.pop().unwrap();
    cluster.form().unwrap();
    let writers = Writers::start(&cluster).unwrap();
    let source = cluster.members[0].sql_addr;
    let backup = format!("pg_basebackup -c fast -D data -h {} -p {}", source.ip(), source.port());
    newcomer.shell(&format!("{backup}; touch data/standby.signal")).unwrap();
    write_rows(&writers, 50);
    cluster.members[0].process().terminate().unwrap();

    cluster.members.push(newcomer);
    cluster.members[1].start().unwrap();
    stays_out(&cluster.members[1]);
    wait_for_log(&cluster.members[1], "accept-data");
    cluster.members[0].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL, etcd and user namespaces"]
fn half_rewound_data_on_a_volume_stays_marked_when_all_around_it_is_lost() {
    let (mut cluster, writers, old) = under_writes(quick().members(2));
    diverge(&mut cluster, &writers, old);

    // The script stands for a `pg_rewind` that has begun to write when its pod is deleted.
    let member = &mut cluster.members[old];
    let script = "printf '#!/bin/sh\\necho need to copy; touch began; sleep 600' >pod/half";
    member.shell(&format!("mkdir -p pod/data; {script}; chmod +x pod/half")).unwrap();
    let pod = member.dir.join("pod");
    member.configure(json!({"postgresql": {
        "data_dir": pod.join("data"),
        "pgpass": pod.join("pgpass"),
        "bin_name": {"pg_rewind": pod.join("half")},
    }}));
    let start_pod = |member: &testkit::postgres::Member| {
        member.write_config().unwrap();
        let inside =
            "mount --bind data pod/data; exec unshare --map-user=1 ./ha-postgres patroni.yml";
        let launch = member.launch().unwrap().args(["unshare", "-rm", "sh", "-ec", inside]);
        launch.spawn().unwrap()
    };
    let _first = start_pod(member);
    soon("the rewind", || Ok(std::fs::metadata(member.dir.join("began"))?));
    member.kill().unwrap();

    member.shell("rm -r pod; mkdir -p pod/data").unwrap();
    member.configure(json!({"postgresql": {"bin_name": null}}));
    std::fs::write(member.dir.join("log"), "").unwrap();
    let _second = start_pod(member);
    wait_for_log(member, "cloning from");
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_primary_whose_wal_was_reset_does_not_lead_on_its_higher_position() {
    let (mut cluster, writers, old) = under_writes(quick());
    outlast_the_floor(&writers);
    kill_all(&mut cluster);
    let reset = "rm data/postmaster.pid .s.PGSQL.*.lock; pg_resetwal -f data";
    cluster.members[old]
        .shell(&format!("{reset}; pg_ctl start -o '-h \"\"'; pg_ctl stop"))
        .unwrap();
    cluster.members.iter_mut().for_each(|member| member.start().unwrap());
    wait_for_log(&cluster.members[old], "find out which of the two is right");
    stays_out(&cluster.members[old]);

    let right = &cluster.members[cluster.others(old)[0]];
    right.command(&format!("accept-data --yes {}", right.name)).unwrap();
    super::reinitialize(&cluster.members[old]);
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_standby_put_back_to_before_the_primarys_oldest_wal_asks_to_be_reinitialized() {
    let keeping_little = json!({"postgresql": {"parameters": {"wal_keep_size": "16MB"}}});
    let (mut cluster, writers, primary) = under_writes(quick().members(2).settings(keeping_little));
    let standby = 1 - primary;
    cluster.members[standby].take_snapshot().unwrap();
    let source = &cluster.members[primary];
    let segment = source.sql("SELECT pg_walfile_name(pg_current_wal_lsn())").unwrap();
    soon("the segment's removal", || {
        source.sql("SELECT pg_switch_wal(); CHECKPOINT")?;
        anyhow::ensure!(!source.data_dir().join("pg_wal").join(&segment).exists());
        Ok(())
    });
    let member = &mut cluster.members[standby];
    member.kill().unwrap();
    member.restore_snapshot().unwrap();
    member.start().unwrap();
    wait_for_log(member, "no longer has the log that this member needs next");
    super::reinitialize(member);
    judge(&cluster, writers);
}
