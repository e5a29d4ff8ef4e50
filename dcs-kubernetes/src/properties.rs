//! The mappings to and from annotations, on arbitrary input.

use dcs_core::{Holder, LeaderKey, LeaseRecord, Nonce, RecordName, StoreError, Token, Ttl};
use k8s_openapi::jiff::Timestamp;
use kube::ResourceExt;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

use crate::native::Native;
use crate::object::{Edit, Kind, Object};
use crate::records;

fn empty() -> Object {
    Object::new("demo", &Kind::Lease.resource()).data(serde_json::json!({}))
}

fn apply(object: &mut Object, edit: Edit) {
    for (key, value) in edit.annotations {
        match value {
            Some(value) => object.annotations_mut().insert(key, value),
            None => object.annotations_mut().remove(&key),
        };
    }
    edit.fields.into_iter().for_each(|(key, value)| object.data[key] = value);
}

fn record() -> LeaseRecord {
    LeaseRecord::new(Holder::new("a", Nonce(1)), Ttl::MIN).with_token(Token(7))
}

fn renew(native: Native, object: &mut Object, micros: i64) {
    let now = Timestamp::from_microsecond(micros).unwrap();
    apply(object, native.edit(native.fields(object).as_ref(), record(), false, now));
}

/// Garbage, near misses, and valid annotations cut short.
fn text() -> impl Strategy<Value = String> {
    let mut held = empty();
    renew(Native::Annotations, &mut held, 0);
    let valid = held.annotations()["dcs-core/lease"].clone();
    prop_oneof![
        ".{0,20}",
        "-?[0-9]{1,25}",
        r#"\{"(leader|quorum|slots|write|value)":(null|1|"x"|"1"|\[\]|\{\})\}"#,
        (0..valid.len() + 50).prop_map(move |length| valid.chars().take(length).collect()),
        Just("[".repeat(100_000)),
    ]
}

fn object() -> impl Strategy<Value = Object> {
    let keys = "leader ttl renewTime transitions optime slots quorum config member \
                dcs-core/lease dcs-core/sync dcs-core/status";
    let key = select(keys.split(' ').map(String::from).collect::<Vec<_>>());
    prop::collection::btree_map(key, text(), 0..8).prop_map(|annotations| {
        let mut object = empty();
        object.metadata.annotations = Some(annotations);
        object
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_lock_is_read_or_called_malformed_and_can_be_overwritten(mut object in object()) {
        for native in [Native::Spec, Native::Annotations] {
            let seen = native.observe(Some(&object));
            assert!(matches!(seen, Ok(_) | Err(StoreError::Malformed { .. })), "{seen:?}");
            renew(native, &mut object, 0);
            let seen = native.observe(Some(&object)).unwrap();
            assert_eq!((seen.key, seen.record), (LeaderKey::Written, Some(record())));
        }
    }

    #[test]
    fn any_value_reads_back_as_written(
        mut object in object(),
        name in select(RecordName::ALL.to_vec()),
        value in text(),
    ) {
        records::read(name, &object);
        apply(&mut object, records::edit(name, Some(&value)));
        assert_eq!(records::read(name, &object).unwrap().value, value);
        apply(&mut object, records::edit(name, None));
        assert_eq!(records::read(name, &object), None);
    }

    /// client-go restarts its countdown only when the fields change at a precision of seconds.
    #[test]
    fn client_go_waits_a_full_ttl_after_every_renewal(
        gaps in prop::collection::vec(prop_oneof![Just(0), 0..1_500_000_i64], 1..20),
    ) {
        let (mut object, mut now, mut seen, mut seen_at) = (empty(), 0, None, 0);
        for gap in gaps {
            now += gap;
            let before = object.data["spec"]["renewTime"].clone();
            renew(Native::Spec, &mut object, now);
            let spec = &object.data["spec"];
            assert_ne!(spec["renewTime"], before);
            let duration = spec["leaseDurationSeconds"].as_i64().unwrap();
            let coarse = Some((spec["renewTime"].as_str().unwrap()[..19].to_owned(), duration));
            if coarse != seen {
                (seen, seen_at) = (coarse, now);
            }
            assert!(seen_at + duration * 1_000_000 >= now + 2_000_000);
        }
    }
}
