//! What the probe makes of a server that is sick, crowded, or somebody else's.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};

use anyhow::Result;
use ha_engine::{Condition, Fields, Report, StopMode, SyncRule, Timeline};
use ha_runtime::Resource;
use serde_json::json;
use testkit::postgres::{Version, signal};
use testkit::{Launch, PATIENCE, Signal};
use tokio::time::timeout;

use super::fixture::{Done, Node, rule};

on_each_release!(
    a_sick_server_is_failing_and_a_crowded_one_is_not,
    a_crowded_server_that_was_promoted_reports_its_new_timeline,
    a_stale_pid_that_another_process_now_has_prevents_no_start,
    a_running_server_is_adopted_as_it_is
);

fn fails_with(text: &'static str) -> impl Fn(&Report) -> bool {
    move |report| matches!(&report.condition, Condition::Failing { cause } if cause.contains(text))
}

async fn a_sick_server_is_failing_and_a_crowded_one_is_not(version: Version) -> Result<()> {
    let mut a = Node::primary(version, json!({})).await?;
    let is_primary = |report: &Report| report.condition == Condition::Primary;
    a.tell(json!({"ttl": 2}), &[], &Fields::new())?;

    signal(a.postmaster()?, Signal::STOP)?;
    a.until("the frozen postmaster", fails_with("new connections")).await?;
    signal(a.postmaster()?, Signal::CONT)?;
    a.until("its recovery", is_primary).await?;

    // No file can be made where a directory has its name, whoever asks.
    let scratch = a.path("data/pgsql_tmp.disk-check");
    testkit::wait_until("its turn", PATIENCE, || Ok(fs::create_dir(&scratch)?))?;
    a.until("the unwritable disk", fails_with("takes no writes")).await?;
    fs::remove_dir(&scratch)?;
    a.until("its recovery", is_primary).await?;

    a.restart_agent().await?;
    a.sees("SELECT 1", "1").await?;
    a.restart_agent().await?;
    let mut crowd = Vec::new();
    let others = "SELECT FROM pg_stat_activity WHERE application_name = 'ha-postgres'";
    crowd.push(a.connect("").await?);
    testkit::eventually("the old sessions' end", PATIENCE, async || {
        anyhow::ensure!(crowd[0].query(others, &[]).await?.is_empty());
        Ok(())
    })
    .await?;
    while let Ok(client) = a.connect("").await {
        crowd.push(client);
    }
    let crowded = a.probe().await;
    assert!(is_primary(&crowded) && crowded.identity.is_some(), "{crowded:?}");
    drop(crowd);

    signal(a.postmaster()?, Signal::KILL)?;
    while !matches!(a.probe().await.condition, Condition::Stopped { was_primary: true }) {
        timeout(PATIENCE, a.changed()).await?;
    }
    a.start_primary(&SyncRule::default()).await.done()?;
    assert!(is_primary(&a.probe().await));
    signal(a.postmaster()?, Signal::STOP)?;
    a.stop(StopMode::Immediate).await.done()?;
    a.until_stopped().await.map(drop)
}

async fn a_crowded_server_that_was_promoted_reports_its_new_timeline(
    version: Version,
) -> Result<()> {
    let a = Node::primary(version, json!({})).await?;
    let b = a.standby("b", json!({})).await?;
    let crowd_out_the_agent = async || {
        let mut crowd = vec![b.connect("").await?];
        let evict = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity \
                     WHERE application_name = 'ha-postgres' AND pid <> pg_backend_pid()";
        testkit::eventually("no room for the agent", PATIENCE, async || {
            crowd[0].batch_execute(evict).await?;
            while let Ok(client) = b.connect("").await {
                crowd.push(client);
            }
            let report = b.probe().await;
            let runs = matches!(report.condition, Condition::Primary | Condition::Standby);
            anyhow::ensure!(runs && report.position.is_none(), "{report:?}");
            Ok(report)
        })
        .await
    };
    assert_eq!(crowd_out_the_agent().await?.timeline, Timeline(1));
    b.until("room", |report| report.position.is_some()).await?;
    b.detach().await.done()?;
    b.promote(&SyncRule::default(), Timeline(2)).await.done()?;
    assert_eq!(crowd_out_the_agent().await?.timeline, Timeline(2));
    Ok(())
}

async fn a_stale_pid_that_another_process_now_has_prevents_no_start(
    version: Version,
) -> Result<()> {
    let a = Node::primary(version, json!({})).await?;
    let b = a.standby("b", json!({})).await?;
    b.stop(StopMode::Clean).await.done()?;
    b.until_stopped().await?;
    let pid_file = b.path("data/postmaster.pid");
    fs::write(&pid_file, format!("{}\n{}\n", a.postmaster()?, b.path("data").display()))?;
    b.start_standby(Some(&a.source())).await.done()?;
    b.until("streaming", |report| report.streaming).await.map(drop)
}

async fn a_running_server_is_adopted_as_it_is(version: Version) -> Result<()> {
    let mut a = Node::primary(version, json!({})).await?;
    a.stop(StopMode::Clean).await.done()?;
    let conf = a.path("data/postgresql.conf");
    fs::write(
        &conf,
        fs::read_to_string(&conf)? + "synchronous_standby_names = '2 (\"pg-2\",\"pg-3\")'\n",
    )?;
    let launch = Launch::new(version.bin_dir().join("postgres"), a.path("by-hand.log"));
    let by_hand = launch
        .arg("-D")
        .arg(a.path("data"))
        .current_dir("/")
        .instead_of_root("postgres")
        .spawn()?;
    a.restart_agent().await?;

    let report = a.until("the adoption", |report| report.condition == Condition::Primary).await?;
    assert_eq!(report.sync, rule(2, &["pg-2", "pg-3"]));
    assert!(
        a.guard
            .status()
            .service
            .is_some_and(|service| service.adopted && service.process.pid() == by_hand.pid())
    );
    assert!(a.details().version.unwrap().starts_with(if matches!(version, Version::V15) {
        "15."
    } else {
        "18."
    }));

    // A copy of its pid file does not make it another directory's server.
    let b = Node::new(version, "b", json!({})).await?;
    fs::create_dir(b.path("data"))?;
    fs::set_permissions(b.path("data"), fs::Permissions::from_mode(0o755))?;
    for name in ["PG_VERSION", "global", "pg_wal", "postmaster.pid"] {
        symlink(a.path("data").join(name), b.path("data").join(name))?;
    }
    assert_eq!(b.probe().await.condition, Condition::Stopped { was_primary: true });

    a.stop(StopMode::Clean).await.done()?;
    assert!(a.until_stopped().await?.sealed);
    Ok(())
}
