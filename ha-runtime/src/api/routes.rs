//! The table of paths, and what every request passes through.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use axum::Router;
use axum::body::{Body, to_bytes};
use axum::extract::{Request, State};
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use dcs_core::{Mono, clock, layout};
use ha_engine::records::Cluster;
use ha_engine::{Name, Standing, Status};
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;

use super::access::{Caller, Gate};
use super::server::Usage;
use super::{answers, explain, handover, health, metrics, records, restart, views};
use crate::Handle;

/// Room for the largest record, generously indented.
const MAX_BODY_BYTES: usize = 2 * layout::MAX_VALUE_BYTES;
const BODY_TIMEOUT: Duration = Duration::from_secs(10);

/// What the handlers share.
pub(super) struct Api {
    pub agent: Handle,
    pub gate: Gate,
    pub own_standing: Latest<Option<Standing>>,
    pub standings: Latest<BTreeMap<Name, Option<Standing>>>,
    /// Changes reach the store one at a time, whatever their number.
    pub store_turn: Mutex<()>,
}

pub(super) type Shared = State<Arc<Api>>;

impl Api {
    pub fn new(agent: Handle) -> Self {
        Self {
            gate: Gate::new(agent.clone()),
            agent,
            own_standing: Latest::default(),
            standings: Latest::default(),
            store_turn: Mutex::default(),
        }
    }
}

pub(super) fn router(api: Arc<Api>) -> Router {
    Router::new()
        .route("/patroni", get(answers::status).options(async || ()))
        .route("/vote", post(answers::vote))
        .route("/holds", get(answers::holds))
        .route("/failsafe", get(records::failsafe).post(answers::promise))
        .route("/cluster", get(views::cluster))
        .route("/explain", get(explain::explain))
        .route("/metrics", get(metrics::metrics))
        .route("/history", get(records::history))
        .route("/config", get(records::config).patch(records::patch).put(records::put))
        .route("/switchover", post(handover::switchover).delete(handover::cancel))
        .route("/failover", post(handover::failover))
        .route("/accept-data", post(handover::accept_data).delete(handover::cancel_acceptance))
        .route("/restart", post(restart::restart).delete(restart::cancel))
        .route("/reinitialize", post(restart::reinitialize))
        .route("/reload", post(restart::reload))
        .fallback(health::check)
        .layer(from_fn_with_state(api.clone(), front_door))
        .with_state(api)
}

async fn front_door(State(api): Shared, request: Request, next: Next) -> Response {
    let mut response = if request.method().is_safe() {
        next.run(request).await
    } else {
        change(&api, request, next).await.into_response()
    };
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static("Basic realm=\"changes\", charset=\"UTF-8\"");
        response.headers_mut().insert(header::WWW_AUTHENTICATE, challenge);
    }
    for (name, value) in &api.agent.shared.policy().extra_headers {
        response.headers_mut().append(name, value.clone());
    }
    response
}

async fn change(api: &Arc<Api>, request: Request, next: Next) -> Result<Response, Refusal> {
    let (mut head, body) = request.into_parts();
    let (caller, usage): (Caller, Arc<Usage>) =
        head.extensions.remove().expect("the server names the caller of each change");
    let members_question = matches!(head.uri.path(), "/vote" | "/failsafe");
    let trust = match api.gate.admit(caller, &head.headers, members_question).await {
        Err(refusal) if head.uri.path() == "/vote" => {
            return answers::vote_if_confirmed(api, body).await.ok_or(refusal);
        }
        admitted => admitted?,
    };
    head.extensions.insert(trust);
    let body = match tokio::time::timeout(BODY_TIMEOUT, to_bytes(body, MAX_BODY_BYTES)).await {
        Ok(Ok(body)) => body,
        Ok(Err(_)) => {
            let cause = format!("the body is cut short, or longer than {MAX_BODY_BYTES} bytes");
            return refuse(StatusCode::PAYLOAD_TOO_LARGE, cause);
        }
        Err(_) => return refuse(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"),
    };
    if !members_question {
        tracing::info!("{} {:.80} from {}", head.method, head.uri.path(), caller.address);
    }
    usage.changing.store(true, Relaxed);
    let response = next.run(Request::from_parts(head, Body::from(body))).await;
    usage.changing.store(false, Relaxed);
    Ok(response)
}

/// A status and its reason, in plain text.
pub(super) type Refusal = (StatusCode, String);
/// The same for success.
pub(super) type Outcome = Result<(StatusCode, String), Refusal>;

pub(super) fn refuse<T>(status: StatusCode, reason: impl Into<String>) -> Result<T, Refusal> {
    Err((status, reason.into()))
}

/// Reads a body whatever its `Content-Type`, since Patroni sends none. An empty one is `{}`.
pub(super) fn parse<T: DeserializeOwned>(body: &[u8]) -> Result<T, Refusal> {
    let body = body.strip_prefix("\u{feff}".as_bytes()).unwrap_or(body).trim_ascii();
    serde_json::from_slice(if body.is_empty() { b"{}" } else { body })
        .map_err(|cause| (StatusCode::BAD_REQUEST, format!("the body is unusable: {cause}")))
}

pub(super) fn records_of(status: &Status) -> Result<&Cluster, Refusal> {
    let unread = || (StatusCode::SERVICE_UNAVAILABLE, "the store has not been read yet".into());
    status.cluster.as_deref().ok_or_else(unread)
}

/// Lets any number of callers share one costly look, and gives none a look older than its call.
#[derive(Default)]
pub(super) struct Latest<T>(Mutex<(Mono, T)>);

impl<T: Clone> Latest<T> {
    pub async fn get(&self, look: impl Future<Output = T>) -> T {
        let called_at = clock::now();
        let mut latest = self.0.lock().await;
        if latest.0 < called_at {
            *latest = (clock::now(), look.await);
        }
        latest.1.clone()
    }
}
