//! What the API says when it is only read.

use ha_engine::{Position, SyncMode, Tags};
use reqwest::Method;
use serde_json::json;

use super::fixture::{Cluster, reply};

#[tokio::test]
async fn each_check_passes_on_the_right_members_by_every_method() {
    let [a, b, _c] = Cluster::new(SyncMode::Quorum).three().await;
    for (paths, on_primary, on_standby) in [
        ("/ /primary /primary/ /master /read-write /leader /read-only-sync", 200, 503),
        ("/replica /quorum", 503, 200),
        ("/health /read-only /read-only-quorum /liveness /readiness", 200, 200),
        ("/sync /synchronous /async /asynchronous /standby-leader /standby_leader", 503, 503),
        ("/primry", 404, 404),
    ] {
        for path in paths.split(' ') {
            for method in [Method::GET, Method::HEAD, Method::OPTIONS] {
                let (primary, body) = reply(a.request(method.clone(), path)).await;
                let (standby, _) = reply(b.request(method.clone(), path)).await;
                assert_eq!((primary, standby), (on_primary, on_standby), "{method} {path}");
                assert!(method == Method::GET || primary == 404 || body.is_empty());
            }
        }
    }
}

#[tokio::test]
async fn lag_and_tags_narrow_the_replicas() {
    let [a, b, c] = Cluster::new(SyncMode::Off).three().await;
    b.service.toy.stall(true);
    a.service.toy.write(4 << 20);
    b.comes_to_answer("/replica?lag=1MB", 503).await;
    assert_eq!((b.code("/replica?lag=4MB").await, b.code("/async").await), (200, 200));
    assert_eq!((b.code("/readiness").await, b.code("/readiness?lag=5MB").await), (503, 200));
    assert_eq!(b.code("/replica?lag=much").await, 400);
    c.comes_to_answer("/replica?lag=0", 200).await;

    c.service.toy.change(|report| report.replayed = Some(Position(1)));
    c.comes_to_answer("/readiness", 503).await;
    assert_eq!(c.code("/readiness?mode=write").await, 200);

    let tags = |json| serde_json::from_value::<Tags>(json).unwrap();
    b.agent.retag(tags(json!({"zone": "west 1", "rack": 7}))).await;
    b.comes_to_answer("/replica?tag_zone=west%201&tag_rack=7&tag_nosync=false", 200).await;
    assert_eq!(b.code("/replica?tag_zone=east").await, 503);
    assert_eq!(a.code("/primary?tag_zone=east").await, 200);
    b.agent.retag(tags(json!({"noloadbalance": true}))).await;
    b.comes_to_answer("/replica", 503).await;
}

#[tokio::test]
async fn a_standby_that_cannot_stream_is_never_ready_and_soon_no_replica() {
    let [_a, b, _c] = Cluster::new(SyncMode::Off).three().await;
    b.service
        .toy
        .change(|report| (report.position, report.can_rewind) = (Some(Position(99)), false));
    b.until("stop streaming", |status| status.member.replication_state.is_none()).await;
    assert_eq!(b.code("/readiness").await, 503);
    b.comes_to_answer("/replica", 503).await;
    assert_eq!((b.code("/health").await, b.code("/liveness").await), (503, 200));
}

#[tokio::test]
async fn a_diverged_standby_is_no_replica() {
    let [a, b, c] = Cluster::new(SyncMode::Off).three().await;
    c.service.toy.stall(true);
    c.service
        .toy
        .change(|report| (report.position, report.can_rewind) = (Some(Position(99)), false));
    let mut tags = Tags::default();
    tags.failover_priority = 0;
    c.agent.retag(tags).await;
    a.agent.shutdown().await.unwrap();
    b.leads().await;
    c.until("diverge", |status| status.member.state == ha_engine::records::MemberState::Diverged)
        .await;
    for path in ["/replica", "/read-only", "/readiness", "/health"] {
        assert_eq!(c.code(path).await, 503, "{path}");
    }
}

#[tokio::test]
async fn the_documents_are_patronis() {
    let [a, b, _c] = Cluster::new(SyncMode::Quorum).three().await;
    a.service.toy.write(41);
    let (primary, standby) = (a.json("/patroni").await, b.json("/patroni").await);
    assert_eq!((&primary["role"], &primary["xlog"]), (&json!("primary"), &json!({"location": 42})));
    assert_eq!(
        (&primary["patroni"]["name"], &primary["server_version"]),
        (&json!("a"), &json!(210))
    );
    assert_eq!(standby["xlog"], json!({"received_location": 42, "replayed_location": 42}));
    assert!(standby["quorum_standby"] == true && standby["replication_state"] == "streaming");
    assert!(standby.as_object().unwrap().values().all(|value| !value.is_null()));

    let members = &b.json("/cluster").await["members"];
    assert_eq!((&members[0]["role"], &members[0]["lag"]), (&json!("leader"), &json!(null)));
    assert!(members[1]["role"] == "quorum_standby" && members[1]["state"] == "streaming");
    assert!(members[1]["lag"].is_u64() && members[1]["replay_lsn"] == "unknown");
    assert_eq!(a.json("/history").await, json!([]));
    assert_eq!(a.json("/failsafe").await["b"], b.agent.api_url());

    let (_, metrics) = reply(a.request(Method::GET, "/metrics")).await;
    let token = a.agent.status().token.unwrap().to_string();
    for (name, value) in [
        ("patroni_primary", "1"),
        ("patroni_replica", "0"),
        ("patroni_toy_running", "1"),
        ("patroni_xlog_location", "42"),
        ("toy_wheels", "4"),
        ("ha_token", &token),
    ] {
        let line = format!("{name}{{name=\"a\",scope=\"test\"}} {value}\n");
        assert!(metrics.contains(&line), "no {line} in\n{metrics}");
    }
}
