//! Checks of [`ClusterStore`]'s contract.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::ClusterHarness;
use super::support::*;
use crate::layout::MAX_VALUE_BYTES;
use crate::{ClusterStore, RecordName, Renewal, Snapshot, StoreError, WriteError, clock};

type Store = Arc<dyn ClusterStore>;

async fn open(harness: &dyn ClusterHarness, name: &str) -> Store {
    harness.cluster(name).await.expect("connecting to the cluster")
}

async fn load(store: &Store) -> Snapshot {
    store.load().await.expect("loading the cluster")
}

async fn new_member(harness: &dyn ClusterHarness, name: &str, suffix: &str) -> String {
    let member = format!("{name}-{suffix}");
    harness.prepare_member(name, &member).await;
    member
}

/// A value in the shape that Patroni gives the record.
fn sample(name: RecordName, n: u64) -> String {
    let value = match name {
        RecordName::Initialize => return format!("730000000000000000{n}"),
        RecordName::Config => json!({"ttl": n, "postgresql": {"parameters": {"a": "é \"x\"\n"}}}),
        RecordName::Status => json!({"optime": n, "slots": {"a": 5}}),
        RecordName::History => json!([[1, n, "no recovery target specified"]]),
        RecordName::Sync => json!({"leader": "a", "sync_standby": format!("b{n}"), "quorum": n}),
        RecordName::Failover => json!({"leader": "a", "member": format!("b{n}")}),
        RecordName::Failsafe => json!({"a": format!("http://a:{n}/patroni")}),
    };
    value.to_string()
}

fn member_value(n: u64) -> String {
    json!({"state": "running", "role": "replica", "xlog_location": n}).to_string()
}

/// Values compare as JSON, because some stores take them apart.
fn meaning(value: &str) -> Value {
    serde_json::from_str(value).unwrap_or_else(|_| value.into())
}

async fn member(store: &Store, name: &str) -> Option<Value> {
    load(store).await.members.get(name).map(|value| meaning(value))
}

/// Each record is created, replaced and deleted only by one who knows its version.
pub async fn records_compare_and_swap(harness: &dyn ClusterHarness) {
    let cluster = fresh_name();
    let (writer, reader) = (open(harness, &cluster).await, open(harness, &cluster).await);
    assert_eq!(load(&reader).await, Snapshot::default());
    for name in RecordName::ALL {
        let mut versions = Vec::new();
        for value in [1, 2, 2].map(|n| sample(name, n)) {
            let version = writer.write(name, &value, versions.last()).await.expect("writing");
            let stored = load(&reader).await.records.remove(&name).expect("a written record");
            assert_eq!((meaning(&stored.value), &stored.version), (meaning(&value), &version));
            assert!(!versions.contains(&version), "a write of {name} kept its version");
            versions.push(version);
        }
        let assert_refused = async |stale| {
            let written = writer.write(name, &sample(name, 3), Some(stale)).await;
            assert_eq!(written, Err(WriteError::Refused), "a stale write of {name}");
            let deleted = writer.delete(name, stale).await;
            assert_eq!(deleted, Err(WriteError::Refused), "a stale delete of {name}");
        };
        assert_refused(&versions[1]).await;
        assert_eq!(writer.write(name, &sample(name, 4), None).await, Err(WriteError::Refused));

        reader.delete(name, &versions[2]).await.expect("deleting");
        assert!(load(&writer).await.records.is_empty(), "{name} outlived its deletion");
        assert_refused(&versions[2]).await;
        let anew = writer.write(name, &sample(name, 1), None).await.expect("writing anew");
        assert_refused(&versions[0]).await;
        writer.delete(name, &anew).await.expect("deleting");
    }
}

/// An empty `initialize`, which claims a bootstrap, differs from an absent one.
pub async fn an_empty_record_exists(harness: &dyn ClusterHarness) {
    let store = open(harness, &fresh_name()).await;
    store.write(RecordName::Initialize, "", None).await.expect("writing");
    assert_eq!(load(&store).await.records[&RecordName::Initialize].value, "");
    assert_eq!(store.write(RecordName::Initialize, "", None).await, Err(WriteError::Refused));
}

/// The records and the lock do not disturb each other's versions.
pub async fn versions_are_independent(harness: &dyn ClusterHarness) {
    let cluster = fresh_name();
    let (store, lock) = (open(harness, &cluster).await, connect(harness, &cluster).await);
    let mut record = claim("a");
    let held = seize(&lock, &mut record).await.version;
    let mut versions = Vec::new();
    for name in RecordName::ALL {
        versions.push((name, store.write(name, &sample(name, 1), None).await.expect("writing")));
    }
    assert_eq!(observe(&lock).await.version.as_ref(), Some(&held));
    lock.renew(&held, next(&mut record), Renewal::MustWrite).await.expect("renewing");
    for (name, version) in versions {
        assert_eq!(load(&store).await.records[&name].version, version, "{name}");
        store.write(name, &sample(name, 2), Some(&version)).await.expect("writing again");
    }
    assert_eq!(load(&open(harness, &format!("{cluster}2")).await).await, Snapshot::default());
}

/// Of several that write one record on one version, exactly one succeeds.
pub async fn one_of_many_writers_wins(harness: &dyn ClusterHarness) {
    let cluster = fresh_name();
    let stores = join_all((0..5).map(|_| open(harness, &cluster))).await;
    for name in [RecordName::Initialize, RecordName::Sync] {
        let mut version = None;
        for round in 0..5 {
            // Equal values, so that a backend cannot take a rival's write for its own.
            let value = sample(name, round);
            let race = stores.iter().map(|store| store.write(name, &value, version.as_ref()));
            let mut results = join_all(race).await;
            results.retain(|result| *result != Err(WriteError::Refused));
            assert_eq!(results.len(), 1, "not exactly one winner: {results:?}");
            version = Some(results.remove(0).expect("writing"));
        }
    }
}

