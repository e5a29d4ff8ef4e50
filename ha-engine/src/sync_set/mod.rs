//! Changing which standbys commits wait for, so that every state on the way is safe.
//!
//! Two things must agree, and cannot change together: the primary's [`SyncRule`], and the [`Cover`]
//! in the `sync` record, which elections rely on. The cover must hold for the commits still to come
//! under any rule that may be in force, and for all those already acknowledged.

#[cfg(test)]
mod bridges;
#[cfg(test)]
mod exhaustive;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use dcs_core::bug;

use crate::{Name, Position, Settings, SyncMode, SyncRule};

/// The promise that no acknowledged commit is missing from more than `quorum` of the `voters`.
/// With no voters it promises nothing, and only the primary itself can be promoted.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Cover {
    pub voters: BTreeSet<Name>,
    pub quorum: usize,
}

/// A standby that commits could wait for.
#[derive(Clone, Debug)]
pub(crate) struct Standby {
    pub name: Name,
    pub promotable: bool,
    pub sync_priority: u32,
    pub flushed: Position,
}

/// The next change to make.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Step {
    Record(Cover),
    Enforce(SyncRule),
    /// More standbys must first catch up with the commits made under earlier rules.
    AwaitStandbys,
    Done,
}

/// How many of `voters` may lack a commit that `rule` acknowledges.
fn may_lack(voters: &BTreeSet<Name>, rule: &SyncRule) -> usize {
    let outsiders = rule.standbys.difference(voters).count();
    voters.len().saturating_sub(rule.acks.saturating_sub(outsiders))
}

impl Cover {
    /// Whether commits acknowledged by `rule` keep the promise.
    pub fn allows(&self, rule: &SyncRule) -> bool {
        may_lack(&self.voters, rule) <= self.quorum
    }

    /// How many of `voters` may lack a commit that is already acknowledged.
    fn may_have_missed(
        &self,
        voters: &BTreeSet<Name>,
        caught_up: &impl Fn(&Name) -> bool,
    ) -> usize {
        bug!("voter-recorded-before-catching-up", return 0);
        let by_promise = self.quorum.saturating_add(voters.difference(&self.voters).count());
        by_promise.min(voters.iter().filter(|name| !caught_up(name)).count())
    }

    /// The cover that is true now, allows all of `rules`, and survives the most losses.
    pub fn bridge(
        &self,
        rules: &[&SyncRule],
        mode: SyncMode,
        caught_up: &impl Fn(&Name) -> bool,
    ) -> Self {
        let next = rules.last().map(|rule| rule.standbys.clone()).unwrap_or_default();
        let choices = [&self.voters & &next, &self.voters | &next, self.voters.clone(), next];
        let covers = choices.into_iter().map(|voters| {
            let future = rules.iter().map(|rule| may_lack(&voters, rule)).max().unwrap_or(0);
            Self { quorum: future.max(self.may_have_missed(&voters, caught_up)), voters }
        });
        // In mode on, Patroni's members read no quorum: each voter must hold everything.
        covers
            .filter(|it| it.quorum < it.voters.len() && (mode != SyncMode::On || it.quorum == 0))
            .min_by_key(|it| (Reverse(it.voters.len() - it.quorum), it.quorum))
            .unwrap_or_default()
    }

    /// The next step from `live` towards `target`. `caught_up` tells who holds every commit that
    /// was acknowledged before `live` came into force.
    pub fn next_step(
        &self,
        live: &SyncRule,
        target: &SyncRule,
        mode: SyncMode,
        caught_up: &impl Fn(&Name) -> bool,
    ) -> Step {
        bug!(
            "rule-before-record",
            if live != target {
                return Step::Enforce(target.clone());
            }
        );
        if !self.allows(live) {
            // Someone else changed the rule, and commits may have passed by it.
            return Step::Record(Self::default());
        }
        if live != target {
            return if self.allows(target) {
                Step::Enforce(target.clone())
            } else {
                Step::Record(self.bridge(&[live, target], mode, caught_up))
            };
        }
        let quorum = may_lack(&target.standbys, target);
        if self.voters == target.standbys && self.quorum == quorum {
            Step::Done
        } else if self.may_have_missed(&target.standbys, caught_up) <= quorum {
            Step::Record(Self { voters: target.standbys.clone(), quorum })
        } else {
            Step::AwaitStandbys
        }
    }

    /// The rule that the settings call for with these standbys.
    pub fn target(
        &self,
        settings: &Settings,
        live: &SyncRule,
        mut standbys: Vec<Standby>,
    ) -> SyncRule {
        let acks = settings.synchronous_node_count.min(standbys.len());
        let names = |chosen: &[Standby]| chosen.iter().map(|it| it.name.clone()).collect();
        match settings.synchronous_mode {
            SyncMode::Off => SyncRule::default(),
            // Keeping the last standbys keeps them electable, and commits wait either way.
            _ if standbys.is_empty() && settings.synchronous_mode_strict => {
                SyncRule { standbys: live.standbys.clone(), acks: live.acks.max(1) }
            }
            SyncMode::Quorum => SyncRule { standbys: names(&standbys), acks },
            SyncMode::On => {
                standbys.sort_by_key(|it| {
                    let incumbent =
                        (self.voters.contains(&it.name), live.standbys.contains(&it.name));
                    Reverse((it.promotable, it.sync_priority, incumbent, it.flushed))
                });
                let (best, rest) = standbys.split_at(acks);
                let mut chosen: BTreeSet<Name> = names(best);
                // A working voter stays until its replacement is recorded, so one is always electable.
                if !chosen.is_subset(&self.voters) && !live.standbys.is_empty() {
                    let leaving = rest.iter().filter(|it| self.voters.contains(&it.name));
                    chosen.extend(leaving.map(|it| it.name.clone()));
                }
                SyncRule { acks: chosen.len(), standbys: chosen }
            }
        }
    }
}
