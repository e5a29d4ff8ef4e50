//! The loop carries out what the engine asks, and nothing else.

use std::sync::atomic::Ordering::SeqCst;

use dcs_core::memory::Fault;
use dcs_core::{ClusterStore, RecordName};
use ha_engine::records::{self, MemberState};
use ha_engine::{Activity, CommandError, SyncMode};
use ha_runtime::api::Credentials;
use ha_runtime::{Agent, AgentConfig, Fencing};
use reqwest::Method;
use serde_json::json;

use super::fixture::Cluster;

#[tokio::test]
async fn a_quorum_failover_takes_votes_over_http_and_keeps_the_acknowledged_write() {
    let cluster = Cluster::new(SyncMode::Quorum);
    let [a, b, c] = cluster.three().await;
    b.service.toy.stall(true);
    assert!(a.service.toy.write(100));
    let written = a.service.toy.report().position;

    a.agent.leave().await;
    a.service.toy.change(|it| it.condition = ha_engine::Condition::Stopped { was_primary: true });
    c.leads().await;
    assert_eq!(c.service.toy.report().position, written);
    assert!(b.service.count("detach") > 0, "b was not asked for its vote");
    b.follows("c").await;
}

#[tokio::test]
async fn members_that_lack_each_others_password_still_fail_over_and_a_stranger_detaches_nobody() {
    let mut cluster = Cluster::new(SyncMode::Quorum);
    cluster.api.auth = Some(Credentials::new("admin", "right"));
    cluster.api.client.auth = Some(Credentials::new("admin", "wrong"));
    let [a, b, c] = cluster.three().await;
    let forged = json!({"to": {"scope": "test", "name": "b"}, "candidate": "c", "token": u64::MAX});
    assert_eq!(b.post("/vote", forged).await.0, 401);
    assert_eq!(b.service.count("detach"), 0);

    b.service.toy.stall(true);
    assert!(a.service.toy.write(100));
    a.agent.leave().await;
    a.service.toy.change(|it| it.condition = ha_engine::Condition::Stopped { was_primary: true });
    c.leads().await;
}

#[tokio::test]
async fn promises_over_http_carry_the_primary_through_an_outage() {
    let cluster = Cluster::new(SyncMode::Quorum);
    let [a, b, c] = cluster.three().await;
    cluster.store.set_outage(true);
    a.until("go on in failsafe", |status| status.activity == Activity::Failsafe).await;
    a.renews(5).await;
    assert_eq!((a.code("/primary").await, b.code("/replica").await), (200, 200));
    assert_eq!(b.json("/patroni").await["failsafe_mode_is_active"], true);
    assert_eq!(a.service.count("stop"), 0);

    c.agent.leave().await;
    a.until("demote", |_| cluster.services.writers().is_empty()).await;
    assert_eq!(a.log().matches("c gives no answer").count(), 1);
}

#[tokio::test]
async fn a_shutdown_hands_over_leaves_the_entry_saying_stopped_and_closes_the_port() {
    let cluster = Cluster::new(SyncMode::Quorum);
    let [a, b, _c] = cluster.three().await;
    a.agent.shutdown().await.unwrap();
    let entries = records::Cluster::decode(&b.store.load().await.unwrap());
    assert_eq!(entries.member("a").unwrap().state, MemberState::Stopped);
    assert!(a.request(Method::GET, "/").send().await.unwrap_err().is_connect());
    b.until("see a successor", |status| status.leader.as_deref().is_some_and(|it| it != "a")).await;
    a.agent.shutdown().await.unwrap();
}

#[tokio::test]
async fn a_name_that_the_sync_record_cannot_list_is_refused() {
    let cluster = Cluster::new(SyncMode::Quorum);
    for name in ["b,c", "b "] {
        let (service, store) = (cluster.service(name), cluster.store.client());
        let config = AgentConfig::new("test", name, "b", cluster.api.clone());
        let agent = Agent::new(config, store.clone(), store, service, Fencing::AgentOnly);
        assert!(matches!(agent.start().await, Err(ha_runtime::AgentError::Name(_))));
    }
}

// With a second worker, nothing but the driver keeps the stop from overtaking.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_stop_begins_only_when_the_interrupted_action_is_gone() {
    let cluster = Cluster::new(SyncMode::Off);
    let a = cluster.start("a").await;
    a.leads().await;
    let (service, store) = (cluster.service("b"), cluster.store.client());
    service.clone_hangs.store(true, SeqCst);
    let config = AgentConfig::new("test", "b", "b", cluster.api.clone());
    let b = Agent::new(config, store.clone(), store, service.clone(), Fencing::AgentOnly);
    let b = b.start().await.unwrap();
    let cloning = b.wait_for(|_| service.count("clone") == 1);
    tokio::time::timeout(testkit::PATIENCE, cloning).await.unwrap();
    assert_eq!(b.reinitialize(false, false).await, Err(CommandError::Busy("clone")));
    b.shutdown().await.unwrap();
    assert_eq!(service.calls(), ["clone", "clone dropped", "stop"]);
}

#[tokio::test]
async fn a_panic_in_the_adapter_is_a_failed_action() {
    let cluster = Cluster::new(SyncMode::Off);
    let a = cluster.start("a").await;
    a.leads().await;
    let service = cluster.service("b");
    service.next_start_panics.store(true, SeqCst);
    let b = cluster.start_with("b", service, Fencing::AgentOnly, |agent| agent).await;
    b.follows("a").await;
    assert!(b.log().contains("panicked: a bug in the adapter"));
}

#[tokio::test]
async fn a_refused_config_is_named_once_changes_nothing_and_can_be_repaired() {
    let cluster = Cluster::new(SyncMode::Off);
    let a = cluster.start("a").await;
    a.leads().await;
    let version = a.store.load().await.unwrap().records[&RecordName::Config].version.clone();
    let bad = r#"{"ttl":6,"colour":"red"}"#;
    a.store.write(RecordName::Config, bad, Some(&version)).await.unwrap();
    a.comes_to_answer("/config", 502).await;
    a.renews(5).await;
    assert_eq!(a.agent.status().config.settings().ttl, cluster.settings.ttl);
    assert_eq!(a.log().matches("colour must be green").count(), 1);

    assert_eq!(a.send(Method::PATCH, "/config", json!({"colour": null})).await.0, 200);
    a.until("use the new ttl", |status| status.lease.is_some_and(|it| it.ttl.as_secs() == 6)).await;
}

#[tokio::test]
async fn the_log_is_silent_while_nothing_changes_and_names_an_outage_once() {
    let cluster = Cluster::new(SyncMode::Quorum);
    let [a, b, _c] = cluster.three().await;
    let before = (a.log(), b.log());
    a.renews(5).await;
    assert_eq!((a.log(), b.log()), before);

    b.store.inject(Fault::Refuse);
    b.until("notice", |status| status.store_error.is_some()).await;
    a.renews(3).await;
    assert_eq!(b.log().matches("the store is unavailable").count(), 1);
    b.store.heal();
    b.until("recover", |status| status.store_error.is_none()).await;
    assert!(b.log().contains("the store answers again"));
}
