//! What a member tells its peers of its service and its log.

use super::*;

#[test]
fn a_service_that_may_be_a_primary_is_reported_as_writable() {
    let unclear = [Condition::Starting, Condition::Failing { cause: "it hangs".into() }];
    for condition in unclear {
        let mut stage = Stage::standby();
        stage.service = Report::new(condition);
        stage.run(0.1);
        assert!(stage.standing().writable);
    }
    assert!(Stage::leading().standing().writable);
    assert!(!Stage::following().standing().writable);
}

#[test]
fn so_is_one_that_was_promoted_and_has_not_been_looked_at_since() {
    let mut stage = Stage::following();
    stage.lose_leader();
    stage.run_until(2.0, Stage::is_writable);
    stage.holds_back = |effect| matches!(effect, Effect::Probe(_));
    assert!(!stage.comes_to(0.1, |it| !it.status().standing.writable));
}

#[test]
fn it_says_where_its_timeline_began() {
    assert_eq!(Stage::following().standing().fork, Some(FORK));
}

#[test]
fn a_member_that_does_not_stream_from_the_leader_is_not_offered_as_a_voter() {
    let retags: [fn(&mut Tags); 2] =
        [|tags| tags.nostream = true, |tags| tags.replicatefrom = Some("c".into())];
    for retag in retags {
        let mut stage = Stage::standby();
        retag(&mut stage.setup.tags);
        assert_eq!(stage.standing().sync_priority, 0);
    }
}

#[test]
fn the_lock_of_an_earlier_agent_is_not_released_while_its_service_may_be_a_primary() {
    let mut stage = Stage::primary();
    stage.service.condition = Condition::Starting;
    stage.run(0.5);
    assert!(!stage.is_released());
}

#[test]
fn a_standby_that_an_earlier_agent_was_promoting_is_stopped_before_it_votes() {
    let mut stage = Stage::following();
    stage.lose_leader();
    stage.holds_back =
        |effect| matches!(effect, Effect::Act(_, Action::Promote { .. } | Action::Stop(_)));
    stage.run_until(2.0, |it| !it.held.is_empty());
    stage.restart_agent();
    stage.run(0.05);
    assert!(!stage.votes_in(9));
    assert_eq!(stage.actions().last(), Some(&Action::Stop(StopMode::Immediate)));
}

#[test]
fn another_clusters_data_has_no_vote() {
    let mut stage = Stage::standby();
    stage.service.identity = Some("theirs".into());
    (stage.service.sealed, stage.service.upstream) = (true, None);
    stage.run(0.1);
    assert!(!stage.votes_in(6) && stage.standing().log.is_none());
}

#[test]
fn a_log_is_no_longer_sealed_once_it_may_have_changed() {
    let cases: [Case; 2] = [
        ("it streams", |it| (it.service.upstream, it.service.sealed) = (Some("b".into()), false)),
        ("it is gone", |it| it.service = Report::new(Condition::Empty)),
    ];
    for (case, change) in cases {
        let mut stage = Stage::following();
        stage.lose_leader();
        assert!(stage.votes_in(6));
        stage.run(0.01);
        change(&mut stage);
        stage.holds_back = |effect| matches!(effect, Effect::Act(..));
        stage.run(0.1);
        assert!(!stage.standing().sealed, "{case}");
    }
}

#[test]
fn a_log_that_is_not_durable_is_no_longer_sealed_after_a_crash() {
    let mut stage = Stage::standby();
    stage.setup.abilities = Abilities::NONE;
    stage.run(0.1);
    assert!(stage.votes_in(6));
    stage.service.sealed = false;
    stage.log_ends_at(90);
    stage.run(0.1);
    assert_eq!(stage.standing().log, Some(log(90)));
}

#[test]
fn a_member_that_has_yet_to_compare_its_log_or_cannot_be_fenced_stays_out() {
    let mut stage = Stage::standby();
    stage.peers.clear();
    stage.cluster.set_floor("c", landmark(90));
    stage.holds_back = finds_entries;
    stage.run(0.1);
    assert_eq!(stage.standing().unfit, Some(Unfit::Checking));

    let mut stage = Stage::following();
    stage.give(Input::FencingUsable(false));
    assert_eq!(stage.standing().unfit, Some(Unfit::NoFencing));
}

#[test]
fn a_leader_confirms_only_entries_that_it_has() {
    let mut stage = Stage::leading();
    let mut holds = |landmark| stage.ask(Question::Holds(landmark));
    for position in [90, 100] {
        assert_eq!(holds(landmark(position)), Answer::Holds(Some(true)));
        assert_eq!(holds(Landmark::new(log(position), Some(Hex(0)))), Answer::Holds(Some(false)));
    }
    assert_eq!(holds(landmark(110)), Answer::Holds(Some(false)));
    assert_eq!(holds(log(110).into()), Answer::Holds(Some(false)));
}

/// A wrong "no" would have the standby barred, and its commits undone.
#[test]
fn it_denies_no_entry_on_an_old_look_or_as_a_standby() {
    let mut stage = Stage::leading();
    stage.holds_back = |effect| matches!(effect, Effect::Probe(_));
    stage.log_ends_at(110);
    assert!(matches!(stage.ask(Question::Holds(landmark(110))), Answer::Standing(_)));
    assert!(matches!(Stage::following().ask(Question::Holds(landmark(110))), Answer::Standing(_)));
}
