//! Data keeps its id for as long as it is the same data, and no longer.

use super::*;

#[test]
fn a_copy_of_another_members_data_gets_an_id_of_its_own_and_keeps_its_bar() {
    let mut stage = Stage::standby();
    stage.lose_leader();
    stage.edit_stamp(|stamp| {
        (stamp["member"], stamp["bar"]) = (json!("c"), json!({ "reason": "forked" }))
    });
    stage.run(0.1);
    let (own, stamp) = (stage.data_id(), stage.stamp());
    assert!(own != data_of("a") && stamp["member"] == "a" && stamp["bar"]["reason"] == "forked");
    stage.restart_agent();
    stage.run(0.1);
    assert_eq!(stage.data_id(), own);
}

#[test]
fn a_stamp_that_is_deleted_under_a_running_service_is_put_back() {
    let mut stage = Stage::following();
    stage.service.stamp = None;
    stage.run(0.1);
    assert_eq!(stage.data_id(), data_of("a"));
}

#[test]
fn data_that_is_swapped_under_a_running_agent_does_not_get_the_old_id() {
    let cases: [Case; 2] = [
        ("stopped, with no stamp", |it| {
            it.crash();
            it.service.stamp = None;
        }),
        ("running, with another", |it| it.edit_stamp(|stamp| stamp["id"] = json!(OTHER_DATA))),
    ];
    for (case, swap) in cases {
        let mut stage = Stage::following();
        swap(&mut stage);
        stage.run(0.1);
        assert!(stage.data_id().is_some_and(|id| Some(id) != data_of("a")), "{case}");
    }
}

#[test]
fn a_clone_gets_a_new_id_whatever_stamp_came_with_it() {
    let mut stage = Stage::following();
    stage.give(reinitialize());
    stage.run_until(0.1, |it| it.has_done(|action| matches!(action, Action::Clone { .. })));
    stage.edit_stamp(|stamp| stamp["standby_on"] = json!(1));
    stage.run(0.1);
    assert_ne!(stage.data_id(), data_of("a"));
}

#[test]
fn a_rewind_keeps_the_id_and_the_memory_though_it_brings_its_sources_stamp() {
    let mut stage = Stage::following();
    stage.service.history = [Fork { at: Position(40), ..FORK }].into();
    stage.cluster.edit_claim(|claim| claim.branches.clear());
    stage.run_until(0.1, |it| it.has_done(|action| matches!(action, Action::Rewind { .. })));
    stage.edit_stamp(|stamp| *stamp = json!({ "id": data_of("b"), "member": "b" }));
    stage.run(0.1);
    assert_eq!(stage.data_id(), data_of("a"));
    assert_eq!(stage.service.stamp.as_ref().unwrap().serial(), Some(stage.cluster.serial()));
}

/// The standby finds that it has diverged, and the stamp that says so is on its way to the disk.
fn storing_a_bar() -> (Stage, Id, std::sync::Arc<Stamp>) {
    let mut stage = Stage::following();
    stage.lose_leader();
    (stage.service.diverged, stage.holds_back) = (true, stamps);
    stage.run_until(0.1, |it| it.has(stamps));
    stage.service.diverged = false;
    let Some(Effect::Stamp(id, stamp)) = stage.held.pop() else { unreachable!() };
    (stage, id, stamp)
}

#[test]
fn stamps_are_written_one_at_a_time() {
    let (mut stage, ..) = storing_a_bar();
    stage.run(0.1);
    assert!(stage.held.is_empty());
}

#[test]
fn a_bar_is_kept_and_written_again_whether_or_not_a_write_that_failed_has_landed() {
    for has_landed in [false, true] {
        let (mut stage, id, stamp) = storing_a_bar();
        if has_landed {
            stage.service.stamp = Some(stamp);
        }
        stage.effects.clear();
        stage.release();
        stage.give(Input::Stamped(id, Err("the disk is full".into())));
        stage.run(0.3);
        assert!(stage.has(stamps) && stage.stamp()["bar"]["reason"] == "forked");
    }
}

#[test]
fn a_disk_that_cannot_be_read_for_a_moment_holds_the_same_data() {
    let mut stage = Stage::following();
    let working = std::mem::replace(
        &mut stage.service,
        Report::new(Condition::Failing { cause: "it hangs".into() }),
    );
    stage.run(0.1);
    assert!(!stage.has(stamps));
    stage.service = working;
    stage.run(0.1);
    assert_eq!(stage.data_id(), data_of("a"));
}

#[test]
fn nothing_is_stamped_that_is_another_clusters_or_still_being_copied() {
    let mut stage = Stage::standby();
    (stage.service.identity, stage.service.stamp) = (Some("theirs".into()), None);
    stage.holds_back = loads;
    stage.run(0.1);
    stage.release();
    stage.run(0.5);
    assert!(!stage.has(stamps));

    let mut stage = Stage::following();
    stage.holds_back = |effect| matches!(effect, Effect::Act(_, Action::Clone { .. }));
    stage.give(reinitialize());
    stage.run_until(0.1, |it| !it.held.is_empty());
    stage.effects.clear();
    stage.run(0.5);
    assert!(!stage.has(stamps));
}

#[test]
fn no_clone_begins_while_a_stamp_may_still_land_in_it() {
    let mut stage = Stage::following();
    stage.holds_back = stamps;
    stage.cluster.edit_sync(|sync| sync.serial += 1);
    stage.run(0.1);
    stage.give(reinitialize());
    stage.run(0.5);
    assert!(!stage.has_done(|action| matches!(action, Action::Clone { .. })));
}

#[test]
fn without_timelines_a_copy_is_stamped_with_its_sources_terms_before_it_votes() {
    let mut stage = Stage::following_without_timelines();
    stage.holds_back = asks_about_its_log;
    stage.give(reinitialize());
    stage.run_until(0.1, |it| it.has_done(|action| matches!(action, Action::Clone { .. })));
    (stage.service.timeline, stage.service.history) = (Timeline::NONE, [].into());
    stage.run(0.1);
    assert_eq!(stage.standing().log, Some(log(100)));
}
