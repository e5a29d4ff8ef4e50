//! What an operator is told that a failover may lose. It is exact only if that is proven.

use ha_engine::eligibility::{Loss, loss};
use ha_engine::{Fork, LogEnd, Position};

use super::*;

fn loss_of_b(poll: &Poll) -> Loss {
    loss(&poll.cluster, &poll.answers, &"b".into(), &Verdict::Ineligible(ONE_VOTE_SHORT))
}

/// `b` is 30 bytes behind `a`, which has stopped.
fn behind() -> Poll {
    let mut poll = Poll::new();
    poll.answers("a", 120);
    poll.answers("b", 90);
    poll
}

#[test]
fn the_loss_is_exact_only_on_the_last_primarys_final_word() {
    let mut poll = behind();
    assert_eq!(loss_of_b(&poll), Loss::Exactly(30));
    poll.answers("a", 120).sealed = false;
    assert_eq!(loss_of_b(&poll), Loss::AtLeast(30));
    poll.answers.get_mut("a").unwrap().as_mut().unwrap().leads = true;
    assert_eq!(loss_of_b(&poll), Loss::Exactly(30));
    poll.answers("a", 0).log = Some(FORK.end());
    assert_eq!(loss_of_b(&poll), Loss::AtLeast(10));
    poll.is_silent("a");
    assert_eq!(loss_of_b(&poll), Loss::AtLeast(10));
}

#[test]
fn the_loss_is_not_exact_if_a_member_has_seen_later_records() {
    let mut poll = behind();
    poll.answers("c", 100).serial = Some(poll.cluster.serial());
    assert_eq!(loss_of_b(&poll), Loss::Exactly(30));
    poll.answers("c", 100).serial = Some(later_serial());
    assert_eq!(loss_of_b(&poll), Loss::AtLeast(30));
}

#[test]
fn the_loss_of_a_member_that_was_promoted_by_hand_counts_from_its_fork() {
    let mut poll = behind();
    let promoted = poll.answers("b", 0);
    promoted.log = Some(LogEnd { timeline: Timeline(3), position: Position(500) });
    promoted.fork = Some(Fork { ended: Timeline(2), at: Position(80) });
    assert_eq!(loss_of_b(&poll), Loss::AtLeast(40));
}

#[test]
fn the_loss_of_a_member_that_missed_two_promotions_counts_from_the_first() {
    let mut poll = behind();
    poll.cluster.history = None;
    poll.cluster.edit_claim(|claim| {
        let fork = Fork { ended: Timeline(2), at: Position(80) };
        claim.branches.push(parsed(serde_json::json!({ "timeline": 3, "fork": fork })));
        claim.timeline = Timeline(3);
    });
    poll.answers("b", 0).log = Some(LogEnd { timeline: Timeline(1), position: Position(70) });
    assert_eq!(loss_of_b(&poll), Loss::AtLeast(50));
}

#[test]
fn a_member_that_is_proven_complete_loses_nothing() {
    let (poll, verdict) = (behind(), Verdict::Eligible(BY_BOTH_VOTERS));
    assert_eq!(loss(&poll.cluster, &poll.answers, &"b".into(), &verdict), Loss::Exactly(0));
}
