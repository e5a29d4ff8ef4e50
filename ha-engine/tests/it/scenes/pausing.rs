//! The guard is off only while the claim warns the other members of that.

use super::*;

fn paused() -> Stage {
    let mut stage = Stage::leading();
    stage.pause(true);
    stage.run_until(0.1, |it| it.guard.is_none());
    stage
}

#[test]
fn the_guard_stays_armed_until_the_claim_says_that_it_is_not() {
    let mut stage = Stage::leading();
    stage.holds_back = writes_sync;
    stage.pause(true);
    stage.run(0.1);
    assert!(stage.guard.is_some());
    stage.release();
    stage.run(0.1);
    assert!(stage.guard.is_none() && stage.cluster.last_claim().unguarded);
}

#[test]
fn the_warning_in_an_earlier_leaders_late_claim_does_not_stand_for_its_own() {
    let mut stage = Stage::leading();
    stage.holds_back = writes_sync;
    stage.pause(true);
    stage.cluster.edit_claim(|claim| {
        (claim.member, claim.token, claim.unguarded) = ("b".into(), Token(4), true);
    });
    stage.run(0.1);
    assert!(stage.guard.is_some());
}

#[test]
fn the_claim_says_so_until_the_guard_is_armed_again() {
    let mut stage = paused();
    stage.holds_back = guards;
    stage.pause(false);
    stage.run(0.2);
    assert!(stage.cluster.last_claim().unguarded);
    stage.release();
    stage.run(0.1);
    assert!(!stage.cluster.last_claim().unguarded);
}

#[test]
fn the_guard_stays_armed_while_a_write_that_withdraws_the_warning_may_land() {
    let mut stage = paused();
    stage.holds_back = writes_sync;
    stage.pause(false);
    stage.run(0.1);
    stage.pause(true);
    stage.run(0.5);
    assert!(stage.guard.is_some() && stage.cluster.last_claim().unguarded);
}

#[test]
fn the_confirmation_of_a_lease_from_before_the_guard_was_disarmed_counts_for_nothing() {
    let mut stage = Stage::leading();
    let earlier = stage.guard;
    stage.holds_back = guards;
    stage.pause(true);
    stage.run(0.05);
    stage.pause(false);
    stage.run(0.05);
    stage.give(Input::Guarded(earlier));
    stage.run(0.05);
    assert!(stage.cluster.last_claim().unguarded);
}

#[test]
fn a_paused_primary_that_was_superseded_neither_takes_the_lock_nor_writes_the_records() {
    let mut stage = paused();
    stage.effects.clear();
    stage.lock = no_lock();
    stage.cluster.edit_claim(|claim| (claim.member, claim.token) = ("b".into(), Token(6)));
    stage.run(2.0);
    assert!(stage.is_writable() && !stage.has(acquires) && !stage.has(writes_sync));
    stage.pause(false);
    stage.run_until(0.1, |it| !it.is_writable());
}

#[test]
fn a_primary_that_is_resumed_without_a_lease_has_one_term_to_get_it() {
    let mut stage = paused();
    stage.holds_back = |effect| matches!(effect, Effect::Lock(_));
    stage.run(2.0);
    stage.pause(false);
    stage.run(0.7);
    assert!(stage.is_writable());
    stage.run_until(0.1, |it| !it.is_writable());
}

#[test]
fn a_paused_agent_exits_only_once_its_guard_is_disarmed() {
    let has_finished = |it: &Stage| it.has(|effect| matches!(effect, Effect::Finish(..)));
    for holds_back in [writes_sync, guards] {
        let mut stage = Stage::leading();
        stage.holds_back = holds_back;
        stage.pause(true);
        stage.run(0.05);
        stage.give(Input::Command(Id(1), Command::Shutdown));
        stage.run(0.05);
        assert!(!has_finished(&stage));
        stage.release();
        stage.run_until(0.1, has_finished);
        assert!(stage.is_writable());
    }
}
