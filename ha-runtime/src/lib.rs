#![doc = include_str!("../README.md")]
//!
//! Start with [`Resource`] and [`Agent`]. [`api`] has the HTTP settings and a client; [`guard`] and
//! [`watchdog`] are the fencing layers.

pub mod api;
pub mod guard;
pub mod watchdog;

mod agent;
mod details;
mod pending;
mod resource;

pub use agent::{Agent, AgentConfig, AgentError, Fencing, Handle, STAMP_FILE};
/// The attribute that an implementation of [`Resource`] needs.
pub use async_trait::async_trait;
pub use details::{Details, Gauge};
pub use pending::PendingStore;
pub use resource::{Resource, ResourceError};

#[cfg(doctest)]
#[doc = include_str!("../docs/resource.md")]
struct Manual;
