//! Records, names and settings from outside.

use dcs_core::layout::{Key, KeyPath, MAX_VALUE_BYTES};
use dcs_core::{Lease, LeaseRecord, Mono, RecordName, StoreError, Ttl};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

fn record() -> Value {
    json!({"holder": "a", "nonce": "00000000000000ff", "token": 7, "ttl": 10, "counter": 3})
}

fn is_malformed(bytes: &[u8]) -> bool {
    let decoded = LeaseRecord::decode("/x/leader.lease", bytes);
    matches!(decoded, Err(StoreError::Malformed { key, .. }) if key == "/x/leader.lease")
}

#[test]
fn a_record_with_a_missing_or_impossible_field_is_malformed() {
    let fields = ["holder", "nonce", "ttl", "counter"].map(|field| (field, Value::Null));
    let impossible = [("ttl", json!(0)), ("token", json!(-1)), ("released", json!("yes"))];
    for (field, value) in fields.into_iter().chain(impossible) {
        let mut record = record();
        record[field] = value;
        assert!(is_malformed(record.to_string().as_bytes()), "{record}");
    }
}

#[test]
fn an_oversized_or_deeply_nested_record_is_malformed() {
    let text = record().to_string();
    for value in
        [format!("\"{}\"", "x".repeat(MAX_VALUE_BYTES)), "[".repeat(9999) + &"]".repeat(9999)]
    {
        assert!(is_malformed(format!("{{\"x\":{value},{}", &text[1..]).as_bytes()));
    }
}

#[test]
fn a_ttl_that_cannot_work_is_refused_with_the_range() {
    for text in ["0", "1", "86401", "-3", "2.5", "", "4294967299"] {
        assert!(text.parse::<Ttl>().unwrap_err().to_string().contains("from 2 to 86400"), "{text}");
    }
    assert_eq!(Ttl::default().as_secs(), 10);
}

#[test]
fn only_a_paths_own_keys_are_classified() {
    let path = KeyPath::new("a/b").unwrap();
    assert_eq!(path.classify("/a/b/leader"), Some(Key::Lock));
    assert_eq!(path.classify("/a/b/leader.lease"), Some(Key::Lock));
    assert_eq!(path.classify("a/b/sync"), Some(Key::Record(RecordName::Sync)));
    assert_eq!(path.classify("/a/b/members/sync"), Some(Key::Member("sync")));
    for below in
        ["", "/", "sync", "c/sync", "/c/sync", "/sync/x", "/members", "/members/", "/members/x/y"]
    {
        assert_eq!(path.classify(&format!("/a/b{below}")), None, "{below}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn random_bytes_are_malformed(bytes: Vec<u8>) {
        prop_assert!(is_malformed(&bytes));
    }

    #[test]
    fn a_truncated_record_is_malformed(cut: prop::sample::Index) {
        let bytes = record().to_string().into_bytes();
        prop_assert!(is_malformed(&bytes[..cut.index(bytes.len())]));
    }

    #[test]
    fn a_corrupted_record_is_malformed_or_survives_a_rewrite(at: prop::sample::Index, byte: u8) {
        let mut bytes = record().to_string().into_bytes();
        *at.get_mut(&mut bytes) = byte;
        match LeaseRecord::decode("", &bytes) {
            Ok(read) => prop_assert_eq!(LeaseRecord::decode("", read.encode().as_bytes()), Ok(read)),
            Err(_) => prop_assert!(is_malformed(&bytes)),
        }
    }

    #[test]
    fn unknown_fields_are_kept(field in "x.{0,8}", text: String, number: i64) {
        let mut newer = record();
        newer[field] = json!({"text": text, "list": [number, null]});
        let read = LeaseRecord::decode("", newer.to_string().as_bytes()).unwrap();
        prop_assert_eq!(read.extra.len(), 1);
        prop_assert_eq!(serde_json::from_str::<Value>(&read.encode()).unwrap(), newer);
    }

    #[test]
    fn no_key_escapes_its_path(path in "[a./\n]{0,8}", member in "[a./\n]{0,3}") {
        if let Ok((key, path)) = KeyPath::new(&path).and_then(|path| Ok((path.member(&member)?, path))) {
            prop_assert_eq!(key.strip_prefix(&path.prefix()).unwrap().matches('/').count(), 1);
            prop_assert!(key[1..].split('/').all(|segment| !["", ".", ".."].contains(&segment)));
            prop_assert!(!key.contains('\n'));
        }
    }

    #[test]
    fn every_ttl_orders_its_deadlines(seconds in 2..=86_400_u64) {
        let ttl = Ttl::from_secs(seconds).unwrap();
        let lease = Lease { renewed_at: Mono::ZERO, ttl };
        let retries_end = Mono::ZERO + (ttl.renew_interval() + 3 * ttl.call_timeout());
        let hasty_successor = Mono::ZERO + ttl.percent(95);
        let order = [retries_end, lease.stop_at(), lease.fence_at(), lease.kill_at(), lease.backstop_at(), hasty_successor];
        prop_assert!(order.is_sorted_by(|a, b| a < b));
    }
}
