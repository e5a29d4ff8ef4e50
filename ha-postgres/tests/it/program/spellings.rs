//! The same settings, written in different ways, read the same.

use std::fs;

use serde_json::{Value, json};
use testkit::postgres::{Cluster, PASSWORD};
use testkit::{PATIENCE, wait_until};

use super::{Outcome, SMALLEST, check, check_in, check_with, command, program, wait_for_answer};
use crate::support::options;

const CLEAN: &str = "\
scope: demo
name: pg-1
restapi:
  listen: 127.0.0.1:8008
  allowlist_include_members: true
etcd3:
  hosts: [a:2379, b:2379]
bootstrap:
  dcs:
    ttl: 30
    failsafe_mode: false
    postgresql:
      use_pg_rewind: true
      parameters: {max_connections: 1000, work_mem: 8MB}
postgresql:
  listen: 127.0.0.1:5432
  connect_address: 127.0.0.1:5432
  data_dir: /srv/demo
  pgpass: /srv/pgpass
  use_unix_socket: true
  parameters: {max_connections: 1000, work_mem: 8MB}
tags: {nofailover: false, clonefrom: true}
log: {mode: 384}
";

fn settings(outcome: Outcome) -> Value {
    outcome.json()["config"].take()
}

#[test]
fn line_endings_and_byte_order_marks_change_nothing() {
    let (clean, crlf) = (settings(check(CLEAN)), CLEAN.replace('\n', "\r\n"));
    assert_eq!(clean["bootstrap"]["dcs"]["ttl"], 30);
    let marked = format!("\u{feff}{crlf}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for file in [crlf.as_bytes(), marked.as_bytes(), &utf16, CLEAN.trim_end().as_bytes()] {
        assert_eq!(settings(check(file)), clean);
    }
}

#[test]
fn switches_and_numbers_take_every_spelling() {
    let clean = settings(check(CLEAN));
    for (on, off) in [("on", "off"), ("Yes", "NO"), ("'true'", "\"false\""), ("'on'", "'off'")] {
        assert_eq!(settings(check(CLEAN.replace("true", on).replace("false", off))), clean, "{on}");
    }
    let numbers = [("30", "'30'"), ("1000", "\"1000\""), ("1000", "1_000"), ("384", "0600")];
    for (plain, other) in numbers.into_iter().chain([("[a:2379, b:2379]", "a:2379, b:2379")]) {
        assert_eq!(settings(check(CLEAN.replace(plain, other))), clean, "{other}");
    }
}

#[test]
fn anchors_and_merge_keys_are_expanded() {
    let shared = CLEAN
        .replace("{max_connections: 1000, work_mem: 8MB}", "{<<: *tuning, work_mem: 8MB}")
        .replace("listen: 127.0.0.1:5432", "listen: &here 127.0.0.1:5432")
        .replace("address: 127.0.0.1:5432", "address: *here");
    let file = format!("tuning: &tuning {{max_connections: 1000, work_mem: 1MB}}\n{shared}");
    assert_eq!(settings(check(file)), settings(check(CLEAN)));
}

#[test]
fn text_that_looks_like_something_else_stays_as_typed() {
    for typed in ["0123", "on", "No", "1e3", "1.10", "0x1F", "1_000", "+5", "1e999", ".NaN", "TRUE"]
    {
        let logins =
            "  authentication: {superuser: {username: *name}}\ntags: {replicatefrom: *name}";
        let file = SMALLEST.replace("pg-1", &format!("&name {typed} # é")) + logins;
        let read = settings(check(format!("\u{feff}# ünï\r\n{file}")));
        assert_eq!(read["name"], typed);
        assert_eq!(read["postgresql"]["authentication"]["superuser"]["username"], typed);
        assert_eq!(read["tags"]["replicatefrom"], typed);
    }
}

#[test]
fn a_directory_is_merged_in_name_order() {
    let dir = tempfile::tempdir().unwrap();
    let base = format!("{SMALLEST}tags: {{a: 1, b: 1}}");
    let later = "name: pg-2\ntags: {b: 2}\netcd3: null\nconsul: {host: c}";
    for (name, text) in [("20.yaml", later), ("10.yml", &base), ("30.yml.bak", "{"), ("4.yml", "")]
    {
        fs::write(dir.path().join(name), text).unwrap();
    }
    let report = check_in(dir.path(), ".", &[]).json();
    assert_eq!(report["config"]["name"], "pg-2");
    assert_eq!(report["config"]["tags"], json!({"a": 1, "b": 2}));
    assert_eq!(report["store"], "Consul at http://c:8500");
}

