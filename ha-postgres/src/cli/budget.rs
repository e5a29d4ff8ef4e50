//! `fencing-budget`.

use std::num::NonZeroU16;
use std::process::ExitCode;

use clap::Args;
use dcs_core::Ttl;
use ha_engine::budget::Budget;

use super::Output;

#[derive(Args)]
#[command(after_help = "Times are in seconds. Exits 0 if the budget fits, and 1 if it does not.")]
pub struct FencingBudget {
    /// The lock's ttl [default: 45]
    #[arg(long)]
    ttl: Option<Ttl>,
    /// Patroni's loop_wait
    #[arg(long, default_value_t = Budget::default().loop_wait)]
    loop_wait: u32,
    /// Patroni's retry_timeout
    #[arg(long, default_value_t = Budget::default().retry_timeout)]
    retry_timeout: u32,
    /// The liveness probe's failureThreshold
    #[arg(long, default_value_t = Budget::default().failure_threshold)]
    failure_threshold: NonZeroU16,
    /// Its periodSeconds
    #[arg(long, default_value_t = Budget::default().period)]
    period: NonZeroU16,
    /// Its timeoutSeconds
    #[arg(long, default_value_t = Budget::default().timeout)]
    timeout: NonZeroU16,
    /// Its terminationGracePeriodSeconds, or the pod's where the probe's is ignored
    #[arg(long, default_value_t = Budget::default().grace)]
    grace: NonZeroU16,
    /// The safety margin
    #[arg(long, default_value_t = Budget::default().margin)]
    margin: u32,
    /// The startup probe's failureThreshold
    #[arg(long, default_value_t = Budget::default().startup_failure_threshold)]
    startup_failure_threshold: NonZeroU16,
    /// Its periodSeconds
    #[arg(long, default_value_t = Budget::default().startup_period)]
    startup_period: NonZeroU16,
    /// Print the probes' YAML instead of the report
    #[arg(long, alias = "yaml", conflicts_with = "json")]
    probes: bool,
    /// The API's port, for the probes
    #[arg(long, default_value_t = 8008)]
    port: u16,
    #[command(flatten)]
    output: Output,
}

impl FencingBudget {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut budget = Budget::default();
        budget.ttl = self.ttl.unwrap_or(budget.ttl);
        budget.loop_wait = self.loop_wait;
        budget.retry_timeout = self.retry_timeout;
        budget.failure_threshold = self.failure_threshold;
        budget.period = self.period;
        budget.timeout = self.timeout;
        budget.grace = self.grace;
        budget.margin = self.margin;
        budget.startup_failure_threshold = self.startup_failure_threshold;
        budget.startup_period = self.startup_period;
        let report = budget.report();
        let text = if self.probes { budget.probes_yaml(self.port) } else { report.to_string() };
        self.output.print(&report, text)?;
        if self.probes && !report.fits {
            super::tell(format_args!("These probes need a ttl of {}.", report.least_ttl));
        }
        Ok(if report.fits { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
