//! Each request of the HTTP API and each command, on a healthy cluster.

use std::net::Ipv4Addr;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::{Value, json};
use testkit::postgres::Member;
use testkit::postgres::http::request;
use testkit::{Host, output, program};

use super::bed::{Bed, Spec};
use super::contest;
use crate::harness::{Options, Pace, Plan, Recorder, Row, Side, Unit};

/// Patroni has all but the last.
const READS: [&str; 11] = [
    "/primary",
    "/health",
    "/liveness",
    "/readiness",
    "/patroni",
    "/cluster",
    "/config",
    "/history",
    "/failsafe",
    "/metrics",
    "/explain",
];

/// A change, made through a standby's agent, and its body in the given run. `Null` stands for the
/// whole configuration with one setting changed.
type Change = (&'static str, &'static str, fn(u16) -> Value);

const CHANGES: [Change; 5] = [
    ("PATCH", "/config", |run| json!({"maximum_lag_on_failover": 2_000_000 + u32::from(run)})),
    ("PUT", "/config", |_| Value::Null),
    ("POST", "/reload", |_| json!({})),
    ("POST", "/restart", |_| json!({})),
    ("POST", "/reinitialize", |_| json!({"force": true})),
];

/// Our command line, and Patroni's if it has the like.
const COMMANDS: [(&str, &str); 9] = [
    ("--version", "patroni --version"),
    ("check-config FILE", "patroni --validate-config --ignore-listen-port FILE"),
    ("fencing-budget", ""),
    ("list -c FILE", "patronictl -c FILE list"),
    ("explain -c FILE", ""),
    ("pause -c FILE", "patronictl -c FILE pause --wait"),
    ("resume -c FILE", "patronictl -c FILE resume --wait"),
    (
        "switchover -c FILE --candidate NAME",
        "patronictl -c FILE switchover --force --candidate NAME",
    ),
    (
        "failover -c FILE --yes --candidate NAME",
        "patronictl -c FILE failover --force --candidate NAME",
    ),
];

#[derive(Clone)]
struct Rows {
    reads: [Recorder; READS.len()],
    changes: [Recorder; CHANGES.len()],
    commands: [Recorder; COMMANDS.len()],
}

pub fn plan(plan: &mut Plan) {
    let mut row = |title: String, shared: bool| {
        plan.row(if shared { contest(&title) } else { Row::new(title, Unit::Seconds) })
    };
    let rows = Rows {
        reads: READS.map(|path| row(format!("`GET {path}`"), path != "/explain")),
        changes: CHANGES.map(|(method, path, _)| row(format!("`{method} {path}`"), true)),
        commands: COMMANDS.map(|(ours, peers)| {
            let name = ours.split(' ').next().unwrap_or_default();
            row(format!("`ha-postgres {name}`"), !peers.is_empty())
        }),
    };
    for side in Side::BOTH {
        let all = rows.clone();
        plan.job(&rows.reads[0], side, Pace::Busy, move |options, _| measure(options, side, &all));
    }
}

fn measure(options: &Options, side: Side, rows: &Rows) -> Result<()> {
    let mut spec = Spec::against_tightest(options, side).settings(json!({"failsafe_mode": true}));
    // Patroni's check of a file refuses 127.0.0.1.
    spec.cluster.hosts.fill(Host { ip: Ipv4Addr::new(127, 0, 0, 2).into(), netns: None });
    let bed = spec.start()?;
    let primary = &bed.cluster.members[bed.settle()?.0];
    let reads = READS.iter().zip(&rows.reads);
    for (path, row) in reads.filter(|(path, _)| side == Side::Ours || **path != "/explain") {
        let once = |_| Ok(time(|| primary.get(path)?.ok())?.as_secs_f64());
        row.record(side, &(0..options.runs * 20).map(once).collect::<Result<Vec<_>>>()?);
    }
    for run in 0..options.runs {
        for ((method, path, body), row) in CHANGES.iter().zip(&rows.changes) {
            let standby = &bed.cluster.members[bed.calm()?.1];
            let body = match body(run) {
                Value::Null => rewritten_config(standby, run)?,
                body => body,
            };
            row.time(side, time(|| request(standby.api_addr, method, path, Some(&body))?.ok())?);
        }
        for ((ours, peers), row) in COMMANDS.iter().zip(&rows.commands) {
            match side {
                Side::Ours => row.time(side, run_command(&bed, &format!("ha-postgres {ours}"))?),
                Side::Peer if peers.is_empty() => {}
                Side::Peer => row.time(side, run_command(&bed, peers)?),
            }
        }
    }
    Ok(())
}

fn rewritten_config(member: &Member, run: u16) -> Result<Value> {
    let mut config = member.get("/config")?.json()?;
    config["max_timelines_history"] = (100 + run).into();
    Ok(config)
}

fn run_command(bed: &Bed, line: &str) -> Result<Duration> {
    let standby = &bed.cluster.members[bed.calm()?.1];
    let file = standby.write_config()?;
    let (name, arguments) = line.split_once(' ').unwrap_or((line, ""));
    let mut command = match bed.spec.side {
        Side::Ours => Command::new(&standby.binary),
        Side::Peer => Command::new(program(name)?),
    };
    command.env("no_proxy", "*").args(arguments.split(' ').map(|word| match word {
        "FILE" => file.as_os_str(),
        "NAME" => standby.name.as_ref(),
        word => word.as_ref(),
    }));
    time(|| output(&mut command))
}

fn time<T>(call: impl FnOnce() -> Result<T>) -> Result<Duration> {
    let start = Instant::now();
    call().map(|_| start.elapsed())
}
