//! What an operator asks of this member alone: `/restart`, `/reinitialize` and `/reload`.

use std::time::Duration;

use axum::body::Bytes;
use axum::extract::State;
use axum::http::StatusCode;
use ha_engine::records::MemberRole;
use ha_engine::{CommandError, Fields, spelling};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};

use super::document;
use super::handover::future_time;
use super::routes::{Outcome, Refusal, Shared, parse, refuse};
use crate::Handle;
use crate::agent::Snapshot;

/// A restart that waits for its time. It lives in memory only.
#[derive(Clone, Debug)]
pub(crate) struct ScheduledRestart {
    at: Timestamp,
    order: Order,
    /// The run of the service that it is meant for.
    started: Option<String>,
}

/// The body of `POST /restart`.
#[derive(Clone, Debug, Default)]
struct Order {
    given: Fields,
    schedule: Option<Timestamp>,
    timeout: Option<Duration>,
    role: Option<MemberRole>,
    older_than: Option<Vec<u32>>,
    only_if_pending: bool,
}

impl ScheduledRestart {
    pub fn to_json(&self) -> Value {
        let mut fields = self.order.given.clone();
        fields.insert("schedule".into(), json!(self.at.strftime("%FT%T%:z").to_string()));
        fields.into()
    }
}

impl Order {
    fn read(given: Fields, kind: &str) -> Result<Self, Refusal> {
        let mut order = Self::default();
        for (key, value) in given.iter().filter(|(_, value)| !value.is_null()) {
            let invalid = |expected| (StatusCode::BAD_REQUEST, format!("{key} must be {expected}"));
            match key.as_str() {
                "schedule" => {
                    order.schedule = Some(future_time(value.as_str().ok_or(invalid("a time"))?)?)
                }
                "restart_pending" => {
                    order.only_if_pending =
                        spelling::boolean(value).ok_or(invalid("true or false"))?;
                }
                "timeout" => {
                    let seconds = spelling::seconds(value).and_then(|n| u32::try_from(n).ok());
                    let seconds =
                        seconds.filter(|n| *n > 0).ok_or(invalid("seconds, 1 or more"))?;
                    order.timeout = Some(Duration::from_secs(seconds.into()));
                }
                "role" => {
                    let known =
                        |role: &_| matches!(role, MemberRole::Primary | MemberRole::Replica);
                    let role = MemberRole::deserialize(value).ok().filter(known);
                    order.role = Some(role.ok_or(invalid("primary or replica"))?);
                }
                _ if key.strip_suffix("_version") == Some(kind) => {
                    let version = value.as_str().and_then(numbers);
                    order.older_than = Some(version.ok_or(invalid("a version such as \"15.2\""))?);
                }
                _ => {
                    return refuse(StatusCode::BAD_REQUEST, format!("{key:.80} is no known field"));
                }
            }
        }
        Ok(Self { given, ..order })
    }

    fn unmet_filter(&self, snapshot: &Snapshot) -> Option<&'static str> {
        let running = snapshot.details.version.as_deref().and_then(numbers);
        if self.role.as_ref().is_some_and(|role| role != document::role(&snapshot.status)) {
            Some("this member has another role")
        } else if self.older_than.is_some() && (running.is_none() || running >= self.older_than) {
            Some("the running version is not known to be older")
        } else if self.only_if_pending && !is_pending(snapshot) {
            Some("no restart is pending")
        } else {
            None
        }
    }

    async fn carry_out(&self, agent: &Handle) -> Outcome {
        if let Some(unmet) = self.unmet_filter(&agent.snapshot()) {
            let cause = format!("restart conditions are not satisfied: {unmet}");
            return refuse(StatusCode::SERVICE_UNAVAILABLE, cause);
        }
        match tokio::time::timeout(self.timeout.unwrap_or(Duration::MAX), agent.restart()).await {
            Ok(result) => outcome(result, "restarted successfully"),
            Err(_) => refuse(StatusCode::SERVICE_UNAVAILABLE, "the restart is still in progress"),
        }
    }
}

