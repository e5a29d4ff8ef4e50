//! Stopping the postmaster. `synchronous_standby_names` is never touched here: clearing it would
//! acknowledge every waiting commit.

use std::time::{Duration, Instant};

use ha_engine::StopMode;
use ha_runtime::guard::Signal;
use tokio::time::timeout;

use super::conf::Role;
use super::control::{self, State};
use super::error::{Error, Result};
use super::files;
use super::pace::Pace;
use super::run::Run;
use super::server::Server;

/// How long processes get to obey an immediate shutdown before they are killed.
const QUIT_GRACE: Duration = Duration::from_millis(200);
/// After the shutdown checkpoint, how long a clean stop waits for standbys to confirm it.
const HANDOVER: Duration = Duration::from_millis(30);
/// And how long they have before the next start cuts them off.
const LAST_CALL: Duration = Duration::from_millis(500);
const DISK_PATIENCE: Duration = Duration::from_secs(2);

impl Server {
    pub async fn stop(&self, mode: StopMode) -> Result<()> {
        let run = match self.known_run() {
            // A fence must not wait for the disk, or for a start that was interrupted.
            known if mode == StopMode::Immediate && self.guard.status().service.is_some() => known,
            // Nor must a dead disk hide that the server, which the guard saw end, is stopped.
            None if self.guard.status().last_exit.is_some() => {
                timeout(DISK_PATIENCE, self.find_run()).await.unwrap_or(Ok(None)).unwrap_or(None)
            }
            _ => self.find_run().await?,
        };
        let serving = run.as_ref().filter(|run| run.state().shut_down_at.is_none());
        match (mode, &run) {
            (StopMode::Clean, Some(run)) => self.shut_down(run).await?,
            // The guard may yet be carrying out an interrupted start. It takes requests in order.
            _ => self.halt().await?,
        }
        let Some(run) = serving else { return Ok(()) };
        let was_primary = run.state().plan.as_ref().is_some_and(|plan| plan.role == Role::Primary);
        self.call_back("on_stop", was_primary).await;
        Ok(())
    }

    pub async fn halt(&self) -> Result<()> {
        Ok(self.guard.stop(Signal::Quit, QUIT_GRACE).await.map(drop)?)
    }

    async fn shut_down(&self, run: &Run) -> Result<()> {
        let context = self.context();
        if run.state().shut_down_at.is_some() {
            return Ok(());
        }
        if let Some(command) = &context.options.before_stop
            && let Err(error) = context.script("before_stop", command).run().await
        {
            tracing::warn!("stopping all the same: {error}");
        }
        let is_primary = self.control_state().await? == Some(State::Primary);
        // The shutdown's own checkpoint, during which nobody is served, then has little to write.
        if is_primary && let Err(error) = self.checkpoint(run).await {
            tracing::warn!("stopping without a checkpoint first: {error}");
        }
        self.interrupt().await?;
        if is_primary {
            tokio::select! {
                exit = self.guard.exited() => return Ok(exit.map(drop)?),
                written = self.await_shutdown_checkpoint() => written?,
            }
            // A frozen standby or a slow archive keeps the postmaster, but nothing can write any more.
            if timeout(HANDOVER, self.guard.exited()).await.is_err() {
                run.state().shut_down_at = Some(Instant::now());
            }
            return Ok(());
        }
        Ok(self.guard.exited().await.map(drop)?)
    }

    pub async fn checkpoint(&self, run: &Run) -> Result<()> {
        let connection = timeout(self.context().ttl(), self.connect(run)).await;
        Ok(connection
            .map_err(|_| Error::TimedOut("a connection"))??
            .batch_execute("CHECKPOINT")
            .await?)
    }

    /// Asks for a fast shutdown.
    async fn interrupt(&self) -> Result<()> {
        match self.guard.signal(Signal::Int).await {
            Err(ha_runtime::guard::GuardError::Refused(ha_runtime::guard::Refusal::NoService)) => {
                Ok(())
            }
            sent => Ok(sent?),
        }
    }

    /// Stops a server that only the agent has been using, and waits until it is gone.
    pub async fn retire(&self) -> Result<()> {
        self.interrupt().await?;
        Ok(self.guard.exited().await.map(drop)?)
    }

    /// It is written only after the last session has ended.
    async fn await_shutdown_checkpoint(&self) -> Result<()> {
        let pace = Pace::new();
        while self.control_state().await? != Some(State::ShutDown) {
            pace.pause().await;
        }
        Ok(())
    }

    async fn control_state(&self) -> Result<Option<State>> {
        let file = self.context().settings.data_dir.join(control::FILE);
        Ok(self.on_disk(move || files::read(&file)).await?.as_deref().and_then(State::of_file))
    }

    /// Ends what a clean stop left of the server, and refuses if there is more than that.
    pub async fn finish_shutdown(&self) -> Result<()> {
        let Some(run) = self.find_run().await? else { return Ok(()) };
        let since = run.state().shut_down_at.ok_or(Error::Running)?;
        let _ = timeout(LAST_CALL.saturating_sub(since.elapsed()), self.guard.exited()).await;
        self.halt().await
    }
}
