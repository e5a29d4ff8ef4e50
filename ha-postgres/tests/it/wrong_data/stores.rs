//! A store that is rebuilt, or is another one for some member.

use anyhow::ensure;
use serde_json::json;
use testkit::etcd::Etcd;
use testkit::postgres::{Cluster, Member, Store};

use super::{asynchronous, stays_out, write_rows};
use crate::support::{TTL, judge, quick, soon, throughout, under_writes, wait_for_log};

pub fn empty_the_store(cluster: &Cluster) {
    let Store::Etcd(etcd) = &cluster.store else { panic!("the store is not etcd") };
    etcd.ctl(&["del", "--prefix", "/"]).unwrap();
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_stale_standby_that_starts_first_on_a_rebuilt_store_waits_for_the_others() {
    let (mut cluster, writers, old) = under_writes(quick());
    let [stale, other] = cluster.others(old)[..] else { unreachable!() };
    cluster.members[stale].process().terminate().unwrap();
    write_rows(&writers, 50);
    [other, old].into_iter().for_each(|it| drop(cluster.members[it].process().terminate()));
    empty_the_store(&cluster);

    cluster.members[stale].start().unwrap();
    stays_out(&cluster.members[stale]);
    wait_for_log(&cluster.members[stale], "the store has lost records");
    [other, old].into_iter().for_each(|it| cluster.members[it].start().unwrap());
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_standby_whose_address_leads_to_an_empty_store_makes_no_second_writer() {
    let (cluster, writers, primary) = asynchronous(quick().members(2).with_proxies());
    let (standby, other) = (&cluster.members[1 - primary], Etcd::start().unwrap());
    standby.store_proxies[0].redirect(other.addr());
    throughout(TTL * 5, || {
        ensure!(cluster.primary()? == primary, "the standby was promoted");
        Ok(())
    });
    standby.store_proxies[0].redirect(cluster.store.addrs()[0]);
    assert_eq!(judge(&cluster, writers).reigns().len(), 1);
}

/// Accepts a standby's data under another scope, as a restore drill does, and leaves it stopped with
/// its file put right.
fn accept_elsewhere(member: &mut Member) {
    member.process().terminate().unwrap();
    member.configure(json!({"scope": "drill"}));
    member.start().unwrap();
    let accept = format!("accept-data {} --yes --old-primary-is-down", member.name);
    wait_for_log(member, "the store has lost records");
    let said = soon("the acceptance", || member.command(&accept));
    assert!(said.contains("the cluster may be running elsewhere"), "{said}");
    member.process().terminate().unwrap();
    member.configure(json!({"scope": "demo"}));
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn data_that_was_accepted_under_another_scope_is_barred_and_blocks_no_failover() {
    let (mut cluster, writers, old) = under_writes(quick());
    let [stray, sound] = cluster.others(old)[..] else { unreachable!() };
    writers.avoid(stray, true);
    accept_elsewhere(&mut cluster.members[stray]);
    cluster.members[stray].start().unwrap();
    wait_for_log(&cluster.members[stray], "without being elected");
    assert_eq!(cluster.wait_synchronous(1).unwrap(), [sound]);

    cluster.members[old].kill().unwrap();
    assert_eq!(writers.wait_for_write(|write| write.member != old).unwrap().member, sound);
    cluster.members[old].start().unwrap();
    super::reinitialize(&cluster.members[stray]);
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn an_acceptance_under_another_scope_is_no_consent_to_lose_this_clusters_commits() {
    let (mut cluster, writers, old) = under_writes(quick());
    let [stray, stale] = cluster.others(old)[..] else { unreachable!() };
    writers.avoid(stray, true);
    accept_elsewhere(&mut cluster.members[stray]);
    cluster.members[stale].process().terminate().unwrap();
    super::write_rows(&writers, 20);
    cluster.members[old].kill().unwrap();

    [stray, stale].into_iter().for_each(|it| cluster.members[it].start().unwrap());
    [stray, stale].into_iter().for_each(|it| stays_out(&cluster.members[it]));
    cluster.members[stray].process().terminate().unwrap();
    cluster.members[old].start().unwrap();
    writers.wait_for_write(|_| true).unwrap();
    cluster.members[stray].start().unwrap();
    super::reinitialize(&cluster.members[stray]);
    judge(&cluster, writers);
}
