//! Parameters, slots and hooks.

use std::fs;

use anyhow::{Result, ensure};
use ha_engine::{Condition, Fields, StopMode, SyncRule, Timeline};
use ha_runtime::Resource;
use serde_json::json;
use testkit::postgres::Version;
use testkit::{PATIENCE, eventually, wait_until};

use super::fixture::{Done, Node};

on_each_release!(
    parameters_apply_or_wait_for_a_restart,
    slots_follow_the_members_and_the_settings,
    hooks_run_in_their_places
);

const SLOTS: &str = "SELECT slot_name FROM pg_replication_slots ORDER BY 1";

async fn parameters_apply_or_wait_for_a_restart(version: Version) -> Result<()> {
    let separate = json!({"postgresql": {"config_dir": "$DIR/etc", "use_unix_socket": true}});
    let a = Node::primary(version, separate.clone()).await?;
    let b = a.standby("b", separate).await?;
    let text = "it's a \\ \"line\"\nport = 1 # é";
    let tell = |node: &Node, parameters| {
        node.tell(json!({"postgresql": {"parameters": parameters}}), &["a", "b"], &Fields::new())
    };

    tell(&a, json!({"my.text": text, "work_mem": "7MB", "max_connections": "50"}))?;
    a.sees("SHOW my.text", text).await?;
    let pending = a
        .until("pending_restart", |report| report.member_fields.contains_key("pending_restart"))
        .await?;
    assert_eq!(
        pending.member_fields["pending_restart_reason"],
        json!({"max_connections": {"old_value": "100", "new_value": "50"}})
    );
    assert!(fs::read_to_string(a.path("data/patroni.dynamic.json"))?.contains("7MB"));
    assert!(a.path("etc/postgresql.base.conf").exists() && b.path("etc/pg_hba.conf").exists());

    // The standby starts with its primary's higher limit, and still asks for a restart.
    tell(&b, json!({"max_connections": 50}))?;
    b.stop(StopMode::Clean).await.done()?;
    b.start_standby(Some(&a.source())).await.done()?;
    b.until("pending_restart", |report| report.member_fields.contains_key("pending_restart"))
        .await?;
    assert_eq!(b.sql("SHOW max_connections").await?, "100");

    tell(
        &a,
        json!({"work_mem": "plenty", "no_such_thing": 1, "max_connections": 50, "my.text": "next"}),
    )?;
    a.stop(StopMode::Clean).await.done()?;
    a.start_primary(&SyncRule::default()).await.done()?;
    assert_eq!(a.sql("SHOW max_connections; SHOW work_mem; SHOW my.text").await?, "50,7MB,next");
    assert!(a.probe().await.member_fields.is_empty());
    Ok(())
}

async fn slots_follow_the_members_and_the_settings(version: Version) -> Result<()> {
    let a = Node::primary(version, json!({})).await?;
    let b = a.standby("b", json!({})).await?;
    a.sql("SELECT pg_create_physical_replication_slot(name) FROM unnest('{stray,theirs}'::text[]) name").await?;
    let mut config = json!({"ttl": 2, "pause": true, "slots": {"backup": null}, "ignore_slots": [{"name": "theirs"}]});
    let settles = async |node: &Node,
                         config: &serde_json::Value,
                         peers: &[&str],
                         query: &str,
                         expected: &str| {
        eventually(expected, PATIENCE, async || {
            node.probe().await;
            node.tell(config.clone(), peers, &a.probe().await.status_fields)?;
            let found = node.sql(query).await?;
            ensure!(found == expected, "found {found}");
            Ok(())
        })
        .await
    };

    settles(&a, &config, &["b", "pg-3"], SLOTS, "b,backup,pg_3,stray,theirs").await?;
    tokio::time::sleep(std::time::Duration::from_millis(2500)).await;
    settles(&a, &config, &["b", "pg-3"], SLOTS, "b,backup,pg_3,stray,theirs").await?;
    config["pause"] = json!(false);
    settles(&a, &config, &["b"], SLOTS, "b,backup,pg_3,stray,theirs").await?;
    assert_eq!(a.probe().await.status_fields["retain_slots"], json!(["a", "b", "pg_3"]));
    settles(&b, &config, &["a"], SLOTS, "a,backup,pg_3").await?;

    a.sql("CREATE TABLE t (n int)").await?;
    let moved = a
        .sql(
            "SELECT end_lsn FROM pg_replication_slot_advance('backup', pg_current_wal_flush_lsn())",
        )
        .await?;
    settles(
        &b,
        &config,
        &["a"],
        "SELECT restart_lsn FROM pg_replication_slots WHERE slot_name = 'backup'",
        &moved,
    )
    .await?;
    config["member_slots_ttl"] = json!("1s");
    settles(&a, &config, &["b"], SLOTS, "b,backup,stray,theirs").await?;
    settles(&b, &config, &["a"], SLOTS, "a,backup").await
}

async fn hooks_run_in_their_places(version: Version) -> Result<()> {
    let note = "sh -c 'echo \"$@\" >> $DIR/events' -";
    let hooks = json!({"postgresql": {
        "callbacks": {"on_start": note, "on_stop": note, "on_role_change": note},
        "before_stop": format!("{note} before_stop"),
        "pre_promote": "test -e $DIR/allowed",
    }});
    let a = Node::primary(version, json!({})).await?;
    let b = a.standby("b", hooks).await?;
    let mut expected = String::new();
    let mut next = |lines: &str| {
        expected += lines;
        wait_until(lines, PATIENCE, || {
            let found = fs::read_to_string(b.path("events"))?;
            ensure!(found == expected, "found {found}");
            Ok(())
        })
    };
    next("on_start replica demo\n")?;

    let refusal = b.promote(&SyncRule::default(), Timeline(2)).await.unwrap_err();
    assert!(refusal.to_string().starts_with("pre_promote failed"), "{refusal}");
    assert_eq!(b.probe().await.condition, Condition::Standby);
    fs::write(b.path("allowed"), "")?;
    b.promote(&SyncRule::default(), Timeline(2)).await.done()?;
    next("on_role_change primary demo\n")?;
    b.stop(StopMode::Clean).await.done()?;
    next("before_stop\non_stop primary demo\n")?;
    b.start_standby(None).await.done()?;
    next("on_role_change replica demo\n")
}
