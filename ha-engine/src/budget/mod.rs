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
//! let mut budget = Budget::default();
//! budget.ttl = Ttl::from_secs(30)?;
//! let report = budget.report();
//! assert!(!report.fits);
//! assert_eq!(report.least_ttl, 45);
//! # Ok::<(), dcs_core::InvalidTtl>(())
//! ```

mod order;
mod report;

use std::num::NonZeroU16;

use dcs_core::Ttl;
use serde::Serialize;

pub use order::{FencingOrder, OutOfOrder};
pub use report::{Report, Rule, Term};

/// The settings that decide whether the kubelet alone fences in time. Times are in seconds.
///
/// The default fits exactly, with a `ttl` of 45. Kubernetes allows no zero in a probe.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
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
