//! Puts the engine's questions to another member, which may be a Patroni.

use dcs_core::{Mono, Token, Ttl, clock};
use ha_engine::records::{MemberRole, MemberState};
use ha_engine::{
    Answer, Fields, Hex, Landmark, LogEnd, Name, Position, PromiseRefusal, Question, Standing,
    Status, Tags, Timeline, Unfit,
};
use reqwest::{Method, StatusCode};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::client::{self, Client, ClientError};
use crate::agent::VERSION_FIELD;

/// Marks a promise from a member that has checked whom the request was meant for.
pub(super) const CHECKED_HEADER: &str = "ha-addressee-checked";

/// The body of `POST /vote`.
#[derive(Serialize, Deserialize)]
pub(super) struct VoteRequest {
    pub to: Identity,
    pub candidate: Name,
    pub token: Token,
}

/// The body of `POST /failsafe`. Patroni sends neither `to` nor `ttl`.
#[derive(Serialize, Deserialize)]
pub(super) struct FailsafeRequest {
    pub name: Name,
    pub to: Option<Identity>,
    pub ttl: Option<Ttl>,
    #[serde(flatten)]
    pub other: Fields,
}

/// The query of `GET /holds`.
#[derive(Deserialize)]
pub(super) struct HoldsQuery {
    scope: String,
    name: String,
    timeline: Timeline,
    position: Position,
    checksum: Option<Hex>,
}

impl HoldsQuery {
    pub fn into_parts(self) -> (Identity, Landmark) {
        let Self { scope, name, timeline, position, checksum } = self;
        (Identity { scope, name }, Landmark::new(LogEnd { timeline, position }, checksum))
    }
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Identity {
    pub scope: String,
    pub name: String,
}

/// Another member.
pub(crate) struct Peer<'a> {
    pub client: &'a Client,
    pub scope: &'a str,
    pub name: &'a str,
    pub api_url: &'a str,
}

impl Peer<'_> {
    /// Its answer, or `None` if it gave no usable one by `give_up_at`.
    pub async fn ask(&self, question: &Question, own: &Status, give_up_at: Mono) -> Option<Answer> {
        let call = async {
            match question {
                Question::Status => self.look().await.map(|its| Answer::Standing(its.standing())),
                Question::Vote { candidate, token } => {
                    self.vote(candidate, *token, own).await.map(Answer::Standing)
                }
                Question::Holds(landmark) => self.holds(landmark).await,
                Question::Failsafe { leader, ttl } => self.promise(leader, *ttl, own).await,
            }
        };
        let result = tokio::select! {
            result = call => result,
            () = clock::sleep_until(give_up_at) => return None,
        };
        // Silence is the good answer when a member looks for a namesake.
        if own.peers.contains_key(self.name) {
            self.client.report(self.name, question, result.as_ref().err());
        }
        result.ok()
    }

    fn identity(&self) -> Identity {
        Identity { scope: self.scope.into(), name: self.name.into() }
    }

    async fn look(&self) -> Result<Document, ClientError> {
        let reply = self.client.get(client::parse(self.api_url)?).await?;
        Document::read(&reply.body, &self.identity()).map_err(|cause| reply.unusable(cause))
    }

    async fn holds(&self, landmark: &Landmark) -> Result<Answer, ClientError> {
        let mut url = client::endpoint(self.api_url, "/holds")?;
        url.query_pairs_mut()
            .extend_pairs([("scope", self.scope), ("name", self.name)])
            .append_pair("timeline", &landmark.timeline.to_string())
            .append_pair("position", &landmark.position.to_string())
            .extend_pairs(landmark.checksum.map(|checksum| ("checksum", String::from(checksum))));
        let reply = self.client.get(url).await?;
        match reply.status {
            StatusCode::OK => serde_json::from_slice(&reply.body)
                .map(Answer::Holds)
                .map_err(|cause| reply.unusable(cause)),
            StatusCode::CONFLICT => self.look().await.map(|its| Answer::Standing(its.standing())),
            _ => Err(reply.refusal()),
        }
    }

    async fn vote(
        &self,
        candidate: &Name,
        token: Token,
        own: &Status,
    ) -> Result<Standing, ClientError> {
        let entry = own.cluster.as_ref().and_then(|cluster| cluster.member(self.name));
        let mut refusal = None;
        if entry.is_none_or(|entry| entry.other.contains_key(VERSION_FIELD)) {
            let body = VoteRequest { to: self.identity(), candidate: candidate.clone(), token };
            let reply =
                self.client.change(Method::POST, self.api_url, "/vote", json!(body)).await?;
            if reply.status == StatusCode::OK {
                return serde_json::from_slice(&reply.body).map_err(|cause| reply.unusable(cause));
            }
            refusal = Some(reply.refusal());
        }
        // Patroni knows no votes, and its status is the best that there is. One of ours has not
        // voted unless its engine heard the request.
        let document = self.look().await?;
        match (document.standing.is_some(), refusal) {
            (false, _) => Ok(document.standing()),
            (true, None) => {
                let mut standing = document.standing();
                standing.sealed = false;
                Ok(standing)
            }
            (true, Some(refusal)) => Err(refusal),
        }
    }

    async fn promise(
        &self,
        leader: &Name,
        ttl: Option<Ttl>,
        own: &Status,
    ) -> Result<Answer, ClientError> {
        let mut other = own.report.as_ref().map(|r| (*r.status_fields).clone()).unwrap_or_default();
        other.insert("conn_url".into(), json!(own.member.conn_url));
        other.insert("api_url".into(), json!(own.member.api_url));
        let body = FailsafeRequest { name: leader.clone(), to: Some(self.identity()), ttl, other };
        let reply =
            self.client.change(Method::POST, self.api_url, "/failsafe", json!(body)).await?;
        match reply.status {
            StatusCode::OK if reply.body == b"Accepted" => {
                if !reply.headers.contains_key(CHECKED_HEADER) {
                    self.look().await?;
                }
                Ok(Answer::Promise)
            }
            StatusCode::INTERNAL_SERVER_ERROR => Ok(Answer::NoPromise(PromiseRefusal::Leading)),
            StatusCode::BAD_GATEWAY => Ok(Answer::NoPromise(PromiseRefusal::ModeOff)),
            _ => Err(reply.refusal()),
        }
    }
}

