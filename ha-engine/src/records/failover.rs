//! The `failover` record: an operator's request for a new leader.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{Fields, Name};

/// The `failover` record. The default, `{}`, asks for nothing.
///
/// With a `leader` it is a switchover, which waives no rule. With only a `candidate` it is a
/// failover, which accepts the loss of whatever the candidate lacks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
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
    /// Fields of newer versions.
    #[serde(flatten)]
    pub other: Arc<Fields>,
}

impl FailoverRequest {
    /// Whether it asks for nothing.
    pub fn is_empty(&self) -> bool {
        self.leader.is_none() && self.candidate.is_none()
    }

    /// The candidate, if this is a failover and not a switchover.
    pub fn forced_candidate(&self) -> Option<&Name> {
        self.candidate.as_ref().filter(|_| self.leader.is_none())
    }
}

fn name<'de, D: serde::Deserializer<'de>>(from: D) -> Result<Option<Name>, D::Error> {
    Ok(Option::<Name>::deserialize(from)?.filter(|name| !name.is_empty()))
}
