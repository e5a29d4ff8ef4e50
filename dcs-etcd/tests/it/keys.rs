//! What we leave in etcd, and what we make of what others leave.

use anyhow::ensure;
use dcs_core::{ClusterStore, LeaderKey, LeaderLock, RecordName, Renewal, StoreError, WriteError};
use dcs_etcd::EtcdLock;
use testkit::{PATIENCE, eventually};

use crate::support::*;

fn leases(server: &Server) -> Vec<String> {
    server.ctl(&["lease", "list"]).unwrap().lines().skip(1).map(String::from).collect()
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn keys_are_where_patroni_looks() {
    let server = Server::start().unwrap();
    let etcd = client(&server).await;
    let (grant, _) = seize(&etcd.lock(PATH).unwrap(), "pg-1", LONG).await;
    assert_eq!(grant.token.0, server.revision().unwrap());
    let cluster = etcd.cluster(PATH).unwrap();
    cluster.write(RecordName::Config, "{}", None).await.unwrap();
    cluster.announce("pg-1", "{}", ttl(LONG)).await.unwrap();

    let keys = server.ctl(&["get", "--prefix", "--keys-only", ""]).unwrap();
    let expected = ["config", "leader", "leader.lease", "members/pg-1"];
    let expected = expected.map(|key| format!("/service/demo/{key}"));
    assert_eq!(keys.split_whitespace().collect::<Vec<_>>(), expected);
    assert_eq!(server.ctl(&["get", "--print-value-only", LEADER_KEY]).unwrap(), "pg-1\n");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_key_that_patroni_took_over_by_name_is_foreign() {
    let server = Server::start().unwrap();
    let lock = client(&server).await.lock(PATH).unwrap();
    let (ours, record) = seize(&lock, "pg-1", LONG).await;
    assert!(matches!(lock.observe().await.unwrap().key, LeaderKey::KeptAlive { .. }));

    let patronis = grant(&server);
    server.ctl(&["put", "--lease", &patronis, LEADER_KEY, "pg-1"]).unwrap();
    let seen = lock.observe().await.unwrap();
    assert_eq!(seen.key, LeaderKey::Foreign { name: "pg-1".into(), ttl: None });
    for version in [ours.version, seen.version.unwrap()] {
        let renewed = lock.renew(&version, &record, Renewal::MayBeSilent).await;
        assert_eq!(renewed, Err(WriteError::Refused));
    }

    seize(&lock, "pg-1", LONG).await;
    assert!(leases(&server).contains(&patronis), "Patroni's member key needs that lease");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_revoked_lease_refuses_the_renewal() {
    let server = Server::start().unwrap();
    let lock = client(&server).await.lock(PATH).unwrap();
    let (grant, record) = seize(&lock, "a", LONG).await;
    server.ctl(&["lease", "revoke", &leases(&server)[0]]).unwrap();
    for renewal in [Renewal::MayBeSilent, Renewal::MustWrite] {
        assert_eq!(lock.renew(&grant.version, &record, renewal).await, Err(WriteError::Refused));
    }
    let seen = lock.observe().await.unwrap();
    assert_eq!((seen.key, seen.record.unwrap().token), (LeaderKey::Absent, Some(grant.token)));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn idle_time_grows_but_is_never_overstated() {
    let server = Server::start().unwrap();
    let lock = client(&server).await.lock(PATH).unwrap();
    let idle = async || match lock.observe().await.unwrap().key {
        LeaderKey::KeptAlive { idle } => idle,
        other => panic!("the key is {other:?}"),
    };
    let start = std::time::Instant::now();
    let (grant, record) = seize(&lock, "a", LONG).await;
    let counted = eventually("two idle seconds", PATIENCE, async || {
        let idle = idle().await;
        assert!(idle <= start.elapsed());
        ensure!(idle.as_secs() >= 2);
        Ok(())
    });
    counted.await.unwrap();

    let renewed_at = std::time::Instant::now();
    lock.renew(&grant.version, &record, Renewal::MustWrite).await.unwrap();
    assert!(idle().await <= renewed_at.elapsed());
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn repeating_a_renewal_or_an_announcement_adds_no_revision() {
    let server = Server::start().unwrap();
    let etcd = client(&server).await;
    let (lock, cluster) = (etcd.lock(PATH).unwrap(), etcd.cluster(PATH).unwrap());
    let (grant, record) = seize(&lock, "a", LONG).await;
    cluster.announce("a", "{}", ttl(LONG)).await.unwrap();
    let before = server.revision().unwrap();
    for _ in 0..20 {
        let renewed = lock.renew(&grant.version, &record, Renewal::MayBeSilent).await;
        assert_eq!(renewed.as_ref(), Ok(&grant.version));
        cluster.announce("a", "{}", ttl(LONG)).await.unwrap();
    }
    assert_eq!(server.revision().unwrap(), before);

    server.ctl(&["del", "/service/demo/members/a"]).unwrap();
    cluster.announce("a", "{}", ttl(LONG)).await.unwrap();
    assert_eq!(cluster.load().await.unwrap().members["a"], "{}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn lost_races_and_withdrawals_leave_no_lease() {
    let server = Server::start().unwrap();
    let etcd = client(&server).await;
    let (lock, cluster) = (etcd.lock(PATH).unwrap(), etcd.cluster(PATH).unwrap());
    seize(&lock, "a", LONG).await;
    for value in ["1", "2", "3"] {
        assert_eq!(lock.acquire(None, &claim("b", LONG)).await, Err(WriteError::Refused));
        cluster.announce("a", value, ttl(LONG)).await.unwrap();
    }
    assert_eq!(leases(&server).len(), 2);
    cluster.withdraw("a").await.unwrap();
    assert_eq!(leases(&server).len(), 1);
}

async fn hold_and_release(lock: &EtcdLock) {
    let (grant, held) = seize(lock, "a", LONG).await;
    lock.release(&grant.version, &held.into_released()).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_successor_inherits_the_lease_with_a_new_countdown_and_a_loser_leaves_it_alone() {
    let server = Server::start().unwrap();
    let lock = client(&server).await.lock(PATH).unwrap();
    hold_and_release(&lock).await;
    let bequest = leases(&server);
    let run_down = eventually("three idle seconds", PATIENCE, async || {
        let left = server.ctl(&["lease", "timetolive", &bequest[0]])?;
        ensure!((LONG - 60..LONG - 3).any(|seconds| left.contains(&format!("({seconds}s)"))));
        Ok(())
    });
    run_down.await.unwrap();

    let released = lock.observe().await.unwrap().version;
    let start = std::time::Instant::now();
    let (grant, record) = seize(&lock, "b", LONG).await;
    let LeaderKey::KeptAlive { idle } = lock.observe().await.unwrap().key else { panic!() };
    assert!(idle <= start.elapsed(), "{idle:?}");

    assert_eq!(lock.acquire(released.as_ref(), &claim("c", LONG)).await, Err(WriteError::Refused));
    assert_eq!(leases(&server), bequest);
    lock.renew(&grant.version, &record, Renewal::MayBeSilent).await.unwrap();
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_lease_that_is_gone_or_has_another_ttl_is_not_inherited() {
    let server = Server::start().unwrap();
    let lock = client(&server).await.lock(PATH).unwrap();
    hold_and_release(&lock).await;
    server.ctl(&["lease", "revoke", &leases(&server)[0]]).unwrap();
    hold_and_release(&lock).await;
    assert_eq!(leases(&server).len(), 1);
    seize(&lock, "b", LONG / 2).await;
    assert_eq!(leases(&server).len(), 2);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_malformed_record_is_named_and_left_alone() {
    let server = Server::start().unwrap();
    let lock = client(&server).await.lock(PATH).unwrap();
    let key = "/service/demo/leader.lease";
    server.ctl(&["put", key, "{oops"]).unwrap();
    let error = lock.observe().await.unwrap_err();
    assert!(matches!(&error, StoreError::Malformed { key: named, .. } if named == key), "{error}");
    assert_eq!(lock.acquire(None, &claim("a", LONG)).await, Err(WriteError::Refused));
    assert_eq!(server.ctl(&["get", "--print-value-only", key]).unwrap(), "{oops\n");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn illegal_names_and_oversized_values_write_nothing() {
    let server = Server::start().unwrap();
    let etcd = client(&server).await;
    let cluster = etcd.cluster(PATH).unwrap();
    let before = server.revision().unwrap();
    for path in ["", "/", "a/../b", "a\0b"] {
        assert!(matches!(etcd.lock(path), Err(StoreError::IllegalName { .. })), "{path:?}");
        assert!(matches!(etcd.cluster(path), Err(StoreError::IllegalName { .. })), "{path:?}");
    }
    let announced = cluster.announce("../leader", "{}", ttl(LONG)).await;
    assert!(matches!(announced, Err(StoreError::IllegalName { .. })));
    let limit = dcs_core::layout::MAX_VALUE_BYTES;
    let written = cluster.write(RecordName::Config, &"x".repeat(limit + 1), None).await;
    assert_eq!(written, Err(StoreError::TooLarge { size: limit + 1, limit }.into()));
    assert_eq!(server.revision().unwrap(), before);

    // Together they exceed gRPC's default limit on a reply.
    for member in 0..40 {
        cluster.announce(&member.to_string(), &"x".repeat(limit), ttl(LONG)).await.unwrap();
    }
    assert_eq!(cluster.load().await.unwrap().members.len(), 40);
}
