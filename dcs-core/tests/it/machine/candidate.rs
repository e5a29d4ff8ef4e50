//! Waiting for a lock, and winning or losing it.

use std::time::Duration;

use dcs_core::machine::{Call, Intent, LockState, Reply};
use dcs_core::{Holder, LeaderKey, Mono, Nonce, Observation, Token, WriteError};

use super::script::*;

fn foreign(name: &str, ttl: Option<u64>, version: u64) -> Observation {
    let key = LeaderKey::Foreign { name: name.into(), ttl: ttl.map(Duration::from_secs) };
    with_key(&empty(), key, version)
}

fn held_by_other(script: &Script, expected: u64) -> bool {
    script.state() == LockState::Held { name: &other().name, token: Some(Token(expected)) }
}

#[test]
fn of_two_that_race_on_one_version_the_refused_one_follows() {
    let released = edited(held(other(), 3, 4), |record| record.released = true);
    let (mut winner, mut loser) = (Script::candidate(), Script::candidate());
    let [won, lost] =
        [&mut winner, &mut loser].map(|s| s.first_write(|_| released.clone()).unwrap());
    for request in [&won, &lost] {
        assert!(
            matches!(&request.call, Call::Acquire { expected, .. } if *expected == released.version)
        );
    }
    winner.grant(&won, 5, 5);
    loser.fail(&lost, WriteError::Refused);
    loser.sees(&held(other(), 5, 5));
    assert_eq!((winner.term(), loser.term()), (Some((5, ms(0))), None));
    assert!(held_by_other(&loser, 5) && !loser.machine.may_hold());
}

#[test]
fn a_slow_candidate_reads_again_and_finds_a_leader() {
    let mut s = Script::candidate();
    s.sees(&empty());
    s.now = ms(20_000);
    s.sees(&held(other(), 5, 5));
    assert!(held_by_other(&s, 5));
}

#[test]
fn a_grant_that_comes_too_late_starts_no_term() {
    let mut s = Script::candidate();
    let acquire = s.first_write(|_| empty()).unwrap();
    s.now = ms(11_000);
    s.grant(&acquire, 5, 5);
    assert_eq!(s.term(), None);
}

#[test]
fn a_grant_that_is_no_longer_wanted_is_released() {
    let mut s = Script::candidate();
    let acquire = s.first_write(|_| empty()).unwrap();
    s.machine.set_intent(Intent::Release);
    s.grant(&acquire, 5, 5);
    assert_eq!(s.term(), None);
    assert!(matches!(s.next().call, Call::Release { .. }));
}

#[test]
fn an_acquire_of_unknown_outcome_is_confirmed_by_a_write() {
    let mut s = Script::candidate();
    let acquire = s.first_write(|_| empty()).unwrap();
    s.fail(&acquire, WriteError::Unknown(unavailable()));
    assert!(s.machine.is_acquiring());
    let renewal = s.first_write(|_| held(me(), 5, 5)).unwrap();
    assert_eq!(s.term(), None);
    s.renewed(&renewal, 6);
    assert_eq!(s.term(), Some((5, ms(0))));
}

/// The acquire expects an empty lock, which is true again after the other's was deleted.
#[test]
fn an_acquire_that_lands_on_a_deleted_lock_waits_out_its_holder() {
    for intent in [Intent::Campaign, Intent::Release] {
        let mut s = Script::candidate();
        s.first_write(|_| empty()).unwrap();
        s.sees(&held(other(), 5, 5));
        s.woken(ms(2000), &held(me(), 7, 7));
        s.machine.set_intent(intent);
        assert_eq!(s.state(), LockState::Draining);
        assert_eq!(s.writes_at(&held(me(), 7, 7)), Some(ms(11_600)));
    }
}

#[test]
fn a_renewed_lock_is_never_taken() {
    let renewing = |now: Mono| held(other(), 5, 5 + now.as_nanos() / 2_500_000_000);
    assert_eq!(Script::candidate().first_write(renewing), None);
}

#[test]
fn an_unchanged_record_is_taken_after_its_ttl_though_its_key_lives_on() {
    let mut s = Script::candidate();
    let read = s.next();
    s.now = ms(1000);
    s.reply(&read, Reply::Observed(Ok(held(other(), 5, 5))));
    assert_eq!(s.writes_at(&held(other(), 5, 5)), Some(ms(11_000)), "timed from the reply");
}

#[test]
fn the_holders_ttl_decides_and_not_the_candidates() {
    for seconds in [2, 30] {
        let seen = edited(held(other(), 5, 5), |record| record.ttl = ttl(seconds));
        assert_eq!(Script::candidate().writes_at(&seen), Some(ms(seconds * 1000)));
    }
}

#[test]
fn a_namesake_with_another_nonce_is_waited_out() {
    let namesake = held(Holder::new(me().name, Nonce(9)), 5, 5);
    assert_eq!(Script::candidate().writes_at(&namesake), Some(ms(10_000)));
}

