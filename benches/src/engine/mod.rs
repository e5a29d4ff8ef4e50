//! The pure code, timed by criterion.

mod world;

use std::fs;
use std::hint::black_box;
use std::time::Duration;

use anyhow::{Context, Result};
use criterion::{BatchSize, Bencher, Criterion};
use dcs_core::memory::MemoryStore;
use dcs_core::{Election, LeaseRecord, Mono};
use ha_engine::records::Cluster;
use ha_engine::{Engine, Input};
use serde::Deserialize;

use crate::harness::{Pace, Plan, Recorder, Row, Side, Target, Unit};
use world::Trace;

const LIMIT_AT_THREE: f64 = 2e-6;

/// The mean step of a leader and its successor, replayed from a recording of their lives.
pub fn steps(plan: &mut Plan) {
    for members in [3_u8, 10, 30, 100] {
        let growth = |count: f64| count * count.ln();
        let limit = LIMIT_AT_THREE * growth(members.into()) / growth(3.0);
        let row = Row::new("One engine step", Unit::Seconds).variant(format!("{members} members"));
        let row = plan.row(row.target(Target::Median(limit)));
        plan.job(&row, Side::Ours, Pace::Busy, move |_, row| {
            let traces = world::record(members.into());
            let steps: usize = traces.iter().map(Trace::len).sum();
            measure(&row, steps, |bencher| {
                let rewind = || traces.each_ref().map(Trace::rewind);
                let replay_all = |lives: &mut [_; 2]| lives.iter_mut().for_each(replay);
                bencher.iter_batched_ref(rewind, replay_all, BatchSize::PerIteration);
            })
        });
    }
}

fn replay((engine, inputs): &mut (Engine, Vec<(Mono, Input)>)) {
    for (now, input) in inputs.drain(..) {
        black_box(engine.handle(now, input));
    }
}

/// The other calls that an agent or a leader's work makes often, and that reach no store.
pub fn calls(plan: &mut Plan) {
    let mut add = |title: &str, work: fn(&Recorder) -> Result<()>| {
        let row = plan.row(Row::new(title, Unit::Seconds));
        plan.job(&row, Side::Ours, Pace::Busy, move |_, row| work(&row));
    };
    add("`Engine::status`, 3 members", |row| {
        let mut life = world::record(3)[0].rewind();
        replay(&mut life);
        measure(row, 1, |bencher| bencher.iter(|| life.0.status()))
    });
    add("`Cluster::decode`, 3 members", |row| decode(row, 3));
    add("`Cluster::decode`, 100 members", |row| decode(row, 100));
    add("`LeaseRecord::encode` and `decode`", |row| {
        let record = testkit::elections::claim("node-a", 10);
        let round_trip = || LeaseRecord::decode("key", record.encode().as_bytes());
        measure(row, 1, |bencher| bencher.iter(round_trip))
    });
    add("`Term::is_held`", |row| {
        let election = Election::new(MemoryStore::new(), "a").with_ttl(dcs_core::Ttl::MAX);
        let timing =
            async |term: dcs_core::Term| measure(row, 1, |bencher| bencher.iter(|| term.is_held()));
        crate::block_on(election.lead(timing))?
    });
}

fn decode(row: &Recorder, members: usize) -> Result<()> {
    let [leader, _] = world::record(members);
    let snapshot = leader.snapshot().context("the leader never read the store")?;
    measure(row, 1, |bencher| bencher.iter(|| Cluster::decode(snapshot)))
}

/// Records criterion's samples of a routine that makes `calls` calls.
fn measure(row: &Recorder, calls: usize, routine: impl FnMut(&mut Bencher<'_>)) -> Result<()> {
    #[derive(Deserialize)]
    struct Samples {
        iters: Vec<f64>,
        times: Vec<f64>,
    }
    let dir = tempfile::tempdir()?;
    Criterion::default()
        .output_directory(dir.path())
        .sample_size(20)
        .nresamples(2000)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .bench_function("criterion", routine);
    let file = fs::read(dir.path().join("criterion/new/sample.json"))?;
    let Samples { iters, times } = serde_json::from_slice(&file)?;
    let seconds = |(nanos, iters): (f64, f64)| nanos / 1e9 / iters / calls as f64;
    row.record(Side::Ours, &times.into_iter().zip(iters).map(seconds).collect::<Vec<_>>());
    Ok(())
}
