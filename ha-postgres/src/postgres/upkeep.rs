//! Housekeeping that no decision waits for: settings, slots and checkpoints.

use std::sync::{Arc, Weak};
use std::time::Duration;

use ha_engine::records::{Member, MemberRole, MemberState, value_of};
use ha_engine::{Activity, Fields};
use serde_json::json;
use tokio::time::{Instant, timeout_at};

use super::conf::{Plan, Role};
use super::context::Context;
use super::error::{Error, Result};
use super::files::blocking;
use super::look::Look;
use super::run::{Enforcement, Line, Run};
use super::server::Server;
use super::settings::SAVED_CONFIG;

/// Lets the first commits and the standbys' reconnections have the disk first.
const CHECKPOINT_DELAY: Duration = Duration::from_millis(250);

/// Reading `pg_file_settings` also marks the parameters that the command line holds higher.
const PENDING: [&str; 2] = [
    "SELECT count(*) FROM pg_file_settings",
    "SELECT name, current_setting(name), coalesce((SELECT setting FROM pg_file_settings AS file
        WHERE lower(file.name) = lower(live.name) ORDER BY seqno DESC LIMIT 1), boot_val, '')
    FROM pg_settings AS live WHERE pending_restart",
];

/// What the files were last written for.
#[derive(Default)]
struct Applied {
    run: Weak<Run>,
    context: Weak<Context>,
    reloads: u64,
    plan: Option<Plan>,
}

/// Logs a failure once, however often it recurs.
#[derive(Default)]
pub struct Complaint(Option<String>);

impl Complaint {
    pub fn note(&mut self, what: &str, outcome: Result<()>) {
        let is_passing = |error: &Error| matches!(error, Error::NotReady | Error::Exited(_));
        let cause = outcome.err().filter(|error| !is_passing(error)).map(|error| error.to_string());
        if let Some(cause) = cause.as_ref().filter(|cause| self.0.as_ref() != Some(cause)) {
            tracing::warn!("cannot {what}: {cause}");
        }
        self.0 = cause;
    }
}

impl Server {
    pub async fn keep_up(self: Arc<Self>) {
        let mut applied = Applied::default();
        let [mut of_slots, mut of_settings] = <[Complaint; 2]>::default();
        loop {
            self.await_chores().await;
            let Some((run, look)) = self.ours_to_tend() else { continue };
            of_slots.note("keep the replication slots", self.tend_slots(&run, &look).await);
            of_settings.note(
                "apply PostgreSQL's settings",
                self.tend_settings(&run, &look, &mut applied).await,
            );
            self.checkpoint_due.notify_one();
            self.archiving_due.notify_one();
        }
    }

    async fn await_chores(&self) {
        let hurry_until = self.known_run().and_then(|run| run.state().plan.as_ref()?.hurry_until);
        match hurry_until.filter(|time| Instant::now() < *time) {
            Some(time) => drop(timeout_at(time, self.upkeep.notified()).await),
            None => self.upkeep.notified().await,
        }
    }

    /// Nothing is touched before the cluster's settings are known, or on another cluster's server.
    pub fn ours_to_tend(&self) -> Option<(Arc<Run>, Arc<Look>)> {
        let (run, status) = (self.known_run()?, self.status()?);
        let look = run.state().seen.clone()?;
        let identity = run.facts.get()?.identity.to_string();
        let is_ours = value_of(&status.cluster.as_ref()?.initialize)
            .is_none_or(|its| its.is_empty() || *its == identity);
        (is_ours && self.memory().pinned.is_none()).then_some((run, look))
    }

    async fn tend_settings(
        &self,
        run: &Arc<Run>,
        look: &Look,
        applied: &mut Applied,
    ) -> Result<()> {
        let context = self.context();
        let is_same_run = applied.run.ptr_eq(&Arc::downgrade(run));
        let is_same_context = applied.context.ptr_eq(&Arc::downgrade(&context));
        let mut plan = run.state().plan.clone();
        if let Some(plan) = &mut plan {
            self.settle(plan, look);
        }
        let mut is_stale = run.state().pending_restart.1 != look.seen.loaded;
        if !is_same_run || !is_same_context || plan != applied.plan {
            // Certificates and included files may have changed, although ours have not.
            let is_asked_for = applied.reloads != context.reloads;
            let has_changed = self.edit_plan(run, |plan| self.settle(plan, look)).await?;
            if has_changed || is_asked_for {
                self.reload_files(run).await?;
                is_stale = true;
            }
            if is_asked_for || (has_changed && is_same_run && !is_same_context) {
                self.call_back("on_reload", look.standby().is_none()).await;
            }
            let plan = run.state().plan.clone();
            *applied = Applied {
                run: Arc::downgrade(run),
                context: Arc::downgrade(&context),
                reloads: context.reloads,
                plan,
            };
            blocking(move || {
                let json = json!(context.config.document()).to_string();
                context
                    .settings
                    .owner
                    .write_durably(&context.settings.data_dir.join(SAVED_CONFIG), json.as_bytes())
            })
            .await?;
        }
        if is_stale {
            let pending = self.pending_restart(run).await?;
            let (before, _) = std::mem::replace(
                &mut run.state().pending_restart,
                (pending.clone(), look.seen.loaded.clone()),
            );
            if before != pending {
                self.changed.notify_one();
            }
        }
        Ok(())
    }

