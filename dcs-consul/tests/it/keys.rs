//! What Patroni and operators find in the store, and what they leave there.

use std::time::Duration;

use anyhow::ensure;
use dcs_consul::{Consul, ConsulConfig};
use dcs_core::{ClusterStore, LeaderKey, LeaderLock, RecordName, StoreError};
use serde_json::json;
use testkit::consul::Options;
use testkit::elections::{Contender, claim, seize, ttl};
use testkit::{PATIENCE, Proxy, eventually};

use crate::harness::{Server, client};

async fn has_no_session(server: &Server) {
    let none = async || {
        ensure!(server.json("GET", "session/list", "")? == json!([]));
        Ok(())
    };
    eventually("every session to end", PATIENCE, none).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn keys_and_sessions_are_laid_out_like_patronis() {
    let server = Server::start_dev().unwrap();
    let consul = client(server.endpoints()).await;
    let (lock, cluster) = (consul.lock("/ns//demo/").unwrap(), consul.cluster("ns/demo").unwrap());
    seize(&lock, "pg-1", 600).await;
    cluster.write(RecordName::Config, "{}", None).await.unwrap();
    cluster.announce("pg-1", "{}", ttl(600)).await.unwrap();

    let keys = ["config", "leader", "leader.lease", "members/pg-1"].map(|k| format!("ns/demo/{k}"));
    assert_eq!(server.json("GET", "kv/?keys", "").unwrap(), json!(keys));
    assert_eq!(server.api("GET", "kv/ns/demo/leader?raw", "").unwrap(), "pg-1");
    let sessions = server.json("GET", "session/list", "").unwrap();
    assert_eq!(sessions.as_array().unwrap().len(), 2);
    for session in sessions.as_array().unwrap() {
        assert_eq!((&session["Behavior"], &session["LockDelay"]), (&json!("delete"), &json!(0)));
        assert_eq!(session["TTL"], "300000ms");
        assert!(!session.to_string().contains("serfHealth"), "{session}");
    }

    drop((lock, cluster));
    has_no_session(&server).await;
    assert_eq!(server.json("GET", "kv/?keys", "").unwrap(), json!([keys[0], keys[2]]));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_release_and_a_change_of_ttl_leave_no_session() {
    let server = Server::start_dev().unwrap();
    let lock = client(server.endpoints()).await.lock("demo").unwrap();
    seize(&lock, "a", 600).await;
    let (grant, record) = seize(&lock, "a", 900).await;
    lock.release(&grant.version, &record.into_released()).await.unwrap();
    has_no_session(&server).await;
}

#[tokio::test]
#[ignore = "needs Consul"]
async fn names_stay_text() {
    let server = Server::start_dev().unwrap();
    let consul = client(server.endpoints()).await;
    for name in ["a?recurse", "a#b", "%2e%2e", "a%2Fb", "..\\b", "é ü+&=", "😀"] {
        let path = format!("ns/{name}");
        let (lock, cluster) = (consul.lock(&path).unwrap(), consul.cluster(&path).unwrap());
        let (grant, _) = seize(&lock, "a", 60).await;
        assert_eq!(lock.observe().await.unwrap().version, Some(grant.version), "{name}");
        cluster.announce(name, "{}", ttl(60)).await.unwrap();
        assert_eq!(Vec::from_iter(cluster.load().await.unwrap().members.into_keys()), [name]);
    }
    assert_eq!(server.json("GET", "kv/?keys&separator=/", "").unwrap(), json!(["ns/"]));
}

#[tokio::test]
#[ignore = "needs Consul"]
async fn a_nested_cluster_is_neither_listed_nor_fetched() {
    let server = Server::start_dev().unwrap();
    let proxy = Proxy::start(server.addr()).unwrap();
    let consul = client([proxy.addr().to_string()]).await;
    let [outer, inner, lookalike] =
        ["a", "a/b", "a/config2"].map(|path| consul.cluster(path).unwrap());
    let large = "x".repeat(100_000);
    for (cluster, member, value) in
        [(&outer, "o", "{}"), (&inner, "i", &large), (&lookalike, "l", "[]")]
    {
        cluster.write(RecordName::Config, value, None).await.unwrap();
        cluster.announce(member, value, ttl(60)).await.unwrap();
    }

    let before = proxy.reply_bytes();
    let snapshot = outer.load().await.unwrap();
    assert!(proxy.reply_bytes() - before < 10_000);
    assert_eq!(Vec::from_iter(snapshot.members.keys()), ["o"]);
    assert_eq!(Vec::from_iter(snapshot.records.values().map(|record| &record.value)), ["{}"]);
}

#[tokio::test]
#[ignore = "needs Consul"]
async fn edits_by_hand_are_noticed() {
    let server = Server::start_dev().unwrap();
    let lock = client(server.endpoints()).await.lock("demo").unwrap();
    seize(&lock, "a", 60).await;
    server.api("PUT", "kv/demo/leader", "b").unwrap();
    let foreign = LeaderKey::Foreign { name: "b".into(), ttl: None };
    assert_eq!(lock.observe().await.unwrap().key, foreign);

    server.api("PUT", "kv/demo/leader.lease", "{").unwrap();
    let error = lock.observe().await.unwrap_err();
    assert!(matches!(&error, StoreError::Malformed { key, .. } if key == "demo/leader.lease"));
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs Consul"]
async fn a_key_without_its_record_and_a_silent_member_go_with_their_sessions() {
    let flags = ["-hcl", r#"session_ttl_min = "1s""#].map(String::from).into();
    let server = Server::start_with(Options { dev: true, flags, ..Options::default() }).unwrap();
    let config = ConsulConfig::new(server.endpoints()).min_session_ttl(Duration::from_secs(1));
    let consul = Consul::connect(config).await.unwrap();
    let cluster = consul.cluster("demo").unwrap();
    cluster.announce("a", "{}", ttl(2)).await.unwrap();
    let mut holder = Contender::start(consul.lock("demo").unwrap(), "a", 4);
    let first = holder.wins().await;

    server.api("DELETE", "kv/demo/leader.lease", "").unwrap();
    assert!(holder.wins().await.token() > first.token());
    assert!(cluster.load().await.unwrap().members.is_empty());
}

#[tokio::test]
#[ignore = "needs Consul"]
async fn settings_that_the_server_refuses_are_named() {
    let server = Server::start_dev().unwrap();
    let config = ConsulConfig::new(server.endpoints());
    let acquire = async |config| {
        let lock = Consul::connect(config).await.unwrap().lock("demo").unwrap();
        lock.acquire(None, &claim("a", 2)).await.map_err(|error| error.to_string())
    };
    let error = acquire(config.clone().min_session_ttl(Duration::ZERO)).await.unwrap_err();
    assert!(error.contains("set min_session_ttl"), "{error}");
    let error = acquire(config.clone().checks(["nonesuch"])).await.unwrap_err();
    assert!(error.contains("nonesuch"), "{error}");
    let error = Consul::connect(config.clone().datacenter("dc9")).await.unwrap_err();
    assert!(error.to_string().contains("No path to datacenter"), "{error}");
    acquire(config.datacenter("dc1").checks(["serfHealth"])).await.unwrap();
}
