use std::time::Duration;

use ha_engine::{Config, Fields, Settings, SyncMode, Tags};
use serde_json::{Value, json};

fn fields(value: Value) -> Fields {
    serde_json::from_value(value).unwrap()
}

fn settings(value: Value) -> Settings {
    Config::from_document(fields(value)).unwrap().settings().clone()
}

#[test]
fn an_absent_key_means_what_it_means_to_patroni() {
    let read = settings(json!({}));
    assert_eq!(read.ttl.as_secs(), 30);
    assert_eq!(read.synchronous_mode, SyncMode::Off);
    assert!(!read.failsafe_mode && !read.check_timeline);
}

#[test]
fn a_new_cluster_gets_the_safe_defaults_written_out_and_keeps_the_users_keys() {
    let config =
        Config::for_new_cluster(fields(json!({"failsafe_mode": false, "mine": 1}))).unwrap();
    let expected = json!({
        "ttl": 10, "synchronous_mode": "quorum", "check_timeline": true, "failsafe_mode": false, "mine": 1
    });
    assert_eq!(*config.document(), fields(expected));
}

#[test]
fn values_read_as_people_type_them() {
    let read = settings(json!({
        "ttl": "40s", "maximum_lag_on_failover": "10 MB", "synchronous_mode": "ON", "pause": "yes",
        "synchronous_node_count": "0x2", "master_start_timeout": 60.0, "maximum_lag_on_syncnode": -1,
    }));
    assert_eq!((read.ttl.as_secs(), read.maximum_lag_on_failover), (40, 10 << 20));
    assert_eq!((read.synchronous_mode, read.synchronous_node_count), (SyncMode::On, 2));
    assert_eq!(read.primary_start_timeout, Duration::from_secs(60));
    assert!(read.pause && read.maximum_lag_on_syncnode.is_none());
}

#[test]
fn an_unusable_value_is_refused_by_key_and_never_replaced() {
    for (key, value) in [
        ("ttl", json!(1)),
        ("ttl", json!("soon")),
        ("ttl", json!(2.5)),
        ("synchronous_mode", json!("quorom")),
        ("maximum_lag_on_failover", json!("10mb")),
        ("maximum_lag_on_failover", json!("99999999999TB")),
        ("pause", json!([])),
    ] {
        let error = Config::from_document(fields(json!({ key: value }))).unwrap_err();
        assert_eq!((error.key, error.found), (key, value.to_string()));
    }
}

#[test]
fn settings_survive_their_document() {
    let mut all_changed = Settings::default();
    all_changed.ttl = "3".parse().unwrap();
    all_changed.maximum_lag_on_failover = 0;
    all_changed.check_timeline = false;
    all_changed.failsafe_mode = false;
    all_changed.pause = true;
    all_changed.synchronous_mode = SyncMode::On;
    all_changed.synchronous_mode_strict = true;
    all_changed.synchronous_node_count = 2;
    all_changed.maximum_lag_on_syncnode = Some(5);
    all_changed.primary_start_timeout = Duration::ZERO;
    all_changed.primary_stop_timeout = Some(Duration::from_secs(4));
    all_changed.max_timelines_history = Some(9);
    for original in [Settings::default(), all_changed] {
        let stored = Config::from(original.clone()).document().clone();
        assert_eq!(*Config::from_document(stored).unwrap().settings(), original);
    }
}

#[test]
fn the_switch_decides_over_the_priority_and_tags_are_published_as_booleans() {
    let tags = |value| Tags::try_from(fields(value)).unwrap();
    assert_eq!(tags(json!({"failover_priority": "-1"})).failover_priority, 0);
    assert_eq!(tags(json!({"failover_priority": 0, "nofailover": false})).failover_priority, 1);
    assert_eq!(tags(json!({"sync_priority": 5, "nosync": "on"})).sync_priority, 0);

    let typed = tags(json!({"nofailover": "yes", "clonefrom": "false", "zone": "a"}));
    assert_eq!(Fields::from(typed), fields(json!({"nofailover": true, "zone": "a"})));
}