    /// Brings a standby's plan in line with the cluster's mode and the member's tags.
    fn settle(&self, plan: &mut Plan, look: &Look) {
        // Not while a candidate is counting votes, for which the standby must stay sealed.
        let is_standing_by = self.status().is_some_and(|status| {
            let leader =
                status.leader.as_ref().and_then(|name| status.cluster.as_ref()?.member(name));
            let serves = |leader: &Member| {
                leader.role == MemberRole::Primary && leader.state == MemberState::Running
            };
            status.activity == Activity::StandingBy && leader.is_some_and(serves)
        });
        let role = match &plan.role {
            Role::Promoting if look.standby().is_none() => return plan.role = Role::Primary,
            Role::Primary | Role::Promoting => return,
            // It was promoted by hand.
            _ if look.standby().is_none() => {
                return *plan = Plan { sync: look.seen.sync.clone(), ..Plan::default() };
            }
            // A detachment that is still waiting for the end of the log would never see it.
            Role::Detached if look.sealed && is_standing_by && self.lives_on_archive() => {
                Role::Restoring
            }
            role => role.clone(),
        };
        let hurry_until = plan.hurry_until.filter(|time| Instant::now() < *time);
        *plan = Plan { hurry_until, ..Plan::standby(role, self.context().mode()) };
        if hurry_until.is_none() && look.is_streaming() && self.archive_would_delay_handover() {
            *plan = std::mem::take(plan).hurried();
        }
    }

    /// A standby turns to `restore_command` as its primary stops, and cannot vote until that returns.
    fn archive_would_delay_handover(&self) -> bool {
        let is_requested = self.status().is_some_and(|status| {
            let request = status.cluster.as_ref().and_then(|cluster| value_of(&cluster.failover));
            request.is_some_and(|request| !request.is_empty() && request.scheduled_at.is_none())
        });
        is_requested && self.context().options.restore_command().is_some()
    }

    async fn pending_restart(&self, run: &Run) -> Result<Fields> {
        let connection = self.line(run, Line::Actions).await?;
        connection.batch_execute(PENDING[0]).await?;
        let reason = |row: &tokio_postgres::Row| {
            let (old, new): (String, String) = (row.try_get(1)?, row.try_get(2)?);
            Ok((row.try_get(0)?, json!({"old_value": old, "new_value": new})))
        };
        connection.query(PENDING[1], &[]).await?.iter().map(reason).collect()
    }

    /// Checkpoints can take minutes, and so have a task of their own.
    pub async fn keep_checkpointed(self: Arc<Self>) {
        let mut complaint = Complaint::default();
        loop {
            self.checkpoint_due.notified().await;
            if let Some((run, look)) = self.ours_to_tend() {
                complaint.note("make a checkpoint", self.tend_checkpoint(&run, &look).await);
            }
        }
    }

    async fn tend_checkpoint(&self, run: &Run, look: &Look) -> Result<()> {
        let (role, is_unproven) = {
            let state = run.state();
            let is_set = state.plan.as_ref().is_some_and(|plan| !plan.sync.is_empty());
            (
                state.plan.as_ref().map(|plan| plan.role.clone()),
                is_set && state.enforcement != Enforcement::Proven,
            )
        };
        match role {
            // Until then `pg_rewind` takes this server to be on its old timeline.
            Some(Role::Primary) if look.lacks_checkpoint() => {
                tokio::time::sleep(CHECKPOINT_DELAY).await;
                if self.look(run, Line::Actions).await?.lacks_checkpoint() {
                    self.checkpoint(run).await?;
                }
                self.changed.notify_one();
            }
            None | Some(Role::Primary | Role::Promoting) => {}
            // So that a promotion need not wait for it.
            Some(_) if is_unproven => self.prove_on_standby(run).await?,
            Some(_) => {}
        }
        Ok(())
    }
}
