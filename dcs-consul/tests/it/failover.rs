//! Running elections while Consul itself fails.

use dcs_consul::ConsulLock;
use dcs_core::{LeaderLock, StoreError};
use futures_util::StreamExt;
use testkit::consul::Options;
use testkit::elections::{keeps_its_term, seize, sits_out_an_outage, terms_lost};
use testkit::{Host, PATIENCE, Proxy, free_addr};
use tokio::time::timeout;

use crate::harness::{Server, client};

/// A holder's lock and a rival's, both starting on the server `first`.
async fn locks(server: &Server, first: usize, path: &str) -> [ConsulLock; 2] {
    let mut endpoints = server.endpoints();
    endpoints.rotate_left(first);
    [client(&endpoints).await, client(&endpoints).await].map(|consul| consul.lock(path).unwrap())
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_3_s_lock_survives_a_frozen_and_a_killed_follower() {
    let mut server = Server::start_three().unwrap();
    let follower = (server.leader().unwrap() + 1) % 3;
    let pair = locks(&server, follower, "frozen").await;
    keeps_its_term(pair, 3, || server.members[follower].process.freeze().unwrap()).await;

    server.restart(follower).unwrap();
    let pair = locks(&server, follower, "killed").await;
    keeps_its_term(pair, 3, || server.members[follower].process.kill()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_60_s_lock_survives_a_killed_leader() {
    let mut server = Server::start_three().unwrap();
    let leader = server.leader().unwrap();
    let pair = locks(&server, leader, "demo").await;
    keeps_its_term(pair, 60, || server.members[leader].process.kill()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_20_s_lock_survives_a_frozen_leader_with_quick_raft() {
    let flags = ["-hcl", "performance { raft_multiplier = 1 }"].map(String::from).into();
    let options = Options { hosts: vec![Host::default(); 3], flags, ..Options::default() };
    let mut server = Server::start_with(options).unwrap();
    let leader = server.leader().unwrap();
    let pair = locks(&server, leader, "demo").await;
    keeps_its_term(pair, 20, || server.members[leader].process.freeze().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_30_s_lock_survives_a_restart() {
    let mut server = Server::start().unwrap();
    keeps_its_term(locks(&server, 0, "demo").await, 30, || server.restart(0).unwrap()).await;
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
    keeps_its_term(locks(&server, 0, "demo").await, 3, destroy).await;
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
