//! The settings that a cluster shares.

use std::fs;

use serde_json::{Value, json};
use testkit::postgres::{Cluster, Member, Store, merge};
use testkit::{PATIENCE, wait_until};

use super::{command, etcd_of, lone_member, wait_for_answer, wait_for_field, wait_for_log};
use crate::support::{options, still_runs};

const RECORD: &str = "/service/demo/config";

/// Edits the record as `patronictl` does. Without credentials the API takes only scalars.
fn edit(store: &mut Store, patch: Value) {
    let etcd = etcd_of(store);
    let mut record = etcd.ctl(&["get", "--print-value-only", RECORD]).unwrap().parse().unwrap();
    merge(&mut record, patch);
    etcd.ctl(&["put", RECORD, &record.to_string()]).unwrap();
}

fn parameters(parameters: Value) -> Value {
    json!({"postgresql": {"parameters": parameters}})
}

fn restart(member: &Member) {
    member.send("POST", "/restart", json!({})).unwrap().ok().unwrap();
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_change_applies_at_once_or_waits_for_a_restart() {
    let mut cluster = Cluster::start(options().members(2)).unwrap();
    let at = cluster.primary().unwrap();
    let (primary, standby) = (&cluster.members[at], &cluster.members[1 - at]);
    edit(&mut cluster.store, parameters(json!({"work_mem": "7MB", "max_connections": 120})));
    for member in [primary, standby] {
        wait_for_answer(member, "SHOW work_mem", "7MB");
        wait_for_field(member, "pending_restart", json!(true));
        assert_eq!(member.sql("SHOW max_connections").unwrap(), "100");
    }
    for member in [standby, primary] {
        restart(member);
        wait_for_answer(member, "SHOW max_connections", "120");
        wait_for_field(member, "pending_restart", json!(null));
    }

    // A standby cannot replay with fewer than its primary, so it must keep them for now.
    primary.sql("CREATE TABLE t AS SELECT 1; CHECKPOINT").unwrap();
    wait_for_answer(standby, "SELECT count(*) FROM t", "1");
    edit(&mut cluster.store, parameters(json!({"max_connections": 80})));
    wait_for_field(standby, "pending_restart", json!(true));
    restart(standby);
    wait_for_answer(standby, "SHOW max_connections", "120");
    wait_for_field(standby, "pending_restart", json!(true));
    let shown = || {
        anyhow::ensure!(command(standby, "list").ok().matches("pending").count() == 2);
        Ok(())
    };
    wait_until("`list` to show both", PATIENCE, shown).unwrap();
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_bad_change_is_refused_and_the_last_good_one_outlives_the_agent() {
    let mut cluster = lone_member();
    edit(&mut cluster.store, parameters(json!({"work_mem": "7MB"})));
    let member = &mut cluster.members[0];
    wait_for_answer(member, "SHOW work_mem", "7MB");
    let stored = member.get("/config").unwrap().json().unwrap();
    let defaults = json!([10, "quorum", true]);
    let found =
        [&stored["ttl"], &stored["synchronous_mode"], &stored["postgresql"]["use_pg_rewind"]];
    assert_eq!(json!(found), defaults);

    let reply = member.send("PATCH", "/config", json!({"ttl": "soon"})).unwrap();
    assert!(reply.status >= 400 && reply.body.contains("ttl"), "{reply:?}");
    assert_eq!(member.get("/config").unwrap().json().unwrap(), stored);

    let mut bad = parameters(json!({"work_mem": "8MB"}));
    bad["standby_cluster"] = json!({"host": "elsewhere"});
    edit(&mut cluster.store, bad);
    wait_for_log(member, "standby clusters are not supported");
    let postmaster = member.postmaster_pid().unwrap();
    assert_eq!(member.sql("SHOW work_mem").unwrap(), "7MB");
    still_runs(member, postmaster).unwrap();

    assert!(member.process().terminate().unwrap().success());
    member.start().unwrap();
    wait_for_log(member, "blocked: the record config is malformed");
    let saved = fs::read(member.data_dir().join("patroni.dynamic.json")).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&saved).unwrap(), stored);

    etcd_of(&mut cluster.store).ctl(&["del", RECORD]).unwrap();
    wait_for_answer(member, "SHOW work_mem", "7MB");
    let restored = || {
        anyhow::ensure!(member.get("/config")?.json()? == stored);
        Ok(())
    };
    wait_until("the last good record to be stored again", PATIENCE, restored).unwrap();
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_standby_that_starts_on_a_bad_record_streams() {
    let mut cluster = Cluster::start(options().members(2)).unwrap();
    let at = cluster.primary().unwrap();
    assert!(cluster.members[1 - at].process().terminate().unwrap().success());
    edit(&mut cluster.store, json!({"ttl": "soon"}));
    cluster.members[1 - at].start().unwrap();
    wait_for_log(&cluster.members[1 - at], "the record config is malformed");
    cluster.members[at].sql("CREATE TABLE t AS SELECT 1").unwrap();
    wait_for_answer(&cluster.members[1 - at], "SELECT count(*) FROM t", "1");
}
