//! The `failover` record: an operator's request for a new leader.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::Cluster;
use crate::{Fields, Name};

/// The `failover` record. The default, `{}`, asks for nothing.
///
/// With a `leader` it is a switchover, which waives no rule. With only a `candidate` it is a
/// failover, which accepts the loss of whatever the candidate lacks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FailoverRequest {
    /// The leader that is to hand over.
    #[serde(skip_serializing_if = "Option::is_none", deserialize_with = "name")]
    pub leader: Option<Name>,
    /// The member that is to take over.
    #[serde(rename = "member", skip_serializing_if = "Option::is_none", deserialize_with = "name")]
    pub candidate: Option<Name>,
    /// When, by the leader's wall clock.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled_at: Option<Timestamp>,
    /// The operator vouches that the old primary is down, where the engine cannot know.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub old_primary_is_down: bool,
    /// The candidate's data is to be the cluster's, whatever it holds. This is when the operator
    /// said so, in milliseconds since 1970, which becomes the `sync` record's `accepted_at`. A
    /// request that is no later than that has been met, and counts for nothing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub accepted_at: Option<u64>,
    /// Fields of newer versions.
    #[serde(flatten)]
    pub other: Arc<Fields>,
}

impl FailoverRequest {
    /// Whether it asks for nothing.
    pub fn is_empty(&self) -> bool {
        self.leader.is_none() && self.candidate.is_none()
    }

    /// Declares a member's data to be that of the cluster whose records are now `cluster`.
    pub fn accept_data(member: Name, cluster: &Cluster, now: Timestamp) -> Self {
        let now = u64::try_from(now.as_millisecond()).unwrap_or(0);
        let accepted_at = Some(now.max(cluster.serial().accepted_at.saturating_add(1)));
        Self { candidate: Some(member), accepted_at, ..Self::default() }
    }

    /// The member whose data is accepted, if that is what it asks for.
    pub fn accepted_member(&self) -> Option<&Name> {
        self.forced_candidate().filter(|_| self.accepted_at.is_some())
    }

    /// The candidate, if this is a failover and not a switchover.
    pub fn forced_candidate(&self) -> Option<&Name> {
        self.candidate.as_ref().filter(|_| self.leader.is_none())
    }
}

fn name<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Name>, D::Error> {
    Ok(Option::<Name>::deserialize(from)?.filter(|name| !name.is_empty()))
}
