//! Running elections while etcd itself fails.

use dcs_core::Election;
use futures_util::StreamExt;
use testkit::elections::{Contender, keeps_its_term, lasts, sits_out_an_outage, terms_lost};
use testkit::{PATIENCE, Process, Proxy};
use tokio::time::timeout;

use crate::support::*;

#[derive(PartialEq)]
enum Victim {
    Follower,
    Leader,
}

fn freeze(process: &mut Process) {
    process.freeze().unwrap();
}

/// `endpoints` gives the holder's order of members, counted from the victim.
async fn survives(victim: Victim, fail: fn(&mut Process), endpoints: [usize; 3], seconds: u64) {
    let mut server = Server::start_three().unwrap();
    let victim = (server.leader().unwrap() + usize::from(victim == Victim::Follower)) % 3;
    let proxies = endpoints.map(|i| Proxy::start(server.members[(victim + i) % 3].addr).unwrap());
    let clients = [client_through(&proxies).await, client(&server).await];
    let locks = clients.map(|etcd| etcd.lock(PATH).unwrap());
    keeps_its_term(locks, seconds, || fail(&mut server.members[victim].process)).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_3_s_lock_survives_a_frozen_follower() {
    survives(Victim::Follower, freeze, [0, 1, 2], 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_3_s_lock_survives_a_killed_follower() {
    survives(Victim::Follower, Process::kill, [0, 1, 2], 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_10_s_lock_survives_a_frozen_leader() {
    survives(Victim::Leader, freeze, [0, 1, 2], 10).await;
}

/// The worst order: a follower that forwards to the frozen leader, and then that leader.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_10_s_lock_survives_a_frozen_leader_behind_a_follower() {
    survives(Victim::Leader, freeze, [2, 0, 1], 10).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_10_s_lock_survives_a_killed_leader() {
    survives(Victim::Leader, Process::kill, [0, 1, 2], 10).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_restart_costs_nothing_and_an_idle_holder_adds_no_revision() {
    let mut server = Server::start().unwrap();
    let mut holder = Contender::start(client(&server).await.lock(PATH).unwrap(), "a", 15);
    let term = holder.wins().await;
    let rival = Contender::start(client(&server).await.lock(PATH).unwrap(), "b", 15);
    assert!(lasts(&term, 15).await);
    assert_eq!(server.revision().unwrap(), term.token().0);

    server.restart(0).unwrap();
    assert!(lasts(&term, 15).await);
    assert!(!rival.has_won());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_watcher_follows_changes_after_its_history_was_compacted() {
    let server = Server::start().unwrap();
    let proxy = [Proxy::start(server.addr()).unwrap()];
    let lock = client(&server).await.lock(PATH).unwrap();
    // With this ttl, no routine read comes to the watch's aid.
    let watcher = client_through(&proxy).await.lock(PATH).unwrap();
    let mut leaders = Election::new(watcher, "watcher").with_ttl(ttl(LONG)).leaders();
    let mut shows = async |name: &str| {
        while leaders.next().await.unwrap().unwrap().is_none_or(|leader| &*leader.name != name) {}
    };
    seize(&lock, "a", LONG).await;
    timeout(PATIENCE, shows("a")).await.unwrap();

    proxy[0].refuse();
    seize(&lock, "b", LONG).await;
    seize(&lock, "c", LONG).await;
    server.compact().unwrap();
    proxy[0].heal();
    timeout(PATIENCE, shows("c")).await.unwrap();
    seize(&lock, "d", LONG).await;
    timeout(PATIENCE, shows("d")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn an_outage_causes_no_busy_loop_and_a_dropped_client_hangs_up() {
    let server = Server::start().unwrap();
    let proxy = [Proxy::start(server.addr()).unwrap()];
    let lock = client_through(&proxy).await.lock(PATH).unwrap();
    sits_out_an_outage(lock, &proxy[0]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_thousand_locks_share_one_connection() {
    let server = Server::start().unwrap();
    let proxy = [Proxy::start(server.addr()).unwrap()];
    let etcd = client_through(&proxy).await;
    let locks = (0..1000).map(|i| etcd.lock(&format!("locks/{i}")).unwrap());
    // The ttl is long because each call waits behind thousands. Unrenewed, a term would last 45 s.
    assert_eq!(terms_lost(locks, 60, 46).await, 0);
    assert_eq!(proxy[0].connections(), 1);
}
