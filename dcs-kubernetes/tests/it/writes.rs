//! Conflicts: between parts of one object, with our own writes, and across deletion.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use dcs_core::{ClusterStore, LeaderLock, RecordName, Renewal, WriteError};
use dcs_kubernetes::Kubernetes;
use kube::client::{Body, ClientBuilder};
use serde_json::json;
use testkit::kubernetes::Role;

use crate::fixture::{Fixture, ROLES, kube_config, record};

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn an_unrelated_change_moves_neither_version_nor_token_and_refuses_nothing() {
    for role in ROLES {
        let fixture = Fixture::start(role).await;
        let lock = fixture.lock_on(&fixture.client().await, "unrelated").unwrap();
        let reader = fixture.lock_on(&fixture.client().await, "unrelated").unwrap();
        let grant = lock.acquire(None, &record("a", None, 0)).await.unwrap();
        let object = fixture.lock_object("unrelated");
        fixture.annotate("unrelated", &object, json!({"note": "kept"})).await;

        let seen = reader.observe().await.unwrap();
        assert_eq!(seen.version.as_ref(), Some(&grant.version));
        assert_eq!(seen.record.unwrap().token, Some(grant.token));
        let renewal = record("a", Some(grant.token), 1);
        lock.renew(&grant.version, &renewal, Renewal::MustWrite).await.unwrap();
        assert_eq!(fixture.get(&object).await["metadata"]["annotations"]["note"], "kept");
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_renewal_does_not_recreate_a_deleted_object_or_touch_a_restored_copy() {
    for role in ROLES {
        let fixture = Fixture::start(role).await;
        let lock = fixture.lock_on(&fixture.client().await, "deleted").unwrap();
        let (objects, name) = (fixture.objects(), fixture.lock_object("deleted"));
        for restore in [false, true] {
            let grant = lock.acquire(None, &record("a", None, 0)).await.unwrap();
            let mut copy = objects.get(&name).await.unwrap();
            objects.delete(&name, &Default::default()).await.unwrap();
            if restore {
                (copy.metadata.uid, copy.metadata.resource_version) = (None, None);
                objects.create(&Default::default(), &copy).await.unwrap();
            }
            let renewal = record("a", Some(grant.token), 1);
            let outcome = lock.renew(&grant.version, &renewal, Renewal::MustWrite).await;
            assert_eq!(outcome, Err(WriteError::Refused));
            assert_eq!(objects.get_opt(&name).await.unwrap().is_some(), restore);
        }
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_stream_of_status_writes_costs_a_renewal_at_most_one_conflict() {
    let fixture = Fixture::start(Role::Endpoints).await;
    let (lock, store) = fixture.cluster("busy").await;
    let grant = lock.acquire(None, &record("a", None, 0)).await.unwrap();
    let written = AtomicUsize::new(0);
    let statuses = async {
        let mut version = None;
        for optime in 0..2_000 {
            let value = json!({"optime": optime}).to_string();
            version =
                Some(store.write(RecordName::Status, &value, version.as_ref()).await.unwrap());
            written.fetch_add(1, Ordering::Relaxed);
        }
    };
    let renewals = async {
        let mut version = grant.version;
        for counter in 1..=20 {
            // Leaves the writer a turn, as the time between real renewals does.
            lock.observe().await.unwrap();
            let before = written.load(Ordering::Relaxed);
            let renewal = record("a", Some(grant.token), counter);
            version = lock.renew(&version, &renewal, Renewal::MustWrite).await.unwrap();
            assert!(written.load(Ordering::Relaxed) - before <= 1);
        }
    };
    tokio::select! {
        () = statuses => panic!("the renewals starved"),
        () = renewals => assert!(written.load(Ordering::Relaxed) > 0),
    }
}

/// What kube's default retry does when a gateway times out after the write is stored.
#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_client_that_sends_each_write_twice_still_succeeds() {
    let fixture = Fixture::start(Role::ConfigMaps).await;
    let config = kube_config(&fixture.namespace().kubeconfig).await;
    let inner = ClientBuilder::try_from(config).unwrap().build();
    let conflicts = Arc::new(AtomicUsize::new(0));
    let counted = conflicts.clone();
    let twice = tower::service_fn(move |request: http::Request<Body>| {
        let (inner, conflicts) = (inner.clone(), counted.clone());
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect_bytes().await?;
            let send = || inner.send(http::Request::from_parts(head.clone(), body.to_vec().into()));
            send().await?;
            let second = send().await?;
            conflicts.fetch_add(usize::from(second.status() == 409), Ordering::Relaxed);
            Ok::<_, kube::Error>(second)
        }
    });
    let client = kube::Client::new(twice, &fixture.namespace().name);
    let client = Kubernetes::from_client(client).await.unwrap();
    let (lock, store) = client.cluster(fixture.config("twice")).unwrap();

    let grant = lock.acquire(None, &record("a", None, 0)).await.unwrap();
    let renewal = record("a", Some(grant.token), 1);
    let version = lock.renew(&grant.version, &renewal, Renewal::MustWrite).await.unwrap();
    assert_eq!(lock.observe().await.unwrap().version, Some(version));
    // A new call is a new write: its caller counts its term from a later time.
    let again = lock.renew(&grant.version, &renewal, Renewal::MustWrite).await;
    assert_eq!(again, Err(WriteError::Refused));
    let version = store.write(RecordName::Sync, "{}", None).await.unwrap();
    store.delete(RecordName::Sync, &version).await.unwrap();
    assert_eq!(conflicts.load(Ordering::Relaxed), 6);
}
