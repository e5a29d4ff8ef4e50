//! Turning a standby into the primary.

use std::time::Duration;

use ha_engine::{SyncRule, Timeline};
use rustix::process::Signal;

use super::conf::{Plan, Role};
use super::error::{Error, Result};
use super::files::blocking;
use super::pace::Pace;
use super::run::{Enforcement, Line, Run};
use super::server::Server;

/// Each skipped number costs a file.
const MOST_SKIPPED: u32 = 1000;
pub const PLACEHOLDER: &[u8] =
    b"# Skipped by ha-postgres: another member may have used this timeline.\n";
const FIRST_NUDGE: Duration = Duration::from_millis(15);

/// The waits of a startup process that a reader is holding up.
const CONFLICTS: [&str; 7] = [
    "RecoveryConflictSnapshot",
    "RecoveryConflictTablespace",
    "BufferPin",
    "relation",
    "object",
    "virtualxid",
    "advisory",
];
const END_READERS: &str = "SELECT pg_terminate_backend(pid) FROM pg_stat_get_activity(NULL) \
    WHERE backend_type = 'client backend' AND xact_start IS NOT NULL AND application_name <> 'ha-postgres'";

impl Server {
    pub async fn promote(&self, rule: &SyncRule, least: Timeline) -> Result<()> {
        let context = self.context();
        let sealed = self.detach().await?;
        if let Some(command) = &context.options.pre_promote {
            context.script("pre_promote", command).run().await?;
        }
        let (mut run, own) = (self.running().await?, sealed.lineage.timeline);
        let unreached = self.unreached_timelines(Some(own)).await?;
        let after = |timeline: &Timeline| Timeline(timeline.0.saturating_add(1));
        let new = least.max(after(unreached.last().unwrap_or(&own)));
        if new.0 - own.0 > MOST_SKIPPED {
            return Err(Error::Refused(format!(
                "timeline {new} is too far from this server's timeline {own}"
            )));
        }
        if !unreached.is_empty() {
            run = self
                .restart_standby(Plan::standby(Role::Detached, context.mode()), Some(own))
                .await?;
            if self.await_sealed(&run, Duration::MAX).await?.position
                < sealed.standby().and_then(|standby| standby.replayed).unwrap_or_default()
            {
                return Err(Error::Refused(
                    "the standby has less log after its restart than before".into(),
                ));
            }
        }

        let setting = self.spell(rule);
        tokio::try_join!(
            self.put_sync(&run, Role::Promoting, &setting),
            self.create_slots(&run, rule)
        )?;
        while !setting.is_empty() && run.state().enforcement != Enforcement::Proven {
            self.prove_on_standby(&run).await?;
        }
        // PostgreSQL takes the first number after its own that has no history file.
        let (wal, owner) = (context.wal(), context.settings.owner);
        let skip = move |number| {
            owner.write_durably(&wal.history_file(Timeline(number)), PLACEHOLDER).map(drop)
        };
        blocking(move || (after(&own).0..new.0).try_for_each(skip)).await?;

        self.end_recovery(&run).await?;
        if let Some(plan) = &mut run.state().plan {
            plan.role = Role::Primary;
        }
        if setting.is_empty() && !sealed.seen.sync.is_empty() {
            self.await_free_commits(&run).await?;
        }
        self.expecting.notify_one();
        self.upkeep.notify_one();
        self.call_back("on_role_change", true).await;
        Ok(())
    }

    async fn end_recovery(&self, run: &Run) -> Result<()> {
        let connection = self.line(run, Line::Actions).await?;
        connection.batch_execute("SELECT pg_promote(false)").await?;
        let (pace, mut nudge_at) = (Pace::new(), FIRST_NUDGE);
        let ask = connection.prepare("SELECT pg_is_in_recovery()").await?;
        while connection.query_one(&ask, &[]).await?.try_get(0)? {
            if pace.elapsed() > nudge_at {
                nudge_at = pace.elapsed() + FIRST_NUDGE.max(pace.elapsed() / 10);
                self.hurry_recovery(run).await?;
            }
            pace.pause().await;
        }
        Ok(())
    }

    async fn hurry_recovery(&self, run: &Run) -> Result<()> {
        let look = self.look(run, Line::Actions).await?;
        let Some(startup) = look.standby().and_then(|standby| standby.startup()) else {
            return Ok(());
        };
        // It can miss the request and sleep out `wal_retrieve_retry_interval`.
        run.signal_child(startup.pid, Signal::HUP);
        if startup.wait.as_deref().is_some_and(|wait| CONFLICTS.contains(&wait)) {
            tracing::warn!("ending the open transactions of readers, which hold up the promotion");
            self.line(run, Line::Actions).await?.batch_execute(END_READERS).await?;
        }
        Ok(())
    }
}
