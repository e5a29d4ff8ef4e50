//! A case is some rows, and the jobs that fill them.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::Result;

use super::figures::Summary;
use super::{Row, Side, host};

/// Something that a name on the command line selects.
#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub name: &'static str,
    pub section: Section,
    pub plan: fn(&mut Plan),
}

/// The table that a case's rows go into.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Section {
    /// The cases with targets, which also make the chart.
    Targets,
    /// A table of its own, with a line for each row.
    List,
    /// A table of its own, with a column for each variant.
    Grid,
}

/// What the command line decides for every case.
#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// How often each fault is injected. Short calls are repeated in proportion.
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u16).range(1..=1000))]
    pub runs: u16,
    /// Run the jobs that mostly wait for a lock to expire beside each other, before the rest.
    #[arg(long)]
    pub overlap: bool,
    /// Leave out the peers, as when tuning.
    #[arg(long)]
    pub ours_only: bool,
    /// Measure only the rows whose names contain this text.
    #[arg(long, value_name = "TEXT")]
    pub only: Option<String>,
    /// The ha-postgres binary.
    #[arg(long, default_value_os_t = built_agent())]
    pub agent: PathBuf,
    /// Where the figures of each case, the tables and the chart are kept.
    #[arg(long, default_value = "target/bench")]
    pub out: PathBuf,
}

fn built_agent() -> PathBuf {
    std::env::current_exe().unwrap_or_default().with_file_name("ha-postgres")
}

/// Whether a job may share the machine.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    /// It spends nearly all its time waiting for a timer.
    Waits,
    /// It needs the machine to itself.
    Busy,
}

type Work = Box<dyn FnOnce(&Options) -> Result<()> + Send>;

pub(super) struct Job {
    pub name: String,
    pub pace: Pace,
    pub work: Work,
}

/// What one case will do.
pub struct Plan {
    options: Options,
    pub(super) rows: Vec<Recorder>,
    pub(super) jobs: Vec<Job>,
}

impl Plan {
    pub(super) fn new(options: &Options) -> Self {
        Self { options: options.clone(), rows: Vec::new(), jobs: Vec::new() }
    }

    pub fn row(&mut self, row: Row) -> Recorder {
        let recorder = Recorder(Arc::new(Mutex::new(row)));
        self.rows.push(recorder.clone());
        recorder
    }

    /// Adds a job that measures one side of `row`, and perhaps of other rows too.
    pub fn job(
        &mut self,
        row: &Recorder,
        side: Side,
        pace: Pace,
        work: impl FnOnce(&Options, Recorder) -> Result<()> + Send + 'static,
    ) {
        let (name, row) = (row.name(side), row.clone());
        let unwanted = self.options.only.as_ref().is_some_and(|text| !name.contains(text))
            || (self.options.ours_only && side == Side::Peer);
        if !unwanted {
            let work = Box::new(move |options: &Options| {
                work(options, row.clone()).inspect_err(|_| row.row().failed = true)
            });
            self.jobs.push(Job { name, pace, work });
        }
    }
}

/// Takes a row's samples, and shows them as progress.
#[derive(Clone, Debug)]
pub struct Recorder(Arc<Mutex<Row>>);

impl Recorder {
    pub fn time(&self, side: Side, took: Duration) {
        self.record(side, &[took.as_secs_f64()]);
    }

    /// Takes one time from each of `runs` runs.
    pub fn repeat(
        &self,
        side: Side,
        runs: u16,
        mut run: impl FnMut() -> Result<Duration>,
    ) -> Result<()> {
        (0..runs).try_for_each(|_| run().map(|took| self.time(side, took)))
    }

    pub fn record(&self, side: Side, samples: &[f64]) {
        let name = self.name(side);
        let mut row = self.row();
        row.loads.push(host::load());
        let unit = row.unit;
        let all = if side == Side::Ours { &mut row.ours } else { &mut row.peer };
        all.extend(samples);
        if let Some(Summary { median, .. }) = Summary::of(samples) {
            eprintln!("  {name} #{}: {}", all.len(), unit.show(median));
        }
    }

    pub(super) fn row(&self) -> MutexGuard<'_, Row> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn name(&self, side: Side) -> String {
        let row = self.row();
        format!("{} [{}]", row.name(), if side == Side::Ours { "ours" } else { &row.peer_name })
    }
}
