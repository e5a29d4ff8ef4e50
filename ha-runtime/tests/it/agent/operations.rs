//! What an operator can ask for.

use std::sync::Arc;
use std::time::Duration;

use ha_engine::{Condition, SyncMode, Tags};
use ha_runtime::api::{Client, ClientConfig, ClientError, Handover};
use jiff::Timestamp;
use reqwest::Method;
use serde_json::json;

use super::fixture::{Cluster, assert_says};

fn client() -> Client {
    Client::new(&ClientConfig::default()).unwrap()
}

fn in_seconds(seconds: u64) -> String {
    (Timestamp::now() + Duration::from_secs(seconds)).to_string()
}

#[tokio::test]
async fn a_switchover_through_any_member_returns_when_the_candidate_takes_writes() {
    let cluster = Cluster::new(SyncMode::Quorum);
    let [a, b, c] = cluster.three().await;
    let mut to = Handover::default();
    to.leader = Some("a".into());
    to.candidate = Some("b".into());
    let said = client().switchover(c.agent.api_url(), &to).await.unwrap();
    assert_eq!(said, "Successfully switched over to \"b\"");
    assert_eq!(cluster.services.writers(), ["b".into()]);
    a.follows("b").await;
    b.until("record the history", |it| it.cluster.as_ref().unwrap().history.is_some()).await;
    assert_eq!(b.json("/history").await[0][0], 1);

    to.candidate = None;
    let refused = client().switchover(c.agent.api_url(), &to).await;
    assert!(matches!(refused, Err(ClientError::Refused { status: 412, .. })), "{refused:?}");
}

#[tokio::test]
async fn a_bad_request_for_a_new_leader_is_refused_with_its_reason() {
    let [a, b, _c] = Cluster::new(SyncMode::Quorum).three().await;
    let mut tags = Tags::default();
    tags.failover_priority = 0;
    b.agent.retag(tags).await;
    for (path, body, code, words) in [
        ("/switchover", json!({}), 400, "must name the present leader"),
        ("/switchover", json!({"leader": "a", "candidat": "c"}), 400, "unknown field"),
        ("/switchover", json!({"leader": "a", "member": "a"}), 400, "is the leader"),
        ("/switchover", json!({"leader": "c"}), 412, "the leader is a"),
        ("/switchover", json!({"leader": "a", "candidate": "z"}), 412, "z is not a member"),
        ("/switchover", json!({"leader": "a", "candidate": "b"}), 412, "tagged nofailover"),
        (
            "/switchover",
            json!({"leader": "a", "scheduled_at": "2999-01-01T10:00"}),
            400,
            "time zone",
        ),
        ("/switchover", json!({"leader": "a", "scheduled_at": "2001-01-01T10:00Z"}), 422, "past"),
        ("/switchover", json!({"leader": "a", "scheduled_at": "soon"}), 422, "is no time"),
        ("/failover", json!({}), 400, "must name a candidate"),
        ("/failover", json!({"candidate": "c", "scheduled_at": in_seconds(60)}), 400, "scheduled"),
    ] {
        assert_says(a.post(path, body).await, code, words);
    }
    assert_eq!(a.service.count("stop"), 0);
}

#[tokio::test]
async fn a_scheduled_switchover_shows_can_be_cancelled_and_happens() {
    let [a, b, c] = Cluster::new(SyncMode::Quorum).three().await;
    let at =
        |seconds| json!({"leader": "a", "candidate": "c", "scheduled_at": in_seconds(seconds)});
    assert_eq!(b.post("/switchover", at(3600)).await.0, 202);
    let view = client().cluster(b.agent.api_url()).await.unwrap();
    assert_eq!(view.scheduled_switchover.unwrap().to.as_deref(), Some("c"));
    client().cancel_switchover(b.agent.api_url()).await.unwrap();
    assert_eq!(b.send(Method::DELETE, "/switchover", json!({})).await.0, 404);

    assert_eq!(b.post("/switchover", at(3)).await.0, 202);
    c.leads().await;
    a.follows("c").await;
}

#[tokio::test]
async fn a_forced_failover_is_explained_first_and_reports_what_it_lost() {
    let [a, b, c] = Cluster::new(SyncMode::Quorum).three().await;
    b.service.toy.stall(true);
    assert!(a.service.toy.write(500));
    b.until("hear of the write", |status| {
        let record = ha_engine::records::value_of(&status.cluster.as_ref().unwrap().status);
        record.and_then(|it| it.position) == a.service.toy.report().position
    })
    .await;
    for lost in [&c, &a] {
        lost.agent.leave().await;
        lost.service.toy.change(|it| it.condition = Condition::Stopped { was_primary: false });
    }
    b.until("be refused", |status| status.activity.label() == "ineligible").await;

    let url = b.agent.api_url();
    let now = client().explain(url, None, false).await.unwrap();
    let rules: Vec<_> = now.members.iter().map(|member| member.rule.as_str()).collect();
    assert_eq!(rules, ["unreachable", "too_few_votes", "unreachable"]);
    assert!(now.members[1].remedy.as_ref().unwrap().contains("failover"));
    let forced = &client().explain(url, Some("b"), false).await.unwrap().members[1];
    assert!(forced.eligible && forced.rule == "forced");
    assert_eq!((forced.bytes_at_stake, forced.least_bytes_at_stake), (None, 500));

    assert_says(b.post("/failover", json!({"candidate": "b"})).await, 200, "at least 500 bytes");
    b.leads().await;
}

