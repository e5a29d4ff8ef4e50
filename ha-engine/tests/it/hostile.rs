//! What a whole engine does on records that are damaged, or come from a newer version.

use dcs_core::{LeaderKey, Record, RecordName, Snapshot, Version};
use ha_engine::records::{Cluster, value_of};
use ha_engine::{Action, Condition, Input, Position, Report, SyncMode, Timeline};
use proptest::prelude::*;
use serde_json::json;

use crate::alone::{Alone, running};
use crate::records::{MEMBER, damaged, damaged_record};

/// Runs a member among these records. If `b` has an entry, it holds the lock.
fn run(mut report: Report, records: &[(RecordName, &str)], leader: Option<&str>) -> Alone {
    let record = |text: &str| Record::new(text.into(), Version::new(0));
    report.can_rewind = true;
    let mut member = Alone::new(SyncMode::Off, report);
    member.cluster = Cluster::decode(&Snapshot::new(
        records.iter().map(|(name, text)| (*name, record(text))).collect(),
        leader.map(|entry| ("b".into(), entry.into())).into_iter().collect(),
    ));
    if leader.is_some() {
        member.lock.key = LeaderKey::Foreign { name: "b".into(), ttl: None };
    }
    member.run(Input::Tick);
    member
}

fn is_promoted(member: &Alone) -> bool {
    member.actions.iter().any(|action| matches!(action, Action::Promote { .. }))
}

fn touches_data(member: &Alone) -> bool {
    let touches =
        |it: &_| matches!(it, Action::Bootstrap | Action::Clone { .. } | Action::Rewind { .. });
    member.actions.iter().any(touches)
}

fn standby() -> Report {
    running(Condition::Standby, Timeline(1))
}

/// A stopped standby whose log goes this far on the timeline that [`MEMBER`] left at 83886648.
fn stopped_at(position: u64) -> Report {
    let mut report = running(Condition::Stopped { was_primary: false }, Timeline(1));
    report.position = Some(Position(position));
    report
}

#[test]
fn on_sound_records_the_same_members_are_promoted_and_rewound() {
    assert!(is_promoted(&run(standby(), &[], None)));
    assert!(touches_data(&run(stopped_at(90_000_000), &[], Some(MEMBER))));
}

#[test]
fn a_leaders_writes_keep_the_fields_of_a_newer_version() {
    let newer = r#"{"from_the_future":[1]}"#;
    let primary = running(Condition::Primary, Timeline(1));
    let cluster =
        run(primary, &[(RecordName::Sync, newer), (RecordName::Status, newer)], None).cluster;
    let (sync, status) = (value_of(&cluster.sync).unwrap(), value_of(&cluster.status).unwrap());
    assert!(sync.claim.is_some() && status.position.is_some());
    assert_eq!(
        [&sync.other["from_the_future"], &status.other["from_the_future"]],
        [&json!([1]); 2]
    );
}

proptest! {
    #![proptest_config(crate::seeded(200))]

    #[test]
    fn a_malformed_record_promotes_nobody((name, text) in damaged_record()) {
        // A bad request asks for nothing, so it bars no promotion but the one that only it allows.
        let far_ahead = (RecordName::Status, r#"{"optime":83886080}"#);
        let lagging = (name == RecordName::Failover).then_some(far_ahead);
        let records: Vec<_> = lagging.into_iter().chain([(name, &*text)]).collect();
        let malformed = crate::records::cluster(name, &text).fault(name).is_some();
        let member = run(standby(), &records, None);
        prop_assert!(!touches_data(&member));
        prop_assert!(!(malformed && is_promoted(&member)));
    }

    #[test]
    fn a_damaged_record_costs_a_standby_no_data((name, text) in damaged_record()) {
        prop_assert!(!touches_data(&run(stopped_at(100), &[(name, &text)], Some(MEMBER))));
    }

    #[test]
    fn nothing_is_copied_from_a_leader_whose_entry_is_malformed(entry in damaged(MEMBER)) {
        let member = run(stopped_at(90_000_000), &[], Some(&entry));
        prop_assert!(member.cluster.members["b"].is_ok() || !touches_data(&member));
        prop_assert!(!is_promoted(&member));
    }
}
