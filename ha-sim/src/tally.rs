//! How often each thing happened.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

/// Counts over one run or many. `Display` prints them as tables.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Tally {
    /// The virtual time that passed.
    pub simulated: Duration,
    /// The events that were simulated.
    pub steps: u64,
    /// The faults that were injected, by name.
    pub faults: BTreeMap<String, u64>,
    /// The operations that applied, by name.
    pub operations: BTreeMap<String, u64>,
    /// The engines' changes of activity, by the labels before and after.
    pub transitions: BTreeMap<(&'static str, &'static str), u64>,
    /// The promotions that took effect.
    pub promotions: u64,
    /// The demotions that no operator asked for.
    pub demotions: u64,
    /// Those of them whose member had been free of faults for a whole `ttl`.
    pub needless_demotions: u64,
    /// The runs that ended without a primary, because no member was eligible.
    pub ended_with_nobody_eligible: u64,
    /// The promotions that lost commits to a restore which was newer than the floor.
    pub excused_losses: u64,
}

fn merge<K: Ord>(into: &mut BTreeMap<K, u64>, from: BTreeMap<K, u64>) {
    for (key, count) in from {
        *into.entry(key).or_default() += count;
    }
}

impl std::ops::AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.simulated += other.simulated;
        self.steps += other.steps;
        merge(&mut self.faults, other.faults);
        merge(&mut self.operations, other.operations);
        merge(&mut self.transitions, other.transitions);
        self.promotions += other.promotions;
        self.demotions += other.demotions;
        self.excused_losses += other.excused_losses;
        self.needless_demotions += other.needless_demotions;
        self.ended_with_nobody_eligible += other.ended_with_nobody_eligible;
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (title, counts) in [("faults", &self.faults), ("operations", &self.operations)] {
            writeln!(f, "{:10}  {title}", counts.values().sum::<u64>())?;
            counts.iter().try_for_each(|(name, count)| writeln!(f, "{count:10}    {name}"))?;
        }
        writeln!(f, "{:10}  engine transitions", self.transitions.values().sum::<u64>())?;
        for ((from, to), count) in &self.transitions {
            writeln!(f, "{count:10}    {from} -> {to}")?;
        }
        writeln!(f, "{:10}  promotions", self.promotions)?;
        writeln!(f, "{:10}  demotions that no operator asked for", self.demotions)?;
        writeln!(f, "{:10}  needless demotions", self.needless_demotions)?;
        writeln!(f, "{:10}  losses to a restore newer than the floor", self.excused_losses)?;
        writeln!(f, "{:10}  runs ended with nobody eligible", self.ended_with_nobody_eligible)
    }
}
