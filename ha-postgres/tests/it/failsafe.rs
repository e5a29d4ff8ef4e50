//! The store is down.

use std::time::Instant;

use anyhow::{Result, ensure};
use testkit::postgres::{Cluster, Member};

use crate::support::{TTL, judge, quick, report, soon, still_runs, throughout, under_writes};

/// Kills the store once the primary has listed every member as one to ask.
fn take_the_store_down(cluster: &mut Cluster) {
    let listed = |member: &Member| {
        let list = member.get("/failsafe")?.ok()?.json()?;
        ensure!(cluster.members.iter().all(|it| list.get(&it.name).is_some()), "only {list}");
        Ok(())
    };
    let known_to_all = || cluster.members.iter().try_for_each(listed);
    soon("the failsafe record", known_to_all);
    cluster.store.server(0).kill();
}

fn wait_for_failsafe(primary: &Member) {
    let active = || {
        let status = primary.get("/patroni")?.json()?;
        ensure!(status["failsafe_mode_is_active"] == true, "{status}");
        Ok(())
    };
    soon("failsafe mode", active);
}

fn is_a_readable_standby(member: &Member) -> Result<()> {
    let answer = member.sql("SELECT pg_is_in_recovery(), count(*) > 0 FROM writes")?;
    ensure!(answer == "t|t", "{} says {answer}", member.name);
    member.get("/replica")?.ok().map(drop)
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn an_outage_of_three_times_the_ttl_interrupts_no_write() {
    let (mut cluster, writers, primary) = under_writes(quick());
    let postmaster = cluster.members[primary].postmaster_pid().unwrap();
    let serves = |cluster: &Cluster| {
        writers.wait_for_write(|_| true)?;
        cluster.members[primary].get("/primary")?.ok()?;
        still_runs(&cluster.members[primary], postmaster)
    };
    take_the_store_down(&mut cluster);
    throughout(TTL * 3, || serves(&cluster));
    cluster.store.restart(0).unwrap();
    throughout(TTL * 2, || serves(&cluster));

    let history = judge(&cluster, writers);
    assert_eq!(history.reigns().len(), 1);
    report("longest write gap", history.longest_gap());
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn with_one_member_unreachable_too_the_primary_demotes_in_time() {
    let (mut cluster, writers, primary) = under_writes(quick().with_proxies());
    take_the_store_down(&mut cluster);
    wait_for_failsafe(&cluster.members[primary]);
    let unreachable = cluster.others(primary)[0];
    cluster.members[unreachable].api_proxy.as_ref().unwrap().black_hole();
    let cut_at = Instant::now();

    // Its last promise was asked for before the cut, so it may race one ttl later.
    let demoted = || is_a_readable_standby(&cluster.members[primary]);
    soon("the primary to demote", demoted);
    throughout(TTL, demoted);
    let last = *writers.history().writes.last().unwrap();
    assert!(last.sent < cut_at + TTL, "it wrote {:?} after the cut", last.sent - cut_at);
    report("from the cut to the last commit", last.acknowledged - cut_at);

    cluster.members[unreachable].api_proxy.as_ref().unwrap().heal();
    cluster.store.restart(0).unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn if_the_primary_dies_too_nobody_is_promoted_until_the_store_returns() {
    let (mut cluster, writers, old) = under_writes(quick());
    take_the_store_down(&mut cluster);
    wait_for_failsafe(&cluster.members[old]);
    cluster.members[old].kill().unwrap();

    let standbys = cluster.others(old);
    throughout(TTL * 3, || {
        standbys.iter().try_for_each(|&standby| is_a_readable_standby(&cluster.members[standby]))
    });
    cluster.store.restart(0).unwrap();
    let back_at = Instant::now();
    let first = writers.wait_for_write(|write| write.member != old).unwrap();
    report("from the store's return to the first commit", first.acknowledged - back_at);
    cluster.members[old].start().unwrap();
    judge(&cluster, writers);
}
