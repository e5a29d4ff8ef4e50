//! A primary that this agent did not start leads only if its data is shown to be the cluster's.

use super::*;

/// A primary that is found running, with no guard and a free lock.
fn found(spoil: fn(&mut Stage)) -> Stage {
    let mut stage = Stage::primary();
    stage.lock = no_lock();
    spoil(&mut stage);
    stage.run(0.1);
    stage
}

const UNPROVEN: [Case; 7] = [
    ("it is below its floor", |it| it.cluster.set_floor("a", landmark(110))),
    ("a standby is ahead", |it| _ = it.peer_is_at("c", 110)),
    ("a standby has another entry", |it| it.peer_differs_at("c", 90)),
    ("it has another entry at a floor", |it| {
        it.cluster.set_floor("b", landmark(90));
        it.peers.clear();
        it.forked_at = 80;
    }),
    ("it is other data", |it| it.edit_stamp(|stamp| stamp["id"] = json!(OTHER_DATA))),
    ("it was promoted by hand", |it| it.promote(Timeline(3))),
    ("its timeline began elsewhere", |it| {
        it.service.history = [Fork { at: Position(40), ..FORK }].into();
    }),
];

#[test]
fn one_with_nothing_against_it_leads() {
    assert!(found(|_| {}).is_leading());
}

#[test]
fn one_that_is_not_proven_is_stopped_without_having_had_the_lock() {
    for (case, spoil) in UNPROVEN {
        let stage = found(spoil);
        let stop = stage.effects.iter().position(|it| matches!(it, Effect::Act(..)));
        assert_eq!(stage.actions().first(), Some(&Action::Stop(StopMode::Immediate)), "{case}");
        assert!(!stage.effects[..stop.unwrap()].iter().any(acquires), "{case}");
    }
}

#[test]
fn in_a_pause_it_keeps_running_and_is_not_offered_to_clients() {
    let stage = found(|it| {
        it.pause(true);
        it.peer_is_at("c", 110);
    });
    assert!(stage.is_writable() && !stage.status().offered && !stage.has(acquires));
}

#[test]
fn it_leaves_the_lock_alone_until_all_is_known() {
    let cases: [Case; 5] = [
        ("the standbys have yet to answer", |it| it.holds_back = asks),
        ("a floor has yet to be looked up", |it| {
            it.cluster.set_floor("b", landmark(90));
            it.holds_back = finds_entries;
        }),
        ("a standby's entry has yet to be looked up", |it| {
            it.peer_is_at("c", 90);
            it.holds_back = finds_entries;
        }),
        ("the store has lost records, and a member is missing", |it| {
            it.remember_later_records();
            it.peers.remove("c");
        }),
        ("a namesake has yet to answer", |it| {
            it.cluster.edit_member("a", |entry| entry.nonce = Some(nonce_of("z")));
            it.holds_back = |it| matches!(it, Effect::Ask { name, .. } if &**name == "a");
        }),
    ];
    for (case, spoil) in cases {
        assert!(!found(spoil).has(acquires), "{case}");
    }
}

#[test]
fn it_is_not_judged_by_records_from_before_it_was_found() {
    let mut stage = found(|it| {
        it.crash();
        it.pause(true);
    });
    (stage.service.condition, stage.holds_back) = (Condition::Primary, loads);
    stage.run(0.1);
    assert!(!stage.has(acquires));
}

#[test]
fn one_with_no_stamp_and_no_timelines_leads_only_under_its_own_claim() {
    for (claimant, leads) in [("a", true), ("b", false)] {
        let mut stage = Stage::primary();
        (stage.setup.abilities, stage.lock) = (Abilities::NONE, no_lock());
        (stage.service.timeline, stage.service.history) = (Timeline::NONE, [].into());
        stage.cluster.history = None;
        stage
            .cluster
            .edit_claim(|it| *it = records::Claim::new(claimant.into(), TERM, Timeline::NONE));
        stage.peers.clear();
        stage.run(0.1);
        assert_eq!(stage.is_writable(), leads);
    }
}

