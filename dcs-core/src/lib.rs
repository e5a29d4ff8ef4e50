//! A leader lock with fencing tokens that behaves the same on every coordination store.
//!
//! [`Election`] runs a future only while this process holds the lock. The lock comes from a backend
//! (`dcs-etcd`, `dcs-consul`, `dcs-zookeeper` or `dcs-kubernetes`), or, as here, from memory:
//!
//! ```
//! use dcs_core::{Election, memory::MemoryStore};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), dcs_core::StoreError> {
//! let election = Election::new(MemoryStore::new(), "node-a");
//! election.lead(async |term| println!("leading with token {}", term.token())).await?;
//! # Ok(())
//! # }
//! ```
//!
//! The future is told to stop, and then dropped, before the lock can pass on. That covers work that
//! yields. Work that blocks, or a process that is paused, needs the resource to check the [`Token`].
//!
//! | To | See | Feature |
//! |---|---|---|
//! | Elect a leader | [`Election`], [`Term`], [`Ttl`] | `runtime` (default) |
//! | Test without a server | `memory` | `memory` |
//! | Write a backend | [`LeaderLock`], [`ClusterStore`], [`layout`], [`backend`] | `runtime` |
//! | Prove a backend | `conformance` | `conformance` |
//! | Drive the lock from your own loop | [`machine`], and on tokio [`drive`] | none, `runtime` |
//!
//! With default features off the crate is pure: it has no runtime, clock or I/O.

#[doc(hidden)]
pub mod bugs;
mod error;
mod identity;
pub mod layout;
mod lease;
pub mod machine;
mod records;
mod time;
mod timing;
mod version;

pub use error::{StoreError, WriteError};
pub use identity::{Holder, Nonce, Token};
pub use lease::{Grant, LeaderKey, LeaseRecord, Observation, Renewal};
pub use records::{Record, RecordName, Snapshot};
pub use time::{InvalidTtl, Lease, Mono, Ttl};
pub use version::Version;

#[cfg(feature = "runtime")]
pub mod backend;
#[cfg(feature = "runtime")]
pub mod clock;
#[cfg(feature = "conformance")]
pub mod conformance;
#[cfg(feature = "runtime")]
pub mod drive;
#[cfg(feature = "runtime")]
mod election;
#[cfg(feature = "memory")]
pub mod memory;
#[cfg(feature = "runtime")]
mod pointers;
#[cfg(feature = "runtime")]
mod traits;

/// The attribute that an implementation of the traits needs.
#[cfg(feature = "runtime")]
pub use async_trait::async_trait;
#[cfg(feature = "runtime")]
pub use election::{Election, Leader, Term};
#[cfg(feature = "runtime")]
pub use traits::{ClusterStore, LeaderLock, Watch};

// The manual's code is compiled and run. `docs` holds links, which `cargo package` resolves.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../README.md")]
    struct Readme;
    #[doc = include_str!("../docs/election.md")]
    struct Election;
    #[doc = include_str!("../docs/new-backend.md")]
    struct NewBackend;
}
