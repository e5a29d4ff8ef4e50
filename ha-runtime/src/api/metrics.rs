//! `GET /metrics`, under Patroni's names and our own.

use std::collections::HashMap;

use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::IntoResponse;
use dcs_core::clock;
use ha_engine::records::{MemberRole, MemberState};
use ha_engine::{Condition, Position, SyncMode};
use prometheus::{Counter, Gauge, Opts, Registry, TextEncoder};

use super::routes::{Refusal, Shared};
use super::{document, restart};
use crate::agent::{self, Snapshot, VERSION};

pub(super) async fn metrics(State(api): Shared) -> Result<impl IntoResponse, Refusal> {
    let text = render(&api.agent.shared, &api.agent.snapshot())
        .map_err(|cause| (StatusCode::INTERNAL_SERVER_ERROR, cause.to_string()))?;
    Ok(([(header::CONTENT_TYPE, prometheus::TEXT_FORMAT)], text))
}

struct Sheet {
    registry: Registry,
    labels: HashMap<String, String>,
}

impl Sheet {
    fn opts(&self, name: &str, help: &str) -> Opts {
        Opts::new(name, help).const_labels(self.labels.clone())
    }

    fn put(&self, opts: Opts, value: impl Into<f64>) -> prometheus::Result<()> {
        let gauge = Gauge::with_opts(opts)?;
        gauge.set(value.into());
        self.registry.register(Box::new(gauge))
    }

    fn gauge(&self, name: &str, help: &str, value: impl Into<f64>) -> prometheus::Result<()> {
        self.put(self.opts(name, help), value)
    }

    fn counter(&self, name: &str, help: &str, count: u64) -> prometheus::Result<()> {
        let counter = Counter::with_opts(self.opts(name, help))?;
        counter.inc_by(count as f64);
        self.registry.register(Box::new(counter))
    }
}

fn render(shared: &agent::Shared, snapshot: &Snapshot) -> prometheus::Result<String> {
    let labels = [("scope".into(), shared.scope.clone()), ("name".into(), shared.name.to_string())];
    let sheet = Sheet { registry: Registry::new(), labels: labels.into() };
    as_patroni(&sheet, shared, snapshot)?;
    our_own(&sheet, shared, snapshot)?;
    for gauge in &snapshot.details.gauges {
        sheet.gauge(gauge.name, gauge.help, gauge.value)?;
    }
    TextEncoder::new().encode_to_string(&sheet.registry.gather())
}

fn as_patroni(
    sheet: &Sheet,
    shared: &agent::Shared,
    snapshot: &Snapshot,
) -> prometheus::Result<()> {
    let (status, kind) = (&*snapshot.status, snapshot.details.kind);
    let (member, report) = (&*status.member, status.report.as_deref());
    let as_a = |condition| report.filter(|report| report.condition == condition);
    let (primary, standby) = (as_a(Condition::Primary), as_a(Condition::Standby));
    let bytes = |position: Option<Position>| position.unwrap_or_default().0 as f64;
    let version = restart::numbers(shared.patroni_version.as_deref().unwrap_or(VERSION));
    let version =
        version.unwrap_or_default().iter().fold(0.0, |all, n| all * 100.0 + f64::from(*n));
    let (role, sync) = (document::role(status), document::sync_mode_of(status, &shared.name));
    let gauges: [(&str, &str, f64); _] = [
        ("version", "The announced version, two digits to a number.", version),
        ("primary", "1 on a primary.", (*role == MemberRole::Primary).into()),
        ("replica", "1 on a standby.", (*role == MemberRole::Replica).into()),
        ("standby_leader", "Always 0: there are no standby clusters.", 0.0),
        ("sync_standby", "1 on a synchronous standby.", (sync == Some(SyncMode::On)).into()),
        ("quorum_standby", "1 on a quorum standby.", (sync == Some(SyncMode::Quorum)).into()),
        ("xlog_location", "Where a primary's log ends.", bytes(primary.and_then(|r| r.position))),
        (
            "xlog_received_location",
            "Where a standby's log ends.",
            bytes(standby.and_then(|r| r.position)),
        ),
        (
            "xlog_replayed_location",
            "How far a standby's readers see.",
            bytes(standby.and_then(|r| r.replayed)),
        ),
        ("cluster_unlocked", "1 if nobody is known to lead.", status.leader.is_none().into()),
        (
            "failsafe_mode_is_active",
            "1 while failsafe promises hold.",
            status.failsafe_active.into(),
        ),
        (
            "dcs_last_seen",
            "When the store last answered, in seconds since 1970.",
            document::store_seen_at(status).unwrap_or(0) as f64,
        ),
        (
            "pending_restart",
            "1 if a setting waits for a restart.",
            restart::is_pending(snapshot).into(),
        ),
        ("is_paused", "1 while the cluster is paused.", status.config.settings().pause.into()),
        (
            &format!("{kind}_running"),
            "1 if the service is running.",
            (member.state == MemberState::Running).into(),
        ),
        (
            &format!("{kind}_streaming"),
            "1 if it streams from another member.",
            standby.is_some_and(|r| r.streaming).into(),
        ),
        (&format!("{kind}_timeline"), "The timeline of its log.", member.timeline.0.into()),
        (
            &format!("{kind}_state"),
            "Its state, by Patroni's numbers.",
            state_number(&member.state).into(),
        ),
    ];
    gauges
        .iter()
        .try_for_each(|(name, help, value)| sheet.gauge(&format!("patroni_{name}"), help, *value))
}

