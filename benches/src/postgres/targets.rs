//! The faults that have a target.

use std::time::{Duration, Instant};

use anyhow::Result;
use serde_json::json;
use testkit::postgres::{Cluster, Member};

use super::bed::{Spec, Timing, poll};
use super::faults::Loss;
use super::{contest, lock_free};
use crate::harness::{Pace, Plan, Recorder, Side, Target};
use crate::stores::STORES;

/// Beyond `ttl`, the most that a failover may take.
const TAKEOVER: f64 = 0.8;
/// With a `ttl` of 3 s, our runs are too short to be mostly waiting.
const TIGHTEST_PACES: [(Side, Pace); 2] = [(Side::Ours, Pace::Busy), (Side::Peer, Pace::Waits)];

pub fn host_loss(plan: &mut Plan) {
    let row = contest("Host loss, write gap").variant("defaults");
    let row = plan.row(row.target(Target::Times(2.5)).target(Target::Each(10.0 + TAKEOVER)));
    for side in Side::BOTH {
        plan.job(&row, side, Pace::Waits, move |options, row| {
            // The phase of Patroni's loop spreads its gaps over ten seconds.
            let runs = options.runs + options.runs / 2;
            lose_hosts(Spec::new(options, side, Timing::Defaults), runs, &row)
        });
    }
}

pub fn host_loss_tightest(plan: &mut Plan) {
    for (store, name) in STORES {
        let row = contest("Host loss, write gap").variant(format!("tightest, {name}"));
        let row = plan.row(row.target(Target::Times(6.0)).target(Target::Each(3.0 + TAKEOVER)));
        for (side, pace) in TIGHTEST_PACES {
            plan.job(&row, side, pace, move |options, row| {
                let spec = Spec::new(options, side, Timing::Tightest).store(store);
                lose_hosts(spec, options.runs, &row)
            });
        }
    }
}

fn lose_hosts(spec: Spec, runs: u16, row: &Recorder) -> Result<()> {
    let mut bed = spec.light_writes().start()?;
    for _ in 0..runs {
        let (primary, _) = bed.settle()?;
        row.time(bed.spec.side, bed.lose_host(primary, Loss::Refusing)?.gap);
        bed.cluster.members[primary].start()?;
    }
    Ok(())
}

pub fn lock_free(plan: &mut Plan) {
    for (loss, variant) in [(Loss::Refusing, "host refuses"), (Loss::Silent, "host is silent")] {
        let row = contest("Lock free to first commit").variant(variant);
        let row = plan.row(row.target(Target::Median(0.2)));
        for (side, pace) in TIGHTEST_PACES {
            plan.job(&row, side, pace, move |options, row| {
                let spec = Spec::new(options, side, Timing::Tightest);
                let mut bed =
                    if pace == Pace::Waits { spec.light_writes() } else { spec }.start()?;
                row.repeat(side, options.runs, || lock_free::measure(&mut bed, loss))
            });
        }
    }
}

pub fn switchover(plan: &mut Plan) {
    let modes =
        [("asynchronous", json!(false)), ("synchronous", json!(true)), ("quorum", json!("quorum"))];
    for ((name, mode), members) in modes.iter().flat_map(|mode| [(mode, 2), (mode, 3)]) {
        let row = contest("Switchover, write gap").variant(format!("{name}, {members} members"));
        let row = plan.row(row.target(Target::Median(0.25)));
        for side in Side::BOTH {
            let settings = json!({"synchronous_mode": mode});
            plan.job(&row, side, Pace::Busy, move |options, row| {
                let spec = Spec::against_tightest(options, side).members(members);
                let mut bed = spec.settings(settings).start()?;
                row.repeat(side, options.runs, || bed.switch_over())
            });
        }
    }
}

/// Each run has a new cluster, since we take three crashes within a minute for a crash loop.
pub fn postmaster(plan: &mut Plan) {
    let row = plan.row(contest("Postmaster killed, write gap").target(Target::Times(2.0)));
    for side in Side::BOTH {
        plan.job(&row, side, Pace::Busy, move |options, row| {
            let once = || Spec::against_tightest(options, side).start()?.kill_postmaster();
            row.repeat(side, options.runs, once)
        });
    }
}

pub fn rejoin(plan: &mut Plan) {
    let row = plan.row(contest("Diverged primary streams again").target(Target::Times(2.0)));
    for side in Side::BOTH {
        plan.job(&row, side, Pace::Busy, move |options, row| {
            let mut bed = Spec::new(options, side, Timing::Defaults).start()?;
            row.repeat(side, options.runs, || {
                let (old, _) = bed.whole()?;
                bed.diverge(old)?;
                bed.rejoin(old, bed.await_successor()?)
            })
        });
    }
}

pub fn formation(plan: &mut Plan) {
    let row = contest("Three empty members to a formed cluster");
    let row = plan.row(row.target(Target::Times(1.5)));
    for side in Side::BOTH {
        plan.job(&row, side, Pace::Busy, move |options, row| {
            let once = || form(Cluster::prepare(Spec::against_tightest(options, side).cluster)?);
            row.repeat(side, options.runs, once)
        });
    }
}

fn form(mut cluster: Cluster) -> Result<Duration> {
    let start = Instant::now();
    cluster.members.iter_mut().try_for_each(Member::start)?;
    // The agents are cheaper to ask than the servers, so they are asked first.
    for member in &cluster.members {
        poll(|| member.get("/read-only")?.ok())?;
    }
    let primary = poll(|| cluster.primary())?;
    for standby in cluster.others(primary) {
        poll(|| cluster.streams(standby, primary))?;
    }
    Ok(start.elapsed())
}
