//! When a standby promises not to race, and how long that binds it.

use dcs_core::{LeaderKey, Observation};

use super::*;

#[test]
fn a_promise_is_told_to_others_and_keeps_it_from_a_free_lock_for_a_ttl() {
    let mut stage = Stage::following();
    stage.lose_leader();
    stage.run(0.7);
    assert!(stage.promises("b"));
    assert!(stage.standing().promised);
    stage.run(0.95);
    assert!(!stage.has(acquires));
    stage.run_until(0.2, |it| it.has(acquires));
}

#[test]
fn a_restarted_agent_assumes_that_it_has_just_made_one() {
    let mut stage = Stage::standby();
    stage.lose_leader();
    stage.lock = no_lock();
    stage.run(0.99);
    assert!(!stage.has(acquires));
    stage.run_until(0.1, |it| it.has(acquires));
}

#[test]
fn under_patroni_it_assumes_so_for_twenty_seconds_if_the_mode_is_on() {
    for (failsafe_mode, races) in [(true, false), (false, true)] {
        let mut stage = Stage::standby();
        stage.cluster.edit_settings(|settings| settings.failsafe_mode = failsafe_mode);
        let key = LeaderKey::Foreign { name: "b".into(), ttl: None };
        stage.lock = Observation::new(Some(new_version()), None, key);
        stage.run(0.1);
        stage.lose_leader();
        stage.lock = no_lock();
        stage.run(1.8);
        assert_eq!(stage.has(acquires), races);
    }
}

#[test]
fn the_lease_record_that_patroni_leaves_standing_says_nothing_of_patronis_primary() {
    for released in [false, true] {
        let mut stage = Stage::standby();
        stage.lose_leader();
        stage.peer("b");
        stage.lock.record.as_mut().unwrap().released = released;
        stage.lock.key = LeaderKey::Foreign { name: "c".into(), ttl: None };
        stage.peers.remove("c");
        stage.run(0.1);
        stage.lock.key = LeaderKey::Absent;
        assert!(!stage.comes_to(1.8, |it| it.has(acquires)));
    }
}

#[test]
fn patronis_own_word_that_its_primary_has_stopped_ends_the_wait() {
    let mut stage = Stage::standby();
    stage.lock = Observation::new(
        Some(new_version()),
        None,
        LeaderKey::Foreign { name: "b".into(), ttl: None },
    );
    stage.run(0.1);
    stage.lose_leader();
    stage.peer("b").api_url = Some(url("patroni"));
    stage.lock = no_lock();
    stage.run_until(0.2, Stage::is_writable);
}

#[test]
fn it_assumes_so_with_the_mode_off_while_our_leaders_record_still_lists_it() {
    let mut stage = Stage::standby();
    stage.cluster.edit_settings(|settings| settings.failsafe_mode = false);
    stage.lose_leader();
    stage.lock = no_lock();
    stage.run(0.99);
    assert!(!stage.has(acquires));
}

#[test]
fn the_release_of_a_later_primary_does_not_void_a_promise_to_an_earlier_one() {
    let mut stage = Stage::following();
    assert!(stage.promises("b"));
    stage.cluster.edit_claim(|claim| (claim.member, claim.token) = ("c".into(), Token(6)));
    stage.lock = lock_of("c", Token(6));
    stage.lock.record.as_mut().unwrap().released = true;
    stage.lose_leader();
    stage.run(0.9);
    assert!(!stage.has(acquires));
    stage.run_until(0.5, |it| it.has(acquires));
}

#[test]
fn a_member_that_may_lead_or_knows_of_a_later_term_makes_none() {
    let cases: [Case; 5] = [
        ("its acquire is on its way", |it| {
            it.lose_leader();
            it.holds_back = acquires;
            it.run_until(2.0, |it| it.has(acquires));
        }),
        ("it has voted since", |it| assert!(it.votes_in(6))),
        ("another has been promoted since", |it| {
            it.cluster.edit_claim(|claim| (claim.member, claim.token) = ("c".into(), Token(6)));
        }),
        ("it remembers another leader than the store does", |it| {
            let older = it.cluster.clone();
            it.cluster.edit_claim(|claim| claim.member = "c".into());
            it.cluster.edit_sync(|sync| sync.serial += 1);
            it.run(0.01);
            it.cluster = older;
        }),
        ("its service is a primary of other data", |it| {
            (it.service.condition, it.service.identity) = (Condition::Primary, Some("x".into()));
        }),
    ];
    for (case, spoil) in cases {
        let mut stage = Stage::following();
        spoil(&mut stage);
        stage.run(0.01);
        assert!(!stage.promises("b"), "{case}");
    }
}
