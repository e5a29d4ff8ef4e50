//! Reading WAL records from their files, against `pg_waldump`.

use std::process::Command;

use anyhow::{Context, Result};
use ha_engine::{LogEnd, Position, StopMode, Timeline};
use ha_runtime::Resource;
use serde_json::json;
use testkit::postgres::Version;

use super::fixture::{Done, Node};

on_each_release!(records_end_where_pg_waldump_has_the_next_begin);

async fn records_end_where_pg_waldump_has_the_next_begin(version: Version) -> Result<()> {
    let keeping = json!({"postgresql": {"parameters": {"wal_keep_size": "64MB"}}});
    let a = Node::primary(version, keeping).await?;
    let from = a.sql("SELECT pg_current_wal_insert_lsn()").await?;
    // Records that cross pages and whole segments, and a segment that is ended early.
    a.sql("SELECT pg_logical_emit_message(true, '', repeat('x', n * n)) FROM generate_series(1, 150) n").await?;
    a.sql("SELECT pg_switch_wal(), pg_logical_emit_message(true, '', repeat('y', 2500000))")
        .await?;
    a.sql("CREATE TABLE t AS SELECT generate_series(1, 100)").await?;
    a.stop(StopMode::Immediate).await.done()?;

    // It ends with an error, at the end of the log.
    let mut dump = Command::new(version.bin_dir().join("pg_waldump"));
    let dump = dump.arg("-p").arg(a.path("data")).args(["-s", &from]).output()?;
    let start = |line: &str| {
        let lsn = line.split_once("lsn: 0/").context("no position")?.1;
        anyhow::Ok(u64::from_str_radix(&lsn[..8], 16)?)
    };
    let starts: Vec<_> = str::from_utf8(&dump.stdout)?.lines().map(start).collect::<Result<_>>()?;
    assert!(starts.len() > 250);

    let holding = async |end| {
        let end = LogEnd { timeline: Timeline(1), position: Position(end) };
        a.find_entry(end).await.with_context(|| format!("nothing holds {end}"))
    };
    for pair in starts.windows(2) {
        let entry = holding(pair[0] + 1).await?;
        // A page's header, or a segment's longer one, may lie between the two.
        assert!([0, 24, 40].contains(&(pair[1] - entry.end.0)), "{entry:?} before {:X}", pair[1]);
        assert_eq!(holding(entry.end.0).await?, entry);
    }
    let last = holding(starts[starts.len() - 1] + 1).await?;
    assert_eq!(a.probe().await.last_entry, Some(last));
    assert!(holding(last.end.0 + 100).await.is_err());
    Ok(())
}
