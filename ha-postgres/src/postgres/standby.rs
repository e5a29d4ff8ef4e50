//! Pointing a running standby at an upstream, or at nobody.

use std::sync::Arc;
use std::time::Duration;

use ha_engine::{Source, Timeline};
use rustix::process::Signal;

use super::address::Address;
use super::conf::{Plan, Role};
use super::data_dir::STANDBY_SIGNAL;
use super::error::{Error, Result};
use super::files::blocking;
use super::look::Look;
use super::pace::Pace;
use super::run::{Line, Run};
use super::server::Server;

impl Server {
    pub async fn follow(&self, upstream: &Source) -> Result<()> {
        let (run, context) = (self.running().await?, self.context());
        let address = Address::from_url(&upstream.conn_url)?;
        let wanted = Plan::standby(Role::Following(upstream.clone()), context.mode());
        let look = self.look_at_standby(&run, &wanted).await?;
        let own = look.as_ref().filter(|look| look.sealed).map(|look| look.lineage.timeline);
        if !self.unreached_timelines(own).await?.is_empty() {
            self.restart_standby(wanted, own).await?;
        } else {
            // Nothing would end the hurry of one that is not open, and needs the archive to open.
            let wanted = if look.is_some() { wanted.hurried() } else { wanted };
            self.reconfigure(&run, |plan| *plan = wanted).await?;
            self.upkeep.notify_one();
            // While replay is held up, the reload does not end the old receiver.
            if let Some(standby) = look.as_ref().and_then(|look| look.standby())
                && let Some(receiver) = standby.receiver()
                && standby
                    .upstream(&address.database)
                    .is_none_or(|old| !old.is_same_server(&address))
            {
                run.signal_child(receiver.pid, Signal::TERM);
            }
        }
        self.expecting.notify_one();
        Ok(())
    }

    /// Returns the look that found it sealed.
    pub async fn detach(&self) -> Result<Arc<Look>> {
        let run = self.running().await?;
        let wanted = Plan::standby(Role::Detached, self.context().mode());
        if let Some(look) = self.look_at_standby(&run, &wanted).await?.filter(|look| look.sealed) {
            return Ok(look);
        }
        self.reconfigure(&run, |plan| plan.role = Role::Detached).await?;
        run.state().cut_off = true;
        // A replay that is held up after a restart must not keep the next action waiting for ever.
        self.await_sealed(&run, self.context().ttl()).await
    }

    pub async fn await_sealed(&self, run: &Run, limit: Duration) -> Result<Arc<Look>> {
        self.await_ready(run, limit).await?;
        let pace = Pace::new();
        loop {
            let look = self.look(run, Line::Actions).await?;
            if look.sealed {
                return Ok(look);
            }
            // While replay is paused, delayed or in a conflict, the receiver goes on acknowledging.
            if let Some(receiver) = look.standby().ok_or(Error::NotStandby)?.receiver() {
                run.signal_child(receiver.pid, Signal::TERM);
                run.signal_child(receiver.pid, Signal::CONT);
            }
            pace.pause_within(limit, "the standby to find the end of its log").await?;
        }
    }

    /// `None` if it is not open yet. An adopted one then gets `plan`, having none.
    async fn look_at_standby(&self, run: &Run, plan: &Plan) -> Result<Option<Arc<Look>>> {
        match self.look(run, Line::Actions).await {
            Ok(look) => look.standby().is_some().then_some(Some(look)).ok_or(Error::NotStandby),
            Err(Error::NotReady) => {
                let data = self.context().data();
                blocking(move || data.has(STANDBY_SIGNAL))
                    .await?
                    .then_some(())
                    .ok_or(Error::NotStandby)?;
                run.state().plan.get_or_insert_with(|| plan.clone());
                Ok(None)
            }
            Err(error) => Err(error),
        }
    }

    /// The timelines that the standby has heard of and may be aiming for, without being on them.
    pub async fn unreached_timelines(&self, own: Option<Timeline>) -> Result<Vec<Timeline>> {
        let wal = self.context().wal();
        blocking(move || {
            wal.heard_of(own.map_or_else(|| wal.latest().map(|latest| latest.timeline), Ok)?)
        })
        .await
    }

    /// Only a restart makes a standby give up a timeline that it is aiming for.
    pub async fn restart_standby(&self, plan: Plan, own: Option<Timeline>) -> Result<Arc<Run>> {
        tracing::info!(
            "restarting the standby, which has heard of a timeline that it never reached"
        );
        let mut report = self.probe().await;
        (report.condition, report.sealed, report.streaming) =
            (ha_engine::Condition::Starting, false, false);
        let _pin = self.pin(report);
        self.retire().await?;
        self.launch_standby(plan, own).await
    }
}
