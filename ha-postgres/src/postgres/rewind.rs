//! Bringing a diverged server back to its leader's history.

use std::sync::Arc;

use ha_engine::{Condition, Fork, Source, Timeline};

use super::address::Address;
use super::bootstrap::single_user;
use super::conf::{Plan, Role};
use super::connection::Connection;
use super::context::Context;
use super::control::{Control, State};
use super::data_dir::{STANDBY_SIGNAL, Work};
use super::diverged::set_aside;
use super::error::{Error, Result};
use super::files::blocking;
use super::pace::Pace;
use super::server::Server;
use super::start::config_file_flag;
use super::wal::{Lineage, history_name};

/// The checkpoint that ends a recovery would otherwise remove log that `pg_rewind` has to read.
const KEEP_ALL_LOG: [(&str, &str); 1] = [("wal_keep_size", "2147483647")];
/// `pg_rewind --progress` says this before it changes anything.
const POINT_OF_NO_RETURN: &str = "need to copy";
const TIMELINES: &str = "SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint, \
    timeline_id::bigint FROM pg_control_checkpoint()";

impl Server {
    pub async fn rewind(&self, source: &Source) -> Result<()> {
        let context = self.context();
        let options = &context.options;
        self.finish_shutdown().await?;
        let before = self.stopped_report().await?;
        let Condition::Stopped { was_primary } = before.condition else {
            return Err(Error::Refused("there is no usable data to rewind".into()));
        };
        let mut pinned = before;
        (pinned.position, pinned.last_entry, pinned.sealed) = (None, None, false);
        let _pin = self.pin(pinned);
        if !options.use_pg_rewind {
            let off = "rewinding is off: set postgresql.use_pg_rewind, or reinitialize this member";
            return Err(Error::Refused(off.into()));
        }
        let address = Address::from_url(&source.conn_url)?;
        let (recovered, theirs) =
            tokio::join!(self.recover(&context, was_primary), lineage_of(&context, &address));
        self.memory().is_refused_by_source = theirs.is_err();
        self.undo(&context, &address, recovered?, theirs?).await
    }

    /// Replays all the log on the disk and stops cleanly, for `pg_rewind` to see where it ends.
    async fn recover(&self, context: &Arc<Context>, was_primary: bool) -> Result<Lineage> {
        if !was_primary {
            // A standby must not write a checkpoint of its own, as a single-user backend would.
            let mut plan = keeping_all_log(context);
            plan.overrides.insert("recovery_min_apply_delay".into(), "0".into());
            let run = self.launch_standby(plan, None).await?;
            let sealed = self.await_sealed(&run, context.options.pg_ctl_timeout).await;
            self.retire().await?;
            // One that never opens to readers has still recorded how far it came.
            if !matches!(sealed, Err(Error::TimedOut(_))) {
                return Ok(sealed?.lineage.clone());
            }
        } else if self.control().await?.state != State::ShutDown {
            self.recover_as_primary(context).await?;
        }
        let (timeline, wal) = (self.control().await?.timeline, context.wal());
        blocking(move || wal.lineage(timeline)).await
    }

    /// Ends the log with a checkpoint of this server's own.
    async fn recover_as_primary(&self, context: &Context) -> Result<()> {
        self.write_files(&keeping_all_log(context)).await?;
        let data = context.data();
        blocking(move || data.remove_signals()).await?;
        let keep = KEEP_ALL_LOG.map(|(name, value)| format!("--{name}={value}"));
        single_user(context, &keep.each_ref().map(String::as_str), "template1")
            .run()
            .await
            .map(drop)
    }