/// A member is published, replaced by a namesake, and withdrawn.
pub async fn members_come_and_go(harness: &dyn ClusterHarness) {
    let cluster = fresh_name();
    let (first, second) = (open(harness, &cluster).await, open(harness, &cluster).await);
    let (a, b) =
        (new_member(harness, &cluster, "a").await, new_member(harness, &cluster, "b").await);
    first.announce(&b, &member_value(9), ttl(60)).await.expect("announcing");
    for (store, n) in [(&first, 1), (&first, 2), (&second, 3), (&first, 2)] {
        store.announce(&a, &member_value(n), ttl(60)).await.expect("announcing");
        assert_eq!(member(&second, &a).await, Some(meaning(&member_value(n))));
    }
    for _ in 0..2 {
        first.withdraw(&a).await.expect("withdrawing");
        assert_eq!(Vec::from_iter(load(&second).await.members.keys()), [&b]);
    }
    first.announce(&a, &member_value(2), ttl(60)).await.expect("announcing again");
    assert!(member(&second, &a).await.is_some(), "a withdrawn member cannot come back");
}

/// A member stays while it is announced, and goes some time after its process has.
pub async fn a_silent_member_expires(harness: &dyn ClusterHarness) {
    let (cluster, ttl) = (fresh_name(), ttl(4));
    let (store, reader) = (open(harness, &cluster).await, open(harness, &cluster).await);
    let name = new_member(harness, &cluster, "a").await;
    let until = clock::now() + ttl.percent(120);
    while clock::now() < until {
        store.announce(&name, &member_value(1), ttl).await.expect("announcing");
        sleep(Duration::from_millis(500)).await;
        assert!(member(&reader, &name).await.is_some(), "an announced member expired");
    }
    drop(store);
    if let Some(lifetime) = harness.member_lifetime(ttl) {
        let gone = async || member(&reader, &name).await.is_none();
        eventually_within(lifetime + PATIENCE, "the member has expired", gone).await;
    }
}

/// Every change of a record or a member wakes a watch.
pub async fn the_watch_wakes_on_records_and_members(harness: &dyn ClusterHarness) {
    let cluster = fresh_name();
    let (store, watcher) = (open(harness, &cluster).await, open(harness, &cluster).await);
    let member = new_member(harness, &cluster, "a").await;
    let watch = &mut watcher.watch().await.expect("opening a watch");
    for name in RecordName::ALL {
        let mut version = None;
        for value in [1, 2].map(|n| sample(name, n)) {
            let write = store.write(name, &value, version.as_ref());
            version = Some(wakes(watch, name.key(), write).await.expect("writing"));
        }
        let version = version.expect("it was written");
        wakes(watch, "a deletion", store.delete(name, &version)).await.expect("deleting");
    }
    for value in [1, 2].map(member_value) {
        let announce = store.announce(&member, &value, ttl(60));
        wakes(watch, "an announcement", announce).await.expect("announcing");
    }
    wakes(watch, "a withdrawal", store.withdraw(&member)).await.expect("withdrawing");
}

/// Renewals and unchanged announcements leave a watch asleep, a stray wake-up aside.
pub async fn an_idle_cluster_wakes_no_watch(harness: &dyn ClusterHarness) {
    let cluster = fresh_name();
    let (store, lock) = (open(harness, &cluster).await, connect(harness, &cluster).await);
    let (member, mut record) = (new_member(harness, &cluster, "a").await, claim("a"));
    let mut version = seize(&lock, &mut record).await.version;
    store.announce(&member, &member_value(1), ttl(60)).await.expect("announcing");
    let mut watch = store.watch().await.expect("opening a watch");
    let mut rounds_woken = 0;
    for _ in 0..10 {
        let renewed = lock.renew(&version, next(&mut record), Renewal::MayBeSilent).await;
        version = renewed.expect("renewing");
        store.announce(&member, &member_value(1), ttl(60)).await.expect("announcing");
        rounds_woken += drain(&mut watch).await.min(1);
    }
    assert!(rounds_woken <= 3, "{rounds_woken} of 10 idle rounds woke the watch");
}

/// The largest value is stored. A larger one, or an illegal member name, gets its own error.
pub async fn limits_are_stated_and_kept(harness: &dyn ClusterHarness) {
    let cluster = fresh_name();
    let (store, member) = (open(harness, &cluster).await, new_member(harness, &cluster, "a").await);
    for name in ["", "..", "../config", "a/b", "a\nb", &"a".repeat(256)] {
        let announced = store.announce(name, &member_value(1), ttl(60)).await;
        for error in [announced.err(), store.withdraw(name).await.err()] {
            assert!(matches!(error, Some(StoreError::IllegalName { .. })), "{name:?}: {error:?}");
        }
    }

    let value = |bytes: usize| json!({"a": "x".repeat(bytes - 8)}).to_string();
    let error = store.write(RecordName::Config, &value(MAX_VALUE_BYTES + 1), None).await.err();
    let too_large = matches!(error, Some(WriteError::NotApplied(StoreError::TooLarge { .. })));
    assert!(too_large, "an oversized record gave {error:?}");
    let error = store.announce(&member, &value(MAX_VALUE_BYTES + 1), ttl(60)).await.err();
    assert!(matches!(error, Some(StoreError::TooLarge { .. })), "an oversized member: {error:?}");
    assert_eq!(load(&store).await, Snapshot::default());

    let largest = value(MAX_VALUE_BYTES);
    store.write(RecordName::Config, &largest, None).await.expect("writing the largest value");
    assert!(meaning(&load(&store).await.records[&RecordName::Config].value) == meaning(&largest));
}
