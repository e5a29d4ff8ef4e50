//! Keeping a term, and knowing when it is over.

use dcs_core::machine::{Call, Ending, Intent, LockState, Reply};
use dcs_core::{LeaderKey, Renewal, Token, WriteError};

use super::script::*;

#[test]
fn the_deadline_counts_from_when_the_renewal_was_sent() {
    let mut s = Script::holder();
    let renewal = s.next();
    s.now = ms(4000);
    s.renewed(&renewal, 6);
    assert_eq!(s.term(), Some((5, ms(2500))));
}

#[test]
fn the_term_ends_by_the_clock_though_no_call_returns() {
    let mut s = Script::holder();
    s.next();
    assert!(s.machine.tenure(ms(7499)).is_some());
    assert!(s.machine.tenure(ms(7500)).is_none());
    s.machine.poll(ms(7500));
    assert_eq!(s.ending(), Some(Ending::Expired));
}

#[test]
fn a_reply_after_a_pause_does_not_revive_the_term() {
    let mut s = Script::holder();
    let renewal = s.next();
    s.now = ms(60_000);
    s.renewed(&renewal, 6);
    assert_eq!((s.term(), s.state()), (None, LockState::Unknown));
}

#[test]
fn three_hung_renewals_still_leave_time_for_a_fourth() {
    let mut s = Script::holder();
    let hung = [s.next(), s.next(), s.next()];
    assert_eq!(hung.map(|request| request.give_up_at), [4100, 5700, 7305].map(ms));
    let fourth = s.next();
    s.renewed(&fourth, 6);
    assert_eq!(s.term(), Some((5, s.now)));
}

#[test]
fn an_unknown_outcome_neither_ends_nor_extends_the_term() {
    let mut s = Script::holder();
    let renewal = s.next();
    s.fail(&renewal, WriteError::Unknown(unavailable()));
    assert_eq!(s.term(), Some((5, ms(0))));
    assert_eq!(s.machine.error(), Some(&unavailable()));
}

#[test]
fn an_outage_that_ends_just_in_time_costs_nothing() {
    for ends_at in (2600..=7400).step_by(100).map(ms) {
        let mut s = Script::holder();
        let mut request = s.next();
        while s.now < ends_at {
            s.fail(&request, WriteError::Unknown(unavailable()));
            request = s.next();
        }
        s.renewed(&request, 6);
        assert_eq!(s.term(), Some((5, s.now)), "an outage until {ends_at:?}");
    }
}

#[test]
fn a_store_that_fails_at_once_is_not_hammered() {
    let (mut s, mut calls) = (Script::holder(), 0);
    while s.now < ms(60_000) {
        let request = s.next();
        s.fail(&request, WriteError::Unknown(unavailable()));
        calls += 1;
    }
    assert!(calls < 100, "{calls} calls in a minute");
}

#[test]
fn a_store_that_never_writes_a_renewal_is_not_hammered() {
    let mut s = Script::candidate();
    for _ in 0..20 {
        let renewal = s.first_write(|_| held(me(), 5, 5)).unwrap();
        s.renewed(&renewal, 5);
    }
    assert!(s.term().is_none() && s.now > ms(5000));
}

/// A backend may settle a conflict by finding its own record in the store. Were the retry equal to
/// the first attempt, it would be confirmed by a write that rivals began to time earlier.
#[test]
fn a_retry_differs_from_the_write_that_it_repeats() {
    let mut s = Script::holder();
    let (first, retry) = (s.next(), s.next());
    assert_ne!(written(&first), written(&retry));
}

#[test]
fn its_own_late_write_is_recognised_and_written_over() {
    let mut s = Script::holder();
    s.next();
    s.refused_then_sees(&held(me(), 5, 6));
    assert_eq!(s.term(), Some((5, ms(0))), "a read extends nothing");
    let renewal = s.next();
    assert!(matches!(renewal.call, Call::Renew { renewal: Renewal::MustWrite, .. }));
    s.renewed(&renewal, 7);
    assert_eq!(s.term(), Some((5, ms(4100))));
}

#[test]
fn a_renewal_after_a_successor_won_is_refused_and_ends_the_term() {
    let mut s = Script::holder();
    s.refused_then_sees(&held(other(), 9, 9));
    assert_eq!(s.term(), None);
    assert_eq!(s.ending(), Some(Ending::Superseded { by: "other".into() }));
}

#[test]
fn a_foreign_key_ends_the_term() {
    let mut s = Script::holder();
    let key = LeaderKey::Foreign { name: "patroni".into(), ttl: None };
    s.refused_then_sees(&with_key(&held(me(), 5, 5), key, 6));
    assert_eq!(s.ending(), Some(Ending::Superseded { by: "patroni".into() }));
}

