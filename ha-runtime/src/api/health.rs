//! Health checks and probes. They read the last snapshot and the clock, and nothing else.

use axum::body::Bytes;
use axum::extract::{Query, State};
use axum::http::{Method, StatusCode, Uri, header};
use axum::response::{IntoResponse, Response};
use dcs_core::{Mono, clock};
use ha_engine::records::MemberState;
use ha_engine::{Activity, Condition, Fields, Obstacle, Position, Status, SyncMode, spelling};
use serde_json::Value;

use super::document;
use super::routes::{Refusal, Shared, refuse};
use crate::agent::Snapshot;

pub(super) async fn check(
    State(api): Shared,
    method: Method,
    uri: Uri,
) -> Result<Response, Refusal> {
    let (shared, snapshot, now) = (&*api.agent.shared, api.agent.snapshot(), clock::now());
    let (path, wedged) = (uri.path().trim_matches('/'), shared.pulse.is_wedged(now));
    let health = Health { snapshot: &snapshot, status: &snapshot.status, name: &shared.name, now };
    let passes = match path {
        // A restart of the agent would take a paused cluster's service down with its container.
        "liveness" => Some(!wedged || health.status.config.settings().pause),
        _ => health.judge(path, &Filters::of(&uri)?).map(|passes| passes && !wedged),
    };
    let code = match passes.filter(|_| method.is_safe()) {
        Some(true) => StatusCode::OK,
        Some(false) => StatusCode::SERVICE_UNAVAILABLE,
        None => return refuse(StatusCode::NOT_FOUND, "there is no such path"),
    };
    if method == Method::OPTIONS || matches!(path, "liveness" | "readiness") {
        return Ok(code.into_response());
    }
    let body = if wedged {
        document::render_wedged(shared, &snapshot.status)
    } else {
        let render = || document::render(shared, &snapshot, &snapshot.status.standing);
        Bytes::clone(snapshot.document.get_or_init(render))
    };
    let json = header::HeaderValue::from_static("application/json");
    Ok((code, [(header::CONTENT_TYPE, json)], body).into_response())
}

#[derive(Default)]
struct Filters {
    lag: Option<u64>,
    /// Measure what the standby has received, and not what its readers can see.
    received: bool,
    tags: Vec<(String, String)>,
}

impl Filters {
    fn of(uri: &Uri) -> Result<Self, Refusal> {
        let mut filters = Self::default();
        let Query(pairs) = Query::<Vec<(String, String)>>::try_from_uri(uri)
            .map_err(|cause| (StatusCode::BAD_REQUEST, cause.to_string()))?;
        for (key, value) in pairs {
            match (key.as_str(), key.strip_prefix("tag_")) {
                (_, Some(tag)) => filters.tags.push((tag.into(), value)),
                ("mode", _) => filters.received = value == "write",
                ("lag", _) => {
                    filters.lag = spelling::bytes(&value.into()).and_then(|n| n.try_into().ok());
                    if filters.lag.is_none() {
                        return refuse(StatusCode::BAD_REQUEST, "lag must be bytes, such as 16MB");
                    }
                }
                _ => {}
            }
        }
        Ok(filters)
    }
}

struct Health<'a> {
    snapshot: &'a Snapshot,
    status: &'a Status,
    name: &'a str,
    now: Mono,
}

