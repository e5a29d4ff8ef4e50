//! What `/patroni` and `/metrics` show of PostgreSQL.

use ha_runtime::{Details, Gauge};
use jiff::Timestamp;
use serde_json::json;

use super::server::Server;

impl Server {
    pub fn details(&self) -> Details {
        let run = self.known_run();
        let look = run.as_ref().and_then(|run| run.state().seen.clone());
        let facts = run.as_ref().and_then(|run| run.facts.get());
        let standby = look.as_ref().and_then(|look| look.standby());
        let mut details = Details::default();
        details.kind = "postgres";
        if let Some(facts) = facts {
            details.version =
                Some(format!("{}.{}", facts.version / 10_000, facts.version % 10_000));
            details.started = Some(spelt(facts.started));
            details.fields.insert("server_version".into(), json!(facts.version));
            details.fields.insert("postmaster_start_time".into(), json!(details.started));
        }
        if let Some(look) = look.as_ref().filter(|look| !look.seen.senders.is_empty()) {
            details.fields.insert("replication".into(), json!(look.seen.senders));
        }
        if let Some(standby) = standby {
            details
                .log_fields
                .insert("replayed_timestamp".into(), json!(standby.replayed_at.map(spelt)));
            details.log_fields.insert("paused".into(), json!(standby.paused));
        }
        let seconds =
            |time: Option<Timestamp>| time.map_or(0.0, |time| time.as_duration().as_secs_f64());
        let gauges = [
            (
                "patroni_postgres_server_version",
                "PostgreSQL's version number, or 0 while it is not running.",
                facts.map_or(0.0, |facts| facts.version.into()),
            ),
            (
                "patroni_postmaster_start_time",
                "When PostgreSQL started, in seconds since the epoch.",
                seconds(facts.map(|facts| facts.started)),
            ),
            (
                "patroni_postgres_in_archive_recovery",
                "1 if the standby is fed by restore_command and is not streaming.",
                standby.is_some_and(|standby| standby.restores && !standby.is_streaming()).into(),
            ),
            (
                "patroni_xlog_paused",
                "1 if replay is paused.",
                standby.is_some_and(|standby| standby.paused).into(),
            ),
            (
                "patroni_xlog_replayed_timestamp",
                "When the last replayed transaction committed, in seconds since the epoch.",
                seconds(standby.and_then(|standby| standby.replayed_at)),
            ),
            (
                "ha_postgres_unarchived_files",
                "WAL files that this former primary has yet to archive.",
                standby.map_or(0.0, |_| self.memory().unarchived as f64),
            ),
            (
                "ha_postgres_idle_slot_bytes",
                "The most WAL that an idle replication slot holds back.",
                look.as_ref().map_or(0.0, |look| {
                    let idle = look.seen.slots.iter().filter(|slot| !slot.active);
                    let oldest = idle.filter_map(|slot| slot.restart).min();
                    oldest.map_or(0.0, |oldest| oldest.bytes_behind(look.position) as f64)
                }),
            ),
        ];
        details.gauges = gauges.map(|(name, help, value)| Gauge::new(name, help, value)).into();
        details
    }
}

fn spelt(time: Timestamp) -> String {
    time.strftime("%Y-%m-%d %H:%M:%S%.6f%:z").to_string()
}
