//! The records that the leader keeps for others: identity, settings, position and history.

use std::collections::BTreeMap;
use std::sync::Arc;

use dcs_core::Mono;
use serde_json::json;

use super::MemberContext;
use super::announce::differ_in_kind;
use super::floors::Floors;
use crate::records::{Floor, HistoryRow, RecordValue, StatusRecord, value_of};
use crate::{Fields, Name, Position, Report, timing};

#[derive(Debug, Default)]
pub(super) struct Housekeeping {
    /// When the position was last published, and the service's fields that went with it.
    published: Option<(Mono, Arc<Fields>)>,
    floors: Floors,
}

impl Housekeeping {
    pub fn step(&mut self, cx: &mut MemberContext, report: &Report) {
        let Some(cluster) = cx.ledger.cluster().cloned() else { return };
        cx.join_cluster(report);
        if let Some(identity) = &report.identity
            && value_of(&cluster.initialize).is_none_or(String::is_empty)
        {
            cx.ledger.write(&mut cx.out, RecordValue::Initialize(Arc::new(identity.to_string())));
        }
        if cluster.config.is_none() {
            cx.ledger.write(&mut cx.out, RecordValue::Config(cx.config.clone()));
        }
        record_history(cx, report);

        // Probes come a renewal interval apart, and each of those is worth publishing.
        let (_, reported_at) = cx.service.reported();
        let wanted = self.published.as_ref().is_none_or(|(at, fields)| {
            *at + cx.out.ttl.percent(timing::PUBLICATION) <= reported_at
                || differ_in_kind(fields, &report.status_fields)
        });
        let floors = self.floors.update(cx, report);
        if let Some(position) = report.position.filter(|_| wanted)
            && cx.publish_position(position, floors.clone())
        {
            self.published = Some((reported_at, report.status_fields.clone()));
        }
    }
}

fn record_history(cx: &mut MemberContext, report: &Report) {
    let Some(cluster) = cx.ledger.cluster() else { return };
    let kept = cx.settings.max_timelines_history.unwrap_or(usize::MAX);
    let forks = &report.history[report.history.len().saturating_sub(kept)..];
    let rows = value_of(&cluster.history).map_or(&[][..], Vec::as_slice);
    let malformed = cluster.history.as_ref().is_some_and(|stored| stored.value.is_err());
    if !malformed && rows.iter().map(|row| &row.fork).eq(forks) {
        return;
    }
    let row = |fork: &crate::Fork| {
        let known = rows.iter().find(|row| row.fork == *fork).cloned();
        known.unwrap_or_else(|| {
            let mut notes = vec![json!("promoted")];
            if Some(fork) == forks.last() {
                notes.extend([json!(cx.ledger.wall_clock()), json!(cx.name)]);
            }
            HistoryRow { fork: *fork, notes }
        })
    };
    let rows = Arc::new(forks.iter().map(row).collect());
    cx.ledger.write(&mut cx.out, RecordValue::History(rows));
}

impl MemberContext {
    /// Brings the `status` record up to date. Returns whether it is.
    pub(super) fn publish_position(
        &mut self,
        position: Position,
        floors: BTreeMap<Name, Floor>,
    ) -> bool {
        let Some((cluster, report)) = self.ledger.cluster().zip(self.service.last_report()) else {
            return false;
        };
        let stored = value_of(&cluster.status);
        let mut other = stored.map(|status| status.other.clone()).unwrap_or_default();
        if report.status_fields.iter().any(|(key, value)| other.get(key) != Some(value)) {
            Arc::make_mut(&mut other).extend(Fields::clone(&report.status_fields));
        }
        let status = StatusRecord { position: Some(position), floors, other };
        let current = stored == Some(&status);
        if !current {
            self.ledger.write(&mut self.out, RecordValue::Status(Arc::new(status)));
        }
        current
    }
}
