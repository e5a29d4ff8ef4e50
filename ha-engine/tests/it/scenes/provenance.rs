//! What a member finds out about its own data, and keeps in its stamp.

use super::*;

fn is_barred(stage: &Stage) -> bool {
    !stage.stamp()["bar"].is_null()
}

/// A standby whose leader is lost, and that has nobody to be elected by.
fn left_alone() -> Stage {
    let mut stage = Stage::following();
    stage.lose_leader();
    stage.peers.clear();
    stage
}

#[test]
fn a_standby_that_was_run_as_a_primary_while_its_agent_was_away_has_no_vote() {
    let claims: [Case; 3] = [
        ("under a claim of this release", |_| {}),
        ("under one of the first release", |it| it.cluster.edit_claim(|it| it.branches.clear())),
        ("under none", |it| it.cluster.edit_sync(|sync| sync.claim = None)),
    ];
    for (case, set_claim) in claims {
        let mut stage = Stage::standby();
        set_claim(&mut stage);
        stage.run(0.1);
        stage.lose_leader();
        stage.restart_agent();
        stage.service.condition = Condition::Stopped { was_primary: true };
        stage.run(0.1);
        let standing = stage.standing();
        let barred = Some(Unproven::Writable { timeline: Timeline(2) });
        assert_eq!(
            (standing.log, standing.sealed, standing.unproven),
            (None, false, barred),
            "{case}"
        );
    }
}

#[test]
fn a_copy_of_the_primarys_disk_is_barred_only_once_it_has_run_as_a_primary() {
    for (condition, barred) in
        [(Condition::Stopped { was_primary: true }, false), (Condition::Primary, true)]
    {
        let mut stage = Stage::standby();
        stage.pause(true);
        stage.service.condition = condition;
        stage.run(0.1);
        assert_eq!(is_barred(&stage), barred);
    }
}

#[test]
fn a_winner_whose_agent_dies_just_after_its_promotion_is_not_barred() {
    let mut stage = Stage::following();
    stage.lose_leader();
    stage.run_until(2.0, Stage::is_writable);
    stage.restart_agent();
    stage.run(0.5);
    assert!(stage.is_leading() && !is_barred(&stage));
}

#[test]
fn nor_is_one_whose_agent_was_of_the_first_release() {
    let mut stage = Stage::primary();
    stage.cluster.edit_claim(|claim| claim.branches.clear());
    stage.edit_stamp(|stamp| stamp["standby_on"] = json!(1));
    stage.run(0.1);
    assert!(stage.is_leading() && !is_barred(&stage));
}

#[test]
fn barred_data_is_not_started_until_the_bar_is_stored() {
    let mut stage = left_alone();
    stage.holds_back = stamps;
    stage.service.condition = Condition::Stopped { was_primary: true };
    stage.run(0.5);
    assert_eq!(stage.actions(), []);
    stage.release();
    stage.run_until(0.1, |it| it.service.condition == Condition::Standby);
}

#[test]
fn data_that_is_below_its_published_floor_gets_a_new_id() {
    let ends: [Case; 2] = [
        ("stopped", |it| {
            it.crash();
            it.pause(true);
        }),
        ("sealed", |it| (it.service.sealed, it.service.upstream) = (true, None)),
    ];
    for (case, make_final) in ends {
        let mut stage = Stage::standby();
        stage.lose_leader();
        stage.cluster.set_floor("a", landmark(110));
        make_final(&mut stage);
        stage.run(0.1);
        assert_ne!(stage.data_id(), data_of("a"), "{case}");
    }
}

#[test]
fn so_does_data_that_is_below_what_its_agent_has_seen_of_it() {
    let mut stage = left_alone();
    stage.crash();
    stage.log_ends_at(90);
    stage.run(0.1);
    assert_ne!(stage.data_id(), data_of("a"));
}

#[test]
fn a_log_that_is_still_growing_is_not_held_against_a_floor() {
    let mut stage = Stage::following();
    stage.cluster.set_floor("a", landmark(110));
    stage.run(0.1);
    assert_eq!(stage.data_id(), data_of("a"));
}

#[test]
fn a_log_with_another_entry_at_a_floor_is_barred_with_no_leader_to_ask() {
    let mut stage = left_alone();
    stage.cluster.set_floor("c", landmark(90));
    stage.cluster.set_floor("b", landmark(110));
    stage.cluster.set_floor("d", log(95).into());
    stage.forked_at = 80;
    stage.run(1.2);
    assert_eq!(stage.standing().unproven, Some(Unproven::Forked));
}

#[test]
fn so_is_one_that_a_silent_leader_has_not_confirmed() {
    let mut stage = Stage::standby();
    stage.peers.clear();
    stage.cluster.set_floor("c", landmark(90));
    stage.forked_at = 80;
    stage.run_until(0.1, is_barred);
}

#[test]
fn a_log_on_a_timeline_that_no_claim_reserved_has_no_vote() {
    let mut stage = left_alone();
    stage.promote(Timeline(3));
    (stage.service.condition, stage.service.can_rewind) = (Condition::Standby, false);
    stage.run(0.1);
    assert_eq!(stage.standing().unproven, Some(Unproven::OffTheLine { timeline: Timeline(3) }));
}

#[test]
fn a_log_is_not_off_the_line_by_records_that_may_be_older_than_its_timeline() {
    let cases: [Case; 2] = [
        ("they have not been read since", |it| it.holds_back = loads),
        ("the store has lost some", |it| it.cluster.edit_sync(|sync| sync.serial = 1)),
    ];
    for (case, outdate) in cases {
        let mut stage = left_alone();
        outdate(&mut stage);
        stage.promote(Timeline(3));
        (stage.service.condition, stage.service.can_rewind) = (Condition::Standby, false);
        stage.run(0.1);
        assert_eq!(stage.standing().unproven, None, "{case}");
    }
}

#[test]
fn data_that_was_out_of_sight_is_in_doubt_until_a_leader_confirms_it() {
    let mut stage = Stage::standby();
    let peers = std::mem::take(&mut stage.peers);
    stage.run(0.1);
    assert_eq!(stage.standing().caution, Some(Caution::AwaitVoters));
    stage.run(1.0);
    assert_eq!(stage.standing().caution, Some(Caution::AwaitAnswers));
    stage.peers = peers;
    stage.run(0.5);
    assert_eq!(stage.standing().caution, None);
}

#[test]
fn a_primary_that_was_stopped_cleanly_is_in_doubt_only_if_its_log_has_changed_since() {
    let mut stage = Stage::leading();
    stage.request(parsed(json!({ "leader": "a", "member": "b" })));
    stage.holds_back = |effect| matches!(effect, Effect::Act(_, Action::StartStandby { .. }));
    stage.run(0.1);
    assert_eq!(stage.standing().caution, None);
    stage.log_ends_at(120);
    stage.run(0.1);
    assert!(stage.standing().caution.is_some());
}

#[test]
fn data_without_an_identity_takes_the_clusters_and_is_foreign_to_any_other() {
    let mut stage = Stage::standby();
    stage.service.identity = None;
    stage.run(0.1);
    stage.cluster.put(RecordValue::Initialize(std::sync::Arc::new("theirs".into())));
    stage.run(0.1);
    assert!(matches!(stage.activity(), Activity::Blocked(Obstacle::ForeignData { .. })));
}
