//! Elections in a store that has lost the `sync` record, or has an earlier one than members have seen.

use std::sync::Arc;

use ha_engine::records::MemberRole;

use super::*;

/// Has a member answer that it has seen later records, which list `a`, `b` and `c`.
fn remembers<'a>(poll: &'a mut Poll, name: &str) -> &'a mut Standing {
    let standing = poll.answers(name, 100);
    standing.serial = Some(later_serial());
    standing.remembered = Some(Arc::new(led_by("a", "b c", 1).last_claim()));
    standing
}

/// The store is from before `c` became a voter, and all three have come to it.
fn in_a_restored_store() -> Poll {
    let mut poll = Poll::new();
    poll.cluster.edit_sync(|sync| (sync.voters, sync.quorum) = (names("b"), 0));
    for name in ["a", "b", "c"] {
        remembers(&mut poll, name);
    }
    poll
}

#[test]
fn every_remembered_member_must_answer_and_have_an_entry() {
    let mut poll = in_a_restored_store();
    poll.admits("b", Grounds::EveryMember);
    poll.cluster.members.remove("c");
    poll.refuses("b", Reason::StoreBehind("c".into()));

    let mut poll = in_a_restored_store();
    poll.request = Some(failover_to("b"));
    poll.is_silent("c");
    poll.refuses("b", Reason::StoreBehind("c".into()));
}

#[test]
fn a_member_that_may_be_writing_has_not_come() {
    let mut poll = in_a_restored_store();
    remembers(&mut poll, "c").writable = true;
    poll.refuses("b", Reason::StoreBehind("c".into()));
}

#[test]
fn a_member_that_finds_the_later_records_in_its_own_store_uses_another() {
    let mut poll = in_a_restored_store();
    remembers(&mut poll, "c").remembered = None;
    poll.refuses("b", Reason::StoreBehind("c".into()));
    poll.answers("c", 100).serial = Some(poll.cluster.serial());
    poll.admits("b", Grounds::EveryMember);
}

#[test]
fn a_remembered_member_that_has_lost_its_data_may_have_held_a_commit_alone() {
    let mut poll = in_a_restored_store();
    poll.cluster.edit_member("c", |member| member.role = MemberRole::Uninitialized);
    poll.answers("c", 0).log = None;
    poll.refuses("b", Reason::TooFewVotes { votes: 2, needed: 3 });
}

#[test]
fn a_member_that_nobody_remembers_counts_if_it_answers_and_has_data() {
    let mut poll = in_a_restored_store();
    poll.cluster.edit_member("d", |_| {});
    poll.is_silent("d");
    poll.admits("b", Grounds::EveryMember);
    poll.answers("d", 0).log = None;
    poll.refuses("b", Reason::TooFewVotes { votes: 3, needed: 4 });
    poll.cluster.edit_member("d", |member| member.role = MemberRole::Uninitialized);
    poll.admits("b", Grounds::EveryMember);
}

#[test]
fn an_acceptance_that_only_memory_holds_stands_once_every_recorded_member_has_followed_it() {
    let mut poll = in_a_restored_store();
    for name in ["a", "b"] {
        remembers(&mut poll, name).serial.as_mut().unwrap().accepted_at = 1000;
    }
    poll.refuses("b", Reason::StoreBehind("c".into()));
    remembers(&mut poll, "c").serial.as_mut().unwrap().accepted_at = 1000;
    poll.admits("b", Grounds::EveryMember);
}
