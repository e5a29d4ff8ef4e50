//! Running elections while Consul itself fails.

use dcs_consul::ConsulLock;
use dcs_core::{ClusterStore, LeaderLock, RecordName, StoreError};
use futures_util::StreamExt;
use testkit::consul::Options;
use testkit::elections::{keeps_its_term, seize, sits_out_an_outage, terms_lost, ttl};
use testkit::outages::{Outage, outlasts};
use testkit::{Host, PATIENCE, Proxy, Store, free_addr};
use tokio::time::timeout;

use crate::harness::{Server, client};

fn three_servers() -> Store {
    Store::Consul(Server::start_three().unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_3_s_lock_survives_a_frozen_and_a_killed_follower() {
    let mut store = three_servers();
    let frozen = outlasts(&mut store, Outage::FollowerFrozen, 3, ConsulLock::connect).await;
    store.restart(frozen).unwrap();
    outlasts(&mut store, Outage::FollowerKilled, 3, ConsulLock::connect).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_60_s_lock_survives_a_killed_leader() {
    outlasts(&mut three_servers(), Outage::LeaderKilled, 60, ConsulLock::connect).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_20_s_lock_survives_a_frozen_leader_with_quick_raft() {
    let flags = ["-hcl", "performance { raft_multiplier = 1 }"].map(String::from).into();
    let options = Options { hosts: vec![Host::default(); 3], flags, ..Options::default() };
    let mut store = Store::Consul(Server::start_with(options).unwrap());
    outlasts(&mut store, Outage::LeaderFrozen, 20, ConsulLock::connect).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_30_s_lock_survives_a_restart() {
    let mut store = Store::Consul(Server::start().unwrap());
    outlasts(&mut store, Outage::OnlyServerRestarted, 30, ConsulLock::connect).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_3_s_lock_survives_the_end_of_its_session() {
    let server = Server::start_dev().unwrap();
    let destroy = || {
        let key = server.json("GET", "kv/demo/leader", "").unwrap();
        let session = key[0]["Session"].as_str().unwrap();
        server.api("PUT", &format!("session/destroy/{session}"), "").unwrap();
    };
    let lock = async || ConsulLock::connect(server.endpoints(), "demo").await.unwrap();
    keeps_its_term([lock().await, lock().await], 3, destroy).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn an_outage_causes_no_busy_loop() {
    let server = Server::start_dev().unwrap();
    let proxy = Proxy::start(server.addr()).unwrap();
    let lock = ConsulLock::connect([proxy.addr().to_string()], "demo").await.unwrap();
    sits_out_an_outage(lock, &proxy).await;
    assert_eq!(server.api("GET", "session/list", "").unwrap().trim(), "[]");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_watch_follows_its_client_to_another_endpoint() {
    let server = Server::start_dev().unwrap();
    let [first, second] = [(); 2].map(|()| Proxy::start(server.addr()).unwrap());
    second.refuse();
    let endpoints = [free_addr(), first.addr(), second.addr()].map(|addr| addr.to_string());
    let lock = ConsulLock::connect(endpoints, "demo").await.unwrap();
    let mut watch = lock.watch().await.unwrap();
    let woken = tokio::spawn(async move { watch.next().await });

    second.heal();
    first.black_hole();
    assert!(timeout(std::time::Duration::from_millis(300), lock.observe()).await.is_err());
    seize(&lock, "a", 60).await;
    assert_eq!(timeout(PATIENCE, woken).await.unwrap().unwrap(), Some(()));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_leader_without_a_quorum_serves_no_snapshot() {
    let mut server = Server::start_three().unwrap();
    let leader = server.leader().unwrap();
    let cluster = client([&server.endpoints()[leader]]).await.cluster("demo").unwrap();
    cluster.write(RecordName::Config, "{}", None).await.unwrap();
    cluster.load().await.unwrap();
    for follower in [1, 2] {
        server.members[(leader + follower) % 3].process.kill();
    }
    let loaded = timeout(ttl(2).duration(), cluster.load()).await;
    assert!(!matches!(loaded, Ok(Ok(_))), "{loaded:?}");
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_thousand_locks_share_one_client() {
    let server = Server::start_dev().unwrap();
    let consul = client(server.endpoints()).await;
    let locks = (0..1000).map(|i| consul.lock(&format!("locks/{i}")).unwrap());
    assert_eq!(terms_lost(locks, 30, 25).await, 0);
}

#[tokio::test]
#[ignore = "needs Consul"]
async fn watches_stop_short_of_the_servers_connection_limit() {
    let server = Server::start_dev().unwrap();
    let lock = client(server.endpoints()).await.lock("demo").unwrap();
    let mut watches = Vec::new();
    for _ in 0..128 {
        watches.push(lock.watch().await.unwrap());
    }
    assert!(matches!(lock.watch().await, Err(StoreError::Unavailable(why)) if why.contains("128")));
    let woken = futures_util::future::join_all(watches.iter_mut().map(StreamExt::next));
    let (woken, _) = tokio::join!(woken, seize(&lock, "a", 60));
    assert!(woken.iter().all(Option::is_some));
    watches.pop();
    assert!(lock.watch().await.is_ok());
}
