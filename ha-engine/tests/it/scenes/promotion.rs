//! What a standby that has won the lock records, and waits for, from its first commit on.

use std::sync::Arc;

use super::*;

fn promotes(stage: &Stage) -> bool {
    stage.has_done(|action| matches!(action, Action::Promote { .. }))
}

/// Loses the leader, and stops at the moment of the promotion.
#[track_caller]
fn promoted(mut stage: Stage, prepare: impl FnOnce(&mut Stage)) -> Stage {
    stage.lose_leader();
    prepare(&mut stage);
    stage.run_until(3.0, promotes);
    stage
}

fn is_promoted(mut stage: Stage, spoil: fn(&mut Stage)) -> bool {
    stage.lose_leader();
    spoil(&mut stage);
    stage.run(2.5);
    promotes(&stage)
}

/// Each commit is on both voters, so this member needs no vote but its own.
fn needs_no_votes(stage: &mut Stage) {
    stage.cluster.edit_sync(|sync| sync.quorum = 0);
}

#[test]
fn commits_wait_for_a_level_voter_from_the_first_and_the_floors_are_kept() {
    let stage = promoted(Stage::following(), |it| it.cluster.set_floor("c", landmark(100)));
    assert_eq!((&stage.service.sync, stage.cover()), (&any_of("c"), ("c".into(), 0)));
    assert!(records::value_of(&stage.cluster.status).unwrap().floors.contains_key("c"));
}

#[test]
fn commits_do_not_wait_for_a_standby_that_could_confirm_what_it_lacks() {
    let cases: [Case; 4] = [
        ("it is ahead", |it| it.peer_is_at("c", 110).failover_priority = 0),
        ("it is on another timeline", |it| it.peer("c").log = Some(FORK.end())),
        ("it has other data", |it| it.cluster.edit_member("c", |c| c.data_id = OTHER_DATA)),
        ("it is tagged nosync", |it| it.peer("c").sync_priority = 0),
    ];
    for (case, spoil) in cases {
        let stage = promoted(Stage::following(), |it| {
            needs_no_votes(it);
            spoil(it);
        });
        assert_eq!(stage.service.sync, SyncRule::default(), "{case}");
    }
}

#[test]
fn only_a_sealed_and_proven_vote_shows_that_a_new_voter_has_everything() {
    let cover_with = |spoil: fn(&mut Standing)| {
        let stage = promoted(Stage::following(), |it| {
            needs_no_votes(it);
            it.peers.remove("c");
            spoil(it.join("d"));
        });
        stage.cover()
    };
    assert_eq!(cover_with(|_| {}), ("d".into(), 0));
    assert_eq!(cover_with(|d| d.sealed = false), ("b c d".into(), 2));
    assert_eq!(cover_with(|d| d.data_id = OTHER_DATA), ("b c d".into(), 2));
}

#[test]
fn a_voter_that_stays_in_the_record_keeps_the_id_of_the_data_that_voted() {
    let stage = promoted(Stage::following(), |it| {
        needs_no_votes(it);
        it.cluster.edit_member("c", |c| c.data_id = OTHER_DATA);
        it.join("d");
        it.peer_is_at("d", 90);
    });
    assert_eq!(stage.cover(), ("b c d".into(), 2));
    assert_eq!(stage.cluster.last_claim().members["c"], data_of("c"));
}

#[test]
fn a_forced_failover_inherits_no_promise_about_the_old_voters() {
    let stage = promoted(Stage::following(), |it| {
        it.cluster.edit_sync(|sync| (sync.voters, sync.quorum) = (names("a c d"), 2));
        it.peer_is_at("c", 90);
        it.request(failover_to("a"));
    });
    assert_eq!(stage.cover(), (String::new(), 0));
}

#[test]
fn the_new_timeline_is_above_any_that_a_member_is_on_even_if_that_one_is_barred() {
    for request in [Default::default(), acceptance_of("a")] {
        let stage = promoted(Stage::following(), |it| {
            let barred = it.join("d");
            (barred.log, barred.unproven) = (None, Some(Unproven::Forked));
            barred.landmark = Some(LogEnd { timeline: Timeline(7), ..log(100) }.into());
            it.request(request);
        });
        assert_eq!(stage.service.timeline, Timeline(8));
    }
}

#[test]
fn an_acceptance_is_recorded_as_met_and_the_records_of_the_old_data_go_first() {
    let stage = promoted(Stage::following(), |it| it.request(acceptance_of("a")));
    assert_eq!(stage.cluster.sync_record().accepted_at, 1000);
    assert_eq!((stage.cluster.position(), stage.cluster.timeline()), (None, Timeline::NONE));
}

