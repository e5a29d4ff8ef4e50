//! Runs ha-engine on tokio, with an HTTP API and fencing.

pub mod guard;
pub mod watchdog;

mod resource;

pub use resource::{Resource, ResourceError};
