//! What a member remembers of the records, and what an acceptance does to its data.

use dcs_core::{LeaderKey, Observation};

use super::*;

fn accept_data_of(stage: &mut Stage, name: &str) {
    stage.cluster.edit_claim(|claim| claim.member = name.into());
    stage.cluster.edit_sync(|sync| sync.accepted_at = 1000);
    stage.run(0.1);
}

fn barred_standby() -> Stage {
    let mut stage = Stage::standby();
    stage.lose_leader();
    stage.edit_stamp(|stamp| stamp["bar"] = json!({ "reason": "forked" }));
    stage.run(0.1);
    stage
}

#[test]
fn an_acceptance_lifts_the_bar_only_from_the_very_data_that_was_accepted() {
    let mut stage = barred_standby();
    accept_data_of(&mut stage, "a");
    assert_eq!(stage.standing().unproven, None);

    let mut stage = barred_standby();
    accept_data_of(&mut stage, "c");
    assert_eq!(stage.standing().unproven, Some(Unproven::Forked));

    let mut stage = barred_standby();
    stage.cluster.edit_claim(|claim| _ = claim.members.insert("a".into(), OTHER_DATA));
    accept_data_of(&mut stage, "a");
    assert_eq!(stage.standing().unproven, Some(Unproven::Forked));
}

#[test]
fn accepting_anothers_data_bars_a_log_that_cannot_be_compared_with_it() {
    for checksums in [false, true] {
        let mut stage = Stage::standby();
        stage.setup.abilities.checksums = checksums;
        stage.run(0.1);
        stage.lose_leader();
        accept_data_of(&mut stage, "c");
        assert_eq!(stage.standing().unproven, (!checksums).then_some(Unproven::Forked));
    }
}

#[test]
fn it_does_not_follow_the_leader_of_a_store_that_has_lost_records() {
    let mut stage = Stage::standby();
    stage.crash();
    stage.remember_later_records();
    stage.run(0.5);
    assert!(!stage.streams());
    assert_eq!(stage.standing().serial, Some(later_serial()));
}

#[test]
fn it_gives_up_a_later_reign_only_for_a_leader_that_leads_by_this_stores_records() {
    let forgets = |spoil: fn(&mut Stage)| {
        let mut stage = Stage::standby();
        stage.remember_later_records();
        stage.edit_stamp(|stamp| stamp["memory"]["serial"]["accepted_at"] = json!(1000));
        stage.peer("b").serial = Some(stage.cluster.serial());
        spoil(&mut stage);
        stage.run(0.1);
        stage.standing().remembered.is_none()
    };
    assert!(forgets(|_| {}));
    let cases: [Case; 4] = [
        ("it does not lead", |it| it.peer("b").leads = false),
        ("it leads through another store", |it| it.peer("b").serial = Some(later_serial())),
        ("it finds the store behind too", |it| {
            it.peer("b").remembered = Some(it.cluster.last_claim().into())
        }),
        ("it is of the same reign", Stage::remember_later_records),
    ];
    for (case, spoil) in cases {
        assert!(!forgets(spoil), "{case}");
    }
}

#[test]
fn only_a_patroni_that_leads_on_the_latest_timeline_makes_it_forget() {
    let remembers_under = |leader: &str, timeline| {
        let mut stage = Stage::standby();
        stage.remember_later_records();
        stage.cluster.edit_member("b", |member| member.timeline = Timeline(timeline));
        let key = LeaderKey::Foreign { name: leader.into(), ttl: None };
        stage.lock = Observation::new(Some(new_version()), None, key);
        stage.run(0.1);
        stage.standing().remembered.is_some()
    };
    assert!(!remembers_under("b", 2));
    assert!(remembers_under("b", 1));
    assert!(remembers_under("nobody", 2));
}

#[test]
fn the_records_of_another_cluster_leave_its_memory_alone() {
    let mut stage = Stage::following();
    let ours = stage.cluster.clone();
    stage.cluster.put(RecordValue::Initialize(std::sync::Arc::new("theirs".into())));
    stage.cluster.edit_sync(|sync| sync.serial = 1000);
    stage.run(0.1);
    stage.cluster = ours;
    stage.run(0.1);
    assert_eq!(stage.standing().serial, Some(stage.cluster.serial()));
}

#[test]
fn an_acceptance_that_was_met_counts_for_nothing_when_a_restored_store_brings_it_back() {
    let mut stage = Stage::following();
    let restored = stage.cluster.clone();
    accept_data_of(&mut stage, "b");
    stage.cluster = restored;
    stage.request(acceptance_of("a"));
    stage.lose_leader();
    stage.peers.clear();
    stage.peer("b");
    assert!(!stage.comes_to(2.0, Stage::is_writable));
}

#[test]
fn a_member_without_an_entry_is_forgotten_only_in_time_and_if_nothing_else_speaks_of_it() {
    let is_forgotten_within = |ttls, keep: fn(&mut Stage)| {
        let mut stage = Stage::following();
        stage.join("d");
        stage.run(0.1);
        keep(&mut stage);
        stage.cluster.members.remove("d");
        stage.comes_to(ttls, |it| !it.status().peers.contains_key("d"))
    };
    assert!(!is_forgotten_within(2.9, |_| {}) && is_forgotten_within(4.0, |_| {}));
    let cases: [Case; 4] = [
        ("it is a voter", |it| it.cluster.edit_sync(|sync| sync.voters = names("a c d"))),
        ("it may race", |it| it.cluster.list_in_failsafe("a b c d")),
        ("the store has lost records", |it| it.cluster.edit_sync(|sync| sync.serial = 1)),
        ("it answers", |it| {
            it.lose_leader();
            it.peers.remove("c");
        }),
    ];
    for (case, keep) in cases {
        assert!(!is_forgotten_within(4.0, keep), "{case}");
    }
}
