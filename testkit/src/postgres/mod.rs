//! Real PostgreSQL clusters under `ha-postgres` or Patroni, and clients that judge them from
//! outside. Every call blocks.

mod access;
mod by_hand;
mod cluster;
mod family;
mod history;
mod member;
mod options;
mod sql;
mod writers;

pub use crate::{Store, StoreKind, http};
pub use cluster::Cluster;
pub use family::signal;
pub use history::{History, Reign, Write};
pub use member::Member;
pub use options::{Agent, Options, Version, merge};
pub use sql::{PASSWORD, sql};
pub use writers::{Load, Writers};