#[test]
fn accepted_data_is_promoted_on_a_new_timeline() {
    let mut stage = found(|it| it.request(acceptance_of("a")));
    stage.run(1.0);
    assert!(stage.is_leading());
    assert_eq!(stage.service.timeline, Timeline(3));
}

/// In a pause `b` was stopped, and this standby promoted by hand at position 100.
fn promoted_by_hand(spoil: fn(&mut Stage)) -> Stage {
    let mut stage = Stage::following();
    stage.pause(true);
    stage.run(0.1);
    stage.peer_is_at("b", 100);
    stage.lock = no_lock();
    stage.promote(Timeline(3));
    stage.log_ends_at(150);
    stage.cluster.set_floor("a", landmark(100));
    stage.cluster.set_floor("c", landmark(100));
    spoil(&mut stage);
    stage.run(2.0);
    stage
}

#[test]
fn a_promotion_by_hand_in_a_pause_stands_if_it_is_the_only_primary_and_loses_nothing() {
    assert!(promoted_by_hand(|_| {}).is_leading());
    let followed = promoted_by_hand(|it| {
        it.peer("c").log = Some(LogEnd { timeline: Timeline(3), position: Position(150) });
    });
    assert!(followed.is_leading());
}

#[test]
fn any_other_promotion_by_hand_does_not() {
    let cases: [Case; 13] = [
        ("the cluster is not paused", |it| it.pause(false)),
        ("the last primary is silent", |it| _ = it.peers.remove("b")),
        ("it is silent, and its claim has no address to know it by", |it| {
            it.peers.remove("b");
            it.cluster.edit_claim(|claim| claim.api_url = None);
        }),
        ("it skipped a timeline that was reserved since", |it| {
            it.service.timeline = Timeline(4);
            it.peer("b").log = None;
            it.cluster.edit_claim(|claim| {
                let fork = Fork { ended: Timeline(2), at: Position(100) };
                claim.branches.push(parsed(json!({ "timeline": 3, "fork": fork, "by": "b" })));
                claim.timeline = Timeline(3);
            });
        }),
        ("only its namesake answers", |it| it.peer("b").api_url = Some(url("elsewhere"))),
        ("another member may be writing", |it| it.peer("c").writable = true),
        ("a member has more of the old timeline", |it| _ = it.peer_is_at("c", 110)),
        ("both voters had more", |it| it.cluster.set_floor("c", landmark(110))),
        ("the last primary had more, and no voters", |it| {
            it.cluster.edit_sync(|sync| (sync.voters, sync.quorum) = (names(""), 0));
            it.cluster.set_floor("b", landmark(110));
        }),
        ("it had missed the last promotion", |it| it.service.history = [FORK].into()),
        ("its old timeline was not the cluster's", |it| {
            let last = it.service.history[1];
            it.service.history = [Fork { at: Position(40), ..FORK }, last].into();
        }),
        ("it had taken writes before", |it| {
            let bar = json!({ "reason": "writable", "timeline": 2, "precious": false });
            it.edit_stamp(|stamp| stamp["bar"] = bar);
        }),
        ("the store has lost records", Stage::remember_later_records),
    ];
    for (case, spoil) in cases {
        let stage = promoted_by_hand(spoil);
        assert!(!stage.is_writable() || !stage.has(acquires), "{case}");
    }
}

#[test]
fn what_it_wrote_as_the_only_primary_of_a_paused_cluster_is_not_undone_unasked() {
    let mut stage = promoted_by_hand(|it| {
        it.peer_is_at("c", 110);
        it.lock = lock_of("b", TERM);
        it.lock.record.as_mut().unwrap().released = true;
    });
    stage.lock = lock_of("b", TERM);
    stage.peer("b").leads = true;
    stage.pause(false);
    stage.run(1.0);
    assert!(matches!(stage.activity(), Activity::Blocked(Obstacle::Unproven(_))));
    assert!(!stage.has_done(|it| matches!(it, Action::Rewind { .. } | Action::Clone { .. })));
}
