//! Checks of [`LeaderLock`]'s contract, call by call.

use std::time::Duration;

use futures_util::StreamExt;
use futures_util::future::join_all;
use tokio::time::{sleep, timeout};

use super::support::*;
use super::{Deletion, Harness};
use crate::layout::{MAX_PATH_BYTES, MAX_VALUE_BYTES};
use crate::{
    LeaderKey, LeaderLock, LeaseRecord, Observation, Renewal, StoreError, Version, WriteError,
    clock,
};

fn has_own_key(seen: &Observation) -> bool {
    matches!(seen.key, LeaderKey::Written | LeaderKey::KeptAlive { .. })
}

/// A backend may add fields of its own, and must keep all the others.
fn assert_stored(seen: &Observation, written: &LeaseRecord) {
    let mut stored = seen.record.clone().expect("there is no lease record");
    stored.extra.retain(|field, _| written.extra.contains_key(field));
    assert_eq!(&stored, written, "the stored record is not the one that was written");
}

async fn assert_all_refused(lock: &dyn LeaderLock, stale: &Version, record: &mut LeaseRecord) {
    let before = observe(lock).await;
    let results = [
        ("silent renew", lock.renew(stale, next(record), Renewal::MayBeSilent).await.err()),
        ("renew", lock.renew(stale, next(record), Renewal::MustWrite).await.err()),
        ("acquire", lock.acquire(Some(stale), &claim("late")).await.err()),
        ("release", lock.release(stale, &released(record)).await.err()),
    ];
    for (call, error) in results {
        assert_eq!(error, Some(WriteError::Refused), "a stale {call} was not refused");
    }
    let after = observe(lock).await;
    assert_eq!((after.version, after.record), (before.version, before.record));
}

/// An unused lock is empty, and an acquire stores the whole record with a key.
pub async fn acquire_stores_the_record_and_the_key(harness: &dyn Harness) {
    let name = fresh_name();
    let (a, b) = (connect(harness, &name).await, connect(harness, &name).await);
    let empty = Observation { version: None, record: None, key: LeaderKey::Absent };
    assert_eq!(observe(&a).await, empty);

    let mut record = claim("a \"é\" {x}");
    record.extra.insert("newer".into(), serde_json::json!({"kept": [1, "two"]}));
    let grant = seize(&a, &mut record).await;
    for client in [&a, &b, &b] {
        let seen = observe(client).await;
        assert_eq!(seen.version.as_ref(), Some(&grant.version));
        assert_stored(&seen, &record);
        assert!(has_own_key(&seen), "{seen:?}");
    }
    assert_eq!(b.acquire(None, &claim("b")).await, Err(WriteError::Refused));
}

/// A renewal changes the version unless it may be silent and the store keeps keys alive.
pub async fn renew_stores_the_record(harness: &dyn Harness) {
    let lock = connect(harness, &fresh_name()).await;
    let mut record = claim("a");
    let first = seize(&lock, &mut record).await.version;
    let mut version = first.clone();
    for renewal in [Renewal::MayBeSilent, Renewal::MustWrite].repeat(2) {
        let renewed = lock.renew(&version, next(&mut record), renewal).await.expect("renewing");
        let seen = observe(&lock).await;
        assert_eq!(seen.version.as_ref(), Some(&renewed));
        if renewed == version {
            assert_eq!(renewal, Renewal::MayBeSilent, "a renewal that must write was silent");
            assert!(matches!(seen.key, LeaderKey::KeptAlive { .. }), "silent, yet {seen:?}");
        } else {
            assert_stored(&seen, &record);
        }
        version = renewed;
    }
    assert_all_refused(&lock, &first, &mut record).await;
}

/// A release leaves the record and no key, whether or not there was a key.
pub async fn release_keeps_the_record_and_removes_the_key(harness: &dyn Harness) {
    let name = fresh_name();
    let lock = connect(harness, &name).await;
    for key_was_deleted in [false, true] {
        let mut record = claim("a");
        seize(&lock, &mut record).await;
        if key_was_deleted {
            harness.delete(&name, Deletion::LeaderKey).await;
        }
        let version = observe(&lock).await.version.expect("a record has a version");
        let last = released(&mut record);
        lock.release(&version, &last).await.expect("releasing");
        let seen = observe(&lock).await;
        assert_stored(&seen, &last);
        assert_eq!(seen.key, LeaderKey::Absent);
        assert_all_refused(&lock, &version, &mut record).await;
    }
}

/// An acquire replaces a live key, and nothing that the deposed holder sends is applied.
pub async fn a_deposed_holder_is_refused(harness: &dyn Harness) {
    let name = fresh_name();
    let (a, b) = (connect(harness, &name).await, connect(harness, &name).await);
    let (mut old, mut new) = (claim("a"), claim("b"));
    let deposed = seize(&a, &mut old).await;
    let grant = seize(&b, &mut new).await;
    assert_all_refused(&a, &deposed.version, &mut old).await;

    // The end of the old session must not take the new key along.
    drop(a);
    sleep(Duration::from_millis(500)).await;
    b.renew(&grant.version, next(&mut new), Renewal::MustWrite).await.expect("renewing");
}

