//! Promotions, and the way back for those left on another branch.

use std::fs;
use std::process::Command;

use anyhow::Result;
use ha_engine::{
    Condition, Discard, Fields, Fork, Lineage, Rejoin, Report, StopMode, SyncRule, Timeline, rejoin,
};
use ha_runtime::Resource;
use serde_json::json;
use testkit::postgres::{Version, signal};
use testkit::{Signal, output};

use super::fixture::{Done, Node, rule};

on_each_release!(
    a_switchover_compares_equal_despite_a_frozen_standby,
    a_crashed_primary_is_rewound_before_the_leaders_own_checkpoint,
    skipped_timelines_are_followed_and_rewound,
    a_standby_with_unreplayed_log_past_the_fork_is_rewound,
    a_failed_rewind_keeps_the_data_and_so_does_a_clone_from_a_stopped_source,
    a_rewind_archives_first_and_when_cut_short_leaves_no_usable_data,
);

const ROWS: &str = "SELECT n FROM t ORDER BY n";

fn verdict(member: &Report, leader: &Report) -> Rejoin {
    fn lineage(report: &Report) -> Lineage<'_> {
        Lineage { timeline: report.timeline, forks: &report.history }
    }
    rejoin(lineage(member), member.position, lineage(leader))
}

async fn pair(version: Version) -> Result<(Node, Node)> {
    let a = Node::primary(version, json!({})).await?;
    a.sql("CREATE TABLE t (n int); INSERT INTO t VALUES (1)").await?;
    let b = a.standby("b", json!({})).await?;
    Ok((a, b))
}

async fn take_over(node: &Node, peers: &[&str], timeline: u32) -> Result<()> {
    node.tell(json!({}), peers, &Fields::new())?;
    node.detach().await.done()?;
    node.promote(&SyncRule::default(), Timeline(timeline)).await.done()
}

async fn a_switchover_compares_equal_despite_a_frozen_standby(version: Version) -> Result<()> {
    let (a, b) = pair(version).await?;
    let c = a.standby("c", json!({})).await?;
    signal(c.pid_of("walreceiver").await?, Signal::STOP)?;
    a.sql("INSERT INTO t VALUES (2)").await?;

    a.stop(StopMode::Clean).await.done()?;
    assert!(a.guard.status().service.is_some(), "the frozen standby should hold the postmaster");
    let stopped = a.probe().await;
    assert_eq!(
        (&stopped.condition, stopped.sealed),
        (&Condition::Stopped { was_primary: true }, true)
    );
    b.until("the last record", |report| report.position >= stopped.position).await?;
    b.detach().await.done()?;
    assert_eq!(b.probe().await.log_end(), stopped.log_end());

    b.tell(json!({}), &["a", "c"], &Fields::new())?;
    b.promote(&rule(1, &["a", "c"]), Timeline(2)).await.done()?;
    assert_eq!(b.sql("SELECT slot_name FROM pg_replication_slots ORDER BY 1").await?, "a,c");
    let leader = b.probe().await;
    assert_eq!(*leader.history, [Fork { ended: Timeline(1), at: stopped.position.unwrap() }]);
    assert_eq!((verdict(&stopped, &leader), &leader.sync), (Rejoin::Follow, &rule(1, &["a", "c"])));

    a.start_standby(Some(&b.source())).await.done()?;
    b.sql("INSERT INTO t VALUES (3)").await?;
    a.sees(ROWS, "1,2,3").await?;
    let running = a.probe().await;
    assert_eq!(running.timeline, Timeline(2));
    a.stop(StopMode::Clean).await.done()?;
    a.stop(StopMode::Clean).await.done()?;
    let stopped = a.probe().await;
    assert!(stopped.position >= running.position && !stopped.sealed);
    assert_eq!(stopped.condition, Condition::Stopped { was_primary: false });
    assert!(a.start_primary(&SyncRule::default()).await.is_err());
    Ok(())
}

