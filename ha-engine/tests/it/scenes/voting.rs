//! A vote says that the log will not grow under any earlier leader.

use super::*;

#[test]
fn a_voter_does_not_return_to_the_earlier_leader_until_its_lease_must_have_ended() {
    let mut stage = Stage::following();
    assert!(stage.votes_in(6));
    stage.run(1.9);
    assert!(!stage.streams());
    stage.run_until(0.7, Stage::streams);
}

#[test]
fn that_is_by_the_leaders_ttl_if_it_is_longer_than_the_members_own() {
    let mut stage = Stage::following();
    stage.lock.record.as_mut().unwrap().ttl = dcs_core::Ttl::from_secs(30).unwrap();
    stage.run(0.1);
    assert!(stage.votes_in(6));
    stage.run(5.0);
    assert!(!stage.streams());
}

#[test]
fn it_gives_no_vote_in_a_term_before_one_that_it_has_voted_in() {
    let mut stage = Stage::following();
    assert!(stage.votes_in(7));
    assert!(!stage.votes_in(6));
    assert!(stage.votes_in(7));
}

#[test]
fn it_gives_no_vote_in_its_leaders_term_or_an_earlier_one() {
    for token in [4, 5] {
        let mut stage = Stage::following();
        stage.peers.clear();
        stage.cluster.edit_member("b", |leader| leader.state = records::MemberState::Stopped);
        stage.run(0.1);
        assert!(!stage.votes_in(token) && stage.streams());
    }
}

#[test]
fn it_votes_for_the_holder_of_the_lock_in_a_store_that_numbers_its_terms_lower() {
    let mut stage = Stage::following();
    stage.lock = lock_of("c", Token(2));
    stage.run(0.1);
    assert!(stage.votes_in(2));
}

#[test]
fn a_member_that_has_won_the_lock_itself_gives_no_vote() {
    let mut stage = Stage::following();
    stage.lose_leader();
    stage.holds_back = writes_sync;
    stage.run_until(2.0, |it| it.has(writes_sync));
    assert!(!stage.votes_in(9));
    stage.release();
    stage.run_until(0.5, |it| it.activity() == Activity::Leading(Token(6)));
}

#[test]
fn nor_does_one_that_wins_it_while_it_is_detaching_to_vote() {
    let mut stage = Stage::following();
    stage.lose_leader();
    stage.holds_back = |effect| acquires(effect) || matches!(effect, Effect::Act(..));
    stage.run_until(2.0, |it| it.has(acquires));
    stage.give(Input::Asked(Id(0), Question::Vote { candidate: "c".into(), token: Token(6) }));
    stage.run(0.01);
    stage.release();
    stage.run(0.2);
    assert!(stage.has(|it| matches!(it, Effect::Answer(_, Answer::Standing(its)) if !its.sealed)));
}

#[test]
fn a_vote_still_bars_the_earlier_leader_after_the_member_has_followed_the_winner() {
    let mut stage = Stage::following();
    assert!(stage.votes_in(6));
    stage.lock = lock_of("c", Token(6));
    let leader = stage.cluster.member("b").unwrap().clone();
    stage.cluster.edit_member("c", |c| {
        (c.role, c.token, c.forks) = (leader.role, Some(Token(6)), leader.forks);
    });
    stage.run_until(0.1, Stage::streams);
    assert!(!stage.promises("b"));
}

#[test]
fn without_timelines_it_detaches_as_soon_as_its_leaders_term_is_over() {
    let cases: [Case; 2] = [
        ("released", |it| it.lock.record.as_mut().unwrap().released = true),
        ("taken again", |it| it.lock = lock_of("b", Token(6))),
    ];
    for (case, end_term) in cases {
        let mut stage = Stage::following_without_timelines();
        stage.peers.clear();
        stage.cluster.edit_member("b", |leader| leader.state = records::MemberState::Stopped);
        stage.run(0.1);
        assert!(stage.streams());
        end_term(&mut stage);
        stage.run(0.1);
        assert!(!stage.streams(), "{case}");
    }
}
