//! The leader keeps the `sync` record true of the data that really confirms its commits.

use super::*;

fn recorded_id(stage: &Stage, name: &str) -> Option<DataId> {
    stage.cluster.last_claim().members.get(name).copied().flatten()
}

fn sets_sync(effect: &Effect) -> bool {
    matches!(effect, Effect::Act(_, Action::SetSync(_)))
}

#[test]
fn a_voters_new_data_is_recorded_only_once_nothing_counts_on_the_old() {
    let mut stage = Stage::leading();
    stage.cluster.edit_member("c", |member| member.data_id = OTHER_DATA);
    stage.replicas(&[("b", 100)]);
    stage.run_until(0.1, |it| recorded_id(it, "c") == OTHER_DATA);
    assert_eq!(stage.cover(), ("b".into(), 0));

    let mut stage = Stage::leading();
    stage.cluster.edit_member("c", |member| member.data_id = OTHER_DATA);
    stage.run(0.5);
    assert_eq!((&stage.service.sync, stage.cover()), (&any_of("b"), ("b".into(), 0)));
    assert_eq!(recorded_id(&stage, "c"), data_of("c"), "the old data still streams");
    stage.replicas(&[("b", 100)]);
    stage.run(0.1);
    assert_eq!(recorded_id(&stage, "c"), OTHER_DATA);
}

#[test]
fn a_member_that_announces_no_data_for_a_while_keeps_its_id() {
    let edits: [fn(&mut records::Member); 2] = [
        |member| member.data_id = None,
        |member| (member.role, member.data_id) = (MemberRole::Uninitialized, OTHER_DATA),
    ];
    for edit in edits {
        let mut stage = Stage::leading();
        stage.cluster.edit_member("c", edit);
        stage.replicas(&[("b", 100)]);
        stage.run(0.5);
        assert_eq!(recorded_id(&stage, "c"), data_of("c"));
    }
}

#[test]
fn a_member_whose_data_never_has_an_id_is_remembered_all_the_same() {
    let mut stage = Stage::leading();
    stage.cluster.edit_member("d", |member| (member.nonce, member.data_id) = (None, None));
    stage.run(0.1);
    assert_eq!(stage.cluster.last_claim().members.get("d"), Some(&None));
}

#[test]
fn a_rule_that_was_weakened_by_hand_voids_the_record_even_while_the_claim_is_changing() {
    let mut stage = Stage::leading();
    stage.service.sync = SyncRule::default();
    stage.holds_back = |effect| loads(effect) || writes_sync(effect);
    stage.run(0.01);
    let void = |it: &Effect| matches!(it, Effect::Write { value: RecordValue::Sync(it), .. } if it.voters.is_empty());
    assert!(stage.has(void));

    let mut stage = Stage::leading();
    stage.holds_back = sets_sync;
    stage.service.sync = any_of("d");
    stage.cluster.edit_member("d", |_| {});
    stage.restart_agent();
    stage.run_until(0.1, |it| it.has(writes_sync));
    assert_eq!(stage.cover(), (String::new(), 0));
}

#[test]
fn the_rule_does_not_change_while_a_write_of_the_record_may_yet_land() {
    let mut stage = Stage::primary();
    stage.cluster.edit_sync(|sync| (sync.voters, sync.quorum) = (names(""), 0));
    stage.holds_back = writes_sync;
    stage.run_until(0.1, |it| it.has(writes_sync));
    stage.replicas(&[]);
    stage.effects.clear();
    stage.run(1.0);
    assert!(!stage.has(sets_sync));
}

#[test]
fn nor_until_the_record_has_been_read_again_after_a_write_was_refused() {
    let mut stage = Stage::leading();
    stage.holds_back = loads;
    stage.cluster.edit_sync(|sync| (sync.voters, sync.quorum) = (names("b"), 0));
    stage.replicas(&[("b", 100)]);
    stage.run_until(0.1, |it| it.has(writes_sync));
    stage.replicas(&[("b", 100), ("c", 100)]);
    stage.run(0.1);
    assert_eq!(stage.service.sync, any_of("b"));
}

#[test]
fn a_new_agent_puts_the_rule_in_force_again_before_it_records_any_voter() {
    let mut stage = Stage::primary();
    stage.cluster.edit_sync(|sync| (sync.voters, sync.quorum) = (names(""), 0));
    stage.holds_back = sets_sync;
    stage.run(0.5);
    assert_eq!(stage.cover(), (String::new(), 0));
    stage.release();
    stage.run(0.1);
    assert_eq!(stage.cover(), ("b c".into(), 1));
}

#[test]
fn a_standby_is_not_recorded_on_the_progress_of_another() {
    let mut stage = Stage::primary();
    stage.cluster.edit_settings(|settings| settings.synchronous_node_count = 2);
    stage.service.sync.acks = 2;
    stage.replicas(&[("b", 100), ("c", 90)]);
    stage.run(0.3);
    assert_eq!(stage.cover(), ("b c".into(), 1));
    stage.replicas(&[("b", 100), ("c", 100)]);
    stage.run(0.1);
    assert_eq!(stage.cover(), ("b c".into(), 0));
}

#[test]
fn a_crashed_primary_restarts_with_the_rule_that_the_record_rests_on() {
    let rule_after_a_crash = |mut stage: Stage| {
        stage.run(0.1);
        stage.crash();
        stage.service.sync = SyncRule::default();
        stage.run_until(0.1, Stage::is_writable);
        stage.service.sync.clone()
    };
    assert_eq!(rule_after_a_crash(Stage::leading()), any_of("b c"));

    let mut just_adopted = Stage::primary();
    just_adopted.cluster.edit_claim(|claim| claim.api_url = None);
    just_adopted.holds_back = writes_sync;
    assert_eq!(rule_after_a_crash(just_adopted), any_of("b c"));

    let mut changed_by_hand = Stage::leading();
    changed_by_hand.replicas(&[("b", 100)]);
    changed_by_hand.service.sync = any_of("b");
    assert_eq!(rule_after_a_crash(changed_by_hand), any_of("b"));
}

#[test]
fn a_restarted_primary_is_offered_only_once_a_voter_has_all_that_it_shows() {
    let mut stage = Stage::leading();
    stage.crash();
    stage.run_until(0.1, Stage::is_writable);
    stage.replicas(&[("b", 90), ("d", 100)]);
    stage.run(0.1);
    assert!(!stage.status().offered);
    stage.replicas(&[("b", 100)]);
    stage.run(0.1);
    assert!(stage.status().offered);
}

#[test]
fn without_timelines_commits_wait_only_for_standbys_whose_stamp_has_this_term() {
    let mut stage = Stage::primary().without_timelines().at_rest(Activity::Leading(TERM));
    assert_eq!(stage.service.sync, any_of("b c"));
    stage.cluster.edit_member("c", |member| member.timeline = Timeline(1));
    stage.run(0.1);
    assert_eq!(stage.service.sync, any_of("b"));
}

#[test]
fn a_record_that_names_no_leader_is_made_to_name_this_one_before_commits_rely_on_it() {
    let mut stage = Stage::primary();
    stage.cluster.edit_sync(|sync| (sync.leader, sync.voters, sync.quorum) = (None, names(""), 0));
    (stage.service.sync, stage.service.replicas) = Default::default();
    stage.run(0.1);
    assert_eq!(stage.cluster.sync_record().leader.as_deref(), Some("a"));
}
