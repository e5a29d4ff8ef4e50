//! Running elections while ZooKeeper itself fails.

use anyhow::ensure;
use dcs_core::{ClusterStore, LeaderKey, LeaderLock, Renewal, WriteError};
use dcs_zookeeper::ZooKeeperLock;
use futures_util::StreamExt;
use testkit::elections::{seize, sits_out_an_outage, terms_lost, ttl};
use testkit::outages::{Outage, outlasts};
use testkit::{PATIENCE, Proxy, Store, eventually, free_addr};
use tokio::time::timeout;

use crate::harness::{Server, client, operator};

fn three_servers() -> Store {
    Store::ZooKeeper(Server::start_three().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ZooKeeper"]
async fn a_3_s_lock_survives_a_frozen_and_a_killed_follower() {
    let mut store = three_servers();
    let frozen = outlasts(&mut store, Outage::FollowerFrozen, 3, ZooKeeperLock::connect).await;
    store.restart(frozen).unwrap();
    outlasts(&mut store, Outage::FollowerKilled, 3, ZooKeeperLock::connect).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ZooKeeper"]
async fn a_10_s_lock_survives_a_killed_leader() {
    outlasts(&mut three_servers(), Outage::LeaderKilled, 10, ZooKeeperLock::connect).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ZooKeeper"]
async fn a_30_s_lock_survives_a_frozen_leader() {
    // The worst order: a follower that waits for the frozen leader, and then that leader.
    let connect = async |mut hosts: Vec<String>, path: &str| {
        hosts.rotate_right(1);
        ZooKeeperLock::connect(hosts, path).await
    };
    outlasts(&mut three_servers(), Outage::LeaderFrozen, 30, connect).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ZooKeeper"]
async fn a_20_s_lock_survives_a_restart() {
    let mut store = Store::ZooKeeper(Server::start().unwrap());
    outlasts(&mut store, Outage::OnlyServerRestarted, 20, ZooKeeperLock::connect).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ZooKeeper"]
async fn an_outage_causes_no_busy_loop() {
    let server = Server::start().unwrap();
    let proxy = Proxy::start(server.addr()).unwrap();
    let lock = ZooKeeperLock::connect([proxy.addr().to_string()], "demo").await.unwrap();
    sits_out_an_outage(lock, &proxy).await;
    let status = async || {
        // The one is this question's own.
        ensure!(server.command(0, "srvr")?.contains("Connections: 1\n"));
        Ok(())
    };
    eventually("every connection to close", PATIENCE, status).await.unwrap();
}

/// Patroni would take the lock in any moment without a leader node.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ZooKeeper"]
async fn the_leader_node_moves_to_the_next_servers_session_without_a_gap() {
    let server = Server::start().unwrap();
    let [first, second] = [(); 2].map(|()| Proxy::start(server.addr()).unwrap());
    second.refuse();
    let hosts = [free_addr(), first.addr(), second.addr()].map(|addr| addr.to_string());
    let lock = ZooKeeperLock::connect(hosts, "demo").await.unwrap();
    let (grant, record) = seize(&lock, "a", 60).await;
    let operator = operator(&server).await;
    let owner =
        async || operator.check_stat("/demo/leader").await.unwrap().unwrap().ephemeral_owner;
    let (before, watch) = (owner().await, lock.watch().await.unwrap());

    second.heal();
    first.hold_requests();
    assert!(timeout(ttl(3).call_timeout(), lock.observe()).await.is_err());
    timeout(PATIENCE, watch.count()).await.expect("the watch stays on the silent server");
    first.heal();
    assert_eq!(lock.observe().await.unwrap().version.as_ref(), Some(&grant.version));
    lock.renew(&grant.version, &record, Renewal::MustWrite).await.unwrap();
    assert_ne!(owner().await, before);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ZooKeeper"]
async fn a_client_carries_on_after_its_session_has_expired() {
    let server = Server::start().unwrap();
    let proxy = Proxy::start(server.addr()).unwrap();
    let zookeeper = client([proxy.addr().to_string()]).await;
    let (lock, cluster) = (zookeeper.lock("demo").unwrap(), zookeeper.cluster("demo").unwrap());
    let (grant, record) = seize(&lock, "a", 4).await;
    cluster.announce("a", "{}", ttl(4)).await.unwrap();

    proxy.black_hole();
    let operator = operator(&server).await;
    let expired = async || {
        ensure!(operator.check_stat("/demo/leader").await?.is_none());
        ensure!(operator.list_children("/demo/members").await?.is_empty());
        Ok(())
    };
    eventually("the session to expire", PATIENCE, expired).await.unwrap();
    proxy.heal();

    let seen = eventually("a new session", PATIENCE, async || Ok(lock.observe().await?));
    let seen = seen.await.unwrap();
    assert_eq!(seen.key, LeaderKey::Absent);
    let stale = lock.renew(&grant.version, &record, Renewal::MustWrite).await;
    assert_eq!(stale, Err(WriteError::Refused));
    assert_eq!(lock.acquire(seen.version.as_ref(), &record).await.unwrap().token, grant.token);
    cluster.announce("a", "{}", ttl(4)).await.unwrap();
    assert_eq!(cluster.load().await.unwrap().members.len(), 1);
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ZooKeeper"]
async fn a_leader_without_a_quorum_serves_no_snapshot() {
    let mut server = Server::start_three().unwrap();
    let leader = server.leader().unwrap();
    let cluster = client([&server.endpoints()[leader]]).await.cluster("demo").unwrap();
    cluster.load().await.unwrap();
    for follower in [1, 2] {
        server.members[(leader + follower) % 3].process.freeze().unwrap();
    }
    let loaded = timeout(ttl(2).duration(), cluster.load()).await;
    assert!(!matches!(loaded, Ok(Ok(_))), "{loaded:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs ZooKeeper"]
async fn a_thousand_locks_share_one_client() {
    let server = Server::start().unwrap();
    let zookeeper = client(server.endpoints()).await;
    let locks = (0..1000).map(|i| zookeeper.lock(&format!("locks/{i}")).unwrap());
    assert_eq!(terms_lost(locks, 30, 25).await, 0);
}