#[tokio::test]
async fn the_config_is_merged_checked_and_shown() {
    let cluster = Cluster::new(SyncMode::Off);
    let a = cluster.start("a").await;
    a.leads().await;
    let before = a.json("/config").await;
    for (patch, code, words) in [
        (json!({"ttl": 1}), 400, "ttl is 1, but must be"),
        (json!({"colour": "red"}), 400, "colour must be green"),
        (json!([1]), 400, "unusable"),
        (json!({}), 400, "with settings"),
        (json!({"hooks": {"on_start": "true"}}), 403, "top-level scalar"),
        (json!({"note": "x".repeat(200 << 10)}), 413, "too large"),
    ] {
        assert_says(a.send(Method::PATCH, "/config", patch).await, code, words);
    }
    assert_eq!(a.json("/config").await, before);

    let paused = client().patch_config(a.agent.api_url(), &json!({"pause": true})).await.unwrap();
    assert_eq!((&paused["pause"], &paused["ttl"]), (&json!(true), &before["ttl"]));
    assert_eq!(
        (a.json("/config").await, &a.json("/patroni").await["pause"]),
        (paused, &json!(true))
    );
    assert_eq!(a.send(Method::PUT, "/config", before.clone()).await.0, 200);
    assert_eq!(a.json("/config").await, before);
}

#[tokio::test]
async fn a_restart_obeys_its_filters_and_its_schedule() {
    let cluster = Cluster::new(SyncMode::Off);
    let a = cluster.start("a").await;
    let token = a.leads().await.token;
    for (order, code, words) in [
        (json!({"role": "replica"}), 503, "another role"),
        (json!({"toy_version": "2.9"}), 503, "not known to be older"),
        (json!({"restart_pending": true}), 503, "no restart is pending"),
        (json!({"role": "king"}), 400, "primary or replica"),
        (json!({"timeout": "never"}), 400, "seconds"),
        (json!({"when": "now"}), 400, "no known field"),
    ] {
        assert_says(a.post("/restart", order).await, code, words);
    }
    assert_eq!(a.service.count("stop"), 0);

    let pending = [("pending_restart".to_owned(), json!(true))].into_iter().collect();
    a.service.toy.change(|report| report.member_fields = Arc::new(pending));
    assert_eq!(a.json("/patroni").await["pending_restart"], true);
    let order = json!({"role": "primary", "toy_version": "2.11", "restart_pending": true});
    assert_says(a.post("/restart", order).await, 200, "restarted");
    assert_eq!((a.service.count("start primary"), a.leads().await.token), (2, token));

    assert_eq!(a.post("/restart", json!({"schedule": in_seconds(3600)})).await.0, 202);
    assert!(a.json("/cluster").await["members"][0]["scheduled_restart"]["schedule"].is_string());
    assert_eq!(a.post("/restart", json!({"schedule": in_seconds(3600)})).await.0, 409);
    for code in [200, 404] {
        assert_eq!(a.send(Method::DELETE, "/restart", json!({})).await.0, code);
    }
    assert_eq!(a.post("/restart", json!({"schedule": in_seconds(2)})).await.0, 202);
    a.until("restart", |_| a.service.count("start primary") == 3).await;
}

#[tokio::test]
async fn a_standby_is_reinitialized_and_a_reload_reaches_the_embedder() {
    let [a, b, _c] = Cluster::new(SyncMode::Off).three().await;
    assert_says(a.post("/reinitialize", json!({})).await, 503, "is the leader");
    assert_eq!(b.post("/reinitialize", json!({"force": false})).await.0, 200);
    b.until("clone", |_| b.service.count("clone anew") == 1).await;
    b.follows("a").await;

    assert_eq!(b.post("/reload", json!(null)).await.0, 202);
    tokio::time::timeout(testkit::PATIENCE, b.agent.reload_requested()).await.unwrap();
}

#[tokio::test]
async fn a_promise_is_made_in_patronis_words_and_only_by_the_member_that_was_meant() {
    let [a, b, _c] = Cluster::new(SyncMode::Off).three().await;
    let call = json!({"name": "a", "conn_url": "a", "api_url": a.agent.api_url(), "slots": {}});
    let response = b.request(Method::POST, "/failsafe").json(&call).send().await.unwrap();
    assert_eq!(response.headers()["lsn"], "1");
    assert_eq!(response.text().await.unwrap(), "Accepted");
    assert_eq!(a.post("/failsafe", call).await.0, 500);

    let to = json!({"scope": "test", "name": "c"});
    assert_eq!(b.post("/failsafe", json!({"name": "a", "to": to})).await.0, 421);
    assert_eq!(b.post("/vote", json!({"candidate": "a", "token": 99, "to": to})).await.0, 421);
    assert_eq!(b.service.count("detach"), 0);
}