/// No version comes back, not even when a deleted lock goes through the same writes again.
pub async fn a_version_from_before_a_deletion_is_refused(harness: &dyn Harness) {
    let name = fresh_name();
    let (a, b) = (connect(harness, &name).await, connect(harness, &name).await);
    let mut record = claim("a");
    let stale = seize(&a, &mut record).await.version;
    harness.delete(&name, Deletion::Everything).await;
    assert_eq!(observe(&a).await.version, None);
    assert_all_refused(&a, &stale, &mut record).await;
    assert_ne!(seize(&b, &mut claim("b")).await.version, stale);
    assert_all_refused(&a, &stale, &mut record).await;
}

/// L3: each term's token is above all earlier ones, whatever was deleted.
pub async fn tokens_rise_across_deletions(harness: &dyn Harness) {
    let name = fresh_name();
    let (mut last, mut clients) = (None, Vec::new());
    for deletion in
        [Deletion::LeaderKey, Deletion::Session, Deletion::Everything, Deletion::LeaderKey]
    {
        let lock = connect(harness, &name).await;
        for release in [true, false, false] {
            let mut record = claim("a");
            let version = seize(&lock, &mut record).await.version;
            assert!(record.token > last, "the token did not rise: {record:?} after {last:?}");
            assert_eq!(stored_token(&lock).await, record.token);
            last = record.token;
            if release {
                lock.release(&version, &released(&mut record)).await.expect("releasing");
            }
        }
        harness.delete(&name, deletion).await;
        // A session that ended with its client could change the version under the next acquire.
        clients.push(lock);
    }
}

/// A renewal proves that the key is there, and an acquire with the token brings it back.
pub async fn a_term_continues_with_a_new_key(harness: &dyn Harness) {
    let name = fresh_name();
    let lock = connect(harness, &name).await;
    let mut record = claim("a");
    let first = seize(&lock, &mut record).await;
    harness.delete(&name, Deletion::LeaderKey).await;
    let seen = observe(&lock).await;
    assert_eq!(seen.key, LeaderKey::Absent);
    assert_stored(&seen, &record);
    assert_all_refused(&lock, &first.version, &mut record).await;

    for seconds in [60, 90] {
        record.ttl = ttl(seconds);
        assert_eq!(seize(&lock, &mut record).await.token, first.token);
        let seen = observe(&lock).await;
        assert_stored(&seen, &record);
        assert!(has_own_key(&seen), "{seen:?}");
    }
}

/// L4: a new client that renews a term takes charge of its key, which outlives the old client.
pub async fn a_new_client_resumes_a_term(harness: &dyn Harness) {
    let name = fresh_name();
    let (old, new) = (connect(harness, &name).await, connect(harness, &name).await);
    let mut record = LeaseRecord { ttl: ttl(5), ..claim("a") };
    let token = seize(&old, &mut record).await.token;
    let seen = observe(&new).await;
    let (mut version, mut record) = seen.version.zip(seen.record).expect("the lock is held");
    version = new.renew(&version, next(&mut record), Renewal::MustWrite).await.expect("resuming");
    drop(old);

    let until = clock::now() + record.ttl.percent(120);
    while clock::now() < until {
        sleep(Duration::from_millis(500)).await;
        let renewed = new.renew(&version, next(&mut record), Renewal::MayBeSilent).await;
        version = renewed.expect("renewing the resumed term");
    }
    assert!(has_own_key(&observe(&new).await));
    assert_eq!(stored_token(&new).await, Some(token));
}

/// The reported idle time grows, and never exceeds the time since the last renewal was sent.
pub async fn idle_time_is_a_lower_bound(harness: &dyn Harness) {
    let lock = connect(harness, &fresh_name()).await;
    let (mut record, mut sent_at) = (claim("a"), clock::now());
    let mut version = seize(&lock, &mut record).await.version;
    for renewal in [Renewal::MayBeSilent, Renewal::MustWrite, Renewal::MayBeSilent] {
        let has_idled = async || match observe(&lock).await.key {
            LeaderKey::KeptAlive { idle } => {
                let most = (clock::now() - sent_at).mul_f64(1.05);
                assert!(idle <= most, "idle for {idle:?}, but renewed at most {most:?} ago");
                idle >= Duration::from_secs(1)
            }
            key => {
                assert_eq!(key, LeaderKey::Written);
                true
            }
        };
        eventually("the key has idled for a second", has_idled).await;
        sent_at = clock::now();
        version = lock.renew(&version, next(&mut record), renewal).await.expect("renewing");
    }
}

