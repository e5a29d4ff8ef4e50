//! Digest authentication, access lists and TLS.

use dcs_core::{ClusterStore, LeaderLock, RecordName, StoreError, WriteError};
use dcs_zookeeper::{Acl, ZooKeeper, ZooKeeperConfig};
use testkit::elections::{claim, seize, ttl};

use crate::harness::Server;

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(result: Result<T, impl Into<WriteError>>) {
    let result = result.map_err(Into::into);
    let denied = matches!(result, Err(WriteError::NotApplied(StoreError::PermissionDenied(_))));
    assert!(denied, "{result:?}");
}

async fn connect(config: &ZooKeeperConfig) -> ZooKeeper {
    ZooKeeper::connect(config.clone()).await.unwrap()
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn protected_nodes_admit_only_the_right_password() {
    let mut server = Server::start().unwrap();
    let anyone = ZooKeeperConfig::new(server.endpoints());
    let owner = connect(&anyone.clone().auth("digest", "app:right").acl(Acl::creator())).await;
    let (lock, cluster) = (owner.lock("demo").unwrap(), owner.cluster("demo").unwrap());
    let (grant, _) = seize(&lock, "a", 60).await;
    cluster.write(RecordName::Config, "{}", None).await.unwrap();

    for config in [anyone.clone(), anyone.auth("digest", "app:wrong")] {
        let stranger = connect(&config).await;
        let (lock, cluster) = (stranger.lock("demo").unwrap(), stranger.cluster("demo").unwrap());
        assert_denied(lock.observe().await);
        assert_denied(lock.acquire(Some(&grant.version), &claim("b", 60)).await);
        assert_denied(cluster.load().await);
        assert_denied(cluster.announce("b", "{}", ttl(60)).await);
    }
    let rooted = ZooKeeperConfig::new([format!("{}/demo", server.addr())]);
    let error = ZooKeeper::connect(rooted.auth("digest", "app:wrong")).await.unwrap_err();
    assert!(
        error.to_string().starts_with("permission denied: a digest password is wrong"),
        "{error}"
    );

    server.restart(0).unwrap();
    let load = async || Ok(cluster.load().await?);
    let snapshot = testkit::eventually("a new session", testkit::PATIENCE, load).await.unwrap();
    assert_eq!(snapshot.records.len(), 1);
}

#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn a_reader_may_not_write_and_bad_settings_are_named() {
    let server = Server::start().unwrap();
    let anyone = ZooKeeperConfig::new(server.endpoints());
    let readable = Acl::new("world", "anyone", ["read"]).unwrap();
    let owner = anyone.clone().auth("digest", "app:right").acl(Acl::creator()).acl(readable);
    let held = connect(&owner).await.lock("demo").unwrap();
    seize(&held, "a", 60).await;
    let lock = connect(&anyone).await.lock("demo").unwrap();
    let seen = lock.observe().await.unwrap();
    assert_denied(lock.acquire(seen.version.as_ref(), &claim("b", 60)).await);

    let error = ZooKeeper::connect(anyone.clone().auth("nonesuch", "x")).await.unwrap_err();
    assert!(matches!(error, StoreError::Unauthenticated(_)), "{error}");
    let nobody = connect(&anyone.acl(Acl::creator())).await.lock("other").unwrap();
    let error = nobody.acquire(None, &claim("a", 60)).await.unwrap_err();
    assert!(matches!(error, WriteError::NotApplied(StoreError::InvalidSettings(_))), "{error}");
}

#[cfg(feature = "tls")]
#[tokio::test]
#[ignore = "needs ZooKeeper"]
async fn tls_works_and_each_bad_certificate_is_named() {
    use testkit::Certs;
    use testkit::zookeeper::{Options, Security};

    let options = Options { security: Security::ClientCerts, ..Options::default() };
    let server = Server::start_with(options).unwrap();
    let (ours, theirs) = (server.certs.as_ref().unwrap(), Certs::new().unwrap());
    let plain = ZooKeeperConfig::new(server.endpoints());
    let anonymous = plain.clone().ca_file(&ours.ca);
    let good = anonymous.clone().client_cert_files(&ours.client.cert, &ours.client.key);
    let owner = good.clone().acl(Acl::new("x509", "CN=client", ["ALL"]).unwrap());
    seize(&connect(&owner).await.lock("demo").unwrap(), "a", 60).await;
    let other = ours.issue("other", &[]).unwrap();
    let stranger = connect(&good.clone().client_cert_files(other.cert, other.key)).await;
    assert_denied(stranger.lock("demo").unwrap().observe().await);

    for config in [
        anonymous,
        good.clone().ca_file(&theirs.ca),
        good.clone().client_cert_files(&theirs.client.cert, &theirs.client.key),
        good.clone().client_cert_files(&ours.client.cert, &theirs.client.key),
        good.clone().ca_file(&ours.client.key),
        good.ca_file(ours.ca.with_extension("missing")),
    ] {
        let error = ZooKeeper::connect(config.clone()).await.unwrap_err();
        assert!(matches!(error, StoreError::Tls(_)), "{config:?}: {error}");
    }
    let mistaken = ZooKeeperConfig::new([server.members[0].plain_addr.to_string()]);
    for config in [plain, mistaken.ca_file(&ours.ca)] {
        let error = ZooKeeper::connect(config).await.unwrap_err();
        assert!(error.to_string().contains("TLS"), "{error}");
    }
}
