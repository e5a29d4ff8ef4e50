//! A standby's vote: detached for certain, and with all of its log counted.

use anyhow::Result;
use ha_engine::{Condition, StopMode, SyncRule, Timeline};
use ha_runtime::Resource;
use serde_json::json;
use testkit::postgres::Version;

use super::fixture::{Done, Node, rule};

on_each_release!(
    a_paused_standby_acknowledges_nothing_once_detached,
    a_restarted_standby_is_sealed_only_with_its_whole_log,
    a_reader_in_conflict_holds_up_neither_detach_nor_promotion,
);

async fn a_paused_standby_acknowledges_nothing_once_detached(version: Version) -> Result<()> {
    let a = Node::primary(version, json!({})).await?;
    a.sql("CREATE TABLE t (n int)").await?;
    let mut b = a
        .standby("b", json!({"postgresql": {"recovery_conf": {"restore_command": "false"}}}))
        .await?;
    a.set_sync(&rule(1, &["b"])).await.done()?;
    b.sql("SELECT pg_wal_replay_pause()").await?;
    a.sql("INSERT INTO t VALUES (1)").await?;
    let acknowledged = a.probe().await.replicas[0].flushed;

    b.restart_agent().await?;
    let adopted = b.probe().await;
    assert_eq!((adopted.upstream, adopted.sealed), (Some(a.source().conn_url), false));
    b.detach().await.done()?;
    let vote = b.probe().await;
    assert!(
        vote.sealed && vote.upstream.is_none() && vote.position >= Some(acknowledged),
        "{vote:?}"
    );
    assert!(vote.replayed < vote.position);
    assert_eq!(b.sql("SHOW restore_command").await?, "");
    let commit = a.waiting_commit().await?;
    b.restart_agent().await?;
    assert_eq!(b.until("the seal", |report| report.sealed).await?.position, vote.position);

    b.follow(&a.source()).await.done()?;
    assert!(!b.probe().await.sealed);
    b.tell(json!({}), &[], &Default::default())?;
    b.sees("SHOW restore_command", "false").await?;
    b.sql("SELECT pg_wal_replay_resume()").await?;
    assert!(commit.await?);

    // Paused with nothing left to replay.
    let end = a.probe().await.position;
    b.until("the replay", |report| report.replayed >= end).await?;
    b.sql("SELECT pg_wal_replay_pause()").await?;
    b.detach().await.done()?;
    assert!(b.probe().await.sealed);
    Ok(())
}

async fn a_restarted_standby_is_sealed_only_with_its_whole_log(version: Version) -> Result<()> {
    let a = Node::primary(version, json!({})).await?;
    a.sql("CREATE TABLE t (n int)").await?;
    let b = a.standby("b", json!({})).await?;
    a.set_sync(&rule(1, &["b"])).await.done()?;
    b.sql("SELECT pg_wal_replay_pause()").await?;
    let acknowledged: u64 =
        a.sql("INSERT INTO t SELECT generate_series(1, 300000); SELECT pg_current_wal_insert_lsn() - '0/0'").await?.parse()?;
    a.stop(StopMode::Immediate).await.done()?;
    b.stop(StopMode::Immediate).await.done()?;

    b.start_standby(None).await.done()?;
    let vote = loop {
        let report = b.probe().await;
        assert!(matches!(report.condition, Condition::Starting | Condition::Standby), "{report:?}");
        if report.sealed {
            break report;
        }
    };
    assert!(vote.position.unwrap().0 > acknowledged, "{vote:?} lacks {acknowledged}");
    b.promote(&SyncRule::default(), Timeline(2)).await.done()?;
    assert_eq!(b.probe().await.history[0].at, vote.position.unwrap());
    assert_eq!(b.sql("INSERT INTO t VALUES (0); SELECT count(*) FROM t").await?, "300001");
    Ok(())
}

async fn a_reader_in_conflict_holds_up_neither_detach_nor_promotion(
    version: Version,
) -> Result<()> {
    let a = Node::primary(version, json!({})).await?;
    a.sql("CREATE TABLE t (n int)").await?;
    let b = a.standby("b", json!({"postgresql": {"parameters": {"max_standby_streaming_delay": -1, "max_standby_archive_delay": -1}}})).await?;
    let reader = b.connect("").await?;
    reader.batch_execute("BEGIN; SELECT * FROM t").await?;
    a.sql("TRUNCATE t; INSERT INTO t VALUES (1)").await?;
    let end = a.probe().await.position;
    b.until("the log", |report| report.position >= end).await?;
    b.sees("SELECT wait_event_type FROM pg_stat_activity WHERE backend_type = 'startup'", "Lock")
        .await?;

    b.detach().await.done()?;
    b.promote(&SyncRule::default(), Timeline(2)).await.done()?;
    assert_eq!(b.sql("SELECT n FROM t").await?, "1");
    Ok(())
}
