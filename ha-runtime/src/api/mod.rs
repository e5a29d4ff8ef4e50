//! The HTTP API: its settings, the documents that it serves, and a client for it.
//!
//! It is Patroni's REST API, with `/explain`, `/accept-data`, `/vote` and `/holds` besides.

mod access;
mod answers;
mod client;
mod config;
mod document;
mod explain;
mod handover;
mod health;
mod metrics;
mod peer;
mod records;
mod restart;
mod routes;
mod server;
mod tls;
mod views;

pub(crate) use access::Policy;
pub use client::{Client, ClientError};
pub use config::{ApiConfig, ApiError, ClientConfig, Credentials, ServerTls, VerifyClient};
pub use explain::{Candidacy, Explanation, FencingLayers};
pub use handover::Handover;
pub(crate) use peer::Peer;
pub(crate) use restart::ScheduledRestart;
pub(crate) use server::Server;
pub use views::{ClusterView, MemberView, ScheduledSwitchover};
