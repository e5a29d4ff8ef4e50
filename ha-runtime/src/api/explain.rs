//! `GET /explain`: who could be promoted, and why the others could not.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::Json;
use axum::extract::{Query, State};
use axum::http::StatusCode;
use dcs_core::clock;
use futures_util::future::{join, join_all};
use ha_engine::eligibility::{Loss, Verdict, loss};
use ha_engine::records::{FailoverRequest, value_of};
use ha_engine::{Answer, Name, Question, Standing, SyncMode, Timeline};
use serde::{Deserialize, Serialize};

use super::routes::{Api, Refusal, Shared, records_of, refuse};
use super::{Peer, document};

const LEAST_PATIENCE: Duration = Duration::from_secs(2);
const MOST_PATIENCE: Duration = Duration::from_secs(5);

/// The body of `GET /explain`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Explanation {
    /// The cluster's name.
    pub scope: String,
    /// The member that answered.
    pub name: String,
    /// What that member is doing.
    pub activity: String,
    /// What would stop that member's service if its agent could not.
    pub fencing: FencingLayers,
    /// Who leads.
    pub leader: Option<String>,
    /// `off`, `on` or `quorum`.
    pub synchronous_mode: String,
    /// Whether the cluster is paused.
    pub pause: bool,
    /// Every member but a running primary, by name.
    pub members: Vec<Candidacy>,
}

/// Whether one member could be promoted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Candidacy {
    /// Its name.
    pub name: String,
    /// The verdict.
    pub eligible: bool,
    /// A fixed name for the rule that decided it, such as `quorum` or `lagging`.
    pub rule: String,
    /// The facts behind the verdict, in words.
    pub evidence: String,
    /// What an operator can do, if it is not eligible.
    pub remedy: Option<String>,
    /// Where its log ends.
    pub position: Option<u64>,
    /// On which timeline.
    pub timeline: Option<u32>,
    /// How much of the last primary's log it lacks, counted from where the two part. It is 0 for a
    /// member that holds every acknowledged commit, and absent if that primary cannot say.
    pub bytes_at_stake: Option<u64>,
    /// How much it lacks at least, of the log that is known of.
    #[serde(default)]
    pub least_bytes_at_stake: u64,
}

/// The fencing layers behind one member's agent.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct FencingLayers {
    /// There is a deadline to act on. A standby and a paused primary have none.
    pub armed: bool,
    /// The guard stops the service even if the agent is frozen or dead.
    pub guard: bool,
    /// The kernel stops it even if the guard is frozen too.
    pub backstop: bool,
    /// The host's watchdog device is counting down.
    pub watchdog: bool,
    /// systemd restarts an agent whose loop is wedged.
    pub systemd: bool,
}

#[derive(Deserialize)]
pub(super) struct Supposing {
    candidate: Option<Name>,
    #[serde(default)]
    old_primary_is_down: bool,
}

pub(super) async fn explain(
    State(api): Shared,
    Query(Supposing { candidate, old_primary_is_down }): Query<Supposing>,
) -> Result<Json<Explanation>, Refusal> {
    let mut request = FailoverRequest::default();
    request.candidate = candidate;
    request.old_primary_is_down = old_primary_is_down;
    let (shared, snapshot) = (&api.agent.shared, api.agent.snapshot());
    let stored = snapshot.status.cluster.as_ref().and_then(|cluster| value_of(&cluster.failover));
    let acceptance = stored.filter(|request| request.accepted_member().is_some());
    let judged =
        api.judge(Some(&request).filter(|request| !request.is_empty()).or(acceptance)).await?;
    let settings = snapshot.status.config.settings();
    let mode = match settings.synchronous_mode {
        SyncMode::Off => "off",
        SyncMode::On => "on",
        SyncMode::Quorum => "quorum",
    };
    Ok(Json(Explanation {
        scope: shared.scope.clone(),
        name: shared.name.to_string(),
        activity: snapshot.status.activity.to_string(),
        fencing: snapshot.layers,
        leader: snapshot.status.leader.as_deref().map(Into::into),
        synchronous_mode: mode.into(),
        pause: settings.pause,
        members: judged.into_iter().map(|(_, member)| member).collect(),
    }))
}

impl Api {
    /// Asks every member how it stands, and has the engine's rules judge each.
    pub async fn judge(
        &self,
        request: Option<&FailoverRequest>,
    ) -> Result<Vec<(Verdict, Candidacy)>, Refusal> {
        let answers = self.standings.get(self.ask_everyone()).await;
        if let Some(name) =
            request.filter(|it| it.accepted_at.is_none()).and_then(|it| it.candidate.as_ref())
            && !answers.contains_key(name)
        {
            return refuse(StatusCode::PRECONDITION_FAILED, format!("{name} is not a member"));
        }
        let status = self.agent.status();
        let cluster = records_of(&status)?;
        let log_of = |name: &Name| answers.get(name)?.as_ref()?.log;
        let verdicts = ha_engine::explain(status.config.settings(), cluster, request, &answers);
        let describe = |(name, verdict): (Name, Verdict)| {
            let (log, (evidence, remedy)) = (log_of(&name), words(&verdict));
            let (bytes_at_stake, least_bytes_at_stake) =
                match loss(cluster, &answers, &name, &verdict) {
                    Loss::Exactly(bytes) => (Some(bytes), bytes),
                    Loss::AtLeast(bytes) => (None, bytes),
                };
            let member = Candidacy {
                name: name.to_string(),
                eligible: matches!(verdict, Verdict::Eligible(_)),
                rule: verdict.label().into(),
                evidence,
                remedy: remedy.map(Into::into),
                position: log.map(|log| log.position.0),
                timeline: log.map(|log| log.timeline).filter(|n| *n != Timeline::NONE).map(|n| n.0),
                bytes_at_stake,
                least_bytes_at_stake,
            };
            (verdict, member)
        };
        Ok(verdicts.into_iter().map(describe).collect())
    }

    async fn ask_everyone(&self) -> BTreeMap<Name, Option<Standing>> {
        let (shared, status) = (&*self.agent.shared, &*self.agent.status());
        let client = &shared.policy().api_client;
        let patience = status.config.settings().ttl.call_timeout();
        let by = clock::now() + patience.clamp(LEAST_PATIENCE, MOST_PATIENCE);
        let others = join_all(status.peers.iter().map(|(name, api_url)| async move {
            let peer = Peer { client, scope: &shared.scope, name, api_url };
            match peer.ask(&Question::Status, status, by).await {
                Some(Answer::Standing(standing)) => (name.clone(), Some(standing)),
                _ => (name.clone(), None),
            }
        }));
        let (own, others) = join(self.look(), others).await;
        let own = own.unwrap_or_else(|| document::wedged_standing(status));
        others.into_iter().chain([(shared.name.clone(), Some(own))]).collect()
    }
}

fn words(verdict: &Verdict) -> (String, Option<&'static str>) {
    match verdict {
        Verdict::Eligible(grounds) => (grounds.to_string(), None),
        Verdict::Ineligible(reason) => (reason.to_string(), Some(reason.remedy())),
        Verdict::Undecided(_) => (verdict.to_string(), None),
    }
}
