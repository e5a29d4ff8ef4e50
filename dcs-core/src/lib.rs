//! A leader lock with fencing tokens that behaves the same on every coordination store.

#[doc(hidden)]
pub mod bugs;
mod error;
mod identity;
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
#[cfg(feature = "runtime")]
mod traits;

#[cfg(feature = "runtime")]
pub use traits::{ClusterStore, LeaderLock, Watch};
