//! Losing a server, and many locks at once.

use anyhow::ensure;
use dcs_core::LeaderLock;
use dcs_kubernetes::KubernetesLock;
use testkit::elections::{Contender, sits_out_an_outage, terms_lost};
use testkit::etcd::Etcd;
use testkit::kubernetes::{ApiServer, Role};
use testkit::{Host, PATIENCE, eventually};
use tokio::task::block_in_place;

use crate::fixture::{Fixture, connect};

async fn wait_for_renewal(lock: &KubernetesLock) {
    let before = eventually("a read", PATIENCE, async || Ok(lock.observe().await?)).await.unwrap();
    let renewed = async || {
        ensure!(lock.observe().await?.version != before.version);
        Ok(())
    };
    eventually("a renewal", PATIENCE, renewed).await.unwrap();
}

/// The holder keeps its term through `outage`, and a candidate stays in the race.
async fn costs_nothing(mut server: ApiServer, ttl: u64, outage: impl FnOnce(&mut ApiServer)) {
    let kubeconfig = server.namespace(Role::Lease).unwrap().kubeconfig;
    let lock = async || connect(&kubeconfig).await.unwrap().lock("outage").unwrap();
    let (mut holder, witness) = (Contender::start(lock().await, "a", ttl), lock().await);
    let term = holder.wins().await;
    let mut candidate = Contender::start(lock().await, "b", 2);

    block_in_place(|| outage(&mut server));
    wait_for_renewal(&witness).await;
    assert!(term.is_held() && !candidate.has_won());
    drop(holder);
    assert!(candidate.wins().await.token() > term.token());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs kube-apiserver"]
async fn a_restart_of_the_api_server_costs_nothing() {
    costs_nothing(ApiServer::start().unwrap(), 90, |server| server.restart().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs kube-apiserver"]
async fn losing_the_leader_of_three_etcd_members_costs_nothing() {
    let server = ApiServer::start_on(Host::default(), Etcd::start_three().unwrap()).unwrap();
    costs_nothing(server, 30, |server| {
        let leader = server.etcd.leader().unwrap();
        server.etcd.members[leader].process.kill();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs kube-apiserver"]
async fn five_hundred_locks_share_one_client() {
    let fixture = Fixture::start(Role::Lease).await;
    let client = fixture.client().await;
    let locks = (0..500).map(|index| client.lock(&format!("many-{index}")).unwrap());
    assert_eq!(terms_lost(locks, 30, 25).await, 0);
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn an_outage_causes_no_busy_loop_and_leaves_no_task() {
    let fixture = Fixture::start(Role::Lease).await;
    let (client, proxy) = fixture.proxied_client().await;
    let lock = client.lock("paced").unwrap();
    // Every client has a task, and the check counts them all.
    let Fixture { admin, shared: _server, .. } = fixture;
    drop((admin, client));
    sits_out_an_outage(lock, &proxy).await;
}
