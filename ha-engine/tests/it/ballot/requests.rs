//! What an operator's request waives, and for whom.

use super::*;

#[test]
fn accepting_one_members_data_waives_nothing_for_another() {
    let mut poll = Poll::new();
    poll.request = Some(acceptance_of("c"));
    poll.is_silent("c");
    poll.refuses("b", Reason::OtherAccepted("c".into()));
}

#[test]
fn in_a_pause_only_the_member_that_is_named_is_promoted() {
    let mut poll = Poll::new();
    poll.cluster.edit_settings(|settings| settings.pause = true);
    poll.request = Some(failover_to("c"));
    poll.refuses("b", Reason::Paused);
    poll.admits("c", BY_BOTH_VOTERS);
}

#[test]
fn a_failover_accepts_data_that_is_short_but_none_that_is_foreign() {
    let mut poll = Poll::new();
    poll.request = Some(failover_to("b"));
    poll.answers("b", 90).data_id = OTHER_DATA;
    poll.admits("b", Grounds::Forced(Box::new(Reason::Unproven(Unproven::Unrecorded))));
    poll.answers("b", 90).unproven = Some(Unproven::Forked);
    poll.refuses("b", Reason::Unproven(Unproven::Forked));
}

#[test]
fn the_candidate_of_a_switchover_does_not_go_before_a_member_with_more() {
    let mut poll = Poll::new();
    poll.cluster.edit_settings(|settings| settings.synchronous_mode = SyncMode::Off);
    poll.request = Some(parsed(serde_json::json!({ "leader": "a", "member": "b" })));
    poll.answers("b", 90);
    poll.refuses("b", Reason::Behind { member: "c".into(), log: log(100) });
}
