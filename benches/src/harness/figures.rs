//! Samples, their summary, and whether they meet a target.

use serde::{Deserialize, Serialize};

/// Whose figure it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Ours,
    Peer,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Ours, Self::Peer];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Unit {
    Seconds,
    Bytes,
    /// The only unit of which more is better.
    PerSecond,
    /// The share of one core.
    Cores,
    /// Mishaps in each run. They are added up.
    Count,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        match self {
            Self::Seconds if value.abs() < 1e-6 => format!("{} ns", digits(value * 1e9)),
            Self::Seconds if value.abs() < 1e-3 => format!("{} µs", digits(value * 1e6)),
            Self::Seconds if value.abs() < 1.0 => format!("{} ms", digits(value * 1e3)),
            Self::Seconds => format!("{} s", digits(value)),
            Self::Bytes => format!("{} MiB", digits(value / f64::from(1 << 20))),
            Self::PerSecond => format!("{value:.0}/s"),
            Self::Cores => format!("{}%", digits(value * 100.0)),
            Self::Count => format!("{value:.0}"),
        }
    }
}

/// Three significant digits, and at most three decimals.
pub fn digits(value: f64) -> String {
    let decimals = (2.0 - value.abs().log10().floor()).clamp(0.0, 3.0) as usize;
    format!("{value:.decimals$}")
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Target {
    /// Our median is at least this many times as good as the peer's.
    Times(f64),
    /// Our median is at most this.
    Median(f64),
    /// Each of our runs is at most this.
    Each(f64),
}

/// One line of a table.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Row {
    pub title: String,
    /// What tells it from the rows with the same title.
    pub variant: String,
    pub unit: Unit,
    pub peer_name: String,
    pub targets: Vec<Target>,
    pub ours: Vec<f64>,
    pub peer: Vec<f64>,
    /// The one-minute load average at each sample.
    pub loads: Vec<f64>,
    /// A job that measures it ended early.
    pub failed: bool,
}

impl Row {
    pub fn new(title: impl Into<String>, unit: Unit) -> Self {
        Self {
            title: title.into(),
            variant: String::new(),
            unit,
            peer_name: String::new(),
            targets: Vec::new(),
            ours: Vec::new(),
            peer: Vec::new(),
            loads: Vec::new(),
            failed: false,
        }
    }

    pub fn variant(self, variant: impl ToString) -> Self {
        Self { variant: variant.to_string(), ..self }
    }

    pub fn beside(self, peer: &str) -> Self {
        Self { peer_name: peer.into(), ..self }
    }

    pub fn target(mut self, target: Target) -> Self {
        self.targets.push(target);
        self
    }

    pub fn name(&self) -> String {
        match self.variant.as_str() {
            "" => self.title.clone(),
            variant => format!("{}, {variant}", self.title),
        }
    }

    pub fn was_run(&self) -> bool {
        self.failed || !self.loads.is_empty()
    }

    /// How many times as good as the peer's our median is.
    pub fn advantage(&self) -> Option<f64> {
        let (ours, peer) = (Summary::of(&self.ours)?.median, Summary::of(&self.peer)?.median);
        Some(if self.unit == Unit::PerSecond { ours / peer } else { peer / ours })
    }

    /// A target with no figures, or with only some, is not met.
    pub fn meets(&self, target: Target) -> bool {
        Summary::of(&self.ours).filter(|_| !self.failed).is_some_and(|ours| match target {
            Target::Times(factor) => self.advantage().is_some_and(|times| times >= factor),
            Target::Median(limit) => ours.median <= limit,
            Target::Each(limit) => ours.max <= limit,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Summary {
    pub median: f64,
    pub min: f64,
    pub max: f64,
}

impl Summary {
    pub fn of(samples: &[f64]) -> Option<Self> {
        let mut sorted = samples.to_vec();
        sorted.sort_by(f64::total_cmp);
        let (min, max) = (*sorted.first()?, *sorted.last()?);
        let median = sorted[(sorted.len() - 1) / 2].midpoint(sorted[sorted.len() / 2]);
        Some(Self { median, min, max })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(unit: Unit, ours: &[f64], peer: &[f64]) -> Row {
        Row { ours: ours.into(), peer: peer.into(), ..Row::new("case", unit) }
    }

    #[test]
    fn the_median_of_an_even_count_lies_between_the_middle_two() {
        let expected = Summary { median: 2.5, min: 1.0, max: 9.0 };
        assert_eq!(Summary::of(&[9.0, 2.0, 1.0, 3.0]), Some(expected));
    }

    #[test]
    fn less_is_better_except_for_rates() {
        assert_eq!(row(Unit::Seconds, &[1.0], &[4.0]).advantage(), Some(4.0));
        assert_eq!(row(Unit::PerSecond, &[1.0], &[4.0]).advantage(), Some(0.25));
    }

    #[test]
    fn one_slow_run_or_a_missing_side_misses_the_target() {
        let row = row(Unit::Seconds, &[1.0, 1.0, 3.0], &[]);
        assert!(row.meets(Target::Median(2.0)));
        assert!(!row.meets(Target::Each(2.0)));
        assert!(!row.meets(Target::Times(0.1)));
    }
}
