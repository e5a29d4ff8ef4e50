//! Plans cases, runs their jobs, and reports the figures.

mod chart;
mod figures;
pub mod host;
mod plan;
pub mod report;
mod run;

pub use figures::{Row, Side, Target, Unit};
pub use plan::{Case, Options, Pace, Plan, Recorder, Section};
pub use run::run;
