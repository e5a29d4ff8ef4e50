//! What each member announces about itself.

use std::sync::Arc;

use dcs_core::{Nonce, StoreError, Token, layout};
use serde::{Deserialize, Serialize};

use crate::{DataId, Fields, Fork, Position, Tags, Timeline};

/// A member's entry in the store. As JSON it is what Patroni's members write, and a few more fields.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Member {
    /// Its service's address, without credentials.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub conn_url: Option<Arc<str>>,
    /// Its agent's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_url: Option<Arc<str>>,
    /// What its service is doing.
    pub state: MemberState,
    /// What its service is.
    pub role: MemberRole,
    /// Its tags.
    #[serde(skip_serializing_if = "is_default")]
    pub tags: Tags,
    /// The timeline of its log.
    #[serde(skip_serializing_if = "is_default")]
    pub timeline: Timeline,
    /// The end of its log, a little while ago.
    #[serde(rename = "xlog_location", skip_serializing_if = "Option::is_none")]
    pub position: Option<Position>,
    /// How far its readers could see then.
    #[serde(rename = "replay_lsn", skip_serializing_if = "Option::is_none")]
    pub replayed: Option<Position>,
    /// How a standby gets its log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub replication_state: Option<ReplicationState>,
    /// It knows that the cluster is paused.
    #[serde(skip_serializing_if = "is_default")]
    pub pause: bool,
    /// It runs the primary under the lock.
    #[serde(skip_serializing_if = "is_default")]
    pub leader: bool,
    /// It does, but clients are not to be sent to it yet.
    #[serde(skip_serializing_if = "is_default")]
    pub withheld: bool,
    /// The term in which it does.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token: Option<Token>,
    /// The leader's latest forks, by which others tell whether they have diverged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub forks: Option<Arc<[Fork]>>,
    /// Tells its agent from another with the same name. Patroni and release 0.1 have none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<Nonce>,
    /// The id of its data.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data_id: Option<DataId>,
    /// The embedder's fields, and those of other programs.
    #[serde(flatten)]
    pub other: Arc<Fields>,
}

/// Checks that every store and record can hold a member's name.
pub fn check_name(name: &str) -> Result<(), StoreError> {
    layout::check_member_name(name)?;
    if name.contains(',') || name.trim() != name {
        let rule = "the sync record lists names between commas, so a member's name must not \
            contain one, or start or end with a space";
        return Err(StoreError::IllegalName { name: name.into(), rule: rule.into() });
    }
    Ok(())
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

/// What a member's service is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MemberState {
    /// Serving clients.
    Running,
    /// Starting, or in recovery.
    Starting,
    /// Restarting at an operator's request.
    Restarting,
    /// Stopping.
    Stopping,
    /// Not running.
    #[default]
    Stopped,
    /// The last start failed.
    #[serde(rename = "start failed")]
    StartFailed,
    /// Copying another member's data.
    #[serde(rename = "creating replica")]
    CreatingReplica,
    /// Creating a new cluster's data.
    #[serde(rename = "initializing new cluster")]
    Initializing,
    /// Being rewound.
    Rewinding,
    /// Its log has left the cluster's, and it has not been rewound or replaced.
    Diverged,
    /// Not answering.
    Unknown,
    /// A state of another program.
    #[serde(untagged)]
    Other(Arc<str>),
}

/// What a member's service is.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum MemberRole {
    /// It accepts writes, or is being restarted to.
    #[serde(alias = "master")]
    Primary,
    /// A standby.
    Replica,
    /// Being promoted.
    Promoted,
    /// A primary that is being stopped.
    Demoted,
    /// It has no data.
    #[default]
    Uninitialized,
    /// A role of another program.
    #[serde(untagged)]
    Other(Arc<str>),
}

/// How a standby gets its log.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ReplicationState {
    /// From another member, as it is written.
    Streaming,
    /// In some other way.
    #[serde(untagged)]
    Other(Arc<str>),
}
