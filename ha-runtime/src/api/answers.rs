//! The questions that other members ask, which the engine answers.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes, to_bytes};
use axum::extract::{Query, State};
use axum::http::{StatusCode, header};
use axum::response::{AppendHeaders, IntoResponse, Response};
use dcs_core::clock;
use ha_engine::{Answer, PromiseRefusal, Question, Standing};
use tokio::time::timeout;

use super::document;
use super::peer::{CHECKED_HEADER, FailsafeRequest, HoldsQuery, Identity, VoteRequest};
use super::routes::{Api, Refusal, Shared, parse, refuse};

/// Patroni gives a member 2 s.
const LONGEST_LOOK: Duration = Duration::from_secs(1);
const LONGEST_VOTE: usize = 4096;

pub(super) async fn status(State(api): Shared) -> Response {
    let standing = api.look().await;
    let (shared, snapshot) = (&*api.agent.shared, api.agent.snapshot());
    let body = match standing {
        Some(standing) => document::render(shared, &snapshot, &standing),
        None => document::render_wedged(shared, &snapshot.status),
    };
    ([(header::CONTENT_TYPE, "application/json")], body).into_response()
}

pub(super) async fn vote(State(api): Shared, body: Bytes) -> Result<Json<Standing>, Refusal> {
    let VoteRequest { to, candidate, token } = parse(&body)?;
    match api.answer(Some(to), Question::Vote { candidate, token }).await? {
        Answer::Standing(standing) => Ok(Json(standing)),
        _ => unanswered(),
    }
}

/// It changes nothing, so it needs no credentials.
pub(super) async fn holds(
    State(api): Shared,
    Query(query): Query<HoldsQuery>,
) -> Result<Json<Option<bool>>, Refusal> {
    let (to, landmark) = query.into_parts();
    match api.answer(Some(to), Question::Holds(landmark)).await? {
        Answer::Holds(holds) => Ok(Json(holds)),
        _ => refuse(StatusCode::CONFLICT, "this member cannot say now"),
    }
}

/// Answers a caller that may make no change, if the store shows that the term it names is the
/// present one. A wrong password or an unexpected source address must not prevent a failover.
pub(super) async fn vote_if_confirmed(api: &Arc<Api>, body: Body) -> Option<Response> {
    let confirmed = async {
        let body = to_bytes(body, LONGEST_VOTE).await.ok()?;
        let VoteRequest { candidate, token, .. } = parse(&body).ok()?;
        let term = (Some(candidate), Some(token));
        api.agent.wait_for(|it| (&it.leader, it.leader_token) == (&term.0, term.1)).await?;
        Some(body)
    };
    let patience = api.agent.status().config.settings().ttl.call_timeout().min(LONGEST_LOOK);
    let body = timeout(patience, confirmed).await.ok()??;
    Some(vote(State(api.clone()), body).await.into_response())
}

pub(super) async fn promise(State(api): Shared, body: Bytes) -> Result<Response, Refusal> {
    let FailsafeRequest { name, to, ttl, .. } = parse(&body)?;
    match api.answer(to, Question::Failsafe { leader: name, ttl }).await? {
        Answer::Promise => {
            // Patroni's leaders expect it.
            let position = api.agent.status().member.position;
            let position = AppendHeaders(position.map(|position| ("lsn", position.to_string())));
            Ok((position, [(CHECKED_HEADER, "true")], "Accepted").into_response())
        }
        Answer::NoPromise(why @ (PromiseRefusal::Leading | PromiseRefusal::Superseded)) => {
            refuse(StatusCode::INTERNAL_SERVER_ERROR, why.to_string())
        }
        Answer::NoPromise(why @ PromiseRefusal::ModeOff) => {
            refuse(StatusCode::BAD_GATEWAY, why.to_string())
        }
        _ => unanswered(),
    }
}

impl Api {
    /// How this member stands after a new look at its service, or as last seen if that look is
    /// slow. `None` if the loop is wedged.
    pub async fn look(&self) -> Option<Standing> {
        let (asked_at, ttl) = (clock::now(), self.agent.status().config.settings().ttl);
        // The asker waits for `call_timeout`, and should get something.
        let patience = (ttl.call_timeout() * 3 / 4).min(LONGEST_LOOK);
        let fresh = self.own_standing.get(async {
            match self.agent.ask(Question::Status).await {
                Some(Answer::Standing(standing)) => Some(standing),
                _ => None,
            }
        });
        timeout(patience, fresh).await.ok().flatten().or_else(|| {
            let running = self.agent.shared.pulse.has_turned_since(asked_at);
            running.then(|| self.agent.status().standing.clone())
        })
    }

    async fn answer(&self, to: Option<Identity>, question: Question) -> Result<Answer, Refusal> {
        let (scope, name) = (&self.agent.shared.scope, &*self.agent.shared.name);
        if to.is_some_and(|to| to.scope != *scope || to.name != name) {
            return refuse(StatusCode::MISDIRECTED_REQUEST, format!("this is {name} of {scope}"));
        }
        let patience = self.agent.status().config.settings().ttl.duration();
        timeout(patience, self.agent.ask(question)).await.ok().flatten().map_or_else(unanswered, Ok)
    }
}

fn unanswered<T>() -> Result<T, Refusal> {
    refuse(StatusCode::SERVICE_UNAVAILABLE, "the agent gave no answer in time")
}