async fn a_crashed_primary_is_rewound_before_the_leaders_own_checkpoint(
    version: Version,
) -> Result<()> {
    let (a, b) = pair(version).await?;
    b.detach().await.done()?;
    // More log than `wal_keep_size`, which the checkpoint after crash recovery would remove.
    a.sees("SELECT active FROM pg_replication_slots", "f").await?;
    a.tell(
        json!({"postgresql": {"use_slots": false, "parameters": {"wal_keep_size": 0}}}),
        &[],
        &Fields::new(),
    )?;
    a.sees("SHOW wal_keep_size", "0").await?;
    a.sql("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots").await?;
    a.sql("INSERT INTO t SELECT 99 FROM generate_series(1, 60000)").await?;
    let running = a.probe().await;
    a.stop(StopMode::Immediate).await.done()?;
    let crashed = a.probe().await;
    assert!(crashed.position >= running.position && !crashed.sealed);

    // Told of no cluster, it makes no checkpoint of its own.
    b.promote(&SyncRule::default(), Timeline(2)).await.done()?;
    b.sql("INSERT INTO t VALUES (2)").await?;
    a.rewind(&b.source()).await.done()?;
    assert_eq!(a.probe().await.condition, Condition::Stopped { was_primary: false });
    let kept = fs::read_dir(a.path("data.diverged"))?.next().unwrap()?.path();
    assert!(fs::read_dir(kept)?.count() > 2);

    b.tell(json!({}), &["a"], &Fields::new())?;
    b.until("the checkpoint", |report| {
        !report.member_fields.contains_key("checkpoint_after_promote")
    })
    .await?;
    a.start_standby(Some(&b.source())).await.done()?;
    a.sees(ROWS, "1,2").await?;
    a.until("streaming", |report| report.streaming && report.timeline == Timeline(2)).await?;
    Ok(())
}

async fn skipped_timelines_are_followed_and_rewound(version: Version) -> Result<()> {
    let (a, b) = pair(version).await?;
    let c = a.standby("c", json!({})).await?;
    c.detach().await.done()?;
    a.stop(StopMode::Clean).await.done()?;
    take_over(&b, &[], 2).await?;
    b.sql("INSERT INTO t VALUES (22)").await?;
    b.stop(StopMode::Immediate).await.done()?;

    // c has heard of timeline 2 and aims for it, though it lacks the log before that fork.
    let history = "data/pg_wal/00000002.history";
    fs::write(c.path(history), fs::read(b.path(history))?)?;
    c.sql("SELECT pg_reload_conf()").await?;
    assert_eq!(c.probe().await.timeline, Timeline(1));
    take_over(&c, &["a", "b"], 4).await?;
    c.sql("INSERT INTO t VALUES (4)").await?;
    c.stop(StopMode::Immediate).await.done()?;
    assert_eq!(c.probe().await.timeline, Timeline(4));
    c.start_primary(&SyncRule::default()).await.done()?;
    let leader = c.probe().await;
    assert_eq!((leader.timeline, leader.history.len()), (Timeline(4), 1));

    for diverged in [&a, &b] {
        assert!(matches!(verdict(&diverged.probe().await, &leader), Rejoin::Rewind(_)));
        diverged.rewind(&c.source()).await.done()?;
        diverged.start_standby(Some(&c.source())).await.done()?;
        diverged.sees(ROWS, "1,4").await?;
    }

    // A follower is cut off after fetching only a placeholder.
    a.stop(StopMode::Immediate).await.done()?;
    fs::write(a.path("data/pg_wal/00000005.history"), "# skipped\n")?;
    a.start_standby(Some(&c.source())).await.done()?;
    c.stop(StopMode::Clean).await.done()?;
    let end = c.probe().await.position;
    b.until("the last record", |report| report.position == end).await?;
    take_over(&b, &["a", "c"], 7).await?;
    b.sql("INSERT INTO t VALUES (7)").await?;
    a.follow(&b.source()).await.done()?;
    c.start_standby(Some(&b.source())).await.done()?;
    for follower in [&a, &c] {
        follower.sees(ROWS, "1,4,7").await?;
        follower.stop(StopMode::Immediate).await.done()?;
        follower.start_standby(None).await.done()?;
        let report = follower.until("the seal", |report| report.sealed).await?;
        assert_eq!((report.timeline, &report.history), (Timeline(7), &b.probe().await.history));
    }
    Ok(())
}

