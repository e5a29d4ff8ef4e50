//! A healthy cluster: what its agents cost, and how fast they answer.

use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use testkit::postgres::Member;
use testkit::{output, program};

use super::bed::{Bed, Spec, Timing};
use crate::harness::{Pace, Plan, Row, Side, Target, Unit, host};

/// One turn of Patroni's loop, and four of ours.
const IDLE_WINDOW: Duration = Duration::from_secs(10);

pub fn idle(plan: &mut Plan) {
    let row =
        |title, unit, times| Row::new(title, unit).beside("Patroni").target(Target::Times(times));
    let memory = plan.row(row("Idle memory of agent and guard, PSS", Unit::Bytes, 3.0));
    let cpu = plan.row(row("Idle CPU of agent and guard", Unit::Cores, 1.0));
    plan.job(&memory, Side::Ours, Pace::Busy, move |options, memory| {
        let start = |side| Spec::new(options, side, Timing::Defaults).start();
        let beds = [start(Side::Ours)?, start(Side::Peer)?];
        let pids = [agent_processes(&beds[0])?, agent_processes(&beds[1])?];
        let members = beds[0].cluster.members.len() as f64;
        sleep(IDLE_WINDOW);
        for _ in 0..options.runs {
            let shares = host::cpu_shares([&pids[0], &pids[1]], IDLE_WINDOW)?;
            for ((side, share), pids) in Side::BOTH.into_iter().zip(shares).zip(&pids) {
                cpu.record(side, &[share / members]);
                memory.record(side, &[total_pss(pids)? / members]);
            }
        }
        Ok(())
    });

    // Agents on one host share their code, which agents on a host each cannot.
    let alone = Row::new("Idle memory, as its host's only member", Unit::Bytes);
    let alone = plan.row(alone.beside("Patroni"));
    for side in Side::BOTH {
        plan.job(&alone, side, Pace::Busy, move |options, row| {
            let bed = Spec::new(options, side, Timing::Defaults).members(1).start()?;
            for _ in 0..options.runs {
                sleep(Duration::from_secs(1));
                row.record(side, &[total_pss(&agent_processes(&bed)?)?]);
            }
            Ok(())
        });
    }
}

fn total_pss(pids: &[u32]) -> Result<f64> {
    pids.iter().map(|&pid| host::pss(pid)).sum()
}

fn agent_processes(bed: &Bed) -> Result<Vec<u32>> {
    let members = bed.cluster.members.iter();
    let guards = members.clone().filter(|_| bed.spec.side == Side::Ours).map(Member::guard_pid);
    members.map(Member::agent_pid).chain(guards).collect()
}

pub fn health_checks(plan: &mut Plan) {
    let row = Row::new("`GET /primary`, one client of wrk", Unit::PerSecond).beside("Patroni");
    let row = plan.row(row.target(Target::Times(10.0)));
    for side in Side::BOTH {
        plan.job(&row, side, Pace::Busy, move |options, row| {
            let bed = Spec::against_tightest(options, side).start()?;
            let url = format!("http://{}/primary", bed.cluster.members[bed.settle()?.0].api_addr);
            for _ in 0..options.runs {
                let report =
                    output(Command::new(program("wrk")?).args(["-t1", "-c1", "-d1s", &url]))?;
                ensure!(!report.contains("Non-2xx"), "some checks failed: {report}");
                let rate = report.lines().find_map(|line| line.strip_prefix("Requests/sec:"));
                row.record(side, &[rate.context("wrk gave no rate")?.trim().parse()?]);
            }
            Ok(())
        });
    }
}
