//! ACL tokens and TLS.

use dcs_consul::{Consul, ConsulConfig};
use dcs_core::{ClusterStore, LeaderLock, RecordName, StoreError, WriteError};
use testkit::consul::Options;
use testkit::elections::{claim, seize, ttl};

use crate::harness::Server;

const KEYS: &str = r#"key_prefix "service/demo/" { policy = "write" }"#;
const SESSIONS: &str = r#"session_prefix "" { policy = "write" }"#;

fn guarded() -> Server {
    Server::start_with(Options { dev: true, acls: true, ..Options::default() }).unwrap()
}

async fn with_rules(server: &Server, name: &str, rules: &[&str]) -> Consul {
    let token = server.add_token(name, &rules.join("\n")).unwrap();
    Consul::connect(ConsulConfig::new(server.endpoints()).token(token + "\r\n")).await.unwrap()
}

#[track_caller]
fn assert_denied<T: std::fmt::Debug>(result: Result<T, impl Into<WriteError>>) {
    let result = result.map_err(Into::into);
    let denied = matches!(result, Err(WriteError::NotApplied(StoreError::PermissionDenied(_))));
    assert!(denied, "{result:?}");
}

#[tokio::test]
#[ignore = "needs Consul"]
async fn the_documented_policy_is_enough() {
    let server = guarded();
    let consul = with_rules(&server, "documented", &[KEYS, SESSIONS]).await;
    let (lock, cluster) = (consul.lock("service/demo").unwrap(), consul.cluster("service/demo"));
    let cluster = cluster.unwrap();
    let _watches = (lock.watch().await.unwrap(), cluster.watch().await.unwrap());
    let (grant, mut record) = seize(&lock, "a", 60).await;
    let version = lock.renew(&grant.version, &record, dcs_core::Renewal::MustWrite).await.unwrap();
    record.released = true;
    lock.release(&version, &record).await.unwrap();
    let version = cluster.write(RecordName::Config, "{}", None).await.unwrap();
    cluster.delete(RecordName::Config, &version).await.unwrap();
    cluster.announce("a", "{}", ttl(60)).await.unwrap();
    assert_eq!(cluster.load().await.unwrap().members.len(), 1);
    cluster.withdraw("a").await.unwrap();
    assert_eq!(server.api("GET", "session/list", "").unwrap().trim(), "[]");
}

#[tokio::test]
#[ignore = "needs Consul"]
async fn a_wrong_token_and_each_missing_permission_are_named() {
    let server = guarded();
    let wrong = "0a0a0a0a-0a0a-0a0a-0a0a-0a0a0a0a0a0a";
    let error = Consul::connect(ConsulConfig::new(server.endpoints()).token(wrong)).await;
    let error = error.unwrap_err();
    assert!(matches!(&error, StoreError::Unauthenticated(why) if !why.contains(wrong)), "{error}");

    let sessionless = with_rules(&server, "sessionless", &[KEYS]).await;
    assert_denied(sessionless.lock("service/demo").unwrap().acquire(None, &claim("a", 60)).await);

    let reader = with_rules(&server, "reader", &[&KEYS.replace("write", "read"), SESSIONS]).await;
    assert_denied(reader.lock("service/demo").unwrap().acquire(None, &claim("a", 60)).await);
    let cluster = reader.cluster("service/demo").unwrap();
    assert_denied(cluster.write(RecordName::Config, "{}", None).await);
    assert_denied(cluster.announce("a", "{}", ttl(60)).await);

    // Consul answers a listing of hidden keys as if there were none.
    server.api("PUT", "kv/service/other/config", "{}").unwrap();
    assert_denied(reader.cluster("service/other").unwrap().load().await);
    assert_denied(reader.lock("service/other").unwrap().observe().await);
}

#[cfg(feature = "tls")]
#[tokio::test]
#[ignore = "needs Consul"]
async fn tls_works_and_each_bad_certificate_is_named() {
    use testkit::Certs;
    use testkit::consul::Security;

    let options = Options { dev: true, security: Security::ClientCerts, ..Options::default() };
    let server = Server::start_with(options).unwrap();
    let (ours, theirs) = (server.certs.as_ref().unwrap(), Certs::new().unwrap());
    let bare = ConsulConfig::new([server.addr().to_string()]);
    let anonymous = bare.clone().ca_file(&ours.ca);
    let good = anonymous.clone().client_cert_files(&ours.client.cert, &ours.client.key);
    let distrustful = good.clone().ca_file(&theirs.ca);
    for config in [good.clone(), distrustful.clone().verify(false)] {
        seize(&Consul::connect(config).await.unwrap().lock("demo").unwrap(), "a", 60).await;
    }

    for config in [
        anonymous,
        distrustful,
        ConsulConfig::new(server.endpoints()),
        good.clone().client_cert_files(&theirs.client.cert, &theirs.client.key),
        good.clone().client_cert_files(&ours.client.cert, &theirs.client.key),
        good.clone().ca_file(&ours.client.key),
        good.ca_file(ours.ca.with_extension("missing")),
    ] {
        let error = Consul::connect(config.clone()).await.unwrap_err();
        assert!(matches!(error, StoreError::Tls(_)), "{config:?}: {error}");
    }
    let error = Consul::connect(bare).await.unwrap_err();
    assert!(error.to_string().contains("HTTPS server"), "{error}");
}
