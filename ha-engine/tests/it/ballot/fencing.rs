//! Whether the last primary may still be running on promises.

use super::*;

/// Answers as an agent that has the member's name and neither its address nor its data.
fn impersonate(poll: &mut Poll, name: &str) {
    let namesake = poll.answers(name, 100);
    (namesake.api_url, namesake.data_id) = (Some(url("elsewhere")), None);
}

#[test]
fn a_promise_in_force_bars_everyone_until_the_primary_releases() {
    let mut poll = Poll::new();
    poll.answers("c", 100).promised = true;
    poll.refuses("b", Reason::PrimaryAlive("c".into()));
    poll.released = true;
    poll.admits("b", BY_BOTH_VOTERS);
}

#[test]
fn a_member_that_may_have_promised_races_only_once_the_primary_has_stopped() {
    let mut poll = Poll::new();
    poll.answers("b", 100).unfit = Some(Unfit::HoldingOff);
    poll.refuses("b", Reason::Unfit(Unfit::HoldingOff));
    poll.released = true;
    poll.admits("b", BY_BOTH_VOTERS);
}

#[test]
fn a_namesake_of_a_listed_member_needs_the_word_of_one_that_was_really_asked() {
    let mut poll = Poll::new();
    impersonate(&mut poll, "b");
    poll.admits("b", BY_BOTH_VOTERS);
    poll.answers("c", 100).unfit = Some(Unfit::HoldingOff);
    poll.refuses("b", Reason::NotInFailsafe);
    impersonate(&mut poll, "c");
    poll.refuses("b", Reason::NotInFailsafe);
}

#[test]
fn a_member_is_known_by_its_address_or_else_by_its_data() {
    let mut poll = Poll::new();
    impersonate(&mut poll, "c");
    poll.answers("b", 100).data_id = None;
    poll.admits("b", BY_BOTH_VOTERS);
    poll.answers("b", 100).api_url = Some(url("elsewhere"));
    poll.admits("b", BY_BOTH_VOTERS);
    poll.answers.get_mut("b").unwrap().as_mut().unwrap().data_id = OTHER_DATA;
    poll.refuses("b", Reason::NotInFailsafe);
}

#[test]
fn having_no_data_id_does_not_make_a_namesake_the_member_that_had_none() {
    let mut poll = Poll::new();
    poll.cluster.edit_claim(|claim| claim.members.values_mut().for_each(|id| *id = None));
    impersonate(&mut poll, "b");
    impersonate(&mut poll, "c");
    poll.refuses("b", Reason::NotInFailsafe);
}

#[test]
fn a_copy_of_the_primary_was_asked_for_no_promise() {
    let mut poll = Poll::new();
    poll.is_silent("b");
    poll.is_silent("c");
    poll.answers("a", 100).api_url = Some(url("elsewhere"));
    poll.refuses("a", Reason::NotInFailsafe);
}

#[test]
fn a_deleted_failsafe_record_may_have_listed_anyone() {
    let mut poll = Poll::new();
    poll.cluster.failsafe = None;
    poll.refuses("b", Reason::NotInFailsafe);
    poll.cluster.edit_settings(|settings| settings.failsafe_mode = false);
    poll.admits("b", BY_BOTH_VOTERS);
}

#[test]
fn the_failsafe_record_binds_until_our_leader_has_emptied_it() {
    let mut poll = Poll::new();
    poll.cluster.list_in_failsafe("a c");
    poll.cluster.edit_settings(|settings| settings.failsafe_mode = false);
    poll.refuses("b", Reason::NotInFailsafe);
    poll.cluster.list_in_failsafe("");
    poll.admits("b", BY_BOTH_VOTERS);
}

#[test]
fn the_failsafe_record_of_another_program_binds_while_the_mode_is_on() {
    let mut poll = Poll::new();
    poll.cluster.list_in_failsafe("a c");
    poll.cluster.edit_sync(|sync| sync.claim = None);
    poll.refuses("b", Reason::NotInFailsafe);
    poll.cluster.edit_settings(|settings| settings.failsafe_mode = false);
    poll.admits("b", BY_BOTH_VOTERS);
}
