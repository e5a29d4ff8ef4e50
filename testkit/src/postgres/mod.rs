//! Real PostgreSQL clusters under `ha-postgres` or Patroni, and clients that judge them from
//! outside. Every call blocks.

mod cluster;
mod family;
mod history;
pub mod http;
mod member;
mod options;
mod sql;
mod store;
mod writers;

pub use cluster::Cluster;
pub use family::signal;
pub use history::{History, Reign, Write};
pub use member::Member;
pub use options::{Agent, Options, Version, merge};
pub use sql::{PASSWORD, sql};
pub use store::{Store, StoreKind};
pub use writers::{Load, Writers};
