//! Replies that come after the machine has moved on, and calls that have none yet.

use dcs_core::WriteError;
use dcs_core::machine::{Ending, Intent, LockState};

use super::script::*;

#[test]
fn the_reply_to_a_call_that_was_given_up_does_not_confirm_its_retry() {
    let mut s = Script::holder();
    let (first, _retry) = (s.next(), s.next());
    s.renewed(&first, 6);
    assert_eq!(s.term(), Some((5, ms(0))));
}

#[test]
fn a_renewal_that_is_confirmed_just_after_the_term_ended_does_not_revive_it() {
    let mut s = Script::holder();
    s.now = ms(7400);
    let renewal = s.next();
    s.now = ms(7600);
    s.renewed(&renewal, 6);
    assert_eq!((s.term(), s.ending()), (None, Some(Ending::Expired)));
}

#[test]
fn a_grant_starts_no_term_for_one_that_now_only_watches() {
    let mut s = Script::candidate();
    let acquire = s.first_write(|_| empty()).unwrap();
    s.machine.set_intent(Intent::Watch);
    s.grant(&acquire, 5, 5);
    assert_eq!(s.term(), None);
}

#[test]
fn it_may_hold_the_lock_from_when_an_acquire_is_sent_until_a_read_says_otherwise() {
    let mut s = Script::candidate();
    let acquire = s.first_write(|_| empty()).unwrap();
    assert!(s.machine.may_hold());
    s.fail(&acquire, WriteError::Unknown(unavailable()));
    assert!(s.machine.may_hold());
    s.sees(&held(other(), 5, 5));
    assert!(!s.machine.may_hold());
}

#[test]
fn one_failed_read_puts_the_last_good_one_in_doubt() {
    let mut s = Script::candidate();
    s.sees(&held(other(), 5, 5));
    let read = s.next();
    s.fail(&read, WriteError::Refused);
    assert_eq!(s.state(), LockState::Unknown);
}