/// L6: every change of the lock wakes a watch.
pub async fn the_watch_wakes_on_each_change(harness: &dyn Harness) {
    let name = fresh_name();
    let (lock, watcher) = (connect(harness, &name).await, connect(harness, &name).await);
    let watch = &mut watcher.watch().await.expect("opening a watch");
    let mut record = claim("a");
    let version = wakes(watch, "an acquire", seize(&lock, &mut record)).await.version;
    let renewal = lock.renew(&version, next(&mut record), Renewal::MustWrite);
    let version = wakes(watch, "a renewal", renewal).await.expect("renewing");
    let last = released(&mut record);
    wakes(watch, "a release", lock.release(&version, &last)).await.expect("releasing");
    wakes(watch, "a foreign key", harness.plant_foreign_key(&name, "patroni")).await;
    wakes(watch, "the end of a foreign key", harness.remove_foreign_key(&name)).await;
    wakes(watch, "a second acquire", seize(&lock, &mut claim("b"))).await;
    wakes(watch, "the key's deletion", harness.delete(&name, Deletion::LeaderKey)).await;

    drain(watch).await;
    harness.delete(&name, Deletion::Everything).await;
    assert!(timeout(PATIENCE, watch.next()).await.is_ok(), "the watch neither woke nor ended");
}

/// A key that no lease record accounts for is foreign, and only a current version replaces it.
pub async fn a_foreign_key_is_told_apart(harness: &dyn Harness) {
    let name = fresh_name();
    let lock = connect(harness, &name).await;
    let assert_foreign = async || {
        harness.plant_foreign_key(&name, "a").await;
        let seen = observe(&lock).await;
        let foreign = matches!(&seen.key, LeaderKey::Foreign { name, .. } if &**name == "a");
        assert!(foreign && seen.version.is_some(), "{seen:?}");
    };
    assert_foreign().await;
    assert_eq!(lock.acquire(None, &claim("b")).await, Err(WriteError::Refused));
    let mut record = claim("a");
    let held = seize(&lock, &mut record).await.version;
    assert!(has_own_key(&observe(&lock).await));

    // The same name again, beside a record of ours.
    harness.delete(&name, Deletion::LeaderKey).await;
    let keyless = observe(&lock).await.version.expect("a record has a version");
    assert_foreign().await;
    assert_all_refused(&lock, &held, &mut record).await;
    assert_all_refused(&lock, &keyless, &mut record).await;
}

/// Of 20 that race for an empty, a released or a held lock, exactly one wins, 50 times over.
pub async fn one_of_twenty_contenders_wins(harness: &dyn Harness) {
    let name = fresh_name();
    let clients = join_all((0..20).map(|_| connect(harness, &name))).await;
    let mut last_token = None;
    for round in 0..50 {
        let seen = join_all(clients.iter().map(|client| observe(client))).await;
        let race = clients.iter().zip(&seen).map(async |(client, seen)| {
            let record = claim("contender");
            match client.acquire(seen.version.as_ref(), &record).await {
                Ok(grant) => Some((client, record, grant)),
                Err(WriteError::Refused) => None,
                Err(error) => panic!("round {round}: {error}"),
            }
        });
        let mut winners: Vec<_> = join_all(race).await.into_iter().flatten().collect();
        assert_eq!(winners.len(), 1, "round {round} did not have exactly one winner");
        let (winner, mut record, grant) = winners.remove(0);
        record.token = Some(grant.token);
        assert_stored(&observe(winner).await, &record);
        assert!(record.token > last_token, "round {round}: the token did not rise");
        last_token = record.token;
        match round % 3 {
            0 => winner.release(&grant.version, &released(&mut record)).await.expect("releasing"),
            1 => harness.delete(&name, Deletion::Everything).await,
            _ => {}
        }
    }
}

/// A lock whose name starts with another's is a lock of its own.
pub async fn similar_names_are_separate_locks(harness: &dyn Harness) {
    let name = fresh_name();
    let (short, long) =
        (connect(harness, &name).await, connect(harness, &format!("{name}2")).await);
    let grant = seize(&long, &mut claim("a")).await;
    assert_eq!(observe(&short).await.version, None);
    seize(&short, &mut claim("b")).await;
    assert_eq!(observe(&long).await.version, Some(grant.version));
}

/// An illegal name and an oversized record each get the error that says so.
pub async fn bad_input_is_refused_by_name(harness: &dyn Harness) {
    for name in ["", "/", "..", "a/../b", "a/./b", "a\nb", "a\0b", &"a".repeat(MAX_PATH_BYTES + 1)]
    {
        let error = async { harness.lock(name).await?.observe().await }.await.err();
        assert!(matches!(error, Some(StoreError::IllegalName { .. })), "{name:?} gave {error:?}");
    }

    let lock = connect(harness, &fresh_name()).await;
    let mut record = claim("a");
    record.extra.insert("padding".into(), "x".repeat(MAX_VALUE_BYTES).into());
    let error = lock.acquire(None, &record).await.err();
    let too_large = matches!(error, Some(WriteError::NotApplied(StoreError::TooLarge { .. })));
    assert!(too_large, "an oversized record gave {error:?}");
    assert_eq!(observe(&lock).await.version, None);
}
