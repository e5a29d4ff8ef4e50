//! Data is rewound or deleted only as far as the settings allow, and only for a leader that is there.

use super::*;

fn on_another_branch() -> Stage {
    let mut stage = Stage::standby();
    stage.service.history = [Fork { at: Position(40), ..FORK }].into();
    stage.cluster.edit_claim(|claim| claim.branches.clear());
    stage
}

/// What is done to the data of such a standby.
fn remedy(spoil: fn(&mut Stage)) -> Option<&'static str> {
    let mut stage = on_another_branch();
    spoil(&mut stage);
    stage.run(0.5);
    stage.actions().into_iter().find_map(|action| match action {
        Action::Rewind { .. } => Some("rewind"),
        Action::Clone { discard: true, .. } => Some("delete"),
        _ => None,
    })
}

fn may_only_discard(stage: &mut Stage) {
    (stage.service.can_rewind, stage.service.discard) = (false, Discard::WhenDiverged);
}

#[test]
fn a_rewind_comes_first_and_deleting_needs_leave() {
    assert_eq!(remedy(|it| it.service.discard = Discard::WhenDiverged), Some("rewind"));
    assert_eq!(remedy(may_only_discard), Some("delete"));
    assert_eq!(remedy(|it| it.service.can_rewind = false), None);
    let after_a_rewind = |it: &mut Stage| {
        (it.service.can_rewind, it.service.discard) = (false, Discard::AfterFailedRewind);
    };
    assert_eq!(remedy(after_a_rewind), None);
}

#[test]
fn nothing_is_undone_that_may_be_the_only_copy_or_that_an_operator_is_working_on() {
    let cases: [Case; 5] = [
        ("the cluster is paused", |it| it.pause(true)),
        ("its timeline is later than the leader's", |it| {
            it.cluster.edit_member("b", |leader| leader.timeline = Timeline(1));
        }),
        ("the store has lost records", Stage::remember_later_records),
        ("it is another cluster's", |it| it.service.identity = Some("theirs".into())),
        ("the settings cannot be read", |it| {
            let fault = dcs_core::StoreError::Malformed { key: "config".into(), cause: "".into() };
            it.cluster.config = Some(records::Stored { value: Err(fault), version: new_version() });
        }),
    ];
    for (case, spoil) in cases {
        assert_eq!(remedy(spoil), None, "{case}");
    }
}

#[test]
fn in_a_pause_a_restart_rewinds_nothing() {
    let mut stage = on_another_branch();
    stage.pause(true);
    stage.run(0.1);
    stage.give(Input::Command(Id(1), Command::Restart));
    stage.run(0.1);
    assert_eq!(
        stage.actions(),
        [Action::Stop(StopMode::Clean), Action::StartStandby { upstream: None }]
    );
}

#[test]
fn a_primary_that_crashed_on_an_earlier_timeline_is_rewound_if_its_end_is_unknown() {
    let mut stage = Stage::standby();
    stage.service = Report::new(Condition::Stopped { was_primary: true });
    (stage.service.timeline, stage.service.can_rewind) = (Timeline(1), true);
    stage.run(0.1);
    assert!(matches!(stage.actions()[0], Action::Rewind { .. }));
}

#[test]
fn what_a_running_standby_found_out_holds_after_its_stop_against_that_leaders_timeline_only() {
    for (timeline, is_rewound) in [(2, true), (3, false)] {
        let mut stage = Stage::standby();
        (stage.service.timeline, stage.service.history) = (Timeline(1), [].into());
        stage.holds_back = stops;
        stage.run_until(0.1, |it| it.has(stops));
        (stage.service.position, stage.service.last_entry) = (None, None);
        stage.cluster.edit_member("b", |leader| leader.timeline = Timeline(timeline));
        stage.run(0.1);
        stage.release();
        stage.run(0.1);
        assert_eq!(matches!(stage.actions()[1], Action::Rewind { .. }), is_rewound);
    }
}

#[test]
fn data_that_is_being_rewound_has_no_vote() {
    let mut stage = on_another_branch();
    stage.holds_back = |effect| matches!(effect, Effect::Act(_, Action::Rewind { .. }));
    stage.run_until(0.1, |it| !it.held.is_empty());
    assert_eq!(stage.standing().log, None);
}

#[test]
fn data_is_not_deleted_under_a_service_that_would_not_stop() {
    let mut stage = Stage::following();
    stage.holds_back = stops;
    stage.give(reinitialize());
    stage.run(0.01);
    stage.fail_action();
    stage.run(0.5);
    assert!(!stage.has_done(|action| matches!(action, Action::Clone { .. })));
}

#[test]
fn data_is_deleted_only_on_the_leaders_own_word() {
    assert_eq!(
        remedy(|it| {
            may_only_discard(it);
            it.peers.clear();
        }),
        None
    );
    assert_eq!(
        remedy(|it| {
            may_only_discard(it);
            it.peer("b").leads = false;
        }),
        None
    );
}

#[test]
fn a_rewind_does_not_clear_writes_by_hand_on_the_leaders_own_timeline() {
    let forked = |it: &mut Stage| {
        it.service.history = [FORK].into();
        it.edit_stamp(|stamp| stamp["bar"] = json!({ "reason": "forked" }));
    };
    assert_eq!(remedy(forked), None);
}

#[test]
fn an_order_to_reinitialize_lapses_when_the_lock_becomes_free() {
    let mut stage = Stage::following();
    let leader = stage.peer("b").clone();
    stage.lose_leader();
    stage.peers.clear();
    stage.give(reinitialize());
    stage.run(1.5);
    (stage.lock, stage.is_renewed) = (lock_of("b", TERM), true);
    stage.peers.insert("b".into(), leader);
    stage.run(1.0);
    assert!(!stage.has_done(|action| matches!(action, Action::Clone { .. })));
}

#[test]
fn the_leaders_word_from_an_earlier_attempt_deletes_nothing() {
    let mut stage = Stage::following();
    let clones = |it: &Stage| it.has_done(|action| matches!(action, Action::Clone { .. }));
    stage.give(reinitialize());
    stage.run_until(0.1, clones);
    stage.run(0.5);
    stage.effects.clear();
    stage.holds_back = asks;
    stage.give(reinitialize());
    stage.run(0.1);
    assert!(!clones(&stage));
}

#[test]
fn data_that_is_to_be_deleted_has_no_vote() {
    let mut stage = Stage::following();
    assert!(stage.votes_in(6));
    stage.restart_agent();
    stage.holds_back = asks;
    stage.run(0.1);
    stage.give(Input::Command(Id(1), Command::Reinitialize { force: true, from_leader: false }));
    assert_eq!(stage.standing().log, None);
}

#[test]
fn a_leaders_data_is_not_reinitialized() {
    let mut stage = Stage::leading();
    stage.give(Input::Command(Id(1), Command::Reinitialize { force: true, from_leader: false }));
    stage.run(0.1);
    assert!(stage.has(|it| matches!(it, Effect::Finish(_, Err(CommandError::IsLeader)))));
    assert_eq!(stage.actions(), []);
}

#[test]
fn a_last_primary_that_is_not_durable_stays_down_until_its_standbys_could_have_taken_over() {
    let mut stage = Stage::primary();
    stage.setup.abilities = Abilities::NONE;
    stage.crash();
    stage.lock = no_lock();
    stage.run(0.9);
    assert_eq!(stage.actions(), []);
    assert_eq!(stage.standing().log, None);
    stage.run_until(0.5, |it| !it.actions().is_empty());
}
