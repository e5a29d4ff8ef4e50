//! What a backend's author supplies to the suite.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::memory::{Fault, Faulty};
use crate::{ClusterStore, LeaderLock, StoreError, Ttl};

/// What to remove behind a holder's back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Deletion {
    /// The leader key, and not the lease record.
    LeaderKey,
    /// The native lease or session that the leader key hangs on. A store with none deletes the key.
    Session,
    /// The leader key and the lease record, at once.
    Everything,
}

/// Controls one client's traffic, usually through a TCP proxy.
pub trait Link: Send + Sync {
    /// Starts a fault. It may hit reads as well as writes.
    fn inject(&self, fault: Fault);

    /// Ends the fault, and delivers what was delayed.
    fn heal(&self);
}

impl<T: Clone + Send + Sync + 'static> Link for Faulty<T> {
    fn inject(&self, fault: Fault) {
        Faulty::inject(self, fault);
    }

    fn heal(&self) {
        Faulty::heal(self);
    }
}

/// Access to one running store. Methods that return no error panic if they fail.
///
/// Each check makes up lock names of its own, such as `conf-9f3c61d2a07b45e8`.
#[async_trait]
pub trait Harness: Send + Sync + 'static {
    /// A new client of the lock `name`, sharing no connection or session with any other.
    async fn lock(&self, name: &str) -> Result<Arc<dyn LeaderLock>, StoreError>;

    /// Deletes part of a held lock, as an operator would.
    async fn delete(&self, name: &str, what: Deletion);

    /// Stores a leader key as Patroni would, where there is none. It must last a minute.
    async fn plant_foreign_key(&self, name: &str, holder: &str);

    /// Gives up the planted key as Patroni would.
    async fn remove_foreign_key(&self, name: &str);

    /// A new client whose traffic can be faulted. Without one, the suite faults whole calls.
    async fn linked_lock(&self, _name: &str) -> Option<(Arc<dyn LeaderLock>, Box<dyn Link>)> {
        None
    }

    /// Moves the lock's stored wall-clock times, as if its holder's clock were that far off.
    /// A backend that stores none has nothing to do.
    async fn shift_timestamps(&self, _name: &str, _seconds: i64) {}
}

/// Access to a store that also holds clusters.
#[async_trait]
pub trait ClusterHarness: Harness {
    /// A new client of the cluster whose lock is [`lock(name)`](Harness::lock).
    async fn cluster(&self, name: &str) -> Result<Arc<dyn ClusterStore>, StoreError>;

    /// The longest that a member outlives its last announcement, or `None` if it never expires.
    fn member_lifetime(&self, ttl: Ttl) -> Option<Duration> {
        Some(ttl.duration())
    }

    /// Creates whatever must exist before `member` can announce itself, such as its pod.
    async fn prepare_member(&self, _name: &str, _member: &str) {}
}