    async fn undo(
        &self,
        context: &Arc<Context>,
        source: &Address,
        own: Lineage,
        theirs: Lineage,
    ) -> Result<()> {
        let settings = &context.settings;
        let parting = own.parting(&theirs);
        if parting.is_some() && own.timeline == theirs.timeline {
            return Err(Error::Refused(format!(
                "this server and the leader are on two different timelines {}, which pg_rewind cannot \
                 tell apart: reinitialize this member",
                own.timeline
            )));
        }
        let Control { geometry, checkpoint_timeline, .. } = self.control().await?;
        let is_shared = |fork: &&Fork| parting.is_none_or(|parting| fork.ended < parting.ended);
        let forks: Vec<_> = own.forks.iter().filter(is_shared).copied().chain(parting).collect();
        if let Err(error) = self.archive_backlog(&forks, geometry, true).await {
            tracing::warn!("the archive may lack some of this server's log: {error}");
        }
        let shared = context.clone();
        let major = blocking(move || {
            let (data, wal) = (shared.data(), shared.wal());
            // Otherwise the server would go on reporting a timeline that it is not on.
            wal.forget_timelines_after(own.timeline)?;
            parting
                .map_or(Ok(()), |parting| set_aside(&shared, own.timeline, parting, geometry))?;
            data.major_version()
        })
        .await?;

        let (data, owner) = (context.data(), settings.owner);
        let marking = data.clone();
        let begin = move || marking.begin(Work::Rewinding);
        // Before 16, `pg_rewind` takes the last checkpoint's timeline for the log's, and a primary
        // can be lost before its first. With one added, the log is no longer a true copy of anyone's.
        let adds_checkpoint = major < 16 && checkpoint_timeline < own.timeline;
        if adds_checkpoint {
            blocking(begin.clone()).await?;
            self.recover_as_primary(context).await?;
        }

        // Compiling the query that lists the source's files takes 40 times as long as running it.
        let conninfo = source.conninfo_to_copy(&settings.rewind, &[("options", "-c jit=off")]);
        let mut program =
            context.tool("pg_rewind").data_dir(&settings.data_dir).untranslated().logged();
        program = program
            .args(["--progress", "--no-ensure-shutdown"])
            .arg(format!("--source-server={conninfo}"));
        if context.options.restore_command().is_some()
            && (major >= 15 || settings.config_dir == settings.data_dir)
        {
            self.write_files(&Plan::standby(Role::Restoring, context.mode())).await?;
            program = program
                .arg("--restore-target-wal")
                .args((major >= 15).then(|| config_file_flag(context)));
        }
        blocking(begin).await?;
        let mut has_begun = false;
        let outcome = program
            .writing_to(&settings.data_dir)
            .password_of(&settings.rewind)
            .run_with(|line| has_begun |= line.contains(POINT_OF_NO_RETURN))
            .await;
        let is_intact = match &outcome {
            Ok(_) => true,
            Err(_) if adds_checkpoint => false,
            Err(Error::Launch { .. }) => true,
            Err(Error::Program { status, .. }) => !has_begun && status.code().is_some(),
            Err(_) => false,
        };
        if is_intact {
            blocking(move || {
                owner
                    .write_durably(&data.path.join(STANDBY_SIGNAL), b"")
                    .and_then(|_| data.finish())
            })
            .await?;
        }
        outcome.map(drop)
    }
}

fn keeping_all_log(context: &Context) -> Plan {
    let overrides = KEEP_ALL_LOG.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
    Plan { overrides, ..Plan::standby(Role::Detached, context.mode()) }
}

/// The source's history, once it has a checkpoint on its timeline. Before that `pg_rewind` would
/// find that no rewind is required.
async fn lineage_of(context: &Context, source: &Address) -> Result<Lineage> {
    let connection = Connection::to_peer(source, &context.settings.rewind).await?;
    let (pace, mut has_asked) = (Pace::new(), false);
    let timeline = loop {
        let row = connection.query_one(TIMELINES, &[]).await?;
        let (timeline, checkpointed): (i64, i64) = (row.try_get(0)?, row.try_get(1)?);
        if timeline == checkpointed {
            break Timeline(
                timeline.try_into().map_err(|_| Error::Malformed("the source's timeline"))?,
            );
        }
        // The leader's agent makes one too, so it does not matter if this is not allowed.
        if !std::mem::replace(&mut has_asked, true)
            && let Ok(superuser) = Connection::to_peer(source, &context.settings.superuser).await
        {
            let _ = superuser.batch_execute("CHECKPOINT").await;
        }
        pace.pause_within(context.options.pg_ctl_timeout, "the leader's checkpoint").await?;
    };
    if timeline == Lineage::FIRST.timeline {
        return Ok(Lineage::FIRST);
    }
    let file = format!("pg_wal/{}", history_name(timeline));
    let row = connection.query_one("SELECT pg_read_binary_file($1)", &[&file]).await?;
    Lineage::parse(timeline, row.try_get(0)?)
}
