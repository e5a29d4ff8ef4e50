//! Which member the client talks to, and what it concludes when that goes wrong.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use anyhow::Context;
use dcs_core::{ClusterStore, LeaderLock, RecordName, Renewal, StoreError, WriteError};
use dcs_etcd::{Etcd, EtcdConfig, EtcdLock};
use futures_util::future::{FutureExt, join_all};
use testkit::{PATIENCE, Proxy, eventually, free_addr};
use tokio::time::timeout;

use crate::support::*;

#[tokio::test]
async fn an_unreachable_store_is_named_with_the_cause() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (closed, silent) = (free_addr(), silent.local_addr().unwrap());
    let config = EtcdConfig::new([closed.to_string(), silent.to_string()]);
    let error = Etcd::connect(config.connect_timeout(Duration::from_secs(2))).await.unwrap_err();
    assert!(error.is_transient());
    assert!(error.to_string().contains(&format!("{closed}: Connection refused")), "{error}");
    assert!(error.to_string().contains(&format!("{silent}: no answer within 2s")), "{error}");

    let error = Etcd::connect(EtcdConfig::new([""; 0])).await.unwrap_err();
    assert!(matches!(error, StoreError::InvalidSettings(_)));
}

#[tokio::test]
async fn an_illegal_name_is_refused_before_connecting() {
    let error = EtcdLock::connect([free_addr().to_string()], "a/../b").await.unwrap_err();
    assert!(matches!(error, StoreError::IllegalName { .. }), "{error}");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn many_calls_that_fail_together_move_the_client_once() {
    let server = Server::start().unwrap();
    let proxies = [(); 3].map(|()| Proxy::start(server.addr()).unwrap());
    let etcd = client_through(&proxies).await;
    let locks: Vec<_> = (0..30).map(|i| etcd.lock(&format!("locks/{i}")).unwrap()).collect();
    let observe_all = || join_all(locks.iter().map(LeaderLock::observe));
    let traffic = || proxies.each_ref().map(Proxy::request_bytes);

    proxies[0].black_hole();
    timeout(Duration::from_millis(300), observe_all()).await.unwrap_err();
    let before = traffic();
    assert!(observe_all().await.iter().all(Result::is_ok));
    assert!(traffic()[1] > before[1] && traffic()[2] == before[2], "dropped calls move it");

    proxies[1].refuse();
    assert!(observe_all().await.iter().all(Result::is_err));
    assert!(observe_all().await.iter().all(Result::is_ok));
    assert!(traffic()[2] > before[2], "failed calls move it");
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_connection_that_went_silent_is_replaced() {
    let server = Server::start().unwrap();
    let proxy = [Proxy::start(server.addr()).unwrap()];
    let lock = client_through(&proxy).await.lock(PATH).unwrap();
    proxy[0].hold_requests();
    timeout(Duration::from_millis(300), lock.observe()).await.unwrap_err();
    proxy[0].heal();
    lock.observe().await.unwrap();
    lock.observe().await.unwrap();
    assert_eq!(proxy[0].connections(), 2);
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_write_that_was_given_up_on_may_still_land() {
    let server = Server::start().unwrap();
    let proxy = [Proxy::start(server.addr()).unwrap()];
    let cluster = client_through(&proxy).await.cluster(PATH).unwrap();
    proxy[0].hold_requests();
    let write = cluster.write(RecordName::Config, "late", None);
    timeout(Duration::from_millis(500), write).await.unwrap_err();
    proxy[0].heal();
    let landed = eventually("the write", PATIENCE, async || {
        cluster.load().await?.records.remove(&RecordName::Config).context("not stored")
    });
    assert_eq!(landed.await.unwrap().value, "late");
}

/// Drives `call` through `steps` of its wake-ups, and returns its result if those were all.
async fn advance<F: Future + Unpin>(call: &mut F, steps: usize) -> Option<F::Output> {
    let mut taken = 0;
    poll_fn(|context| {
        taken += 1;
        match call.poll_unpin(context) {
            Poll::Pending if taken == steps => Poll::Ready(None),
            polled => polled.map(Some),
        }
    })
    .await
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_keep_alive_under_an_earlier_etcd_leader_does_not_count() {
    let server = Server::start_three().unwrap();
    let lock = client(&server).await.lock(PATH).unwrap();
    let (grant, record) = seize(&lock, "a", LONG).await;
    let renew = || lock.renew(&grant.version, &record, Renewal::MayBeSilent);
    // One of a renewal's pauses lies between its keep-alive and its proof of ownership.
    for steps in (1..=5).cycle().take(15) {
        let mut renewal = renew();
        if advance(&mut renewal, steps).await.is_none() {
            server.move_leader().unwrap();
            if let Err(WriteError::Unknown(doubt)) = renewal.await
                && doubt.to_string().contains("changed its leader")
            {
                return assert_eq!(renew().await.as_ref(), Ok(&grant.version));
            }
        }
    }
    panic!("every renewal counted");
}
