//! Each mistake gets an error that names it.

use dcs_core::{ClusterStore, LeaderLock, RecordName, Renewal, StoreError, Ttl, WriteError};
use dcs_kubernetes::{Kubernetes, KubernetesConfig};
use serde_json::json;
use testkit::kubernetes::Role;
use testkit::{Certs, free_addr};

use crate::fixture::{Fixture, connect, record};

/// Asserts that the call fails with `pattern`, and that the message holds `text`.
macro_rules! assert_fails {
    ($call:expr, $pattern:pat, $text:expr) => {
        let error = $call.unwrap_err();
        assert!(matches!(error, $pattern) && error.to_string().contains($text), "{error:?}");
    };
}

#[tokio::test]
async fn a_missing_kubeconfig_is_named() {
    let dir = tempfile::tempdir().unwrap();
    let missing = dir.path().join("missing.yaml");
    assert_fails!(connect(&missing).await, StoreError::InvalidSettings(_), "missing.yaml");
}

/// A real server is in this state for some tens of milliseconds, too briefly to meet for sure.
#[tokio::test]
async fn a_starting_server_that_forbids_everything_is_only_unavailable() {
    let starting = tower::service_fn(async |_| {
        let body = kube::client::Body::from(b"no roles yet".to_vec());
        http::Response::builder().status(403).body(body)
    });
    let client = Kubernetes::from_client(kube::Client::new(starting, "default")).await.unwrap();
    let lock = client.lock("a").unwrap();
    assert_fails!(
        lock.observe().await,
        StoreError::Unavailable(_),
        "not ready, and says: no roles"
    );
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_wrong_address_token_context_or_certificate_is_named() {
    let fixture = Fixture::start(Role::Lease).await;
    let (server, namespace) = (fixture.server(), fixture.namespace());

    let nobody = free_addr();
    let closed = server.kubeconfig(nobody, &namespace.name, &namespace.token).unwrap();
    assert_fails!(connect(&closed).await, StoreError::Unavailable(_), &nobody.to_string());
    assert_fails!(connect(&closed).await, StoreError::Unavailable(_), "refused");

    let wrong_token = server.kubeconfig(server.addr, &namespace.name, "wrong").unwrap();
    assert_fails!(connect(&wrong_token).await, StoreError::Unauthenticated(_), "Unauthorized");

    let mut config = KubernetesConfig::from_file(&namespace.kubeconfig);
    config.context = Some("typo".into());
    assert_fails!(Kubernetes::connect(config).await, StoreError::InvalidSettings(_), "typo");

    let other = Certs::new().unwrap();
    let text = std::fs::read_to_string(&namespace.kubeconfig).unwrap();
    let text = text.replace(server.certs.ca.to_str().unwrap(), other.ca.to_str().unwrap());
    let wrong_ca = other.ca.with_file_name("kubeconfig");
    std::fs::write(&wrong_ca, text).unwrap();
    assert_fails!(connect(&wrong_ca).await, StoreError::Tls(_), "UnknownIssuer");
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_missing_permission_or_namespace_is_named() {
    let fixture = Fixture::start(Role::Lease).await;
    let (lock, store) = fixture.cluster("denied").await;
    assert_fails!(lock.observe().await, StoreError::PermissionDenied(_), "configmaps");
    assert_fails!(store.load().await, StoreError::PermissionDenied(_), "list");
    let first = record("a", None, 0);
    let outcome = lock.acquire(None, &first).await;
    assert_fails!(outcome, WriteError::NotApplied(StoreError::PermissionDenied(_)), "create");

    let admin = connect(&fixture.server().admin_kubeconfig).await.unwrap();
    let lock = admin.in_namespace("nowhere").unwrap().lock("a").unwrap();
    let outcome = lock.acquire(None, &first).await;
    assert_fails!(outcome, WriteError::NotApplied(StoreError::InvalidSettings(_)), "nowhere");
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn names_stay_out_of_urls_and_selectors() {
    let fixture = Fixture::start(Role::Endpoints).await;
    let (client, (_, store)) = (fixture.client().await, fixture.cluster("names").await);
    for name in ["", "a/b", "..", "A", "a_b", "a?b", "a,b=c", "-a", "é", &"a".repeat(254)] {
        assert_fails!(client.lock(name), StoreError::IllegalName { .. }, "lowercase");
        assert_fails!(client.in_namespace(name), StoreError::IllegalName { .. }, "lowercase");
        assert_fails!(client.cluster(fixture.config(name)), StoreError::IllegalName { .. }, "");
        assert_fails!(store.withdraw(name).await, StoreError::IllegalName { .. }, "lowercase");
    }
    for (key, value) in [("a", "b,c"), ("a=b", "c"), ("role", "primary")] {
        let labels = [(key.into(), value.into())].into();
        let mut config = fixture.config("names");
        config.labels = labels;
        assert_fails!(client.cluster(config), StoreError::IllegalName { .. }, "label");
    }
    let mut config = fixture.config("names");
    config.pod_ip = "127.0.0.1".parse().ok();
    assert_fails!(client.cluster(config), StoreError::InvalidSettings(_), "pod_ip");
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_missing_pod_or_label_is_named() {
    let fixture = Fixture::start(Role::ConfigMaps).await;
    let (_, store) = fixture.cluster("unlabelled").await;
    let announce = async || store.announce("stranger", "{}", Ttl::default()).await;
    assert_fails!(announce().await, StoreError::InvalidSettings(_), "stranger does not exist");
    fixture.add_pod("another", "stranger").await;
    assert_fails!(announce().await, StoreError::InvalidSettings(_), "cluster-name=unlabelled");

    fixture.annotate("another", "unlabelled-config", json!({"initialize": "1"})).await;
    let outcome = store.write(RecordName::Initialize, "", None).await;
    assert_fails!(outcome, WriteError::NotApplied(_), "cluster-name=unlabelled");
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn records_cannot_crowd_out_the_lock() {
    let fixture = Fixture::start(Role::ConfigMaps).await;
    let (lock, store) = fixture.cluster("full").await;
    store.write(RecordName::Failsafe, &"x".repeat(127 * 1024), None).await.unwrap();
    let outcome = store.write(RecordName::Status, &"x".repeat(127 * 1024), None).await;
    assert_fails!(outcome, WriteError::NotApplied(StoreError::TooLarge { .. }), "253952");
    store.write(RecordName::Status, &"x".repeat(120 * 1024), None).await.unwrap();
    let grant = lock.acquire(None, &record("a", None, 0)).await.unwrap();
    let renewal = record("a", Some(grant.token), 1);
    lock.renew(&grant.version, &renewal, Renewal::MustWrite).await.unwrap();
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn a_malformed_lease_record_is_named() {
    let fixture = Fixture::start(Role::Lease).await;
    fixture.annotate("broken", "broken", json!({"dcs-core/lease": "{"})).await;
    let lock = fixture.client().await.lock("broken").unwrap();
    assert_fails!(lock.observe().await, StoreError::Malformed { .. }, "dcs-core/lease of broken");
}