async fn a_standby_with_unreplayed_log_past_the_fork_is_rewound(version: Version) -> Result<()> {
    let (a, b) = pair(version).await?;
    let c = a.standby("c", json!({})).await?;
    b.detach().await.done()?;
    c.sql("SELECT pg_wal_replay_pause()").await?;
    a.sql("INSERT INTO t VALUES (99)").await?;
    let end = a.probe().await.position;
    c.until("the log", |report| report.position >= end).await?;
    a.stop(StopMode::Immediate).await.done()?;
    take_over(&b, &["c"], 2).await?;
    b.sql("INSERT INTO t VALUES (2)").await?;

    let history = "data/pg_wal/00000002.history";
    fs::write(c.path(history), fs::read(b.path(history))?)?;
    let ahead = c.probe().await;
    assert_eq!(ahead.timeline, Timeline(1));
    assert!(matches!(verdict(&ahead, &b.probe().await), Rejoin::Rewind(_)));
    c.stop(StopMode::Immediate).await.done()?;
    c.rewind(&b.source()).await.done()?;
    c.start_standby(Some(&b.source())).await.done()?;
    c.sees(ROWS, "1,2").await
}

async fn a_failed_rewind_keeps_the_data_and_so_does_a_clone_from_a_stopped_source(
    version: Version,
) -> Result<()> {
    let (mut a, b) = pair(version).await?;
    take_over(&b, &["a"], 2).await?;
    let needed = a.sql("SELECT pg_walfile_name(pg_current_wal_insert_lsn())").await?;
    a.sql("INSERT INTO t SELECT 99 FROM generate_series(1, 40000)").await?;
    a.stop(StopMode::Clean).await.done()?;
    fs::remove_file(a.path(&format!("data/pg_wal/{needed}")))?;

    let error = a.rewind(&b.source()).await.unwrap_err().to_string();
    assert!(error.contains("pg_rewind failed"), "{error}");
    assert_eq!(a.probe().await.condition, Condition::Stopped { was_primary: true });

    a.reload_with(json!({"postgresql": {"remove_data_directory_on_rewind_failure": true}}))?;
    b.stop(StopMode::Clean).await.done()?;
    assert_eq!(a.probe().await.discard, Discard::AfterFailedRewind);
    assert!(Resource::clone_from(&a.postgres, &b.source(), true).await.is_err());
    assert_eq!(a.probe().await.condition, Condition::Stopped { was_primary: true });
    b.start_primary(&SyncRule::default()).await.done()?;
    Resource::clone_from(&a.postgres, &b.source(), true).await.done()?;
    a.start_standby(Some(&b.source())).await.done()?;
    a.sees(ROWS, "1").await
}

async fn a_rewind_archives_first_and_when_cut_short_leaves_no_usable_data(
    version: Version,
) -> Result<()> {
    let archiving =
        json!({"archive_mode": "on", "archive_command": "test -e $DIR/open && cp %p $DIR/%f"});
    let mut a = Node::primary(version, json!({"postgresql": {"parameters": archiving}})).await?;
    let b = a.standby("b", json!({})).await?;
    let unarchived = a.sql("CREATE TABLE t (); SELECT pg_walfile_name(pg_switch_wal())").await?;
    a.sql("CREATE TABLE later ()").await?;
    b.sees("SELECT to_regclass('later') IS NOT NULL", "t").await?;
    b.detach().await.done()?;
    let given_up = a.sql("DROP TABLE t; SELECT pg_walfile_name(pg_switch_wal())").await?;
    a.stop(StopMode::Immediate).await.done()?;
    take_over(&b, &["a"], 2).await?;
    fs::write(a.path("open"), "")?;

    // It stands in for a `pg_rewind` that fails after it has begun to write, and leaves a child.
    let script = format!(
        "#!/bin/sh\nsleep 600 &\necho $! > {}\necho need to copy 1 MB\nexit 1\n",
        a.path("child").display()
    );
    fs::write(a.path("half.txt"), script)?;
    // A file that this process had open for writing could not be run.
    output(Command::new("install").arg(a.path("half.txt")).arg(a.path("half")))?;
    a.reload_with(json!({"postgresql": {"bin_name": {"pg_rewind": a.path("half")}}}))?;
    assert!(a.rewind(&b.source()).await.is_err());
    assert!(a.path(&unarchived).exists() && !a.path(&given_up).exists());

    a.restart_agent().await?;
    assert_eq!(a.probe().await.condition, Condition::Empty);
    let child = format!("/proc/{}/cmdline", fs::read_to_string(a.path("child"))?.trim());
    assert!(!fs::read(&child)?.is_empty());
    Resource::clone_from(&a.postgres, &b.source(), false).await.done()?;
    assert!(fs::read(&child).unwrap_or_default().is_empty());
    assert_eq!(a.moved_aside()?, 1);
    Ok(())
}
