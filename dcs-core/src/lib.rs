//! A leader lock with fencing tokens that behaves the same on every coordination store.

#[doc(hidden)]
pub mod bugs;
mod error;
mod identity;
pub mod layout;
mod lease;
pub mod machine;
mod records;
mod time;
mod version;

pub use error::{StoreError, WriteError};
pub use identity::{Holder, Nonce, Token};
pub use lease::{Grant, LeaderKey, LeaseRecord, Observation, Renewal};
pub use records::{Record, RecordName, Snapshot};
pub use time::{InvalidTtl, Lease, Mono, Ttl};
pub use version::Version;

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
