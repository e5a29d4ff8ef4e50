//! Whether agents and guards leak memory or descriptors.

use std::collections::BTreeMap;
use std::fmt::{self, Display};
use std::fs;

use anyhow::{Context, Result, ensure};
use testkit::postgres::Member;
use testkit::{PATIENCE, wait_until};

/// How far a floor may rise. Roles differ, and allocators warm up.
const ALLOWED: Footprint = Footprint { heap_kib: 1536, descriptors: 8 };

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Footprint {
    heap_kib: usize,
    descriptors: usize,
}

impl Footprint {
    fn of(pid: u32) -> Option<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
        let heap = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
        let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).ok()?.count();
        Some(Self { heap_kib: heap.split_whitespace().next()?.parse().ok()?, descriptors })
    }

    fn least(self, other: Self) -> Self {
        let descriptors = self.descriptors.min(other.descriptors);
        Self { heap_kib: self.heap_kib.min(other.heap_kib), descriptors }
    }

    fn floor(samples: &[Self]) -> Option<Self> {
        samples.iter().copied().reduce(Self::least)
    }

    fn admits(self, later: Self) -> Result<()> {
        let flat = later.heap_kib <= self.heap_kib + ALLOWED.heap_kib
            && later.descriptors <= self.descriptors + ALLOWED.descriptors;
        ensure!(flat, "it grew from {self} to {later}");
        Ok(())
    }
}

impl Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} KiB and {} descriptors", self.heap_kib, self.descriptors)
    }
}

/// The floors of the first two thirds of a life, and of the last. A leak raises the floor, and a
/// passing peak does not. The heap counts only from the second, as the allocator's caches fill first.
fn floors(samples: &[Footprint]) -> Option<(Footprint, Footprint)> {
    let third = samples.len() / 3;
    let (early, late) = samples.split_at(samples.len() - third);
    let heap_kib = Footprint::floor(&early[third..])?.heap_kib;
    Some((Footprint { heap_kib, ..Footprint::floor(early)? }, Footprint::floor(late)?))
}

/// The samples of each process, by its role, member and id.
#[derive(Debug, Default)]
pub struct Footprints(BTreeMap<(&'static str, String, u32), Vec<Footprint>>);

impl Footprints {
    pub fn sample(&mut self, members: &[Member]) {
        for member in members {
            for (role, pid) in [("agent", member.agent_pid()), ("guard", member.guard_pid())] {
                let Ok(pid) = pid else { continue };
                let samples = self.0.entry((role, member.name.clone(), pid)).or_default();
                samples.extend(Footprint::of(pid));
            }
        }
    }

    /// Faults leave idle connections in pools for a while, so descriptors get time to go back.
    pub fn wait_until_flat(&self, members: &[Member]) -> Result<()> {
        let living: Vec<_> = members.iter().flat_map(Member::pids).collect();
        // In a shorter life, one sample at a busy moment would be the floor.
        for ((role, member, pid), life) in self.0.iter().filter(|(_, life)| life.len() >= 9) {
            let Some((first, last)) = floors(life) else { continue };
            let outcome = match living.contains(pid) {
                true => wait_until("a flat footprint", PATIENCE * 2, || {
                    first.admits(Footprint::of(*pid).map_or(last, |now| now.least(last)))
                }),
                false => first.admits(Footprint { descriptors: 0, ..last }),
            };
            outcome.with_context(|| format!("the {role} of {member} leaks"))?;
        }
        Ok(())
    }

    pub fn oldest_agent(&self) -> String {
        let agents = self.0.iter().filter(|((role, ..), _)| *role == "agent");
        let life = agents.map(|(_, life)| life.as_slice()).max_by_key(|life| life.len());
        match floors(life.unwrap_or_default()) {
            Some((first, last)) => format!("{first} once warm, {last} at last"),
            None => "too few samples".into(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(heap_kib: fn(usize) -> usize, descriptors: fn(usize) -> usize) -> Result<()> {
        let life =
            (0..30).map(|n| Footprint { heap_kib: heap_kib(n), descriptors: descriptors(n) });
        let (first, last) = floors(&life.collect::<Vec<_>>()).unwrap();
        first.admits(last)
    }

    #[test]
    fn a_steady_rise_is_a_leak_and_a_peak_is_not() {
        assert!(check(|_| 2000, |n| 20 + n / 2).unwrap_err().to_string().contains("grew"));
        check(|_| 2000, |n| if n == 29 { 200 } else { 20 }).unwrap();
    }

    #[test]
    fn a_heap_may_warm_up_but_not_go_on_growing() {
        check(|n| 2000 + 400 * n.min(9), |_| 20).unwrap();
        check(|n| 2000 + 200 * n, |_| 20).unwrap_err();
    }
}
