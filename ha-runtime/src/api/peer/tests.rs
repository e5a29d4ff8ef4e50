use axum::Router;
use axum::routing::{get, post};
use dcs_core::{Holder, Nonce};
use ha_engine::{Abilities, Engine, Setup};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::Value;

use super::*;
use crate::api::ClientConfig;

fn expected() -> Identity {
    Identity { scope: "demo".into(), name: "pg-2".into() }
}

/// A Patroni replica's document, with `changes` laid over it.
fn document(changes: Value) -> String {
    let mut document = json!({
        "state": "running", "role": "replica", "timeline": 3, "replication_state": "streaming",
        "xlog": {"received_location": 900, "replayed_location": 800, "replayed_timestamp": null},
        "patroni": {"version": "4.1.6", "scope": "demo", "name": "pg-2"},
    });
    document.as_object_mut().unwrap().extend(changes.as_object().unwrap().clone());
    document.to_string()
}

fn standing(changes: Value) -> Standing {
    Document::read(document(changes).as_bytes(), &expected()).unwrap().standing()
}

fn replica() -> Standing {
    Standing::standby(LogEnd { timeline: Timeline(3), position: Position(900) })
}

#[test]
fn a_patroni_replica_stands_by_its_fields() {
    assert_eq!(standing(json!({})), replica());
    assert_eq!(standing(json!({"tags": {"nofailover": true}})).failover_priority, 0);
    assert_eq!(standing(json!({"tags": {"failover_priority": "7"}})).failover_priority, 7);
    assert_eq!(standing(json!({"watchdog_failed": true})).unfit, Some(Unfit::NoFencing));
    assert!(standing(json!({"failsafe_mode_is_active": true})).promised);
}

#[test]
fn a_patroni_replica_that_leaves_doubt_has_no_vote() {
    for doubt in [json!({"timeline": null}), json!({"xlog": null}), json!({"state": "starting"})] {
        let its = standing(doubt);
        assert!(!its.sealed && its.unfit.is_some());
    }
}

#[test]
fn a_patroni_primary_leads_while_it_answers_and_may_write_until_it_has_stopped() {
    let live = standing(
        json!({"role": "master", "xlog": {"location": 5}, "failsafe_mode_is_active": true}),
    );
    assert!(live.leads && live.writable && !live.promised && !live.sealed);
    let hung = standing(json!({"role": "primary", "state": "unknown", "xlog": null}));
    assert!(!hung.leads && hung.writable);
    assert!(!standing(json!({"role": "primary", "state": "stopped", "xlog": null})).writable);
}

/// Puts `question` to a server that serves `body` as its status and knows no votes.
async fn ask(body: String, question: Question) -> Option<Answer> {
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let api_url = &format!("http://{}/patroni", listener.local_addr().unwrap());
    let routes = Router::new()
        .route("/patroni", get(async || body))
        .route("/failsafe", post(async || ([("lsn", "900")], "Accepted")))
        .fallback(async || StatusCode::NOT_IMPLEMENTED);
    tokio::spawn(axum::serve(listener, routes).into_future());
    let holder = Holder::new("pg-1", Nonce(1));
    let abilities = Abilities::NONE.synchronous().durable();
    let setup = Setup::new(holder, "http://127.0.0.1:0/patroni", "pg-1", abilities, 1);
    let own = Engine::new(clock::now(), setup).status();
    let client = &Client::new(&ClientConfig::default()).unwrap();
    let peer = Peer { client, scope: "demo", name: "pg-2", api_url };
    peer.ask(&question, &own, clock::now() + testkit::PATIENCE).await
}

fn questions() -> [Question; 3] {
    let vote = Question::Vote { candidate: "pg-1".into(), token: Token(1) };
    [Question::Status, vote, Question::Failsafe { leader: "pg-1".into(), ttl: None }]
}

#[tokio::test]
async fn patroni_answers_every_question() {
    let answers = [Answer::Standing(replica()), Answer::Standing(replica()), Answer::Promise];
    for (question, answer) in questions().into_iter().zip(answers) {
        assert_eq!(ask(document(json!({})), question).await, Some(answer));
    }
}

#[tokio::test]
async fn another_member_another_scope_and_an_oversized_reply_are_no_answer() {
    for changes in [
        json!({"patroni": {"scope": "demo", "name": "pg-3"}}),
        json!({"patroni": {"scope": "other", "name": "pg-2"}}),
        json!({"padding": "x".repeat(2 << 20)}),
    ] {
        for question in questions() {
            assert_eq!(ask(document(changes.clone()), question).await, None);
        }
    }
}

#[tokio::test]
async fn one_of_ours_that_refuses_the_request_has_not_voted() {
    let [_, vote, _] = questions();
    assert_eq!(ask(document(json!({"standing": replica()})), vote).await, None);
}

fn any_json() -> impl Strategy<Value = Value> {
    let scalar = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<u64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        "primary|replica|running|.{0,12}".prop_map(Value::from),
    ];
    scalar.prop_recursive(3, 16, 4, |inner| {
        let key = "location|received_location|log|sealed|nofailover|failover_priority|name|scope";
        prop::collection::vec((key, inner), 0..4).prop_map(|pairs| pairs.into_iter().collect())
    })
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn noise_is_an_error(noise in prop::collection::vec(any::<u8>(), 0..200), depth in 0..5000usize) {
        prop_assert!(Document::read(&noise, &expected()).is_err());
        let nested = format!("{{\"tags\":{{\"a\":{}", "[".repeat(depth));
        prop_assert!(Document::read(nested.as_bytes(), &expected()).is_err());
    }

    #[test]
    fn a_truncated_reply_is_an_error(cut: prop::sample::Index) {
        let whole = document(json!({"standing": replica()}));
        prop_assert!(Document::read(&whole.as_bytes()[..cut.index(whole.len())], &expected()).is_err());
    }

    #[test]
    fn a_wrong_field_is_an_error_or_gives_no_vote_without_a_log(
        key in "state|role|xlog|timeline|tags|standing|patroni|watchdog_failed",
        value in any_json(),
    ) {
        if let Ok(read) = Document::read(document(json!({key: value})).as_bytes(), &expected()) {
            let its = read.standing();
            prop_assert!(!its.sealed || (its.log.is_some() && !its.writable));
        }
    }
}
