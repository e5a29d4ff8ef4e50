use std::collections::BTreeMap;

use dcs_core::{Record, RecordName, Snapshot, StoreError, Version};
use ha_engine::eligibility::{Reason, Verdict};
use ha_engine::records::{Cluster, MemberRole, MemberState, RecordValue, value_of};
use ha_engine::{LogEnd, Position, Settings, Standing, Timeline, explain};
use proptest::prelude::*;
use serde_json::{Value, json};

/// Records in Patroni's formats, with every field that format version 1 adds.
const STORED: [(RecordName, &str); 6] = [
    (RecordName::Config, r#"{"ttl":20,"loop_wait":2,"postgresql":{"use_pg_rewind":true}}"#),
    (
        RecordName::Status,
        r#"{"optime":83886080,"slots":{"pg_1":83886080},"retain_slots":["pg_1"]}"#,
    ),
    (
        RecordName::History,
        r#"[[1,83886648,"promoted","2027-01-02T06:56:37Z","pg-2"],[2,83886700,"x"]]"#,
    ),
    (
        RecordName::Sync,
        r#"{"leader":"pg-1","quorum":1,"sync_standby":"pg-2,pg-3",
            "claim":{"member":"pg-1","token":41,"timeline":3,"unguarded":true}}"#,
    ),
    (
        RecordName::Failover,
        r#"{"leader":"pg-1","member":"pg-2","scheduled_at":"2030-01-01T10:00:00Z","old_primary_is_down":true}"#,
    ),
    (RecordName::Failsafe, r#"{"pg-1":"http://192.0.2.1:8008/patroni"}"#),
];
pub const MEMBER: &str = r#"{"conn_url":"postgres://192.0.2.2:5432/postgres","state":"running",
    "api_url":"http://192.0.2.2:8008/patroni","role":"primary","version":"4.1.6","timeline":3,
    "tags":{"failover_priority":2},"xlog_location":83886080,"leader":true,"token":41,
    "forks":[{"ended":1,"at":83886648}]}"#;

pub fn cluster(name: RecordName, text: &str) -> Cluster {
    let record = Record::new(text.into(), Version::new(1));
    let members = [("pg-1".into(), text.into())].into();
    Cluster::decode(&Snapshot::new([(name, record)].into(), members))
}

pub fn rewritten(name: RecordName, text: &str) -> Value {
    let cluster = cluster(name, text);
    let value = match name {
        RecordName::Config => cluster.config.unwrap().value.map(RecordValue::Config),
        RecordName::Status => cluster.status.unwrap().value.map(RecordValue::Status),
        RecordName::History => cluster.history.unwrap().value.map(RecordValue::History),
        RecordName::Sync => cluster.sync.unwrap().value.map(RecordValue::Sync),
        RecordName::Failover => cluster.failover.unwrap().value.map(RecordValue::Failover),
        RecordName::Failsafe => cluster.failsafe.unwrap().value.map(RecordValue::Failsafe),
        RecordName::Initialize => unreachable!("it is not JSON"),
    };
    serde_json::from_str(&value.unwrap().encode()).unwrap()
}

pub fn parsed(text: &str) -> Value {
    serde_json::from_str(text).unwrap()
}

#[test]
fn stored_records_open_whole() {
    for (name, text) in STORED {
        assert_eq!(rewritten(name, text), parsed(text), "{name}");
    }
    let member = cluster(RecordName::Initialize, MEMBER).member("pg-1").unwrap().encode();
    assert_eq!(parsed(&member), parsed(MEMBER));
}

#[test]
fn records_from_a_newer_version_keep_their_unknown_fields() {
    use RecordName::{Config, Failover, Status, Sync};
    for (name, text) in
        STORED.into_iter().filter(|(it, _)| [Config, Status, Sync, Failover].contains(it))
    {
        let mut newer = parsed(text);
        newer["from_the_future"] = json!({"a": [1]});
        assert_eq!(rewritten(name, &newer.to_string()), newer, "{name}");
    }
}

#[test]
fn patronis_other_spellings_are_understood() {
    let member = cluster(RecordName::Sync, r#"{"role":"master","state":"initdb failed"}"#);
    let member = member.member("pg-1").unwrap();
    assert_eq!(member.role, MemberRole::Primary);
    assert_eq!(member.state, MemberState::Other("initdb failed".into()));

    let sync = cluster(RecordName::Sync, r#"{"leader":"a","sync_standby":null,"quorum":"0"}"#);
    assert!(value_of(&sync.sync).unwrap().voters.is_empty());
    let offset = r#"{"leader":"a","member":null,"scheduled_at":"2030-01-01T11:00:00.5+01:00"}"#;
    assert_eq!(rewritten(RecordName::Failover, offset)["scheduled_at"], "2030-01-01T10:00:00.5Z");
    for cleared in ["{}", "", "\u{feff}{}\r\n"] {
        assert!(value_of(&cluster(RecordName::Failover, cleared).failover).unwrap().is_empty());
    }
}

#[test]
fn deep_nesting_is_refused() {
    let deep = format!(r#"{{"a":{}1{}}}"#, "[".repeat(60_000), "]".repeat(60_000));
    for (name, _) in STORED {
        assert!(matches!(cluster(name, &deep).fault(name), Some(StoreError::Malformed { .. })));
    }
}

pub fn damaged(text: &'static str) -> impl Strategy<Value = String> {
    let splice = prop_oneof![
        ".{0,8}",
        Just("null".to_owned()),
        Just("-1".to_owned()),
        Just("9".repeat(40)),
        Just("4294967295".to_owned()),
        Just("\"x\"".repeat(30_000)),
    ];
    (0..text.len(), 0..12_usize, splice, any::<bool>()).prop_map(
        move |(at, cut, splice, truncate)| {
            let rest = if truncate { "" } else { text.get(at + cut..).unwrap_or("") };
            format!("{}{splice}{rest}", &text[..at])
        },
    )
}

pub fn damaged_record() -> impl Strategy<Value = (RecordName, String)> {
    prop::sample::select(&STORED[..]).prop_flat_map(|(name, text)| (Just(name), damaged(text)))
}

proptest! {
    #![proptest_config(crate::seeded(1500))]

    #[test]
    fn a_damaged_record_is_named_and_promotes_nobody((name, text) in damaged_record()) {
        let cluster = cluster(name, &text);
        let standby = Standing::standby(LogEnd { timeline: Timeline(3), position: Position(83886080) });
        let answers = BTreeMap::from([("pg-1".into(), Some(standby))]);
        let verdicts = explain(&Settings::default(), &cluster, None, &answers);
        if let Some(fault) = cluster.fault(name) {
            prop_assert!(fault.to_string().contains(name.key()));
            // The last good settings stand in for bad ones, and a bad request asks for nothing.
            if !matches!(name, RecordName::Config | RecordName::Failover) {
                prop_assert_eq!(&verdicts["pg-1"], &Verdict::Ineligible(Reason::BadRecord(fault.clone())));
            }
        }
    }

    #[test]
    fn a_damaged_member_is_named_or_reads_back_the_same(text in damaged(MEMBER)) {
        match &cluster(RecordName::Initialize, &text).members["pg-1"] {
            Err(fault) => prop_assert!(fault.to_string().contains("members/pg-1")),
            Ok(member) => {
                let again = cluster(RecordName::Initialize, &member.encode());
                prop_assert_eq!(again.member("pg-1"), Some(&**member));
            }
        }
    }
}
