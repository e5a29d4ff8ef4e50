//! Malformed requests get a refusal, and change nothing.

use ha_engine::SyncMode;
use proptest::prelude::*;
use proptest::strategy::ValueTree;
use proptest::test_runner::TestRunner;
use reqwest::Method;
use serde_json::{Value, json};

use super::fixture::{Cluster, http, reply};

/// A valid body cut short, noise, or a field with a value that it cannot have.
fn bodies(valid: Value, fields: &'static str) -> impl Strategy<Value = Vec<u8>> {
    let text = valid.to_string().into_bytes();
    let wrong = prop_oneof![
        (-1e300..-0.5f64).prop_map(Value::from),
        "\\PC{0,9}".prop_map(|item| json!([item])),
        "\\PC{0,9}".prop_map(|item| json!({ item: null })),
    ];
    prop_oneof![
        (1..text.len()).prop_map(move |end| text[..end].to_vec()),
        prop::collection::vec(any::<u8>(), 8..64),
        (fields, wrong).prop_map(move |(field, value)| {
            let mut body = valid.clone();
            body[field] = value;
            body.to_string().into_bytes()
        }),
    ]
}

#[tokio::test]
async fn malformed_bodies_and_queries_are_refused() {
    let a = Cluster::new(SyncMode::Off).start("a").await;
    a.leads().await;
    let (client, mut seeded) = (http().build().unwrap(), TestRunner::deterministic());
    let config = a.json("/config").await;
    let vote = json!({"to": {"scope": "test", "name": "a"}, "candidate": "b", "token": 9});
    for (method, path, valid, fields) in [
        (Method::POST, "/restart", json!({"role": "primary"}), "role|schedule|timeout|toy_version"),
        (Method::POST, "/switchover", json!({"leader": "a"}), "leader|member|scheduled_at"),
        (Method::POST, "/reinitialize", json!({"force": true}), "force|from_leader"),
        (Method::POST, "/failsafe", json!({"name": "b"}), "name|ttl|to"),
        (Method::POST, "/vote", vote, "to|candidate|token"),
        (Method::PATCH, "/config", json!({"pause": true}), "ttl|pause|synchronous_mode"),
    ] {
        let bodies = bodies(valid, fields);
        for _ in 0..100 {
            let body = bodies.new_tree(&mut seeded).unwrap().current();
            let (code, _) =
                reply(client.request(method.clone(), a.url(path)).body(body.clone())).await;
            assert!(matches!(code, 400 | 403), "{code} for {path} {}", body.escape_ascii());
        }
    }
    for _ in 0..100 {
        let text = "[0-9T:+-]{0,30}\\PC{0,90}x".new_tree(&mut seeded).unwrap().current();
        let lag = client.get(a.url("/replica")).query(&[("lag", &text)]);
        let time = client.post(a.url("/restart")).json(&json!({"schedule": text}));
        assert_eq!((reply(lag).await.0, reply(time).await.0), (400, 422), "{text}");
    }
    assert_eq!((a.json("/config").await, a.service.count("stop")), (config, 0));
}