fn state_number(state: &MemberState) -> u8 {
    match state {
        MemberState::Initializing => 0,
        MemberState::CreatingReplica => 4,
        MemberState::Running => 5,
        MemberState::Starting => 6,
        MemberState::StartFailed => 8,
        MemberState::Restarting => 9,
        MemberState::Stopping => 11,
        MemberState::Stopped | MemberState::Rewinding | MemberState::Diverged => 12,
        _ => 14,
    }
}

fn our_own(sheet: &Sheet, shared: &agent::Shared, snapshot: &Snapshot) -> prometheus::Result<()> {
    let (status, counters, layers, now) =
        (&*snapshot.status, snapshot.counters, snapshot.layers, clock::now());
    let left = status.lease.map(|lease| lease.stop_at() - now).unwrap_or_default();
    let gauges: [(&str, &str, f64); _] = [
        ("ha_lease_left_seconds", "Time until this leader must stop.", left.as_secs_f64()),
        (
            "ha_renewal_latency_seconds",
            "How long the last renewal took.",
            counters.last_renewal_took.as_secs_f64(),
        ),
        (
            "ha_token",
            "The fencing token of this member's term.",
            status.token.map_or(0, |token| token.0) as f64,
        ),
        ("ha_loop_wedged", "1 if the agent's loop is overdue.", shared.pulse.is_wedged(now).into()),
        (
            "ha_store_failing",
            "1 if the store's last answer was no use.",
            status.store_error.is_some().into(),
        ),
        ("ha_fencing_armed", "1 while fencing has a deadline.", layers.armed.into()),
    ];
    for (name, help, value) in gauges {
        sheet.gauge(name, help, value)?;
    }
    for (name, help, count) in [
        ("ha_renewals_total", "Renewals that were confirmed.", counters.renewals),
        ("ha_failed_renewals_total", "Renewals that were not.", counters.failed_renewals),
        ("ha_promotions_total", "Promotions of this member that began.", counters.promotions),
        ("ha_demotions_total", "Times that it gave up the lead.", counters.demotions),
        ("ha_failovers_total", "Changes of leader that it saw.", counters.leader_changes),
        ("ha_fences_total", "Times that its guard stopped the service.", counters.fences),
    ] {
        sheet.counter(name, help, count)?;
    }
    for (layer, on) in [
        ("guard", layers.guard),
        ("backstop", layers.backstop),
        ("watchdog", layers.watchdog),
        ("systemd", layers.systemd),
    ] {
        let opts = sheet.opts("ha_fencing_layer", "1 if the layer is in force.");
        sheet.put(opts.const_label("layer", layer), on)?;
    }
    let opts = sheet.opts("ha_activity", "What this member is doing.");
    sheet.put(opts.const_label("activity", status.activity.label()), 1)
}