/// What is read of a member's `GET /patroni`.
#[derive(Debug, Deserialize)]
struct Document {
    patroni: Identity,
    standing: Option<Standing>,
    #[serde(default)]
    state: MemberState,
    #[serde(default)]
    role: MemberRole,
    #[serde(alias = "wal")]
    xlog: Option<Log>,
    timeline: Option<Timeline>,
    tags: Option<Fields>,
    #[serde(default)]
    watchdog_failed: bool,
    #[serde(default)]
    failsafe_mode_is_active: bool,
}

#[derive(Debug, Deserialize)]
struct Log {
    location: Option<Position>,
    received_location: Option<Position>,
    replayed_location: Option<Position>,
}

impl Document {
    fn read(body: &[u8], expected: &Identity) -> Result<Self, String> {
        let document: Self = serde_json::from_slice(body).map_err(|cause| cause.to_string())?;
        let Identity { scope, name } = &document.patroni;
        if document.patroni != *expected {
            return Err(format!("it comes from {name:.80} of scope {scope:.80}"));
        }
        Ok(document)
    }

    fn standing(self) -> Standing {
        if let Some(ours) = self.standing {
            return ours;
        }
        let position = self.xlog.as_ref().and_then(|log| {
            let furthest = log.location.max(log.received_location).max(log.replayed_location);
            furthest.filter(|position| position.0 > 0)
        });
        // Without its timeline, a log that is ahead of ours could pass for one that is behind.
        let log =
            self.timeline.zip(position).map(|(timeline, position)| LogEnd { timeline, position });
        let primary = self.role == MemberRole::Primary;
        let running = self.state == MemberState::Running;
        let standby = running && self.role == MemberRole::Replica && log.is_some();
        let (failover_priority, sync_priority) = Tags::try_from(self.tags.unwrap_or_default())
            .map_or((0, 0), |tags| (tags.failover_priority, tags.sync_priority));
        let unfit = if standby {
            self.watchdog_failed.then_some(Unfit::NoFencing)
        } else {
            Some(Unfit::NotRunning)
        };
        let may_write =
            matches!(self.role, MemberRole::Primary | MemberRole::Promoted | MemberRole::Demoted);
        let mut standing = Standing::unfit(Unfit::NotRunning);
        (standing.log, standing.sealed, standing.unfit) = (log, standby, unfit);
        standing.leads = primary && self.xlog.is_some();
        standing.writable = may_write && self.state != MemberState::Stopped;
        standing.promised = self.failsafe_mode_is_active && !primary;
        (standing.failover_priority, standing.sync_priority) = (failover_priority, sync_priority);
        standing
    }
}

#[cfg(test)]
mod tests;
