//! The fencing budget: whether an old primary is sure to be stopped before its lock expires.
//!
//! [`FencingOrder`] is our own rule. [`Budget`] adds the rule for those who rely on the kubelet's
//! liveness probe alone, which is StackGres's:
//!
//! ```text
//! ttl >= loop_wait + retry_timeout + failureThreshold x periodSeconds + timeoutSeconds
//!        + terminationGracePeriodSeconds + safetyMargin
//! ```
//!
//! ```
//! use dcs_core::Ttl;
//! use ha_engine::budget::Budget;
//!
//! let report = Budget { ttl: Ttl::from_secs(30)?, ..Budget::default() }.report();
//! assert!(!report.fits);
//! assert_eq!(report.least_ttl, 45);
//! # Ok::<(), dcs_core::InvalidTtl>(())
//! ```

use std::fmt;
use std::num::NonZeroU16;

use dcs_core::{Lease, Mono, Ttl};
use serde::Serialize;

/// Our own deadlines, in milliseconds after the last counted renewal was sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct FencingOrder {
    /// The agent demotes.
    pub demote_ms: u64,
    /// The guard sends the stop signal.
    pub guard_stop_ms: u64,
    /// The guard has killed every process.
    pub kill_ms: u64,
    /// The kernel kills a guard that has not.
    pub backstop_ms: u64,
    /// A successor may take over.
    pub expiry_ms: u64,
}

/// Deadlines that would not stop a primary in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("the fencing deadlines are out of order, or leave under 5% for clock drift: {0}")]
pub struct OutOfOrder(FencingOrder);

impl FencingOrder {
    /// The deadlines that every [`Lease`] with this `ttl` has.
    pub fn of(ttl: Ttl) -> Self {
        let lease = Lease { renewed_at: Mono::ZERO, ttl };
        let millis = |at: Mono| at.as_nanos() / 1_000_000;
        Self {
            demote_ms: millis(lease.stop_at()),
            guard_stop_ms: millis(lease.fence_at()),
            kill_ms: millis(lease.kill_at()),
            backstop_ms: millis(lease.backstop_at()),
            expiry_ms: millis(lease.expires_at()),
        }
    }

    /// Checks that each comes before the next, even if the successor's clock runs 5% fast.
    pub fn check(self) -> Result<(), OutOfOrder> {
        let earliest_expiry = self.expiry_ms - self.expiry_ms / 20;
        let order =
            [self.demote_ms, self.guard_stop_ms, self.kill_ms, self.backstop_ms, earliest_expiry];
        order.is_sorted_by(|a, b| a < b).then_some(()).ok_or(OutOfOrder(self))
    }
}

impl fmt::Display for FencingOrder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [demote, stop, kill, backstop, expiry] =
            [self.demote_ms, self.guard_stop_ms, self.kill_ms, self.backstop_ms, self.expiry_ms]
                .map(|millis| millis as f64 / 1000.0);
        write!(
            f,
            "demote {demote} s < guard's stop {stop} s < kill {kill} s < backstop {backstop} s \
             < expiry {expiry} s"
        )
    }
}

/// The settings that decide whether the kubelet alone fences in time. Times are in seconds.
///
/// The default fits exactly, with a `ttl` of 45. Kubernetes allows no zero in a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Budget {
    /// The lock's `ttl`.
    pub ttl: Ttl,
    /// Patroni's `loop_wait`.
    pub loop_wait: u32,
    /// Patroni's `retry_timeout`.
    pub retry_timeout: u32,
    /// The liveness probe's `failureThreshold`.
    pub failure_threshold: NonZeroU16,
    /// Its `periodSeconds`.
    pub period: NonZeroU16,
    /// Its `timeoutSeconds`.
    pub timeout: NonZeroU16,
    /// Its `terminationGracePeriodSeconds`, or the pod's where the probe's is ignored.
    pub grace: NonZeroU16,
    /// What to keep in hand.
    pub margin: u32,
    /// The startup probe's `failureThreshold`.
    pub startup_failure_threshold: NonZeroU16,
    /// Its `periodSeconds`.
    pub startup_period: NonZeroU16,
}

impl Default for Budget {
    fn default() -> Self {
        let positive = |value| NonZeroU16::new(value).expect("a literal above zero");
        Self {
            ttl: Ttl::from_secs(45).expect("a literal within range"),
            loop_wait: 10,
            retry_timeout: 10,
            failure_threshold: positive(3),
            period: positive(5),
            timeout: positive(2),
            grace: positive(3),
            margin: 5,
            startup_failure_threshold: positive(180),
            startup_period: positive(5),
        }
    }
}

impl Budget {
    /// Checks all three rules.
    pub fn report(&self) -> Report {
        let wide = |value: NonZeroU16| u64::from(value.get());
        let (loop_wait, retry_timeout) = (u64::from(self.loop_wait), u64::from(self.retry_timeout));
        let kubelet = self.rule(&[
            ("loop_wait", loop_wait),
            ("retry_timeout", retry_timeout),
            // The failures span one period less. That one covers a fault just after a probe.
            ("failureThreshold x periodSeconds", wide(self.failure_threshold) * wide(self.period)),
            ("timeoutSeconds", wide(self.timeout)),
            ("terminationGracePeriodSeconds", wide(self.grace)),
            ("safetyMargin", self.margin.into()),
        ]);
        let patroni =
            self.rule(&[("loop_wait", loop_wait), ("2 x retry_timeout", 2 * retry_timeout)]);
        let order = FencingOrder::of(self.ttl);
        Report {
            fits: order.check().is_ok() && kubelet.fits() && patroni.fits(),
            least_ttl: kubelet.needs.max(patroni.needs),
            startup_window: wide(self.startup_failure_threshold) * wide(self.startup_period),
            settings: *self,
            order,
            kubelet,
            patroni,
        }
    }

