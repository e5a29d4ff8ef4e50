//! A standby streams, and so confirms commits, only once the leader has confirmed its log.

use super::*;

fn stopped(mut stage: Stage) -> Stage {
    stage.crash();
    stage
}

/// `b` leads on, in term 6 and on timeline 3 from position 100.
fn promote_b_again(stage: &mut Stage) {
    let fork = Fork { ended: Timeline(2), at: Position(100) };
    stage.lock = lock_of("b", Token(6));
    stage.cluster.edit_claim(|claim| {
        claim.branches.push(parsed(json!({ "timeline": 3, "fork": fork, "by": "b" })));
        (claim.token, claim.timeline) = (Token(6), Timeline(3));
    });
    stage.cluster.edit_member("b", |it| {
        (it.token, it.timeline, it.forks) =
            (Some(Token(6)), Timeline(3), Some([FORK, fork].into()));
    });
}

#[test]
fn it_starts_without_an_upstream_until_the_leader_has_its_last_entry() {
    let mut stage = stopped(Stage::standby());
    stage.holds_back = asks_about_its_log;
    stage.run(1.0);
    assert_eq!(stage.actions(), [Action::StartStandby { upstream: None }]);
    stage.release();
    stage.run_until(0.5, Stage::streams);
}

#[test]
fn a_log_whose_last_entry_the_leader_lacks_is_barred_and_detached() {
    let mut stage = Stage::standby();
    stage.peers_hold = Some(false);
    stage.run(0.1);
    assert!(!stage.streams());
    assert_eq!(stage.standing().unproven, Some(Unproven::Forked));
}

#[test]
fn a_new_copy_that_streams_before_it_knows_its_last_entry_is_compared_once_it_does() {
    let mut stage = Stage::standby();
    (stage.service.last_entry, stage.peers_hold) = (None, Some(false));
    stage.run(0.1);
    assert!(stage.streams());
    stage.log_ends_at(100);
    stage.run_until(0.1, |it| !it.streams());
}

#[test]
fn it_does_not_turn_to_the_leader_of_a_new_timeline_unconfirmed() {
    let mut stage = Stage::following();
    stage.holds_back = asks_about_its_log;
    promote_b_again(&mut stage);
    stage.run(0.1);
    stage.cluster.edit_member("b", |leader| leader.conn_url = Some("elsewhere".into()));
    stage.run(0.5);
    assert_eq!(stage.actions(), []);
}

#[test]
fn data_without_an_identity_gets_the_clusters_only_once_it_is_confirmed() {
    let mut stage = Stage::standby();
    (stage.service.identity, stage.holds_back) = (None, asks_about_its_log);
    stage.run(0.1);
    assert!(stage.stamp()["identity"].is_null());
}

#[test]
fn it_asks_again_after_anything_that_may_have_changed_its_log() {
    let cases: [Case; 4] = [
        ("it stopped with another last entry", |it| {
            it.crash();
            it.log_ends_at(110);
        }),
        ("it stopped, and tells its last entry only later", |it| {
            it.pause(true);
            it.run(0.1);
            it.crash();
            it.service.last_entry = None;
            it.run(0.1);
            it.log_ends_at(100);
            it.pause(false);
        }),
        ("its agent stood still", |it| {
            it.now = it.now + std::time::Duration::from_secs(20);
            it.crash();
        }),
        ("there is a new term", |it| {
            promote_b_again(it);
            it.run(0.1);
            it.crash();
        }),
    ];
    for (case, change) in cases {
        let mut stage = Stage::following();
        stage.holds_back = asks_about_its_log;
        change(&mut stage);
        stage.run(0.5);
        assert!(!stage.streams(), "{case}");
    }
}

#[test]
fn an_answer_about_a_log_that_was_replaced_meanwhile_confirms_nothing() {
    let mut stage = stopped(Stage::standby());
    stage.holds_back = asks_about_its_log;
    stage.run(0.05);
    stage.log_ends_at(110);
    stage.run(0.05);
    let question = stage.held.remove(0);
    stage.perform(question);
    stage.run(0.5);
    assert!(!stage.streams());
}

#[test]
fn without_checksums_it_finds_the_end_of_its_log_to_ask_about() {
    let mut stage = stopped(Stage::standby());
    stage.setup.abilities.checksums = false;
    stage.run_until(0.5, Stage::streams);
    assert_eq!(stage.actions()[0], Action::StartStandby { upstream: None });
}

#[test]
fn without_checksums_it_asks_again_after_every_stop() {
    let mut stage = Stage::standby();
    stage.setup.abilities.checksums = false;
    let mut stage = stopped(stage.at_rest(Activity::Following("b".into())));
    stage.holds_back = asks_about_its_log;
    stage.run(0.5);
    assert!(!stage.streams());
}

#[test]
fn new_data_does_not_stream_until_the_leader_has_recorded_it() {
    for mut stage in [Stage::standby(), stopped(Stage::standby())] {
        stage.edit_stamp(|stamp| stamp["id"] = json!(OTHER_DATA));
        stage.run(0.5);
        assert!(!stage.streams());
        stage.cluster.edit_claim(|claim| _ = claim.members.insert("a".into(), OTHER_DATA));
        stage.run_until(0.1, Stage::streams);
    }
}

#[test]
fn without_timelines_it_streams_in_a_new_term_only_once_its_stamp_has_that() {
    let mut stage = Stage::following_without_timelines();
    stage.holds_back = stamps;
    promote_b_again(&mut stage);
    stage.run(0.5);
    assert!(!stage.streams());
    stage.release();
    stage.run_until(0.1, Stage::streams);
    assert_eq!(stage.stamp()["course"]["timeline"], 3);
}

#[test]
fn without_timelines_its_stamp_gets_no_term_that_its_log_may_have_run_past() {
    let cases: [Case; 2] = [
        ("it has yet to be sealed", |it| {
            it.holds_back = |effect| matches!(effect, Effect::Act(_, Action::Detach));
        }),
        ("the leader has yet to confirm it", |it| it.holds_back = asks_about_its_log),
    ];
    for (case, delay) in cases {
        let mut stage = Stage::following_without_timelines();
        delay(&mut stage);
        promote_b_again(&mut stage);
        stage.run(0.5);
        assert_eq!(stage.stamp()["course"]["timeline"], 2, "{case}");
    }
}

#[test]
fn it_follows_only_a_primary_of_the_locks_present_term() {
    let cases: [Case; 3] = [
        ("the entry is of an earlier term", |it| it.lock = lock_of("b", Token(6))),
        ("the claim is of a later one", |it| it.cluster.edit_claim(|it| it.token = Token(6))),
        ("the holder runs a standby", |it| {
            it.cluster.edit_member("b", |member| member.role = MemberRole::Replica);
        }),
    ];
    for (case, spoil) in cases {
        let mut stage = stopped(Stage::standby());
        spoil(&mut stage);
        stage.run(0.5);
        assert!(!stage.streams(), "{case}");
    }
}

#[test]
fn a_voter_is_cloned_from_the_leader_whoever_else_offers() {
    let mut stage = Stage::standby();
    stage.service = Report::new(Condition::Empty);
    stage.cluster.edit_member("c", |member| member.tags.clonefrom = true);
    stage.run(0.1);
    assert_eq!(stage.actions()[0], Action::Clone { source: Source::new("b", "b"), discard: false });
}