pub(super) fn is_pending(snapshot: &Snapshot) -> bool {
    snapshot.status.member.other.get("pending_restart").is_some_and(|pending| pending == true)
}

pub(super) fn numbers(version: &str) -> Option<Vec<u32>> {
    version.trim().split('.').map(|number| number.parse().ok()).collect()
}

fn outcome(result: Result<(), CommandError>, done: &str) -> Outcome {
    match result {
        Ok(()) => Ok((StatusCode::OK, done.into())),
        Err(error) => refuse(StatusCode::SERVICE_UNAVAILABLE, error.to_string()),
    }
}

pub(super) async fn restart(State(api): Shared, body: Bytes) -> Outcome {
    let snapshot = api.agent.snapshot();
    let order = Order::read(parse(&body)?, snapshot.details.kind)?;
    let Some(at) = order.schedule else { return order.carry_out(&api.agent).await };
    if snapshot.status.config.settings().pause {
        return refuse(StatusCode::BAD_REQUEST, "a restart cannot be scheduled during a pause");
    }
    let restart = ScheduledRestart { at, order, started: snapshot.details.started.clone() };
    let schedule = &api.agent.shared.scheduled_restart;
    if !schedule.send_if_modified(|slot| slot.is_none() && slot.replace(restart).is_none()) {
        return refuse(StatusCode::CONFLICT, "another restart is already scheduled");
    }
    await_announcement(&api.agent, true).await;
    Ok((StatusCode::ACCEPTED, "Restart scheduled".into()))
}

pub(super) async fn cancel(State(api): Shared) -> Outcome {
    if api.agent.shared.scheduled_restart.send_replace(None).is_none() {
        return refuse(StatusCode::NOT_FOUND, "no restart is scheduled");
    }
    await_announcement(&api.agent, false).await;
    Ok((StatusCode::OK, "scheduled restart deleted".into()))
}

/// Waits briefly for the member's entry to show the change, since `patronictl` goes by that.
async fn await_announcement(agent: &Handle, scheduled: bool) {
    let shown = agent.wait_for(|status| {
        let entry = status.cluster.as_ref().and_then(|cluster| cluster.member(&agent.shared.name));
        entry.is_some_and(|entry| entry.other.contains_key("scheduled_restart") == scheduled)
    });
    let _ = tokio::time::timeout(agent.status().config.settings().ttl.percent(50), shown).await;
}

/// Carries out each scheduled restart at its time.
pub(super) async fn keep_schedule(agent: &Handle) {
    let mut schedule = agent.shared.scheduled_restart.subscribe();
    loop {
        let Ok(next) = schedule.wait_for(Option::is_some).await.map(|next| next.clone()) else {
            return;
        };
        let Some(ScheduledRestart { at, order, started }) = next else { continue };
        let left = Duration::try_from(at.duration_since(Timestamp::now())).unwrap_or_default();
        if !left.is_zero() {
            // In steps, since the wall clock may be set meanwhile.
            let _ =
                tokio::time::timeout(left.min(Duration::from_secs(60)), schedule.changed()).await;
            continue;
        }
        agent.shared.scheduled_restart.send_replace(None);
        let snapshot = agent.snapshot();
        if snapshot.status.config.settings().pause {
            tracing::warn!("the scheduled restart lapses: the cluster is paused");
        } else if snapshot.details.started != started {
            tracing::info!("the scheduled restart lapses: the service has been restarted since");
        } else if let Err((_, cause)) = order.carry_out(agent).await {
            tracing::warn!("the scheduled restart was not done: {cause}");
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Reinitialize {
    force: bool,
    #[serde(alias = "from-leader")]
    from_leader: bool,
}

pub(super) async fn reinitialize(State(api): Shared, body: Bytes) -> Outcome {
    let Reinitialize { force, from_leader } = parse(&body)?;
    outcome(api.agent.reinitialize(force, from_leader).await, "reinitialize started")
}

pub(super) async fn reload(State(api): Shared) -> (StatusCode, &'static str) {
    api.agent.shared.reload.notify_one();
    (StatusCode::ACCEPTED, "reload scheduled")
}
