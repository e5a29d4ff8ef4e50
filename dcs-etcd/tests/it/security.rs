//! TLS, client certificates and passwords.

use std::time::Duration;

use dcs_core::{ClusterStore, LeaderLock, RecordName, Renewal, StoreError, WriteError};
use dcs_etcd::{Etcd, EtcdConfig};
use testkit::etcd::Options;

use crate::support::*;

async fn refusal(config: EtcdConfig, says: &str) -> StoreError {
    let error = Etcd::connect(config).await.unwrap_err();
    assert!(error.to_string().contains(says), "{error}");
    error
}

/// Makes each kind of request.
async fn works(etcd: &Etcd) {
    let lock = etcd.lock(PATH).unwrap();
    let mut watch = lock.watch().await.unwrap();
    let (grant, record) = seize(&lock, "a", LONG).await;
    wakes(&mut watch).await;
    lock.renew(&grant.version, &record, Renewal::MayBeSilent).await.unwrap();
    assert_eq!(lock.observe().await.unwrap().version, Some(grant.version));
}

fn with_passwords(flags: &[&str]) -> Server {
    let flags = ["--bcrypt-cost=4"].iter().chain(flags).map(|&flag| flag.into()).collect();
    let mut server = Server::start_with(Options { flags, ..Options::default() }).unwrap();
    server.add_user("app", "s3cret", "/service/demo/").unwrap();
    server.enable_auth().unwrap();
    server
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn credentials_and_permissions_are_checked() {
    let server = with_passwords(&[]);
    let anonymous = config(server.endpoints());
    for (config, says) in [
        (anonymous.clone(), "user name is empty"),
        (anonymous.clone().credentials("app", "wr0ng"), "invalid user ID or password"),
    ] {
        let error = refusal(config, says).await;
        assert!(matches!(error, StoreError::Unauthenticated(_)), "{error}");
        assert!(!error.to_string().contains("wr0ng"));
    }

    let etcd = Etcd::connect(anonymous.credentials("app", "s3cret")).await.unwrap();
    works(&etcd).await;
    assert!(!format!("{:?}", etcd.lock(PATH)).contains("s3cret"));
    let (lock, cluster) = (etcd.lock("other").unwrap(), etcd.cluster("other").unwrap());
    assert!(matches!(lock.observe().await, Err(StoreError::PermissionDenied(_))));
    assert!(matches!(lock.watch().await, Err(StoreError::PermissionDenied(_))));
    let written = cluster.write(RecordName::Config, "{}", None).await;
    assert!(matches!(written, Err(WriteError::NotApplied(StoreError::PermissionDenied(_)))));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn a_password_for_a_store_without_any_is_a_wrong_setting() {
    let server = Server::start().unwrap();
    let config = config(server.endpoints()).credentials("app", "s3cret");
    assert!(matches!(refusal(config, "not enabled").await, StoreError::InvalidSettings(_)));
}

#[tokio::test]
#[ignore = "needs etcd"]
async fn an_expired_token_is_replaced_for_reads_and_new_watches() {
    let server = with_passwords(&["--auth-token-ttl=3"]);
    let config = config(server.endpoints()).credentials("app", "s3cret");
    let reader = Etcd::connect(config.clone()).await.unwrap().lock(PATH).unwrap();
    let watcher = Etcd::connect(config).await.unwrap().lock(PATH).unwrap();
    // Any use of a token prolongs it, so its expiry cannot be polled for.
    tokio::time::sleep(Duration::from_secs(5)).await;

    let mut watch = watcher.watch().await.unwrap();
    seize(&reader, "a", LONG).await;
    wakes(&mut watch).await;
}

#[cfg(feature = "tls")]
mod tls {
    use testkit::Certs;
    use testkit::etcd::Security;

    use super::*;

    fn start(security: Security) -> Server {
        Server::start_with(Options { security, ..Options::default() }).unwrap()
    }

    async fn fails_in_tls(config: EtcdConfig, says: &str) {
        let error = refusal(config, says).await;
        assert!(matches!(error, StoreError::Tls(_)), "{error}");
    }

    #[tokio::test]
    #[ignore = "needs etcd"]
    async fn the_server_must_be_trusted() {
        let (server, strangers) = (start(Security::Tls), Certs::new().unwrap());
        let certs = server.certs.as_ref().unwrap();
        let config = config([server.addr().to_string()]);
        works(&Etcd::connect(config.clone().ca_file(&certs.ca)).await.unwrap()).await;

        fails_in_tls(config.clone().ca_file(&strangers.ca), "UnknownIssuer").await;
        fails_in_tls(config.clone().ca_file("/missing/ca.crt"), "/missing/ca.crt").await;
        fails_in_tls(config.ca_file(&certs.client.key), "holds no CERTIFICATE").await;
    }

    #[tokio::test(flavor = "multi_thread")]
    #[ignore = "needs etcd"]
    async fn the_client_must_be_trusted() {
        let (server, strangers) = (start(Security::ClientCerts), Certs::new().unwrap());
        let certs = server.certs.as_ref().unwrap();
        let config = config(server.endpoints()).ca_file(&certs.ca);
        let showing = |cert: &Certs, key: &Certs| {
            config.clone().client_cert_files(&cert.client.cert, &key.client.key)
        };
        works(&Etcd::connect(showing(certs, certs)).await.unwrap()).await;

        fails_in_tls(showing(certs, &strangers), "KeyMismatch").await;
        // The alert races with the closing of the connection.
        for _ in 0..20 {
            fails_in_tls(showing(&strangers, &strangers), "certificate").await;
            fails_in_tls(config.clone(), "certificate").await;
        }
    }
}
