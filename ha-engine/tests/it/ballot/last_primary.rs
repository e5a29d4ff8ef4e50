//! How far the last primary's word on its own log goes.

use super::*;

/// `a` is back, and says that its disk may have been put back meanwhile.
fn with_the_primary_back(caution: Caution) -> Poll {
    let mut poll = Poll::new();
    poll.answers("a", 100).caution = Some(caution);
    poll
}

#[test]
fn a_last_primary_that_names_no_log_vouches_for_nobody() {
    let mut poll = Poll::new();
    poll.is_silent("c");
    let stopped = poll.answers("a", 0);
    (stopped.log, stopped.data_id) = (None, None);
    poll.refuses("b", ONE_VOTE_SHORT);
}

#[test]
fn without_timelines_a_log_that_is_shorter_than_was_published_is_not_the_whole() {
    let mut poll = Poll::new();
    poll.cluster.history = None;
    poll.cluster.edit_sync(|sync| (sync.leader, sync.claim) = (None, None));
    poll.cluster.edit_settings(|settings| {
        (settings.synchronous_mode, settings.maximum_lag_on_failover) = (SyncMode::Off, 5);
    });
    poll.is_silent("b");
    poll.is_silent("c");
    let untimed = |position| Some(ha_engine::LogEnd { timeline: Timeline::NONE, ..log(position) });
    poll.answers("a", 0).log = untimed(90);
    poll.refuses("a", Reason::Lagging { lag: 10, limit: 5 });
    poll.answers("a", 0).log = untimed(100);
    poll.admits("a", Grounds::WholeLog);
}

#[test]
fn the_whole_log_does_not_admit_a_member_that_commits_could_not_wait_for() {
    let mut poll = Poll::new();
    poll.cluster.edit_settings(|settings| settings.synchronous_mode = SyncMode::On);
    poll.answers("a", 100);
    poll.answers("d", 100);
    poll.admits("d", Grounds::WholeLog);
    poll.answers("d", 100).sync_priority = 0;
    poll.refuses("d", Reason::NotInSyncSet { leader: "a".into() });
    poll.answers("b", 100).sync_priority = 0;
    poll.admits("b", Grounds::WholeLog);
}

#[test]
fn a_primary_that_may_have_been_restored_waits_for_answers_that_are_on_their_way() {
    let mut poll = with_the_primary_back(Caution::AwaitAnswers);
    poll.pending = Some("c");
    poll.awaits("c", "a");
    poll.answers("a", 100);
    poll.admits("a", Grounds::WholeLog);
}

#[test]
fn a_primary_that_has_just_started_waits_for_enough_voters_to_start_too() {
    let mut poll = with_the_primary_back(Caution::AwaitVoters);
    poll.admits("a", Grounds::WholeLog);
    poll.is_silent("c");
    poll.awaits("c", "a");
    poll.cluster.edit_sync(|sync| sync.quorum = 0);
    poll.admits("a", Grounds::WholeLog);
    poll.is_silent("b");
    poll.awaits("b", "a");
}

#[test]
fn a_voter_has_started_once_it_knows_its_end_or_that_its_data_is_barred() {
    let mut poll = with_the_primary_back(Caution::AwaitVoters);
    poll.answers("c", 100).sealed = false;
    poll.awaits("c", "a");
    poll.final_votes = false;
    poll.admits("a", Grounds::WholeLog);
    poll.answers("c", 100).log = None;
    poll.awaits("c", "a");
    poll.answers.get_mut("c").unwrap().as_mut().unwrap().unproven = Some(Unproven::Forked);
    poll.admits("a", Grounds::WholeLog);
}
