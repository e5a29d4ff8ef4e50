//! `GET /cluster`: every member, as the store shows it.

use std::sync::Arc;

use axum::Json;
use axum::extract::State;
use ha_engine::records::{Cluster, Member, MemberState, value_of};
use ha_engine::{Fields, Position, SyncMode, Timeline};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::document::RESTART_FIELDS;
use super::routes::{Refusal, Shared, records_of};

/// The body of `GET /cluster`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ClusterView {
    /// The members, by name.
    pub members: Vec<MemberView>,
    /// The cluster's name.
    #[serde(default)]
    pub scope: String,
    /// Whether it is paused.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub pause: bool,
    /// The switchover that is waiting for its time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub scheduled_switchover: Option<ScheduledSwitchover>,
}

/// A switchover that is waiting for its time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ScheduledSwitchover {
    /// When.
    pub at: Timestamp,
    /// The leader that is to hand over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The member that is to take over.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
}

/// One member in a [`ClusterView`].
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct MemberView {
    /// Its name.
    pub name: String,
    /// `leader`, `sync_standby`, `quorum_standby` or `replica`.
    pub role: String,
    /// How it gets its log if it does, such as `streaming`; otherwise its state, such as `running`.
    pub state: String,
    /// Its agent's address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_url: Option<String>,
    /// Its service's host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// Its service's port.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The timeline of its log.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub timeline: Option<u32>,
    /// Its tags.
    #[serde(skip_serializing_if = "Fields::is_empty")]
    pub tags: Fields,
    /// The restart fields and, for all but the leader, `lsn`, `receive_lsn`, `replay_lsn`, `lag`,
    /// `receive_lag` and `replay_lag`, each of which may be `"unknown"`.
    #[serde(flatten)]
    pub other: Fields,
}

impl ClusterView {
    /// The view of `cluster`, whose lock `leader` holds.
    pub fn new(scope: &str, cluster: &Cluster, leader: Option<&str>) -> Self {
        let settings = value_of(&cluster.config).map(|config| config.settings());
        let published = cluster.position();
        let mut unreadable = Member::default();
        unreadable.state = MemberState::Unknown;
        let members = cluster.members.iter().map(|(name, member)| {
            let listed = value_of(&cluster.sync).is_some_and(|sync| sync.voters.contains(name));
            let role = match settings.map(|settings| settings.synchronous_mode) {
                _ if Some(&**name) == leader => "leader",
                Some(SyncMode::On) if listed => "sync_standby",
                Some(SyncMode::Quorum) if listed => "quorum_standby",
                _ => "replica",
            };
            MemberView::new(name, role, member.as_deref().unwrap_or(&unreadable), published)
        });
        let scheduled_switchover = value_of(&cluster.failover).and_then(|request| {
            let (from, to) = (owned(&request.leader), owned(&request.candidate));
            Some(ScheduledSwitchover { at: request.scheduled_at?, from, to })
        });
        Self {
            members: members.collect(),
            scope: scope.into(),
            pause: settings.is_some_and(|settings| settings.pause),
            scheduled_switchover,
        }
    }
}

impl MemberView {
    /// How many bytes it lacks of the leader's last published position, if that is known.
    pub fn lag(&self) -> Option<u64> {
        self.other.get("lag")?.as_u64()
    }

    /// Whether its service must be restarted for a setting to take effect.
    pub fn pending_restart(&self) -> bool {
        self.other.get("pending_restart").is_some_and(|pending| pending == true)
    }

    fn new(name: &str, role: &str, member: &Member, published: Option<Position>) -> Self {
        let restart = RESTART_FIELDS.iter().filter_map(|key| member.other.get_key_value(*key));
        let mut other: Fields = restart.map(|(key, value)| (key.clone(), value.clone())).collect();
        let received = member.other.get("receive_lsn").and_then(|n| n.as_u64()).map(Position);
        let positions = [
            ("", member.position),
            ("receive_", received.or(member.position)),
            ("replay_", member.replayed),
        ];
        for (kind, position) in positions.into_iter().filter(|_| role != "leader") {
            let (lsn, lag) = position.map_or((json!("unknown"), json!("unknown")), |at| {
                let lsn = format!("{:X}/{:X}", at.0 >> 32, at.0 & 0xFFFF_FFFF);
                (json!(lsn), json!(at.bytes_behind(published.unwrap_or_default())))
            });
            other.extend([(format!("{kind}lsn"), lsn), (format!("{kind}lag"), lag)]);
        }
        let state = member.replication_state.as_ref().map_or(json!(member.state), |how| json!(how));
        let service = member.conn_url.as_ref().and_then(|url| reqwest::Url::parse(url).ok());
        let host = service.as_ref().and_then(|url| url.host_str());
        Self {
            name: name.into(),
            role: role.into(),
            state: state.as_str().unwrap_or_default().into(),
            api_url: owned(&member.api_url),
            host: host.map(|host| host.trim_matches(['[', ']']).into()),
            port: service.as_ref().and_then(|url| url.port()),
            timeline: (member.timeline != Timeline::NONE).then_some(member.timeline.0),
            tags: member.tags.clone().into(),
            other,
        }
    }
}

fn owned(text: &Option<Arc<str>>) -> Option<String> {
    text.as_deref().map(Into::into)
}

pub(super) async fn cluster(State(api): Shared) -> Result<Json<ClusterView>, Refusal> {
    let (scope, status) = (&api.agent.shared.scope, api.agent.status());
    Ok(Json(ClusterView::new(scope, records_of(&status)?, status.leader.as_deref())))
}
