//! Which answers count as votes.

use super::*;

#[test]
fn a_log_that_may_still_grow_is_a_forecast_and_no_vote() {
    let mut poll = Poll::new();
    poll.answers("c", 100).sealed = false;
    poll.refuses("b", ONE_VOTE_SHORT);
    poll.final_votes = false;
    poll.admits("b", BY_BOTH_VOTERS);
}

/// `d` has more than `b`, and cannot be promoted. `c` may have had that too, before a restore.
fn with_an_outsider_at(position: u64) -> Poll {
    let mut poll = Poll::new();
    poll.answers("c", 100).caution = Some(Caution::AwaitAnswers);
    poll.answers("d", position).failover_priority = 0;
    poll
}

#[test]
fn the_vote_of_a_restarted_member_does_not_settle_it_while_a_standby_has_more() {
    let mut poll = with_an_outsider_at(110);
    poll.refuses("b", Reason::Contested("d".into()));
    poll.answers("c", 100);
    poll.admits("b", BY_BOTH_VOTERS);
}

#[test]
fn only_a_running_standby_that_is_ahead_contests_a_vote() {
    with_an_outsider_at(100).admits("b", BY_BOTH_VOTERS);
    let mut poll = with_an_outsider_at(110);
    poll.answers("d", 110).unfit = Some(Unfit::NotRunning);
    poll.admits("b", BY_BOTH_VOTERS);
}

#[test]
fn data_that_is_only_short_leads_once_the_others_prove_it_complete() {
    let mut poll = Poll::new();
    poll.answers("d", 100).data_id = OTHER_DATA;
    poll.cluster.list_in_failsafe("a b c d");
    poll.cluster.edit_claim(|claim| _ = claim.members.insert("d".into(), data_of("d")));
    poll.admits("d", BY_BOTH_VOTERS);
    poll.is_silent("c");
    poll.refuses("d", Reason::Unproven(Unproven::Unrecorded));
}

#[test]
fn a_floor_from_before_the_last_promotion_binds_up_to_the_fork() {
    let old = |position| ha_engine::LogEnd { timeline: Timeline(1), ..log(position) };
    let mut poll = Poll::new();
    poll.cluster.set_floor("c", old(70).into());
    poll.answers("c", 0).log = Some(old(50));
    poll.admits("b", BY_BOTH_VOTERS);
    poll.answers("c", 0).log = Some(old(49));
    poll.refuses("b", ONE_VOTE_SHORT);
}
