//! The commands, on a running cluster.

use serde_json::json;
use testkit::postgres::{Cluster, StoreKind};
use testkit::{PATIENCE, wait_until};

use super::{answer, command, etcd_of, wait_for_answer, wait_for_field};
use crate::support::{options, protected};

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn an_operator_looks_pauses_and_switches_over() {
    let login = json!({"restapi": {"authentication": {"username": "a", "password": "b"}}});
    let mut options = options().members(2);
    options.overrides = login;
    let mut cluster = Cluster::start(options).unwrap();
    let old = protected(&cluster);
    let (primary, standby) = (&cluster.members[old], &cluster.members[1 - old]);

    let view = command(standby, "list --json").json();
    assert_eq!(view["members"][old]["role"], "leader");
    assert_eq!(view["members"][1 - old]["role"], "quorum_standby");
    let table = command(standby, "list").ok();
    let row = table.lines().find(|row| row.starts_with(&primary.name)).unwrap();
    assert!(row.contains(&primary.sql_addr.to_string()) && row.contains("leader"), "{table}");

    let promotable = || {
        let explanation = command(standby, "explain --json").json();
        let verdict = &explanation["members"][0];
        anyhow::ensure!(
            verdict["name"] == standby.name && verdict["eligible"] == true,
            "{verdict}"
        );
        Ok(())
    };
    wait_until("the promise that a new agent assumes to lapse", PATIENCE, promotable).unwrap();
    assert!(
        command(standby, "explain").ok().contains("is armed. In force: guard, kernel backstop")
    );

    let paused = json!({"ok": true, "pause": true, "changed": true, "unconfirmed": []});
    assert_eq!(command(standby, "pause --json").json(), paused);
    assert_eq!(command(standby, "pause --json").json()["changed"], false);
    wait_for_field(primary, "pause", json!(true));
    command(standby, "switchover").refused("paused");
    command(standby, "resume").ok();
    wait_for_field(primary, "pause", json!(null));

    command(standby, "switchover --candidate nobody").refused("nobody");
    command(standby, &format!("switchover --leader {}", standby.name)).refused("the leader is");
    command(standby, "switchover --scheduled 2099-01-01T00:00:00Z").ok();
    assert!(command(standby, "list").ok().contains("scheduled for 2099"));
    command(standby, "switchover --cancel").ok();
    assert_eq!(cluster.primary().unwrap(), old);
    command(standby, &format!("switchover --candidate {}", standby.name)).ok();
    assert_eq!(protected(&cluster), 1 - old);

    let stranger = &mut cluster.members[0];
    stranger.configure(json!({"restapi": {"authentication": {"password": "c"}}}));
    stranger.write_config().unwrap();
    command(stranger, "switchover").refused("401");
    stranger.configure(json!({"scope": "other"}));
    stranger.write_config().unwrap();
    command(stranger, "list").refused("there is no cluster other");
    cluster.store.server(0).kill();
    command(&cluster.members[1], "list").refused("cannot use etcd at");
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_failover_shows_the_loss_and_asks_first() {
    let settings = json!({"ttl": 5, "synchronous_mode": false, "maximum_lag_on_failover": 1000});
    let mut cluster = Cluster::start(options().members(2).settings(settings)).unwrap();
    let old = cluster.primary().unwrap();
    cluster.members[old].sql("CREATE TABLE t (id int)").unwrap();
    wait_for_answer(&cluster.members[1 - old], "SELECT count(*) FROM t", "0");
    cluster.members[1 - old].process().terminate().unwrap();
    let rows =
        "INSERT INTO t SELECT generate_series(1, 10000); SELECT pg_current_wal_lsn() - '0/0'";
    let written: u64 = cluster.members[old].sql(rows).unwrap().parse().unwrap();
    let etcd = etcd_of(&mut cluster.store);
    let published = || {
        let status = etcd.ctl(&["get", "--print-value-only", "/service/demo/status"])?;
        let status: serde_json::Value = serde_json::from_str(&status)?;
        anyhow::ensure!(status["optime"].as_u64() >= Some(written), "{status}");
        Ok(())
    };
    wait_until("the position to be published", PATIENCE, published).unwrap();
    cluster.members[old].kill().unwrap();
    cluster.members[1 - old].start().unwrap();

    let standby = &cluster.members[1 - old];
    let lagging = || {
        let judged = standby.get("/explain")?.json()?;
        let lags = |member: &serde_json::Value| member["rule"] == "lagging";
        let found = judged["members"].as_array().is_some_and(|all| all.iter().any(lags));
        anyhow::ensure!(found && judged["leader"].is_null(), "{judged}");
        Ok(())
    };
    wait_until("the standby to be found lagging", PATIENCE, lagging).unwrap();
    command(standby, "switchover").refused("no leader");
    let failover = format!("failover --candidate {}", standby.name);
    for typed in ["", "n\n", "yesterday\n"] {
        answer(standby, &failover, typed).refused(" kB at least").refused("nothing was changed");
    }
    assert_eq!(standby.sql("SELECT pg_is_in_recovery()").unwrap(), "t");
    answer(standby, &failover, "Y\r\n").ok();
    assert_eq!(standby.sql("INSERT INTO t VALUES (0); SELECT count(*) FROM t").unwrap(), "1");
    command(standby, &format!("{failover} --yes")).refused("is the leader already");
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_primary_lost_during_a_pause_must_be_vouched_for() {
    let mut cluster = Cluster::start(options().members(2).settings(json!({"ttl": 5}))).unwrap();
    let old = protected(&cluster);
    command(&cluster.members[old], "pause").ok();
    cluster.members[old].kill().unwrap();

    let standby = &cluster.members[1 - old];
    wait_for_field(standby, "cluster_unlocked", json!(true));
    let failover = format!("failover --yes --candidate {}", standby.name);
    command(standby, &failover).refused("cannot be promoted");
    command(standby, &format!("{failover} --old-primary-is-down")).ok();
    assert_eq!(cluster.primary().unwrap(), 1 - old);
}

#[test]
#[ignore = "needs Consul, ZooKeeper, kube-apiserver and PostgreSQL"]
fn the_commands_work_on_the_other_stores() {
    for store in [StoreKind::Consul, StoreKind::ZooKeeper, StoreKind::Endpoints] {
        let mut options = options().members(1);
        options.store = store;
        let cluster = Cluster::start(options).unwrap();
        let member = &cluster.members[0];
        assert_eq!(command(member, "pause --json").json()["unconfirmed"], json!([]), "{store:?}");
        let view = command(member, "list --json").json();
        assert!(view["pause"] == true && view["members"][0]["role"] == "leader", "{view}");
    }
}
