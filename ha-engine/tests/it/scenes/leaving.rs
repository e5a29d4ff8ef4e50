//! A leader that shuts down vouches only for standbys that have its whole log and may be voters.

use super::*;

fn with_b_behind() -> Stage {
    let mut stage = Stage::leading();
    stage.log_ends_at(120);
    stage.peer_is_at("c", 120);
    stage
}

/// The record that the leader leaves.
fn cover_left(spoil: fn(&mut Stage)) -> (String, usize) {
    let mut stage = with_b_behind();
    stage.give(Input::Command(Id(1), Command::Shutdown));
    stage.run_until(0.1, |it| !it.is_writable());
    spoil(&mut stage);
    stage.run(1.0);
    assert!(stage.is_released());
    stage.cover()
}

#[test]
fn the_standby_that_has_everything_becomes_the_only_voter() {
    assert_eq!(cover_left(|_| {}), ("c".into(), 0));
}

#[test]
fn no_other_does() {
    let cases: [Case; 5] = [
        ("it is behind", |it| _ = it.peer_is_at("c", 110)),
        ("it has other data", |it| it.peer("c").data_id = OTHER_DATA),
        ("it is tagged nosync", |it| it.peer("c").sync_priority = 0),
        ("it is tagged nofailover", |it| it.peer("c").failover_priority = 0),
        ("the stop was not clean", |it| it.service.sealed = false),
    ];
    for (case, spoil) in cases {
        assert_eq!(cover_left(spoil), ("b c".into(), 1), "{case}");
    }
}

#[test]
fn it_leaves_alone_a_record_that_is_another_leaders_or_out_of_date() {
    let cases: [Case; 2] = [
        ("another's", |it| it.cluster.edit_sync(|sync| sync.leader = Some("d".into()))),
        ("out of date", |it| it.cluster.edit_sync(|sync| sync.serial = 1)),
    ];
    for (case, spoil) in cases {
        assert_eq!(cover_left(spoil), ("b c".into(), 1), "{case}");
    }
}

#[test]
fn a_clean_stop_that_outlasts_the_lock_is_cut_short() {
    let mut stage = Stage::leading();
    stage.holds_back = |effect| matches!(effect, Effect::Act(_, Action::Stop(StopMode::Clean)));
    stage.give(Input::Command(Id(1), Command::Shutdown));
    stage.store_is_up = false;
    stage.run_until(0.76, |it| !it.is_writable());
}

/// Once the earlier record is back, a member that has seen the new one must know it for earlier.
#[test]
fn the_record_that_it_leaves_is_later_than_the_one_before() {
    let mut stage = with_b_behind();
    let before = stage.cluster.serial();
    stage.give(Input::Command(Id(1), Command::Shutdown));
    stage.run(1.0);
    assert!(stage.cluster.serial() > before);
}

#[test]
fn in_a_switchover_it_keeps_the_lock_until_the_successor_has_the_rest_of_the_log() {
    let mut stage = with_b_behind();
    stage.request(parsed(json!({ "leader": "a", "member": "b" })));
    stage.run(0.2);
    assert!(!stage.is_writable() && !stage.is_released());
    stage.peer_is_at("b", 120);
    stage.run_until(0.1, Stage::is_released);
}

#[test]
fn it_keeps_the_lock_and_the_guard_when_its_stop_fails() {
    let mut stage = Stage::leading();
    stage.holds_back = stops;
    stage.give(Input::Command(Id(1), Command::Shutdown));
    stage.run(0.01);
    stage.fail_action();
    stage.holds_back = |effect| stops(effect) || matches!(effect, Effect::Probe(_));
    assert!(!stage.comes_to(2.0, |it| it.is_released() || it.guard.is_none()));
}
