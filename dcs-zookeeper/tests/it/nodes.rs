//! What Patroni and operators find in the store, and what they leave there.

use std::time::Duration;

use anyhow::ensure;
use dcs_core::{ClusterStore, LeaderKey, LeaderLock, RecordName, StoreError, WriteError};
use testkit::elections::{Contender, claim, seize, ttl};
use testkit::{PATIENCE, Proxy, eventually, output};
use tokio::time::timeout;
use zookeeper_client::Client;

use crate::harness::{EPHEMERAL, PERSISTENT, Server, client, delete_record, operator};

async fn becomes(operator: &Client, path: &str, present: bool) {
    let look = async || {
        ensure!(operator.check_stat(path).await?.is_some() == present);
        Ok(())
    };
    eventually(&format!("{path} to come or go"), PATIENCE, look).await.unwrap();
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn nodes_are_laid_out_like_patronis_below_the_chroot() {
    let server = Server::start().unwrap();
    let zookeeper = client([format!("{}/root", server.addr())]).await;
    let lock = zookeeper.lock("/ns//demo/").unwrap();
    let cluster = zookeeper.cluster("ns/demo").unwrap();
    seize(&lock, "pg-1", 600).await;
    cluster.write(RecordName::Config, "{}", None).await.unwrap();
    cluster.announce("pg-1", "{}", ttl(600)).await.unwrap();

    let operator = operator(&server).await.chroot("/root/ns/demo").unwrap();
    let mut nodes = operator.list_children("/").await.unwrap();
    nodes.sort();
    assert_eq!(nodes, ["config", "leader", "leader.lease", "members"]);
    for (path, value, ephemeral) in
        [("/leader", "pg-1", true), ("/members/pg-1", "{}", true), ("/config", "{}", false)]
    {
        let (data, stat) = operator.get_data(path).await.unwrap();
        assert_eq!((&*data, stat.ephemeral_owner != 0), (value.as_bytes(), ephemeral), "{path}");
    }

    // Another handle keeps their session open.
    let other = zookeeper.lock("other").unwrap();
    seize(&other, "a", 600).await;
    drop((lock, cluster));
    becomes(&operator, "/leader", false).await;
    becomes(&operator, "/members/pg-1", false).await;
    assert_eq!(other.observe().await.unwrap().key, LeaderKey::Written);
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_key_without_its_record_and_a_silent_member_go_while_the_session_lives() {
    let server = Server::start().unwrap();
    let zookeeper = client(server.endpoints()).await;
    let cluster = zookeeper.cluster("demo").unwrap();
    cluster.announce("a", "{}", ttl(3)).await.unwrap();
    let mut holder = Contender::start(zookeeper.lock("demo").unwrap(), "a", 3);
    let first = holder.wins().await;

    delete_record(&operator(&server).await, "/demo", &[]).await;
    assert!(holder.wins().await.token() > first.token());
    assert!(cluster.load().await.unwrap().members.is_empty());
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_node_whose_creation_was_given_up_on_goes_too() {
    let server = Server::start().unwrap();
    let proxy = Proxy::start(server.addr()).unwrap();
    let lock = client([proxy.addr().to_string()]).await.lock("demo").unwrap();
    let (operator, (grant, _)) = (operator(&server).await, seize(&lock, "a", 600).await);
    proxy.hold_requests();
    let record = claim("b", 600);
    let acquire = lock.acquire(Some(&grant.version), &record);
    assert!(timeout(Duration::from_millis(50), acquire).await.is_err());
    proxy.heal();
    let applied = async || {
        ensure!(operator.get_data("/demo/leader").await?.0 == b"b");
        Ok(())
    };
    eventually("the late acquire", PATIENCE, applied).await.unwrap();
    drop(lock);
    becomes(&operator, "/demo/leader", false).await;
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn one_foreign_key_is_not_taken_for_the_next() {
    let server = Server::start().unwrap();
    let lock = client(server.endpoints()).await.lock("demo").unwrap();
    let patroni = operator(&server).await;
    patroni.mkdir("/demo", &PERSISTENT).await.unwrap();
    patroni.create("/demo/leader", b"a", &EPHEMERAL).await.unwrap();
    let seen = lock.observe().await.unwrap();
    patroni.delete("/demo/leader", None).await.unwrap();
    patroni.create("/demo/leader", b"b", &EPHEMERAL).await.unwrap();
    let adoption = lock.acquire(seen.version.as_ref(), &claim("a", 60)).await;
    assert_eq!(adoption, Err(WriteError::Refused));
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn deleting_one_record_does_not_refuse_a_write_of_another() {
    let server = Server::start().unwrap();
    let cluster = client(server.endpoints()).await.cluster("demo").unwrap();
    let request = cluster.write(RecordName::Failover, "{}", None).await.unwrap();
    let sync = cluster.write(RecordName::Sync, "{}", None).await.unwrap();
    let delete = cluster.delete(RecordName::Failover, &request);
    tokio::try_join!(delete, cluster.write(RecordName::Sync, "{}", Some(&sync))).unwrap();
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn nodes_made_by_hand_are_read_or_named() {
    let server = Server::start().unwrap();
    // The shell gives a node null in place of empty data.
    let mut shell = std::process::Command::new("java");
    shell.args(["-cp", "/usr/share/java/zookeeper.jar", "org.apache.zookeeper.ZooKeeperMain"]);
    output(shell.args(["-server", &server.addr().to_string(), "create", "/demo"])).unwrap();
    let zookeeper = client(server.endpoints()).await;
    let cluster = zookeeper.cluster("demo").unwrap();
    let version = cluster.write(RecordName::Config, "{}", None).await.unwrap();
    cluster.delete(RecordName::Config, &version).await.unwrap();

    operator(&server).await.create("/demo/leader.lease", b"{", &PERSISTENT).await.unwrap();
    let error = zookeeper.lock("demo").unwrap().observe().await.unwrap_err();
    assert!(matches!(&error, StoreError::Malformed { key, .. } if key == "/demo/leader.lease"));

    for name in ["😀", "a\u{e000}"] {
        let announced = cluster.announce(name, "{}", ttl(60)).await;
        for error in [zookeeper.lock(name).err(), announced.err()] {
            assert!(matches!(error, Some(StoreError::IllegalName { .. })), "{name}: {error:?}");
        }
    }
    seize(&zookeeper.lock("é ü?*").unwrap(), "😀", 60).await;
}
