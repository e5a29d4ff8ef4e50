//! Certificates or sockets for every login, and configuration files outside the data directory.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use testkit::Certs;
use testkit::postgres::Member;

use super::{NOTES, diverge, folder, give, prepare, script};
use crate::support::{quick, wait_for_answer};

const AGENTS_WAY: &str = "SELECT DISTINCT usename, client_addr IS NULL, ssl
    FROM pg_stat_activity JOIN pg_stat_ssl USING (pid) WHERE application_name = 'ha-postgres'";

/// PostgreSQL and libpq refuse a key that others can read.
fn private_copy(member: &Member, key: &Path) -> PathBuf {
    let copy = member.dir.join(key.file_name().unwrap());
    fs::copy(key, &copy).unwrap();
    give(member, &copy, 0o600);
    copy
}

fn login(member: &Member, certs: &Certs, role: &str) -> Value {
    let identity = certs.issue(&format!("{role}.{}", member.name), &[]).unwrap();
    json!({
        "username": role,
        "password": null,
        "sslmode": "verify-full",
        "sslrootcert": certs.ca,
        "sslcert": identity.cert,
        "sslkey": private_copy(member, &identity.key),
    })
}

/// Only the test's own role gets in over TCP without a certificate.
fn secure(member: &mut Member, certs: &Certs) {
    let config_dir = folder(member, "etc");
    let own_file = config_dir.join("postgresql.conf");
    fs::write(&own_file, format!("own.setting = '{}'\n", member.name)).unwrap();
    give(member, &own_file, 0o600);
    member.configure(json!({"postgresql": {
        "config_dir": config_dir,
        "authentication": {
            "superuser": login(member, certs, "admin"),
            "replication": login(member, certs, "replicator"),
            "rewind": login(member, certs, "rewinder"),
        },
        "pg_hba": [
            "local all admin trust",
            "hostnossl all postgres 127.0.0.1/32 trust",
            "hostssl all all 127.0.0.1/32 cert map=members",
            "hostssl replication all 127.0.0.1/32 cert map=members",
        ],
        "pg_ident": [r"members /^(.*)\.pg-\d$ \1"],
        "parameters": {
            "ssl": "on",
            "ssl_ca_file": certs.ca,
            "ssl_cert_file": certs.server.cert,
            "ssl_key_file": private_copy(member, &certs.server.key),
        },
    }}));
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn bootstrap_clone_failover_and_rewind_with_certificates_sockets_and_a_config_dir() {
    let (certs, mut cluster) = (Certs::new().unwrap(), prepare(quick().members(2)));
    cluster.members.iter_mut().for_each(|member| secure(member, &certs));
    let [first, second] = &mut cluster.members[..] else { unreachable!() };
    let add_role = script(first, "post", r#"psql "$1" -c 'CREATE USER postgres SUPERUSER'"#);
    first.configure(json!({"bootstrap": {"post_bootstrap": add_role}}));
    second
        .configure(json!({"postgresql": {"use_unix_socket": true, "use_unix_socket_repl": true}}));
    cluster.form().unwrap();

    diverge(&mut cluster);
    cluster.members[0].start().unwrap();
    assert_eq!(cluster.wait_healthy().unwrap(), 1);
    let [first, second] = &cluster.members[..] else { unreachable!() };
    wait_for_answer(first, NOTES, "new shared");
    assert!(first.log().contains("pg_rewind: Done!") && !first.log().contains("pg_basebackup"));

    wait_for_answer(first, AGENTS_WAY, "admin|f|t");
    wait_for_answer(second, AGENTS_WAY, "admin|t|f");
    let sender = "SELECT client_dn FROM pg_stat_replication JOIN pg_stat_ssl USING (pid)";
    assert_eq!(second.sql(sender).unwrap(), "/CN=replicator.pg-1");
    for member in &cluster.members {
        let (name, etc) = (&member.name, member.dir.join("etc").display().to_string());
        let files = member.sql("SHOW own.setting; SHOW config_file; SHOW hba_file").unwrap();
        assert_eq!(files, format!("{name}\n{etc}/postgresql.conf\n{etc}/pg_hba.conf"));
    }
}
