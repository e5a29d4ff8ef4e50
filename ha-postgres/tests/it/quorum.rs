//! The synchronous modes lose no acknowledged row.

use std::time::Instant;

use anyhow::ensure;
use serde_json::json;
use testkit::Signal;
use testkit::postgres::{Cluster, Writers, signal};

use crate::support::{TTL, judge, protected, quick, report, soon, throughout, under_writes};

/// Stops a standby's receiver and writes more than its socket holds, then some acknowledged rows.
/// Returns the receiver.
fn leave_behind(cluster: &Cluster, writers: &Writers, primary: usize, standby: usize) -> u32 {
    let receiver = cluster.members[standby].pid_of("walreceiver").unwrap();
    signal(receiver, Signal::STOP).unwrap();
    let filler = "SELECT pg_logical_emit_message(true, 'filler', repeat('x', 24000000))";
    cluster.members[primary].sql(filler).unwrap();
    for _ in 0..10 {
        writers.wait_for_write(|write| write.member == primary).unwrap();
    }
    receiver
}

fn successor(writers: &Writers, old: usize) -> usize {
    writers.wait_for_write(|write| write.member != old).unwrap().member
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn repeated_losses_of_the_primary_lose_nothing() {
    let (mut cluster, writers, _) = under_writes(quick());
    for _ in 0..3 {
        let old = protected(&cluster);
        let lost_at = Instant::now();
        cluster.members[old].kill().unwrap();
        successor(&writers, old);
        report("write gap", lost_at.elapsed());
        cluster.members[old].start().unwrap();
    }
    assert!(judge(&cluster, writers).reigns().len() >= 4);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_lagging_standby_is_not_promoted() {
    let (mut cluster, writers, old) = under_writes(quick());
    let [behind, ahead] = cluster.others(old)[..] else { unreachable!() };
    let receiver = leave_behind(&cluster, &writers, old, behind);
    cluster.members[old].kill().unwrap();
    signal(receiver, Signal::CONT).unwrap();

    assert_eq!(successor(&writers, old), ahead);
    cluster.members[old].start().unwrap();
    judge(&cluster, writers);
}

/// A standby that has just started reports less than it holds, until it has replayed it all.
#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn the_only_standby_with_every_row_is_awaited_through_its_restart() {
    let (mut cluster, writers, old) = under_writes(quick());
    let [behind, ahead] = cluster.others(old)[..] else { unreachable!() };
    cluster.members[ahead].sql("SELECT pg_wal_replay_pause()").unwrap();
    let receiver = leave_behind(&cluster, &writers, old, behind);
    cluster.members[old].kill().unwrap();
    cluster.members[ahead].kill().unwrap();
    signal(receiver, Signal::CONT).unwrap();

    throughout(TTL * 2, || {
        ensure!(cluster.members[behind].sql("SELECT pg_is_in_recovery()")? == "t", "promoted");
        Ok(())
    });
    cluster.members[ahead].start().unwrap();
    assert_eq!(successor(&writers, old), ahead);
    cluster.members[old].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn only_the_synchronous_standby_is_promoted() {
    let mut cluster = Cluster::start(quick().settings(json!({"synchronous_mode": true}))).unwrap();
    let writers = Writers::start(&cluster).unwrap();
    let synchronous = cluster.wait_synchronous(1).unwrap()[0];
    let old = cluster.primary().unwrap();
    cluster.members[old].kill().unwrap();

    assert_eq!(successor(&writers, old), synchronous);
    cluster.members[old].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn without_its_last_standby_the_primary_goes_on_unless_strict() {
    let (mut cluster, writers, primary) = under_writes(quick().members(2));
    let (standby, lost_at) = (cluster.others(primary)[0], Instant::now());
    cluster.members[standby].kill().unwrap();
    writers.wait_for_write(|write| write.member == primary).unwrap();
    report("commits stalled", lost_at.elapsed());

    cluster.patch_settings(json!({"synchronous_mode_strict": true})).unwrap();
    let stalled = || {
        let waiting = "SELECT count(*) > 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
        ensure!(cluster.members[primary].sql(waiting)? == "t", "commits do not wait");
        Ok(Instant::now())
    };
    let stalled_at = soon("strict mode", stalled);
    throughout(TTL + TTL / 2, || {
        ensure!(writers.history().since(stalled_at).writes.is_empty(), "a commit did not wait");
        Ok(())
    });
    cluster.members[standby].start().unwrap();
    judge(&cluster, writers);
}

/// The control: the same fault does lose rows when commits do not wait.
#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn the_clients_notice_rows_that_asynchronous_replication_loses() {
    let settings = json!({"synchronous_mode": false, "maximum_lag_on_failover": 1u64 << 30});
    let mut cluster = Cluster::start(quick().members(2).settings(settings)).unwrap();
    let writers = Writers::start(&cluster).unwrap();
    let old = cluster.primary().unwrap();
    let standby = cluster.others(old)[0];
    soon("the table", || cluster.members[standby].sql("TABLE writes"));
    let receiver = leave_behind(&cluster, &writers, old, standby);
    cluster.members[old].kill().unwrap();
    signal(receiver, Signal::CONT).unwrap();

    successor(&writers, old);
    let error = cluster.check_nothing_lost(&writers.stop()).unwrap_err();
    assert!(error.to_string().contains("acknowledged rows are lost"), "{error}");
}