    fn rule(&self, terms: &[(&'static str, u64)]) -> Rule {
        let needs = terms.iter().map(|&(_, seconds)| seconds).sum::<u64>();
        let terms = terms.iter().map(|&(name, seconds)| Term { name, seconds }).collect();
        Rule { terms, needs, short_by: needs.saturating_sub(self.ttl.as_secs()) }
    }

    /// The probes of a container whose HTTP API listens on `port`.
    pub fn probes_yaml(&self, port: u16) -> String {
        let Self { timeout, grace, .. } = self;
        let probe = |name, path, period, failures| {
            format!(
                "{name}Probe:\n  httpGet:\n    path: /{path}\n    port: {port}\n  \
                 periodSeconds: {period}\n  timeoutSeconds: {timeout}\n  \
                 failureThreshold: {failures}\n"
            )
        };
        [
            probe("startup", "liveness", self.startup_period, self.startup_failure_threshold),
            probe("liveness", "liveness", self.period, self.failure_threshold),
            format!("  terminationGracePeriodSeconds: {grace}\n"),
            probe("readiness", "readiness", self.period, self.failure_threshold),
        ]
        .concat()
    }
}

/// One summand of a [`Rule`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Term {
    /// Its name in the rule.
    pub name: &'static str,
    /// Its value.
    pub seconds: u64,
}

/// A sum that the `ttl` must cover.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn with_ttl(seconds: u64) -> Budget {
        Budget { ttl: Ttl::from_secs(seconds).unwrap(), ..Budget::default() }
    }

    #[test]
    fn our_order_holds_at_every_ttl() {
        for seconds in Ttl::MIN.as_secs()..=Ttl::MAX.as_secs() {
            FencingOrder::of(Ttl::from_secs(seconds).unwrap()).check().unwrap();
        }
    }

    #[test]
    fn a_wrong_order_or_no_room_for_drift_is_caught() {
        let order = FencingOrder::of(Ttl::default());
        assert!(FencingOrder { demote_ms: order.guard_stop_ms, ..order }.check().is_err());
        assert!(FencingOrder { backstop_ms: 9_600, ..order }.check().is_err());
    }

    #[test]
    fn ttl_45_fits_exactly() {
        let expected = "\
The agent and its guard: in order
  demote 33.75 s < guard's stop 36.9 s < kill 39.6 s < backstop 40.95 s < expiry 45 s

The kubelet alone: ttl 45 fits exactly
  loop_wait                           10 s
  retry_timeout                       10 s
  failureThreshold x periodSeconds    15 s
  timeoutSeconds                       2 s
  terminationGracePeriodSeconds        3 s
  safetyMargin                         5 s
  total                               45 s

Patroni: ttl 45 fits with 15 s to spare
  loop_wait                           10 s
  2 x retry_timeout                   20 s
  total                               30 s

For up to 900 s after a container starts (180 x 5 s), only the startup probe acts.
The budget fits. The least ttl that fits is 45.";
        assert_eq!(with_ttl(45).report().to_string(), expected);
        assert!(with_ttl(45).report().fits && !with_ttl(44).report().fits);
    }

    #[test]
    fn ttl_30_is_15_s_short() {
        let report = with_ttl(30).report();
        assert!(report.to_string().contains("The kubelet alone: ttl 30 is 15 s short"));
        let json = serde_json::to_value(report).unwrap();
        assert_eq!([&json["fits"], &json["least_ttl"]], [&json!(false), &json!(45)]);
        assert_eq!([&json["kubelet"]["short_by"], &json["patroni"]["short_by"]], [15, 0]);
    }

    #[test]
    fn the_pods_grace_period_breaks_ttl_45() {
        let report = Budget { grace: 60.try_into().unwrap(), ..with_ttl(45) }.report();
        assert_eq!((report.fits, report.kubelet.short_by, report.least_ttl), (false, 57, 102));
    }

    #[test]
    fn patronis_rule_can_be_the_stricter() {
        let report = Budget { retry_timeout: 40, ..with_ttl(80) }.report();
        assert_eq!((report.fits, report.kubelet.fits(), report.least_ttl), (false, true, 90));
    }

    #[test]
    fn the_largest_settings_do_not_overflow() {
        let (failure_threshold, period) = (NonZeroU16::MAX, NonZeroU16::MAX);
        let budget = Budget { retry_timeout: u32::MAX, failure_threshold, period, ..with_ttl(2) };
        assert_eq!(budget.report().least_ttl, 10 + 2 * u64::from(u32::MAX));
    }

    #[test]
    fn probes_carry_the_settings() {
        let expected = "\
startupProbe:
  httpGet:
    path: /liveness
    port: 8008
  periodSeconds: 5
  timeoutSeconds: 2
  failureThreshold: 180
livenessProbe:
  httpGet:
    path: /liveness
    port: 8008
  periodSeconds: 5
  timeoutSeconds: 2
  failureThreshold: 3
  terminationGracePeriodSeconds: 3
readinessProbe:
  httpGet:
    path: /readiness
    port: 8008
  periodSeconds: 5
  timeoutSeconds: 2
  failureThreshold: 3
";
        assert_eq!(Budget::default().probes_yaml(8008), expected);
    }
}
