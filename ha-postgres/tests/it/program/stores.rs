//! Consul and ZooKeeper, with the certificates and credentials that a member's file gives.

use std::fs;

use serde_json::{Value, json};
use testkit::consul::Consul;
use testkit::postgres::{Cluster, Store};
use testkit::zookeeper::{Security, ZooKeeper};
use testkit::{Certs, consul, zookeeper};

use super::{Outcome, command};
use crate::support::options;

/// The keys for TLS, and the files for them to name, which a member's user must be able to read.
fn tls_files(certs: &Certs) -> [(&'static str, Vec<u8>); 3] {
    [("cacert", &certs.ca), ("cert", &certs.client.cert), ("key", &certs.client.key)]
        .map(|(key, path)| (key, fs::read(path).unwrap()))
}

/// One member that leads, with `keys` and TLS in its store's section.
fn secured(store: Store, section: &str, mut keys: Value, files: &[(&str, Vec<u8>)]) -> Cluster {
    let mut cluster = Cluster::prepare_on(store, options().members(1)).unwrap();
    let member = &mut cluster.members[0];
    for (key, contents) in files {
        keys[key] = json!(member.dir.join(key));
        fs::write(member.dir.join(key), contents).unwrap();
    }
    member.configure(json!({section: keys}));
    cluster.form().unwrap();
    assert!(command(&cluster.members[0], "list").ok().contains("leader"));
    cluster
}

fn list_with(cluster: &mut Cluster, change: Value) -> Outcome {
    let member = &mut cluster.members[0];
    member.configure(change);
    member.write_config().unwrap();
    command(member, "list")
}

#[test]
#[ignore = "needs Consul and PostgreSQL"]
fn consul_takes_a_token_and_a_client_certificate() {
    let security = Security::ClientCerts;
    let secure = consul::Options { dev: true, acls: true, security, ..Default::default() };
    let server = Consul::start_with(secure).unwrap();
    let rules = r#"key_prefix "service/demo/" { policy = "write" }
                   session_prefix "" { policy = "write" }"#;
    let token = server.add_token("member", rules).unwrap();
    let files = tls_files(server.certs.as_ref().unwrap());
    let mut cluster = secured(Store::Consul(server), "consul", json!({"token": token}), &files);
    assert!(!cluster.members[0].log().contains(&token));

    let wrong = json!({"consul": {"token": "0a0a0a0a-0a0a-0a0a-0a0a-0a0a0a0a0a0a"}});
    list_with(&mut cluster, wrong).refused("rejected the credentials");
    let anonymous = json!({"consul": {"token": token, "cert": null, "key": null}});
    list_with(&mut cluster, anonymous).refused("TLS failed");
}

#[test]
#[ignore = "needs ZooKeeper and PostgreSQL"]
fn zookeeper_takes_credentials_and_keeps_its_nodes_for_one_certificate() {
    let secure = zookeeper::Options { security: Security::ClientCerts, ..Default::default() };
    let server = ZooKeeper::start_with(secure).unwrap();
    let certs = server.certs.as_ref().unwrap();
    let (files, other) = (tls_files(certs), certs.issue("other", &[]).unwrap());
    let keys = json!({
        "use_ssl": true,
        "auth_data": {"digest": "member:hunter2"},
        "set_acls": {"CN=client": ["ALL"]},
    });
    let mut cluster = secured(Store::ZooKeeper(server), "zookeeper", keys, &files);
    assert!(!cluster.members[0].log().contains("hunter2"));

    let stranger = json!({"zookeeper": {"cert": other.cert, "key": other.key}});
    list_with(&mut cluster, stranger).refused("permission denied");
    // The server takes any password, but not any scheme, which shows that these are sent.
    let unknown = json!({"zookeeper": {"auth_data": {"nonesuch": "x"}}});
    list_with(&mut cluster, unknown).refused("rejected the credentials");
}
