#![doc = include_str!("../README.md")]
//!
//! Start with [`Resource`] and [`Agent`]. [`api`] has the HTTP settings and a client; [`guard`] and
//! [`watchdog`] are the fencing layers.

pub mod api;
pub mod guard;
pub mod watchdog;

mod agent;
mod details;
mod resource;

pub use agent::{Agent, AgentConfig, AgentError, Fencing, Handle};
/// The attribute that an implementation of [`Resource`] needs.
pub use async_trait::async_trait;
pub use details::{Details, Gauge};
pub use resource::{Resource, ResourceError};

/// An error and each of its causes, on one line.
fn describe(error: &dyn std::error::Error) -> String {
    let (mut text, mut source) = (error.to_string(), error.source());
    while let Some(cause) = source {
        let words = cause.to_string();
        if !text.contains(&words) {
            text = format!("{text}: {words}");
        }
        source = cause.source();
    }
    text
}

#[cfg(doctest)]
#[doc = include_str!("../docs/resource.md")]
struct Manual;
