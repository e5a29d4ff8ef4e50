//! A primary that has stopped starts again on its own timeline only if it has lost nothing.

use super::*;

fn restarts(stage: &Stage) -> bool {
    stage.has_done(|action| matches!(action, Action::StartPrimary { .. }))
}

fn restarts_after(spoil: fn(&mut Stage)) -> bool {
    let mut stage = Stage::leading();
    stage.crash();
    spoil(&mut stage);
    stage.run(0.1);
    restarts(&stage)
}

#[test]
fn it_restarts_in_place_if_its_data_is_as_it_was_and_no_standby_is_ahead() {
    assert!(restarts_after(|_| {}));
    assert!(restarts_after(|it| {
        let barred = it.peer("c");
        (barred.log, barred.unproven) = (None, Some(Unproven::Forked));
    }));
}

#[test]
fn it_does_not_if_its_data_may_have_changed() {
    let cases: [Case; 7] = [
        ("a standby's", |it| it.service.condition = Condition::Stopped { was_primary: false }),
        ("on another timeline", |it| it.service.timeline = Timeline(3)),
        ("other data", |it| it.edit_stamp(|stamp| stamp["id"] = json!(OTHER_DATA))),
        ("barred", |it| it.edit_stamp(|stamp| stamp["bar"] = json!({ "reason": "forked" }))),
        ("of unknown length", |it| (it.service.position, it.service.last_entry) = (None, None)),
        ("shorter", |it| {
            (it.service.position, it.service.last_entry) = (Some(Position(90)), None);
            it.peer_is_at("b", 90);
            it.peer_is_at("c", 90);
        }),
        ("still being compared", |it| {
            it.log_ends_at(110);
            it.holds_back = finds_entries;
            it.peers.values_mut().for_each(|peer| peer.landmark = None);
        }),
    ];
    for (case, spoil) in cases {
        assert!(!restarts_after(spoil), "{case}");
    }
}

#[test]
fn it_does_not_unless_every_standby_says_that_it_is_not_ahead() {
    let cases: [Case; 5] = [
        ("ahead", |it| _ = it.peer_is_at("c", 110)),
        ("silent", |it| _ = it.peers.remove("c")),
        ("yet to answer", |it| it.holds_back = asks),
        ("unsure of its end", |it| it.peer("c").log = None),
        ("a voter that has lost its data", |it| {
            it.peer("c").log = None;
            it.cluster.edit_member("c", |member| member.role = MemberRole::Uninitialized);
        }),
    ];
    for (case, spoil) in cases {
        assert!(!restarts_after(spoil), "{case}");
    }
}

#[test]
fn a_standby_that_is_no_voter_must_answer_too() {
    let mut stage = Stage::leading();
    stage.join("d").log = None;
    stage.run(0.1);
    stage.crash();
    stage.run(0.1);
    assert!(!restarts(&stage));
}

#[test]
fn it_does_not_if_a_standby_has_another_entry_beyond_the_floors() {
    assert!(!restarts_after(|it| {
        it.log_ends_at(120);
        it.peer_differs_at("c", 110);
    }));
}

#[test]
fn an_operators_restart_skips_the_questions_only_after_a_clean_stop() {
    let mut stage = Stage::leading();
    stage.peers.clear();
    stage.give(Input::Command(Id(1), Command::Restart));
    stage.run_until(0.1, restarts);

    let mut stage = Stage::leading();
    stage.peers.clear();
    stage.crash();
    stage.give(Input::Command(Id(1), Command::Restart));
    stage.run(0.1);
    assert!(!restarts(&stage), "it crashed meanwhile");

    assert!(!restarts_after(|it| {
        it.service.sealed = true;
        it.peers.clear();
    }));
}

#[test]
fn it_does_not_restart_without_its_guard() {
    assert!(!restarts_after(|it| {
        it.holds_back = guards;
        it.give(Input::GuardLost);
    }));
}

#[test]
fn the_late_confirmation_of_a_guard_that_has_died_counts_for_nothing() {
    let mut stage = Stage::leading();
    stage.holds_back = guards;
    // After the second loss, it is some time until the guard is asked again.
    stage.give(Input::GuardLost);
    stage.give(Input::GuardLost);
    stage.give(Input::Guarded(stage.guard));
    stage.crash();
    stage.run(0.1);
    assert!(!restarts(&stage));
}

#[test]
fn a_service_that_is_not_durable_never_restarts_in_place() {
    let mut stage = Stage::primary();
    stage.setup.abilities = Abilities::NONE.synchronous();
    let mut stage = stage.at_rest(Activity::Leading(TERM));
    stage.crash();
    stage.run(0.1);
    assert!(!restarts(&stage));
}

#[test]
fn a_new_agent_restarts_no_primary_before_it_has_the_lock() {
    let mut stage = Stage::leading();
    stage.restart_agent();
    stage.holds_back = |effect| matches!(effect, Effect::Lock(_));
    stage.run(0.05);
    stage.crash();
    stage.run(0.1);
    assert!(!restarts(&stage));
}
