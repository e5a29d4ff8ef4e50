//! A store that is rebuilt, or is another one for some member.

use anyhow::ensure;
use testkit::etcd::Etcd;
use testkit::postgres::{Cluster, Store};

use super::{asynchronous, stays_out, write_rows};
use crate::support::{TTL, judge, quick, throughout, under_writes, wait_for_log};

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
