//! `ha-postgres` beside Patroni. Both are driven through SQL, HTTP and signals alone.

mod bed;
pub mod conditions;
pub mod false_failovers;
mod faults;
pub mod interfaces;
mod lock_free;
pub mod requests;
pub mod targets;

use crate::harness::{Row, Unit};

/// A time that both agents are measured by.
fn contest(title: &str) -> Row {
    Row::new(title, Unit::Seconds).beside("Patroni")
}