#[test]
fn a_stale_read_of_an_earlier_term_is_discarded() {
    let mut s = Script::holder();
    s.refused_then_sees(&held(other(), 3, 3));
    assert_eq!(s.term(), Some((5, ms(0))));
}

#[test]
fn a_stale_read_that_names_it_gives_no_term() {
    let mut s = Script::candidate();
    s.sees(&held(me(), 5, 5));
    assert_eq!((s.term(), s.state()), (None, LockState::Resumable));
    s.refused_then_sees(&held(other(), 9, 9));
    assert_eq!(s.term(), None);
}

#[test]
fn a_key_that_the_store_dropped_is_restored_in_the_same_term() {
    let mut s = Script::holder();
    s.refused_then_sees(&with_key(&held(me(), 5, 5), LeaderKey::Absent, 6));
    let restore = s.next();
    assert_eq!(written(&restore).token, Some(Token(5)));
    s.grant(&restore, 5, 7);
    assert_eq!((s.term(), s.ending()), (Some((5, ms(2500))), None));
}

#[test]
fn a_deleted_lock_is_taken_again_with_a_new_token() {
    let mut s = Script::holder();
    s.refused_then_sees(&empty());
    let acquire = s.next();
    assert_eq!((s.now, written(&acquire).token), (ms(2500), None));
}

#[test]
fn an_ended_term_is_never_resumed() {
    let mut s = Script::holder();
    s.now = ms(8000);
    let acquire = s.first_write(|_| held(me(), 5, 5)).unwrap();
    assert_eq!(written(&acquire).token, None);
}

#[test]
fn a_restarted_process_with_the_same_nonce_resumes_its_term() {
    let mut s = Script::candidate();
    let renewal = s.first_write(|_| held(me(), 5, 8)).unwrap();
    assert!(matches!(renewal.call, Call::Renew { renewal: Renewal::MustWrite, .. }));
    s.renewed(&renewal, 9);
    assert_eq!(s.term(), Some((5, ms(0))));
}

#[test]
fn an_idle_holder_only_keeps_alive() {
    let mut s = Script::holder();
    for round in 1..20 {
        let renewal = s.next();
        assert!(matches!(renewal.call, Call::Renew { renewal: Renewal::MayBeSilent, .. }));
        s.renewed(&renewal, 5);
        assert_eq!(s.term(), Some((5, ms(2500 * round))));
    }
}

#[test]
fn a_keep_alive_that_may_come_late_must_write() {
    let mut s = Script::holder();
    s.next();
    assert!(matches!(s.next().call, Call::Renew { renewal: Renewal::MustWrite, .. }));
}

#[test]
fn the_term_ends_before_the_release_is_sent() {
    let mut s = Script::holder();
    s.machine.set_intent(Intent::Release);
    assert_eq!((s.term(), s.ending()), (None, Some(Ending::Released)));
    let release = s.next();
    assert!(written(&release).released && s.machine.may_hold());
    s.reply(&release, Reply::Released(Ok(())));
    assert!(!s.machine.may_hold());
}

#[test]
fn an_expired_term_is_not_released_until_the_caller_says_so() {
    let mut s = Script::holder();
    s.machine.set_intent(Intent::Watch);
    assert_eq!(s.writes_at(&held(me(), 5, 5)), None);
    assert_eq!(s.ending(), Some(Ending::Expired));
}

#[test]
fn a_higher_ttl_counts_only_once_it_is_stored() {
    let mut s = Script::holder();
    s.machine.set_ttl(ttl(30));
    let write = s.next();
    assert_eq!((written(&write).ttl, s.tenure().unwrap().lease.ttl), (ttl(30), ttl(10)));
    s.grant(&write, 5, 6);
    assert_eq!(s.tenure().unwrap().lease.ttl, ttl(30));
}

/// Takes a holder to where it has sent, but not heard back from, the write that lowers its `ttl`.
fn lowering() -> Script {
    let mut s = Script::holder();
    s.machine.set_ttl(ttl(4));
    let renewal = s.next();
    assert_eq!(written(&renewal).ttl, ttl(10));
    s.renewed(&renewal, 5);
    let lower = s.next();
    assert_eq!(written(&lower).ttl, ttl(4));
    s.fail(&lower, WriteError::Unknown(unavailable()));
    s
}

#[test]
fn a_lower_ttl_counts_before_it_is_stored() {
    assert_eq!(lowering().tenure().unwrap().lease.ttl, ttl(4));
}

#[test]
fn a_lower_ttl_that_may_yet_land_is_written_over() {
    let mut s = lowering();
    s.machine.set_ttl(ttl(10));
    assert!(matches!(s.next().call, Call::Renew { renewal: Renewal::MustWrite, .. }));
}