#[test]
fn a_claim_of_a_later_term_is_passed_only_by_a_lock_that_can_still_be_renewed() {
    assert!(!is_promoted(Stage::following(), |it| {
        it.cluster.edit_claim(|claim| claim.token = Token(1000));
        it.holds_back = |it| matches!(it, Effect::Lock(Request { call: Call::Renew { .. }, .. }));
    }));
}

#[test]
fn it_is_not_promoted_until_its_guard_confirms_a_lease() {
    assert!(!is_promoted(Stage::following(), |it| it.holds_back = guards));
}

#[test]
fn it_is_not_promoted_on_records_that_were_read_before_it_won() {
    assert!(!is_promoted(Stage::following(), |it| it.holds_back = loads));

    let mut stage = Stage::following();
    stage.lose_leader();
    stage.holds_back = acquires;
    stage.run_until(2.0, |it| it.has(acquires));
    stage.holds_back = |effect| loads(effect) || asks(effect) || matches!(effect, Effect::Probe(_));
    stage.run(0.01);
    stage.release();
    stage.holds_back = loads;
    assert!(!stage.comes_to(0.1, promotes), "the read began just before");
}

#[test]
fn a_late_write_of_the_old_leader_has_the_votes_counted_again() {
    let mut stage = Stage::following();
    stage.lose_leader();
    stage.holds_back = writes_sync;
    stage.run_until(2.0, |it| it.has(writes_sync));
    stage.cluster.edit_sync(|sync| (sync.voters, sync.quorum) = (names(""), 0));
    stage.release();
    stage.run(1.0);
    assert!(!promotes(&stage));
}

#[test]
fn a_winner_that_has_voted_in_a_later_term_is_not_promoted() {
    let mut stage = Stage::following();
    assert!(stage.votes_in(100));
    stage.lose_leader();
    stage.run_until(1.5, |it| it.has(acquires));
    stage.run(0.01);
    assert!(!promotes(&stage));
}

#[test]
fn it_is_not_promoted_while_its_log_and_a_voters_may_differ() {
    assert!(!is_promoted(Stage::following(), |it| it.peer_differs_at("c", 90)));
    assert!(!is_promoted(Stage::following(), |it| {
        it.peer_is_at("c", 90);
        it.holds_back = finds_entries;
    }));
}

#[test]
fn a_log_that_was_begun_anew_beyond_its_floor_leads_only_if_it_has_some_members_last_entry() {
    let reset = || {
        let mut stage = Stage::standby();
        stage.cluster.set_floor("a", landmark(100));
        stage.log_begins_at = 400;
        stage.log_ends_at(500);
        stage
    };
    assert!(!is_promoted(reset(), |_| {}));
    assert!(is_promoted(reset(), |it| *it.join("d") = standby("d", 450)));
}

#[test]
fn a_floor_that_matches_settles_no_difference_beyond_it() {
    let floor = |it: &mut Stage| it.cluster.set_floor("a", landmark(80));
    let mut stage = Stage::following();
    floor(&mut stage);
    assert!(!is_promoted(stage, |it| it.peer_differs_at("c", 90)));
}

#[test]
fn without_timelines_the_stamp_has_the_new_term_before_the_service_writes() {
    let stage = promoted(Stage::following_without_timelines(), |_| {});
    assert_eq!(stage.stamp()["course"]["timeline"], 3);
    assert_eq!(stage.cluster.last_claim().branches[2].fork.map(Fork::end), Some(log(100)));
    assert_eq!(stage.service.sync, any_of("c"));
}

#[test]
fn without_timelines_commits_wait_only_for_standbys_that_have_detached() {
    let stage = promoted(Stage::following_without_timelines(), |it| it.join("d").sealed = false);
    assert_eq!(stage.service.sync, any_of("c"));
}

#[test]
fn without_timelines_no_term_is_numbered_while_a_member_of_the_first_release_is_present() {
    let promoted_beside = |nonce| {
        let mut stage = Stage::standby();
        (stage.service.timeline, stage.service.history) = (Timeline::NONE, [].into());
        stage.cluster.put(RecordValue::History(Arc::default()));
        stage.cluster.edit_claim(|it| *it = records::Claim::new("b".into(), TERM, Timeline::NONE));
        stage.cluster.edit_member("c", |member| member.nonce = nonce);
        stage.cluster.members.remove("b");
        needs_no_votes(&mut stage);
        stage.peers.clear();
        promoted(stage, |_| {}).cluster.last_claim().timeline
    };
    assert_eq!(promoted_beside(Some(nonce_of("c"))), Timeline(1));
    assert_eq!(promoted_beside(None), Timeline::NONE);
}