#[test]
fn a_key_that_goes_early_frees_nothing() {
    let (mut s, seen) = (Script::candidate(), held(other(), 5, 5));
    let keyless = with_key(&seen, LeaderKey::Absent, 6);
    s.sees(&seen);
    s.woken(ms(1000), &keyless);
    assert_eq!(s.writes_at(&keyless), Some(ms(10_000)));
}

#[test]
fn a_deleted_lock_is_waited_out_from_its_deletion() {
    let mut s = Script::candidate();
    s.sees(&held(other(), 5, 5));
    s.woken(ms(3000), &empty());
    assert_eq!(s.state(), LockState::Draining);
    assert_eq!(s.writes_at(&empty()), Some(ms(13_000)));
}

#[test]
fn a_released_lock_is_taken_at_once_and_keeps_unknown_fields() {
    let mut s = Script::candidate();
    s.sees(&held(other(), 5, 5));
    let released = edited(held(other(), 5, 6), |record| {
        record.released = true;
        record.extra.insert("newer".into(), 1.into());
    });
    s.woken(ms(100), &released);
    let acquire = s.next();
    assert_eq!(s.now, ms(100));
    assert_eq!(written(&acquire).extra["newer"], 1);
}

/// A kept-alive lock whose countdown last restarted at `restart(now)` milliseconds.
fn counting_down(restart: fn(u64) -> u64) -> impl Fn(Mono) -> Observation {
    move |now| {
        let now = now.as_nanos() / 1_000_000;
        with_key(&held(other(), 5, 5), idle((now - restart(now)) / 1000), 5)
    }
}

#[test]
fn a_kept_alive_lock_is_never_taken() {
    assert_eq!(Script::candidate().first_write(counting_down(|now| now - now % 2500)), None);
}

#[test]
fn a_silent_kept_alive_lock_is_taken_just_after_its_ttl() {
    let mut s = Script::candidate();
    s.now = ms(330);
    s.first_write(counting_down(|_| 0)).unwrap();
    assert!((ms(10_000)..=ms(10_080)).contains(&s.now), "{:?}", s.now);
}

#[test]
fn a_countdown_that_the_store_restarts_does_not_delay_a_takeover() {
    let mut s = Script::candidate();
    s.first_write(counting_down(|now| now - now % 6000)).unwrap();
    assert!((ms(10_000)..=ms(10_080)).contains(&s.now), "{:?}", s.now);
}

#[test]
fn a_revoked_kept_alive_key_is_waited_out_in_full() {
    let (mut s, seen) = (Script::candidate(), held(other(), 5, 5));
    let keyless = with_key(&seen, LeaderKey::Absent, 6);
    s.sees(&with_key(&seen, idle(2), 5));
    s.woken(ms(1000), &keyless);
    assert_eq!(s.writes_at(&keyless), Some(ms(11_000)));
}

#[test]
fn a_foreign_key_is_held_until_it_goes() {
    let mut s = Script::candidate();
    assert_eq!(s.writes_at(&foreign("me", None, 5)), None);
    let gone_at = s.now;
    s.woken(gone_at, &empty());
    assert_eq!(s.writes_at(&empty()), Some(gone_at));
}

#[test]
fn a_foreign_key_with_a_ttl_is_timed_from_its_last_change() {
    let mut s = Script::candidate();
    s.sees(&foreign("patroni", Some(30), 5));
    s.woken(ms(4000), &foreign("patroni", Some(30), 6));
    assert_eq!(s.writes_at(&foreign("patroni", Some(30), 6)), Some(ms(34_000)));
}

#[test]
fn only_a_foreign_key_with_our_name_is_adopted() {
    for (name, taken_at) in [("me", Some(ms(0))), ("other", None)] {
        let mut s = Script::candidate();
        s.machine.adopt_foreign_key(true);
        assert_eq!(s.writes_at(&foreign(name, None, 5)), taken_at);
    }
}

#[test]
fn a_wake_up_during_a_read_is_not_lost() {
    let mut s = Script::candidate();
    let read = s.next();
    s.machine.wake();
    s.reply(&read, Reply::Observed(Ok(held(other(), 5, 5))));
    assert_eq!((s.next().call, s.now), (Call::Observe, ms(0)));
}

#[test]
fn a_silent_watch_is_noticed_and_a_lively_one_is_kept() {
    for lively in [false, true] {
        let mut s = Script::candidate();
        let first = s.machine.watch_epoch();
        for version in 5..8 {
            if lively {
                s.machine.wake();
            }
            s.sees(&held(other(), 5, version));
        }
        assert_eq!(s.machine.watch_epoch() == first, lively);
    }
}

#[test]
fn nothing_is_taken_while_the_store_cannot_be_read() {
    let mut s = Script::candidate();
    s.sees(&held(other(), 5, 5));
    while s.now < ms(30_000) {
        let request = s.next();
        assert_eq!(request.call, Call::Observe);
        s.fail(&request, WriteError::Refused);
    }
    assert_eq!(s.state(), LockState::Unknown);
}
