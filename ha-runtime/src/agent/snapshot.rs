//! What the loop publishes, so that the API can answer without it.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use axum::body::Bytes;
use dcs_core::{Mono, clock};
use ha_engine::Status;

use crate::Details;
use crate::api::FencingLayers;

/// One member's state at one moment.
pub(crate) struct Snapshot {
    pub status: Arc<Status>,
    pub details: Arc<Details>,
    pub layers: FencingLayers,
    pub counters: Counters,
    /// When `status.activity` began.
    pub activity_since: Mono,
    /// The body of the health checks, which the API renders when it first needs it.
    pub document: OnceLock<Bytes>,
}

/// What has happened since the agent started.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Counters {
    pub renewals: u64,
    pub failed_renewals: u64,
    pub last_renewal_took: Duration,
    pub promotions: u64,
    pub demotions: u64,
    pub leader_changes: u64,
    pub fences: u64,
}

impl Snapshot {
    pub fn first(status: Status) -> Self {
        Self {
            status: Arc::new(status),
            details: Arc::default(),
            layers: FencingLayers::default(),
            counters: Counters::default(),
            activity_since: clock::now(),
            document: OnceLock::new(),
        }
    }
}

/// Whether more has happened than a renewal.
pub(super) fn differ_in_substance(a: &Status, b: &Status) -> bool {
    fn differ<T: PartialEq>(a: Option<&Arc<T>>, b: Option<&Arc<T>>) -> bool {
        a.map(Arc::as_ptr) != b.map(Arc::as_ptr) && a != b
    }
    (&a.activity, &a.standing, a.token, &a.leader, a.failsafe_active, a.lease.is_some())
        != (&b.activity, &b.standing, b.token, &b.leader, b.failsafe_active, b.lease.is_some())
        || (&a.store_error, &a.peers, &a.refused_request, a.leader_token)
            != (&b.store_error, &b.peers, &b.refused_request, b.leader_token)
        || a.offered != b.offered
        || differ(Some(&a.member), Some(&b.member))
        || differ(Some(&a.config), Some(&b.config))
        || differ(a.report.as_ref(), b.report.as_ref())
        || differ(a.cluster.as_ref(), b.cluster.as_ref())
}
