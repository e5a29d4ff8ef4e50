//! What commits wait for, judged by whether a client's commit is acknowledged.

use std::time::Duration;

use anyhow::Result;
use ha_engine::{Fields, StopMode, SyncRule, Timeline};
use ha_runtime::Resource;
use serde_json::json;
use testkit::Signal;
use testkit::postgres::{Version, signal};
use tokio::time::timeout;

use super::fixture::{Done, Node, rule};

on_each_release!(
    a_rule_is_reported_and_done_only_once_it_is_enforced,
    a_promotion_leaks_no_commit_whatever_the_standby_was_started_with,
    standbys_count_under_any_name,
);

async fn a_rule_is_reported_and_done_only_once_it_is_enforced(version: Version) -> Result<()> {
    let mut a = Node::primary(version, json!({})).await?;
    a.sql("CREATE TABLE t (n int)").await?;
    let (wanted, checkpointer) = (rule(1, &["b"]), a.pid_of("checkpointer").await?);
    signal(checkpointer, Signal::STOP)?;
    {
        let mut setting = a.set_sync(&wanted);
        let shown = a.sees("SELECT current_setting('synchronous_standby_names') <> ''", "t");
        tokio::select! {
            _ = &mut setting => panic!("done while commits still pass"),
            shown = shown => shown?,
        }
        assert!(timeout(Duration::from_millis(300), &mut setting).await.is_err());
        a.sql("INSERT INTO t VALUES (1)").await?;
        assert_eq!(a.probe().await.sync, SyncRule::default());
        signal(checkpointer, Signal::CONT)?;
        setting.await.done()?;
    }
    assert_eq!(a.probe().await.sync, wanted);
    assert_eq!(a.sql("SHOW synchronous_standby_names").await?, "ANY 1 (\"b\")");

    a.sql("ALTER SYSTEM SET synchronous_standby_names = ''").await?;
    a.sql("SELECT pg_reload_conf()").await?;
    a.until("the hand-made setting", |report| report.sync == SyncRule::default()).await?;
    a.set_sync(&rule(1, &[])).await.done()?;
    assert_eq!(a.probe().await.sync, rule(1, &[]));

    for mode in [StopMode::Clean, StopMode::Immediate] {
        let commit = a.waiting_commit().await?;
        a.restart_agent().await?;
        a.tell(json!({"postgresql": {"parameters": {"work_mem": "5MB"}}}), &[], &Fields::new())?;
        a.sees("SHOW work_mem", "5MB").await?;
        assert!(!commit.is_finished(), "adoption changed the rule");
        a.stop(mode).await.done()?;
        assert!(!commit.await?, "a {mode:?} stop acknowledged a waiting commit");
        a.start_primary(&wanted).await.done()?;
    }
    let commit = a.waiting_commit().await?;
    a.set_sync(&SyncRule::default()).await.done()?;
    assert!(commit.await?);
    Ok(())
}

async fn a_promotion_leaks_no_commit_whatever_the_standby_was_started_with(
    version: Version,
) -> Result<()> {
    let a = Node::primary(version, json!({})).await?;
    a.sql("CREATE TABLE t (n int)").await?;
    let b = a.standby("b", json!({})).await?;
    let c = a.standby("c", json!({})).await?;
    let wanted = rule(1, &["a"]);

    // With the setting there from its start, not even a stuck checkpointer matters.
    signal(b.pid_of("checkpointer").await?, Signal::STOP)?;
    b.promote(&wanted, Timeline(2)).await.done()?;
    b.waiting_commit().await?;

    c.tell(json!({"synchronous_mode": false}), &[], &Fields::new())?;
    c.stop(StopMode::Clean).await.done()?;
    c.start_standby(None).await.done()?;
    c.sees("SHOW synchronous_standby_names", "").await?;
    let checkpointer = c.pid_of("checkpointer").await?;
    signal(checkpointer, Signal::STOP)?;
    let mut promotion = c.promote(&wanted, Timeline(2));
    assert!(timeout(Duration::from_secs(1), &mut promotion).await.is_err());
    assert_eq!(c.sql("SELECT pg_is_in_recovery()").await?, "t");
    signal(checkpointer, Signal::CONT)?;
    promotion.await.done()?;
    c.waiting_commit().await.map(drop)
}

async fn standbys_count_under_any_name(version: Version) -> Result<()> {
    let names = ["it's \"b\"", "nœud 3"];
    let a = Node::primary(version, json!({})).await?;
    a.sql("CREATE TABLE t (n int)").await?;
    let _b = a.standby(names[0], json!({})).await?;
    let c = a.standby(names[1], json!({})).await?;
    a.tell(json!({"synchronous_mode": true}), &names, &Fields::new())?;
    let report = a.until("both", |report| report.replicas.len() == 2).await?;
    assert!(report.replicas.iter().map(|replica| &*replica.name).eq(names));

    a.set_sync(&rule(2, &names)).await.done()?;
    assert!(
        a.sql("INSERT INTO t VALUES (1); SHOW synchronous_standby_names")
            .await?
            .starts_with("2 (\"it's \"\"b\"\"\",")
    );
    assert_eq!(a.probe().await.sync, rule(2, &names));
    c.detach().await.done()?;
    a.set_sync(&rule(1, &names[1..])).await.done()?;
    a.waiting_commit().await.map(drop)
}
