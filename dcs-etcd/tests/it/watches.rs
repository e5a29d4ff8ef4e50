//! Watches wake for their own keys, and end when they can no longer do so.

use dcs_core::{ClusterStore, LeaderLock, RecordName};

use crate::support::*;

#[tokio::test]
#[ignore = "needs etcd"]
async fn the_lock_and_the_cluster_do_not_wake_each_other() {
    let server = Server::start().unwrap();
    let etcd = client(&server).await;
    let (lock, cluster) = (etcd.lock(PATH).unwrap(), etcd.cluster(PATH).unwrap());
    let mut of_lock = lock.watch().await.unwrap();
    let mut of_cluster = cluster.watch().await.unwrap();

    for neighbour in ["service/demo/leader", "service/demo/members/a", "service/demo2"] {
        seize(&etcd.lock(neighbour).unwrap(), "a", LONG).await;
    }
    assert_eq!(cluster.load().await.unwrap(), Default::default());
    seize(&lock, "a", LONG).await;
    wakes(&mut of_lock).await;
    stays_quiet(&mut of_cluster).await;

    cluster.write(RecordName::Status, "{}", None).await.unwrap();
    wakes(&mut of_cluster).await;
    stays_quiet(&mut of_lock).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_watch_ends_on_a_frozen_member() {
    let mut server = Server::start().unwrap();
    let watch = client(&server).await.lock(PATH).unwrap().watch().await.unwrap();
    server.members[0].process.freeze().unwrap();
    ends(watch).await;
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_watch_ends_on_a_member_without_quorum() {
    let mut server = Server::start_three().unwrap();
    let etcd = dcs_etcd::Etcd::connect(config(&server.endpoints()[..1])).await.unwrap();
    let watch = etcd.lock(PATH).unwrap().watch().await.unwrap();
    server.members[1].process.kill();
    server.members[2].process.kill();
    ends(watch).await;
}
