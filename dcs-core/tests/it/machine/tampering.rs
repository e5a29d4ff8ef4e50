//! A lock that someone has deleted, restored or written over.

use std::time::Duration;

use dcs_core::machine::{Ending, LockState};
use dcs_core::{LeaderKey, Observation};

use super::script::*;

fn key_of(name: &str) -> LeaderKey {
    LeaderKey::Foreign { name: name.into(), ttl: Some(Duration::from_secs(30)) }
}

#[test]
fn a_deleted_foreign_key_is_waited_out_for_its_ttl() {
    let mut s = Script::candidate();
    s.sees(&with_key(&empty(), key_of("patroni"), 5));
    s.woken(ms(3000), &empty());
    assert_eq!(s.writes_at(&empty()), Some(ms(33_000)));
}

#[test]
fn adopting_a_foreign_key_does_not_skip_the_wait_for_a_deleted_lock() {
    let (mut s, ours) = (Script::candidate(), with_key(&empty(), key_of("me"), 6));
    s.machine.adopt_foreign_key(true);
    s.sees(&held(other(), 5, 5));
    s.woken(ms(3000), &ours);
    assert_eq!(s.state(), LockState::Held { name: &me().name, token: None });
    assert_eq!(s.writes_at(&ours), Some(ms(13_000)));
    assert_eq!(s.state(), LockState::Resumable);
}

#[test]
fn a_foreign_key_ends_the_term_even_beside_the_record_of_an_earlier_one() {
    let mut s = Script::holder();
    s.refused_then_sees(&with_key(&held(other(), 3, 3), key_of("patroni"), 6));
    assert_eq!(s.ending(), Some(Ending::Superseded { by: "patroni".into() }));
}

#[test]
fn a_release_in_its_own_name_ends_the_term() {
    let mut s = Script::holder();
    s.refused_then_sees(&edited(held(me(), 5, 6), |record| record.released = true));
    assert_eq!(s.term(), None);
}

/// How many terms a holder has started, once it has written over what it found in the store.
fn terms_after(found: &Observation, token: u64) -> u64 {
    let mut s = Script::holder();
    let renewal = s.next();
    s.renewed(&renewal, 6);
    s.refused_then_sees(&with_key(found, LeaderKey::Absent, 7));
    let write = s.next();
    s.grant(&write, token, 8);
    s.machine.terms_started()
}

#[test]
fn a_term_goes_on_only_from_its_own_last_write() {
    assert_eq!(terms_after(&held(me(), 5, 2), 5), 1);
    assert_eq!(terms_after(&held(me(), 5, 1), 5), 2, "the store was put back by one write");
    assert_eq!(terms_after(&held(me(), 5, 2), 8), 2, "the store gave another token");
}
