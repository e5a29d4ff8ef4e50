//! A primary whose agent is well and whose server is not.

use std::fs;
use std::os::unix::fs::symlink;
use std::time::Instant;

use anyhow::Context;
use testkit::Signal;
use testkit::postgres::signal;

use crate::support::{judge, quick, report, soon, under_writes};

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_crashed_postmaster_is_restarted_in_place() {
    let (cluster, writers, primary) = under_writes(quick().members(2));
    let crashed = cluster.members[primary].postmaster_pid().unwrap();
    signal(crashed, Signal::KILL).unwrap();
    let replaced = || {
        let pid = cluster.members[primary].postmaster_pid()?;
        Some(()).filter(|()| pid != crashed).context("the old one is still there")
    };
    soon("a new postmaster", replaced);

    let history = judge(&cluster, writers);
    assert_eq!(history.reigns().len(), 1);
    report("write gap", history.longest_gap());
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_crash_loop_gives_way() {
    let (cluster, writers, old) = under_writes(quick());
    let began = Instant::now();
    let succeeded = || {
        let recent = writers.history().since(began).writes;
        if let Ok(postmaster) = cluster.members[old].postmaster_pid()
            && cluster.members[old].sql("SELECT pg_is_in_recovery()").is_ok_and(|it| it == "f")
        {
            // The agent may have stopped it meanwhile.
            let _ = signal(postmaster, Signal::KILL);
        }
        recent.into_iter().find(|write| write.member != old).context("no successor")
    };
    let first = soon("a successor", succeeded);
    report("from the first crash to the successor's first commit", first.acknowledged - began);
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_frozen_postmaster_gives_way() {
    let (cluster, writers, old) = under_writes(quick());
    let frozen_at = Instant::now();
    signal(cluster.members[old].postmaster_pid().unwrap(), Signal::STOP).unwrap();

    let first = writers.wait_for_write(|write| write.member != old).unwrap();
    report("from the freeze to the successor's first commit", first.acknowledged - frozen_at);
    judge(&cluster, writers);
}

/// The next segment of the log is `/dev/full`, which gives a real `ENOSPC` without a mount.
#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_full_disk_gives_way() {
    let (cluster, writers, old) = under_writes(quick());
    let primary = &cluster.members[old];
    let next = primary.sql("SELECT pg_walfile_name(pg_current_wal_lsn() + 16777216)").unwrap();
    let segment = primary.data_dir().join("pg_wal").join(next);
    // It exists only if an old one was recycled.
    let _ = fs::remove_file(&segment);
    symlink("/dev/full", &segment).unwrap();
    let filled_at = Instant::now();
    // The server may crash before it answers.
    let _ = primary.sql("SELECT pg_switch_wal()");

    let first = writers.wait_for_write(|write| write.member != old).unwrap();
    report("from the full disk to the successor's first commit", first.acknowledged - filled_at);
    assert!(primary.log().contains("No space left on device"));
    let _ = fs::remove_file(&segment);
    judge(&cluster, writers);
}
