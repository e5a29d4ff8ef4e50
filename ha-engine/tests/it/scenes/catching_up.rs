//! With no leader, a standby takes the log that it lacks only from data that is proven and shared.

use super::*;

/// Whether it streams from `c`, which is ahead and may not be promoted.
fn catches_up(mut stage: Stage, spoil: fn(&mut Stage)) -> bool {
    stage.lose_leader();
    stage.peer_is_at("c", 110).failover_priority = 0;
    spoil(&mut stage);
    stage.run(1.5);
    stage.service.upstream.as_deref() == Some("c")
}

#[test]
fn it_streams_from_a_member_that_has_more_and_cannot_lead() {
    assert!(catches_up(Stage::following(), |_| {}));
    assert!(catches_up(Stage::following_without_timelines(), |_| {}));
}

#[test]
fn it_does_not_if_that_log_may_not_be_the_clusters() {
    let cases: [Case; 4] = [
        ("it may be taking writes", |it| it.peer("c").writable = true),
        ("it is other data", |it| it.peer("c").data_id = OTHER_DATA),
        ("it lacks this member's last entry", |it| it.peers_hold = Some(false)),
        ("it has yet to say", |it| {
            it.holds_back = asks_about_its_log;
        }),
    ];
    for (case, spoil) in cases {
        assert!(!catches_up(Stage::following(), spoil), "{case}");
    }
}

#[test]
fn without_timelines_it_takes_nothing_from_a_term_that_its_stamp_lacks() {
    assert!(!catches_up(Stage::following_without_timelines(), |it| {
        let fork = Fork { ended: Timeline(2), at: Position(105) };
        it.cluster.edit_claim(|claim| {
            claim.branches.push(parsed(json!({ "timeline": 3, "fork": fork })));
            claim.timeline = Timeline(3);
        });
        it.cluster.edit_member("c", |member| member.timeline = Timeline(3));
        it.peer("c").log = Some(LogEnd { timeline: Timeline(3), ..log(110) });
    }));
}
