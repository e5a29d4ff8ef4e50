//! A start that meets bad input names the cause, and touches no data.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::ensure;
use serde_json::{Value, json};
use testkit::postgres::{Cluster, Member, Store, Version};
use testkit::{Certs, PATIENCE, Process, etcd, wait_until};

use super::{Outcome, command, etcd_of, lone_member, program, wait_for_log};
use crate::support::options;

fn unstarted() -> Cluster {
    Cluster::prepare(options().members(1)).unwrap()
}

#[track_caller]
fn fails_to_start(member: &mut Member, cause: &str) {
    member.start().unwrap();
    assert_eq!(member.process().wait(PATIENCE).unwrap().code(), Some(1));
    assert!(member.log().contains(cause), "{}", member.log());
}

fn files(dir: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = fs::read_dir(dir).unwrap().map(|entry| entry.unwrap().path());
    let read = |path: PathBuf| match path.is_dir() {
        true => files(&path),
        false => [(path.clone(), fs::read(path).unwrap())].into(),
    };
    paths.flat_map(read).collect()
}

/// Runs the member's server as a primary that no guard knows of, as Patroni would have left it.
fn unguarded_primary(member: &mut Member) -> Process {
    assert!(member.process().terminate().unwrap().success());
    let postgres = member.launch().unwrap().arg(Version::V15.bin_dir().join("postgres"));
    let mut server = postgres.arg("-D").arg(member.data_dir()).spawn().unwrap();
    server.wait_ready(|| member.sql("CREATE TABLE t ()")).unwrap();
    server
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn an_unreachable_store_is_named_and_waited_for() {
    let mut cluster = Cluster::prepare(options().members(1).with_proxies()).unwrap();
    let member = &mut cluster.members[0];
    member.store_proxies[0].refuse();
    member.start().unwrap();
    let proxy = &member.store_proxies[0];
    wait_for_log(member, &format!("cannot use etcd at http://{}", proxy.addr()));
    wait_until("/liveness", PATIENCE, || member.get("/liveness")?.ok()).unwrap();
    assert_eq!(member.get("/primary").unwrap().status, 503);
    assert!(!member.data_dir().exists());
    proxy.heal();
    cluster.wait_healthy().unwrap();
    assert_eq!(cluster.members[0].log().matches("cannot use etcd").count(), 1);
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_primary_is_not_left_writable_while_the_store_is_awaited() {
    let mut cluster = lone_member();
    let _server = unguarded_primary(&mut cluster.members[0]);
    cluster.store.server(0).kill();
    let member = &mut cluster.members[0];
    member.start().unwrap();
    let fenced = || {
        ensure!(member.sql("INSERT INTO t DEFAULT VALUES").is_err(), "it takes writes");
        Ok(())
    };
    wait_until("the primary to be stopped", PATIENCE, fenced).unwrap();
    assert!(member.process().is_running());
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_wrong_password_ends_the_agent_but_stops_its_primary_first() {
    let mut cluster = lone_member();
    let member = &mut cluster.members[0];
    let mut server = unguarded_primary(member);
    etcd_of(&mut cluster.store).enable_auth().unwrap();
    member.configure(json!({"etcd3": {"username": "root", "password": "hunter2"}}));
    fails_to_start(member, "rejected the credentials");
    assert!(!server.is_running());
    assert!(!member.log().contains("hunter2"));

    member.configure(json!({"etcd3": {"password": etcd::ROOT_PASSWORD}}));
    cluster.form().unwrap();
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn an_untrusted_certificate_ends_the_agent() {
    let secure = etcd::Options { security: etcd::Security::Tls, ..Default::default() };
    let store = Store::Etcd(etcd::Etcd::start_with(secure).unwrap());
    let mut cluster = Cluster::prepare_on(store, options().members(1)).unwrap();
    let member = &mut cluster.members[0];
    let ca = member.dir.join("ca.pem");
    fs::write(&ca, fs::read(&Certs::new().unwrap().ca).unwrap()).unwrap();
    member.configure(json!({"etcd3": {"protocol": "https", "cacert": ca}}));
    fails_to_start(member, "TLS failed");
    assert!(!member.data_dir().exists());

    let trusted = &etcd_of(&mut cluster.store).certs.as_ref().unwrap().ca;
    fs::write(&ca, fs::read(trusted).unwrap()).unwrap();
    cluster.form().unwrap();
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_bad_key_ends_the_agent() {
    let mut cluster = unstarted();
    let member = &mut cluster.members[0];
    member.configure(json!({"postgresql": {"use_pg_rewnd": true}}));
    fails_to_start(member, "did you mean `use_pg_rewind`?");
    assert!(!member.data_dir().exists());
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_malformed_record_is_named_and_left_as_it_is() {
    let mut cluster = unstarted();
    let (etcd, member) = (etcd_of(&mut cluster.store), &mut cluster.members[0]);
    let key = "/service/demo/leader.lease";
    etcd.ctl(&["put", key, "{oops"]).unwrap();
    member.start().unwrap();
    wait_for_log(member, "leader.lease is malformed");
    command(member, "list").refused("leader.lease is malformed");
    assert_eq!(etcd.ctl(&["get", "--print-value-only", key]).unwrap().trim(), "{oops");
    assert!(!member.data_dir().exists());
    etcd.ctl(&["del", key]).unwrap();
    cluster.wait_healthy().unwrap();
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn the_data_of_another_cluster_is_named_and_left_as_it_is() {
    let mut cluster = lone_member();
    let (etcd, member) = (etcd_of(&mut cluster.store), &mut cluster.members[0]);
    assert!(member.process().terminate().unwrap().success());
    etcd.ctl(&["put", "/service/other/initialize", "7000000000000000001"]).unwrap();
    etcd.ctl(&["put", "/service/other/config", r#"{"ttl": 7}"#]).unwrap();
    let before = files(&member.data_dir());

    member.configure(json!({"scope": "other"}));
    member.start().unwrap();
    wait_for_log(member, "the data belongs to another cluster");
    assert!(member.process().terminate().unwrap().success());
    let after = files(&member.data_dir());
    let paths = before.keys().chain(after.keys());
    let touched: Vec<_> = paths.filter(|path| before.get(*path) != after.get(*path)).collect();
    assert!(touched.is_empty(), "{touched:?}");
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_second_agent_for_the_same_data_is_refused() {
    let cluster = lone_member();
    let member = &cluster.members[0];
    let second = member.launch().unwrap().arg(&member.binary).arg("patroni.yml");
    let mut second = second.env("PATRONI_NAME", "pg-2").spawn().unwrap();
    assert_eq!(second.wait(PATIENCE).unwrap().code(), Some(1));
    assert!(member.log().contains("another agent is using"));
    member.sql("CREATE TABLE t ()").unwrap();
}

#[test]
#[ignore = "needs etcd, and user namespaces unless it runs as root"]
fn root_is_refused() {
    let cluster = unstarted();
    let member = &cluster.members[0];
    let mut as_root = program("");
    if !rustix::process::geteuid().is_root() {
        as_root = std::process::Command::new("unshare");
        as_root.arg("--map-root-user").arg(&member.binary);
    }
    Outcome::of(as_root.arg(member.write_config().unwrap())).refused("cannot run as root");
    assert!(!member.data_dir().exists());
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn the_log_goes_to_a_file_as_json() {
    let mut cluster = unstarted();
    let member = &mut cluster.members[0];
    let format = json!([{"asctime": "@timestamp"}, "levelname", "message"]);
    let log = json!({"type": "json", "dir": "logs", "format": format, "static_fields": {"a": 1}});
    member.configure(json!({"log": log}));
    cluster.form().unwrap();
    let member = &mut cluster.members[0];
    assert!(member.process().terminate().unwrap().success());

    let log = fs::read_to_string(member.dir.join("logs/patroni.log")).unwrap();
    assert!(log.contains("shutting down") && !member.log().contains("levelname"), "{log}");
    for line in log.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()) {
        assert!(line["a"] == 1 && line["levelname"].is_string() && line["message"].is_string());
        line["@timestamp"].as_str().unwrap().parse::<jiff::Timestamp>().unwrap();
    }
}