#[test]
fn variables_win_over_the_file() {
    for hosts in ["a:1,b:2", "'a:1','b:2'", "[a:1, b:2]", "- a:1\n- b:2"] {
        let variables = [
            ("PATRONI_NAME", "007"),
            ("PATRONI_SCOPE", ""),
            ("PATRONI_ETCD3_HOSTS", hosts),
            ("PATRONI_ETCD3_PORT", "tcp://10.0.0.1:2379"),
            ("PATRONI_SUPERUSER_USERNAME", "a: b"),
            ("PATRONI_LOG_STATIC_FIELDS", "app: pg, shard: 2"),
            ("PATRONI_VERSION", "4"),
            ("PATRONI_NAMESPAEC", "x"),
        ];
        let report = check_with(SMALLEST, &variables).json();
        let read = &report["config"];
        assert_eq!((&read["name"], &read["scope"]), (&json!("007"), &json!("demo")));
        assert_eq!(read["postgresql"]["authentication"]["superuser"]["username"], "a: b");
        assert_eq!(read["log"]["static_fields"], json!({"app": "pg", "shard": 2}));
        assert_eq!(report["store"], "etcd at http://a:1, http://b:2");
        let warning = "PATRONI_NAMESPAEC is not read; did you mean PATRONI_NAMESPACE?";
        assert_eq!(report["warnings"], json!([warning]));
    }
}

#[test]
fn variables_can_stand_in_for_the_file() {
    let run = |variables: &[(&str, &str)]| {
        settings(Outcome::of(program("check-config --json").envs(variables.iter().copied())))
    };
    let one_by_one = [
        ("PATRONI_SCOPE", "demo"),
        ("PATRONI_NAME", "pg-1"),
        ("PATRONI_RESTAPI_LISTEN", "127.0.0.1:8008"),
        ("PATRONI_ETCD3_HOST", "127.0.0.1:2379"),
        ("PATRONI_POSTGRESQL_LISTEN", "127.0.0.1:5432"),
        ("PATRONI_POSTGRESQL_DATA_DIR", "/srv/demo"),
        ("PATRONI_POSTGRESQL_PGPASS", "/srv/pgpass"),
    ];
    assert_eq!(run(&one_by_one), settings(check(SMALLEST)));
    assert_eq!(run(&[("PATRONI_CONFIGURATION", SMALLEST)]), settings(check(SMALLEST)));
}

#[test]
fn the_sample_is_valid() {
    let sample = include_str!("../../../../examples/deploy/patroni.yml");
    assert_eq!(check_with(sample, &[("HOME", "/srv")]).json()["warnings"], json!([]));
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_cluster_runs_with_spaces_quotes_and_accents_in_its_names() {
    let secret = r#"pä ss'w"o\r:d #1"#;
    let mut cluster = Cluster::prepare(options().members(2)).unwrap();
    let names = [r#"nœud "un""#, "l'été 2"];
    for (member, name) in cluster.members.iter_mut().zip(names) {
        member.configure(json!({
            "scope": "café d'\"or\"",
            "name": name,
            "restapi": {"authentication": {"username": "chef é", "password": secret}},
            "postgresql": {
                "authentication": {
                    "replication": {"username": "ré pli'\"que", "password": secret},
                    "rewind": {"username": "0123", "password": "1e3"},
                },
                "pg_hba": ["host all all samenet md5", "host replication all samenet md5"],
            },
        }));
        member.start().unwrap();
    }
    let synchronous = |expected: Option<usize>| {
        let primary = cluster.primary()?;
        let quorum = "SELECT count(*) FROM pg_stat_replication WHERE sync_state = 'quorum'";
        anyhow::ensure!(cluster.members[primary].sql(quorum)? == "1");
        anyhow::ensure!(expected.is_none_or(|expected| expected == primary));
        let verdicts = cluster.members[primary].get("/explain")?.json()?;
        anyhow::ensure!(verdicts["members"][0]["eligible"] == true, "{verdicts}");
        Ok(primary)
    };
    let old = wait_until("a synchronous standby", PATIENCE, || synchronous(None)).unwrap();
    cluster.members[old].sql("CREATE TABLE t AS SELECT 1").unwrap();

    assert!(command(&cluster.members[0], "switchover").ok().contains(names[1 - old]));
    wait_until("the roles to change", PATIENCE, || synchronous(Some(1 - old))).unwrap();
    cluster.members[1 - old].sql("INSERT INTO t VALUES (2)").unwrap();
    wait_for_answer(&cluster.members[old], "SELECT count(*) FROM t", "2");
    let table = command(&cluster.members[0], "list").ok();
    assert!(names.iter().all(|name| table.contains(name)), "{table}");
    for log in cluster.members.iter().map(|member| member.log()) {
        assert!(!log.contains("pä ss") && !log.contains(PASSWORD), "{log}");
    }
}
