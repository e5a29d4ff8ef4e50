//! Watches for what a query on an open connection would not show, and for what is about to change.

use std::fs;
use std::io::Write;
use std::os::unix::fs::MetadataExt;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::broadcast::error::RecvError;
use tokio::time::{sleep, timeout};

use super::conf::Role;
use super::connection::knock;
use super::context::Context;
use super::error::{At, Result};
use super::files::blocking;
use super::look::Look;
use super::names::application_name;
use super::pace::Pace;
use super::run::{Line, Run, State};
use super::server::Server;

/// Backups and `pg_rewind` skip this prefix.
const SCRATCH: &str = "pgsql_tmp.disk-check";
/// How long a start or a standby's connection is watched closely. Probes find what takes longer.
const EXPECTATION: Duration = Duration::from_secs(5);
const FIRST_NUDGE: Duration = Duration::from_millis(20);

impl Server {
    pub async fn watch_exits(self: Arc<Self>) {
        let mut events = self.guard.events();
        while !matches!(events.recv().await, Err(RecvError::Closed)) {
            self.changed.notify_one();
        }
    }

    pub async fn watch_postmaster(self: Arc<Self>) {
        loop {
            let (run, context) = self.next_check().await;
            let Some(address) = run.address.get() else { continue };
            let check = async {
                knock(address)
                    .await
                    .err()
                    .map(|cause| format!("the postmaster takes no connection: {cause}"))
            };
            let hung = "the postmaster does not answer new connections";
            self.check(&run, check, (context.ttl() / 2, hung), |state| {
                &mut state.postmaster_trouble
            })
            .await;
        }
    }

    pub async fn watch_disk(self: Arc<Self>) {
        loop {
            let (run, context) = self.next_check().await;
            let patience = context.ttl();
            let check = async {
                blocking(move || try_disks(&context))
                    .await
                    .err()
                    .map(|error| format!("the disk takes no writes: {error}"))
            };
            self.check(&run, check, (patience, "the disk does not finish a write"), |state| {
                &mut state.disk_trouble
            })
            .await;
        }
    }

    async fn next_check(&self) -> (Arc<Run>, Arc<Context>) {
        loop {
            sleep((self.context().ttl() / 4).min(Duration::from_millis(2500))).await;
            // An action's own server is nobody else's concern, and its files must hold still.
            if let Some(run) = self.known_run().filter(|_| self.memory().pinned.is_none()) {
                return (run, self.context());
            }
        }
    }

    /// Notes a check's outcome, and that it hangs for as long as it does.
    async fn check(
        &self,
        run: &Run,
        check: impl Future<Output = Option<String>>,
        (patience, hung): (Duration, &str),
        trouble: fn(&mut State) -> &mut Option<String>,
    ) {
        let note = |cause: Option<String>| {
            if std::mem::replace(trouble(&mut run.state()), cause.clone()) != cause {
                self.changed.notify_one();
            }
        };
        let mut check = pin!(check);
        if let Ok(outcome) = timeout(patience, &mut check).await {
            return note(outcome);
        }
        note(Some(hung.into()));
        note(check.await);
    }

    /// Looks closely while a server is expected to open, to stream, or to be streamed from.
    pub async fn watch_replication(self: Arc<Self>) {
        let mut last = None;
        self.expecting.notified().await;
        loop {
            tokio::select! {
                () = self.expecting.notified() => {}
                () = self.await_streaming(&mut last) => self.expecting.notified().await,
            }
        }
    }

    async fn await_streaming(&self, last: &mut Option<(u32, bool, bool, Vec<String>)>) {
        let (pace, mut nudge_at) = (Pace::new(), FIRST_NUDGE);
        while let Some(run) = self.known_run().filter(|_| pace.elapsed() < EXPECTATION) {
            if let Ok(look) = self.look(&run, Line::Actions).await {
                let now = Some((
                    run.process.pid(),
                    look.is_streaming(),
                    look.sealed,
                    streaming_from_here(&look),
                ));
                if std::mem::replace(last, now.clone()) != now {
                    self.changed.notify_one();
                }
                if self.is_settled(&run, &look) {
                    return;
                }
                // The upstream or its slot was not ready. This cuts short the wait for the next try.
                let idle = look.standby().filter(|standby| standby.receiver().is_none());
                if let Some(startup) =
                    idle.and_then(|standby| standby.startup()).filter(|_| pace.elapsed() > nudge_at)
                {
                    run.signal_child(startup.pid, rustix::process::Signal::HUP);
                    nudge_at = pace.elapsed() * 3 / 2;
                }
            }
            sleep((pace.elapsed() / 8).max(Duration::from_millis(5))).await;
        }
    }

    fn is_settled(&self, run: &Run, look: &Look) -> bool {
        let Some(standby) = look.standby() else {
            let streaming = streaming_from_here(look);
            return self.peers().iter().all(|(name, member)| {
                let is_direct = !member.tags.nostream && member.tags.replicatefrom.is_none();
                !is_direct || streaming.contains(&application_name(name))
            });
        };
        match run.state().plan.as_ref().map(|plan| &plan.role) {
            Some(Role::Following(_)) => standby.is_streaming(),
            Some(Role::Detached) => look.sealed,
            _ => true,
        }
    }
}

fn streaming_from_here(look: &Look) -> Vec<String> {
    let senders = look.seen.senders.iter();
    let streaming = senders
        .filter(|sender| sender.state.as_deref() == Some("streaming") && sender.flushed.is_some());
    streaming.map(|sender| sender.application_name.clone()).collect()
}

/// Writes a page to the data's disk, and to the log's if that is another.
fn try_disks(context: &Context) -> Result<()> {
    let mut tried = None;
    for dir in [context.settings.data_dir.clone(), context.wal().0] {
        let device = fs::metadata(&dir).at(&dir)?.dev();
        if tried.replace(device) != Some(device) {
            let path = dir.join(SCRATCH);
            let mut file = context.settings.owner.create(&path)?;
            let written = file.write_all(&[1; 8192]).and_then(|()| file.sync_data());
            written.and(fs::remove_file(&path)).at(&path)?;
        }
    }
    Ok(())
}