impl Health<'_> {
    /// Whether the check at `path` passes, if there is one.
    fn judge(&self, path: &str, filters: &Filters) -> Option<bool> {
        let replica = || self.is_good_replica() && self.is_within(filters.lag, false);
        let listed = |mode| replica() && document::sync_mode_of(self.status, self.name) == mode;
        let passes = match path {
            "" | "primary" | "master" | "read-write" => return Some(self.is_primary()),
            "leader" => return Some(self.has_lease()),
            "standby-leader" | "standby_leader" => false,
            // A first member must be ready before its standbys are started.
            "readiness" => return Some(self.runs_primary() || self.is_ready_standby(filters)),
            "health" => self.is_running() && !self.is_lost(),
            "replica" => replica(),
            "read-only" => self.is_primary() || replica(),
            "sync" | "synchronous" => listed(Some(SyncMode::On)),
            "quorum" => listed(Some(SyncMode::Quorum)),
            "async" | "asynchronous" => self.status.cluster.is_some() && listed(None),
            "read-only-sync" | "read-only-synchronous" => {
                self.is_primary() || listed(Some(SyncMode::On))
            }
            "read-only-quorum" => self.is_primary() || listed(Some(SyncMode::Quorum)),
            _ => return None,
        };
        Some(passes && filters.tags.iter().all(|(tag, value)| self.has_tag(tag, value)))
    }

    fn has_lease(&self) -> bool {
        self.status.lease.is_some_and(|lease| self.now < lease.stop_at())
    }

    fn is(&self, condition: &Condition) -> bool {
        self.status.report.as_ref().is_some_and(|report| report.condition == *condition)
    }

    fn is_running(&self) -> bool {
        self.status.member.state == MemberState::Running
    }

    fn is_primary(&self) -> bool {
        self.runs_primary() && self.status.offered
    }

    fn runs_primary(&self) -> bool {
        let status = self.status;
        let paused_in_outage = status.config.settings().pause
            && status.store_error.is_some()
            && status.leader.as_deref().is_none_or(|leader| leader == self.name);
        (self.has_lease() || paused_in_outage)
            && self.is_running()
            && self.is(&Condition::Primary)
            && status.standing.leads
    }

    fn is_sound_standby(&self) -> bool {
        self.is_running() && self.is(&Condition::Standby) && !self.is_lost()
    }

    fn is_good_replica(&self) -> bool {
        self.is_sound_standby() && !self.status.member.tags.noloadbalance
    }

    /// Whether a standby is left behind by a cluster that goes on. One that has merely lost its
    /// primary keeps its readers: the lock expires, or the store is down, before this is true.
    fn is_lost(&self) -> bool {
        let waited = self.now - self.snapshot.activity_since;
        match self.status.activity {
            Activity::Blocked(Obstacle::ForeignData { .. }) => true,
            Activity::Connecting(_) => {
                self.status.store_error.is_none()
                    && waited > self.status.config.settings().ttl.duration() * 2
            }
            _ => false,
        }
    }

    fn is_ready_standby(&self, filters: &Filters) -> bool {
        let limit = filters.lag.or(Some(self.status.config.settings().maximum_lag_on_failover));
        self.is_sound_standby()
            && self.status.report.as_ref().is_some_and(|report| report.streaming)
            && self.is_within(limit, filters.received)
    }

    fn is_within(&self, limit: Option<u64>, received: bool) -> bool {
        let Some(limit) = limit else { return true };
        let own = self
            .status
            .report
            .as_ref()
            .and_then(|report| report.replayed.filter(|_| !received).or(report.position));
        own.is_some_and(|own| own.bytes_behind(self.leader_position().unwrap_or_default()) <= limit)
    }

    fn leader_position(&self) -> Option<Position> {
        let cluster = self.status.cluster.as_ref()?;
        let announced = self.status.leader.as_ref().and_then(|name| cluster.member(name)?.position);
        announced.max(cluster.position())
    }

    fn has_tag(&self, tag: &str, wanted: &str) -> bool {
        match Fields::from(self.status.member.tags.clone()).remove(tag) {
            Some(Value::String(text)) => text == wanted,
            Some(other) => other.to_string().eq_ignore_ascii_case(wanted),
            // Tags that are switched off are not published.
            None => {
                let switches = ["nofailover", "nosync", "noloadbalance", "clonefrom", "nostream"];
                switches.contains(&tag) && wanted.eq_ignore_ascii_case("false")
            }
        }
    }
}
