//! The body of `GET /patroni` and of the health checks.

use axum::body::Bytes;
use dcs_core::clock;
use ha_engine::records::{MemberRole, MemberState, value_of};
use ha_engine::{Condition, Fields, Standing, Status, SyncMode, Timeline, Unfit};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::agent::{Shared, Snapshot, VERSION, VERSION_FIELD};

/// The member's fields that Patroni shows in `/patroni` and `/cluster`.
pub(super) const RESTART_FIELDS: [&str; 3] =
    ["pending_restart", "pending_restart_reason", "scheduled_restart"];

/// The document of a member whose loop runs.
pub(super) fn render(shared: &Shared, snapshot: &Snapshot, standing: &Standing) -> Bytes {
    let status = &*snapshot.status;
    let (member, report) = (&*status.member, status.report.as_deref());
    let mut document = snapshot.details.fields.clone();
    let set = |on: bool| json!(on.then_some(true));
    let sync = sync_mode_of(status, &shared.name);
    let fields = [
        ("state", json!(member.state)),
        ("role", json!(role(status))),
        ("xlog", json!(log(snapshot))),
        ("timeline", json!(Some(member.timeline).filter(|timeline| *timeline != Timeline::NONE))),
        ("replication_state", json!(member.replication_state)),
        ("database_system_identifier", json!(report.and_then(|report| report.identity.as_ref()))),
        ("dcs_last_seen", json!(store_seen_at(status))),
        ("tags", json!(Some(Fields::from(member.tags.clone())).filter(|tags| !tags.is_empty()))),
        ("sync_standby", set(sync == Some(SyncMode::On))),
        ("quorum_standby", set(sync == Some(SyncMode::Quorum))),
        ("pause", set(status.config.settings().pause)),
        ("cluster_unlocked", set(status.leader.is_none())),
        ("failsafe_mode_is_active", set(status.failsafe_active)),
        ("watchdog_failed", set(standing.unfit == Some(Unfit::NoFencing))),
        ("patroni", identity(shared)),
        ("activity", json!(status.activity.to_string())),
        ("token", json!(status.token)),
        ("fencing", json!(snapshot.layers)),
        ("standing", json!(standing)),
    ];
    let restart = RESTART_FIELDS.map(|key| (key, json!(member.other.get(key))));
    // Patroni takes a member for unreachable if it finds a null where it expects a number.
    let present = fields.into_iter().chain(restart).filter(|(_, value)| !value.is_null());
    document.extend(present.map(|(key, value)| (key.to_owned(), value)));
    Value::Object(document).to_string().into()
}

/// The document of a member whose loop is wedged: it claims nothing that it cannot act on.
pub(super) fn render_wedged(shared: &Shared, status: &Status) -> Bytes {
    let standing = wedged_standing(status);
    let document = json!({
        "state": MemberState::Unknown,
        "role": "unknown",
        "patroni": identity(shared),
        "activity": WEDGED,
        "standing": standing,
    });
    document.to_string().into()
}

const WEDGED: &str = "its agent's loop is not running";

pub(super) fn wedged_standing(status: &Status) -> Standing {
    let mut standing = status.standing.clone();
    (standing.log, standing.landmark, standing.sealed) = (None, None, false);
    (standing.leads, standing.promised) = (false, false);
    // A promotion that was under way may have finished.
    standing.writable |= status.lease.is_some() || status.token.is_some();
    standing.unfit = Some(Unfit::Other(WEDGED.into()));
    standing
}

/// What the service is, as last seen; failing that, what it is meant to be.
pub(super) fn role(status: &Status) -> &MemberRole {
    match status.report.as_ref().map(|report| &report.condition) {
        Some(Condition::Primary) => &MemberRole::Primary,
        Some(Condition::Standby) => &MemberRole::Replica,
        _ => &status.member.role,
    }
}

/// The synchronous mode, if the `sync` record names this member as a standby.
pub(super) fn sync_mode_of(status: &Status, name: &str) -> Option<SyncMode> {
    let listed = value_of(&status.cluster.as_ref()?.sync)?.voters.contains(name);
    Some(status.config.settings().synchronous_mode).filter(|mode| listed && *mode != SyncMode::Off)
}

/// When the store last answered, in seconds since 1970.
pub(super) fn store_seen_at(status: &Status) -> Option<i64> {
    let ago = clock::now() - status.store_seen_at?;
    Some(Timestamp::now().checked_sub(ago).ok()?.as_second())
}

fn identity(shared: &Shared) -> Value {
    json!({
        "version": shared.patroni_version.as_deref().unwrap_or(VERSION),
        VERSION_FIELD: VERSION,
        "scope": shared.scope,
        "name": shared.name,
    })
}

fn log(snapshot: &Snapshot) -> Option<Value> {
    let report = snapshot.status.report.as_ref()?;
    let position = report.position?;
    match report.condition {
        Condition::Primary => Some(json!({ "location": position })),
        Condition::Standby => {
            let mut log = snapshot.details.log_fields.clone();
            log.insert("received_location".into(), json!(position));
            log.insert("replayed_location".into(), json!(report.replayed.unwrap_or(position)));
            Some(log.into())
        }
        _ => None,
    }
}
