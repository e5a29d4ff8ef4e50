//! Putting a rule for commits in force, and proving that it is.

use ha_engine::SyncRule;

use super::conf::Role;
use super::connection::Connection;
use super::error::{Error, Result};
use super::names::application_name;
use super::pace::Pace;
use super::run::{Enforcement, Line, Run};
use super::server::Server;
use super::sync_setting::{self, NOBODY};

/// A commit that changes no table, and waits for standbys like any other.
const CANARY: &str = "SET log_min_messages = error; SET synchronous_commit = on; \
    SELECT pg_logical_emit_message(true, 'ha-postgres', '')";
/// Commits that already meet a new rule are released only by a standby's next reply, and without new
/// log that takes up to `wal_receiver_status_interval`.
const PROMPT_REPLIES: &str = "SET LOCAL synchronous_commit = local; \
    SELECT pg_logical_emit_message(true, 'ha-postgres', '')";

impl Server {
    pub fn spell(&self, rule: &SyncRule) -> String {
        self.memory().waited_for.clone_from(&rule.standbys);
        sync_setting::render(rule, self.context().mode())
    }

    pub async fn set_sync(&self, rule: &SyncRule) -> Result<()> {
        let run = self.running().await?;
        let look = self.look(&run, Line::Actions).await?;
        if look.standby().is_some() {
            return Err(Error::Refused("PostgreSQL is not a primary".into()));
        }
        let setting = self.spell(rule);
        let mut held = None;
        if !setting.is_empty() && run.state().enforcement != Enforcement::Proven {
            held = Some(self.hold_commits(&run).await?);
        }
        self.put_sync(&run, Role::Primary, &setting).await?;
        if let Some((_canary, pid)) = held {
            run.state().note_proof();
            self.line(&run, Line::Actions)
                .await?
                .execute("SELECT pg_cancel_backend($1)", &[&pid])
                .await?;
        }
        if setting.is_empty() {
            self.wake_checkpointer(&run).await?;
        } else {
            self.line(&run, Line::Actions).await?.batch_execute(PROMPT_REPLIES).await?;
        }
        self.await_senders(&run, rule).await
    }

    /// Changes the setting and reads it back.
    pub async fn put_sync(&self, run: &Run, role: Role, setting: &str) -> Result<()> {
        self.reconfigure(run, |plan| (plan.role, plan.sync) = (role, setting.into())).await?;
        if self.look(run, Line::Actions).await?.seen.sync != setting {
            return Err(Error::Refused(
                "PostgreSQL did not take the new synchronous_standby_names: a configuration file has an \
                 error, or its command line sets it"
                    .into(),
            ));
        }
        Ok(())
    }

    /// Makes commits wait for a standby that does not exist, and returns one that is seen waiting.
    ///
    /// Until the checkpointer has noticed that the setting is no longer empty, none waits at all.
    async fn hold_commits(&self, run: &Run) -> Result<(Connection, i32)> {
        let (canary, observer) = (self.connect(run).await?, self.line(run, Line::Actions).await?);
        let pid: i32 = canary.query_one("SELECT pg_backend_pid()", &[]).await?.try_get(0)?;
        self.put_sync(run, Role::Primary, NOBODY).await?;
        let commit_while_possible = async {
            let pace = Pace::new();
            loop {
                canary.batch_execute(CANARY).await?;
                self.wake_checkpointer(run).await?;
                pace.pause().await;
            }
        };
        let see_it_wait = async {
            let waiting = "SELECT FROM pg_stat_get_activity($1) WHERE wait_event = 'SyncRep'";
            while observer.query_opt(waiting, &[&pid]).await?.is_none() {
                // Once it waits, so does every client: this wait must stay short.
                tokio::time::sleep(std::time::Duration::from_millis(2)).await;
            }
            Ok::<_, Error>(())
        };
        tokio::select! {
            failed = commit_while_possible => failed,
            seen = see_it_wait => seen,
        }
        .map(|()| (canary, pid))
    }

    /// Returns once commits no longer wait, after the setting has been cleared.
    pub async fn await_free_commits(&self, run: &Run) -> Result<()> {
        let canary = self.line(run, Line::Actions).await?;
        Ok(canary.batch_execute(&CANARY.replace("SET ", "SET LOCAL ")).await?)
    }

    /// It can go to sleep on a reload that arrived at the end of a checkpoint.
    async fn wake_checkpointer(&self, run: &Run) -> Result<()> {
        let find = "SELECT pid FROM pg_stat_get_activity(NULL) WHERE backend_type = 'checkpointer'";
        for row in self.line(run, Line::Actions).await?.query(find, &[]).await? {
            run.signal_child(row.try_get(0)?, rustix::process::Signal::HUP);
        }
        Ok(())
    }

    /// Each sender releases commits by its own copy of the setting, and shows when its standby's word
    /// has stopped counting.
    async fn await_senders(&self, run: &Run, rule: &SyncRule) -> Result<()> {
        let names: Vec<_> = rule.standbys.iter().map(|name| application_name(name)).collect();
        let pace = Pace::new();
        loop {
            let look = self.look(run, Line::Actions).await?;
            let mut counting = look.seen.senders.iter().filter(|sender| {
                sender.sync_priority > Some(0)
                    && matches!(sender.state.as_deref(), Some("streaming" | "catchup"))
            });
            if counting.all(|sender| {
                names.iter().any(|name| name.eq_ignore_ascii_case(&sender.application_name))
            }) {
                return Ok(());
            }
            pace.pause_within(self.context().ttl(), "the WAL senders to take the new rule").await?;
        }
    }

    /// A standby cannot try a commit. Between two checkpoints its checkpointer reads the setting.
    pub async fn prove_on_standby(&self, run: &Run) -> Result<()> {
        let epoch = run.state().epoch;
        self.reload_files(run).await?;
        let connection = self.connect(run).await?;
        for _ in 0..2 {
            connection.batch_execute("CHECKPOINT").await?;
        }
        let is_set = !self.look(run, Line::Actions).await?.seen.sync.is_empty();
        let mut state = run.state();
        if is_set && state.epoch == epoch {
            state.note_proof();
        }
        Ok(())
    }
}
