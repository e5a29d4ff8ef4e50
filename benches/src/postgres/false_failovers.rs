//! How often a healthy leader is deposed when the store or the machine falters.

use std::thread;
use std::time::Duration;

use anyhow::{Context, Result};
use dcs_core::Term;
use serde_json::json;
use testkit::elections::{Contender, lasts};
use testkit::postgres::{Load, StoreKind, Writers};
use testkit::{Host, Launch, PATIENCE, wait_until};

use super::bed::{Bed, Spec, Timing};
use crate::harness::{Options, Pace, Plan, Recorder, Row, Side, Unit};
use crate::stores::{Client, STORES};
use crate::{RUNTIME, block_on};

const TTLS: [u64; 2] = [3, 10];
const SPINNERS_PER_CORE: usize = 16;
const BURST: Duration = Duration::from_secs(20);

/// What is counted for one store and `ttl`.
#[derive(Clone)]
struct Tally {
    failovers: Recorder,
    terms_lost: Recorder,
}

impl Tally {
    fn plan(plan: &mut Plan, cause: &str, store: &str, ttl: u64) -> Self {
        let mut row = |what| {
            plan.row(Row::new(format!("{cause}, `ttl` {ttl}: {what}"), Unit::Count).variant(store))
        };
        Self { failovers: row("failovers"), terms_lost: row("terms lost") }
    }
}

/// A cluster and an `Election` on one store of three servers.
struct Subjects {
    bed: Bed,
    contender: Contender,
    term: Term,
    writers: Writers,
    reigns: usize,
    ttl: u64,
}

impl Subjects {
    fn start(options: &Options, store: StoreKind, ttl: u64) -> Result<Self> {
        let mut spec = Spec::new(options, Side::Ours, Timing::Defaults).store(store);
        spec.cluster.store_hosts = vec![Host::default(); 3];
        let bed = spec.settings(json!({"ttl": ttl})).start()?;
        bed.settle()?;
        let pause = Duration::from_millis(200);
        let writers = Writers::start_with(&bed.cluster, Load { pause, ..Load::default() })?;
        let client = block_on(Client::connect(&bed.cluster.store, "election"))?;
        let mut contender = (RUNTIME.enter(), Contender::start(client.lock, "a", ttl)).1;
        let term = block_on(contender.wins());
        Ok(Self { bed, contender, term, writers, reigns: 1, ttl })
    }

    /// Counts the changes since the last count, once both have a leader.
    fn count(&mut self, tally: &Tally) -> Result<()> {
        let mut lost = 0.0;
        while !self.term.is_held() {
            self.term = block_on(self.contender.wins());
            lost += 1.0;
        }
        tally.terms_lost.record(Side::Ours, &[lost]);
        self.bed.settle()?;
        self.writers.wait_for_write(|_| true)?;
        let history = self.writers.history();
        history.check_one_writer()?;
        let earlier = std::mem::replace(&mut self.reigns, history.reigns().len());
        tally.failovers.record(Side::Ours, &[(self.reigns - earlier) as f64]);
        Ok(())
    }

    fn lose_the_stores_leader(&mut self, freeze: bool) -> Result<()> {
        let store = &mut self.bed.cluster.store;
        let leader = store.leader()?;
        if freeze {
            store.server(leader).freeze()?;
        } else {
            store.server(leader).kill();
        }
        // Either the term has been renewed since, or there is a new one: the store is back.
        if !block_on(lasts(&self.term, self.ttl + 1)) {
            wait_until("the store to recover", PATIENCE, || {
                self.contender.has_won().then_some(()).context("there is no new term")
            })?;
        }
        store.restart(leader)
    }
}

pub fn store_failover(plan: &mut Plan) {
    for (store, name, ttl) in each_store_and_ttl() {
        let killed = Tally::plan(plan, "Store's leader killed", name, ttl);
        let frozen = Tally::plan(plan, "Store's leader frozen", name, ttl);
        plan.job(&killed.failovers.clone(), Side::Ours, Pace::Waits, move |options, _| {
            let mut subjects = Subjects::start(options, store, ttl)?;
            for _ in 0..options.runs {
                for (freeze, tally) in [(false, &killed), (true, &frozen)] {
                    subjects.lose_the_stores_leader(freeze)?;
                    subjects.count(tally)?;
                }
            }
            Ok(())
        });
    }
}

/// All eight clusters and their stores sit through the same bursts.
pub fn saturation(plan: &mut Plan) {
    let tally = |(store, name, ttl)| (store, ttl, Tally::plan(plan, "CPU saturated", name, ttl));
    let tallies: Vec<_> = each_store_and_ttl().map(tally).collect();
    plan.job(&tallies[0].2.failovers.clone(), Side::Ours, Pace::Busy, move |options, _| {
        let start = |&(store, ttl, _): &_| Subjects::start(options, store, ttl);
        let mut all = tallies.iter().map(start).collect::<Result<Vec<_>>>()?;
        for _ in 0..options.runs {
            saturate()?;
            all.iter_mut().zip(&tallies).try_for_each(|(it, (.., tally))| it.count(tally))?;
        }
        Ok(())
    });
}

fn each_store_and_ttl() -> impl Iterator<Item = (StoreKind, &'static str, u64)> {
    TTLS.into_iter().flat_map(|ttl| STORES.map(|(store, name)| (store, name, ttl)))
}

/// The spinners are processes with sessions of their own, since Linux shares the CPU among those.
fn saturate() -> Result<()> {
    let dir = tempfile::tempdir()?;
    let spinner = Launch::new("sh", dir.path().join("log")).args(["-c", "while :; do :; done"]);
    let count = thread::available_parallelism()?.get() * SPINNERS_PER_CORE;
    let _spinners = (0..count).map(|_| spinner.clone().spawn()).collect::<Result<Vec<_>>>()?;
    thread::sleep(BURST);
    Ok(())
}
