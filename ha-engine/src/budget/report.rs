//! The verdict on a budget, as data and as text.

use std::fmt;

use serde::Serialize;

use super::{Budget, FencingOrder};

/// One summand of a [`Rule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Term {
    /// Its name in the rule.
    pub name: &'static str,
    /// Its value.
    pub seconds: u64,
}

/// A sum that the `ttl` must cover.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Rule {
    /// What is added up.
    pub terms: Vec<Term>,
    /// The sum, in seconds.
    pub needs: u64,
    /// The seconds that the `ttl` lacks, or 0.
    pub short_by: u64,
}

impl Rule {
    /// Whether the `ttl` covers it.
    pub fn fits(&self) -> bool {
        self.short_by == 0
    }
}

/// The verdict on a [`Budget`], with its evidence. `Display` gives it as text for people.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Report {
    /// Whether all three rules hold.
    pub fits: bool,
    /// The least `ttl` with which they would, in seconds.
    pub least_ttl: u64,
    /// What was checked.
    pub settings: Budget,
    /// Our own order.
    pub order: FencingOrder,
    /// The rule for fencing by the kubelet alone.
    pub kubelet: Rule,
    /// Patroni's `ttl >= loop_wait + 2 x retry_timeout`.
    pub patroni: Rule,
    /// For up to this many seconds after a container starts, only the startup probe acts.
    pub startup_window: u64,
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Budget { ttl, startup_failure_threshold, startup_period, .. } = self.settings;
        let ttl = ttl.as_secs();
        let verdict = if self.order.check().is_ok() { "in order" } else { "OUT OF ORDER" };
        writeln!(f, "The agent and its guard: {verdict}\n  {}\n", self.order)?;
        for (title, rule) in [("The kubelet alone", &self.kubelet), ("Patroni", &self.patroni)] {
            match ttl.checked_sub(rule.needs) {
                None => writeln!(f, "{title}: ttl {ttl} is {} s short", rule.short_by)?,
                Some(0) => writeln!(f, "{title}: ttl {ttl} fits exactly")?,
                Some(spare) => writeln!(f, "{title}: ttl {ttl} fits with {spare} s to spare")?,
            }
            for Term { name, seconds } in &rule.terms {
                writeln!(f, "  {name:<33}{seconds:>5} s")?;
            }
            writeln!(f, "  {:<33}{:>5} s\n", "total", rule.needs)?;
        }
        writeln!(
            f,
            "For up to {} s after a container starts ({startup_failure_threshold} x \
             {startup_period} s), only the startup probe acts.",
            self.startup_window
        )?;
        let verdict = if self.fits { "fits" } else { "does not fit" };
        write!(f, "The budget {verdict}. The least ttl that fits is {}.", self.least_ttl)
    }
}
