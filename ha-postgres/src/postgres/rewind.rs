//! Bringing a diverged server back to its leader's history.

use std::fs::File;
use std::sync::Arc;

use ha_engine::{Condition, Fork, Report, Source, Timeline};

use super::address::Address;
use super::bootstrap::single_user;
use super::conf::{Plan, Role};
use super::connection::Connection;
use super::control::State;
use super::data_dir::Work;
use super::error::{At, Error, Result};
use super::files::{self, blocking};
use super::server::{Context, Pace, Server};
use super::start::{RECOVERY_SIGNAL, STANDBY_SIGNAL, config_file_flag};
use super::wal::{Geometry, Lineage, history_name};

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
        let _pin = self.pin(Report { position: None, sealed: false, ..before });
        if !options.use_pg_rewind {
            let off = "rewinding is off: set postgresql.use_pg_rewind, or reinitialize this member";
            options.remove_on_divergence.then_some(()).ok_or_else(|| Error::Refused(off.into()))?;
            tracing::warn!(
                "deleting the data, as remove_data_directory_on_diverged_timelines asks"
            );
            return self.copy(source, true).await;
        }
        let address = Address::from_url(&source.conn_url)?;
        let (recovered, theirs) =
            tokio::join!(self.recover(&context, was_primary), lineage_of(&context, &address));
        // A source that cannot be reached is no reason to give up the data.
        let theirs = theirs?;
        let outcome = match recovered {
            Ok(own) => self.undo(&context, &address, own, theirs).await,
            Err(error) => Err(error),
        };
        match outcome {
            Err(error) if options.remove_on_rewind_failure || options.remove_on_divergence => {
                lineage_of(&context, &address).await?;
                tracing::warn!(
                    "deleting the data, as a remove_data_directory setting asks: {error}"
                );
                self.copy(source, true).await
            }
            outcome => outcome,
        }
    }

    /// Replays all the log on the disk and stops cleanly, for `pg_rewind` to see where it ends.
    async fn recover(&self, context: &Arc<Context>, was_primary: bool) -> Result<Lineage> {
        let overrides =
            KEEP_ALL_LOG.map(|(name, value)| (name.to_owned(), value.to_owned())).into();
        let mut plan = Plan { overrides, ..Plan::standby(Role::Detached, context.mode()) };
        if !was_primary {
            // A standby must not write a checkpoint of its own, as a single-user backend would.
            plan.overrides.insert("recovery_min_apply_delay".into(), "0".into());
            let run = self.launch_standby(plan, None).await?;
            let sealed = self.await_sealed(&run, context.options.pg_ctl_timeout).await;
            self.retire().await?;
            return Ok(sealed?.lineage.clone());
        }
        if self.control().await?.state != State::ShutDown {
            self.write_files(&plan).await?;
            let data = context.data();
            blocking(move || {
                [STANDBY_SIGNAL, RECOVERY_SIGNAL]
                    .iter()
                    .try_for_each(|name| files::remove(&data.path.join(name)))
            })
            .await?;
            let keep = KEEP_ALL_LOG.map(|(name, value)| format!("--{name}={value}"));
            single_user(context, &keep.each_ref().map(String::as_str), "template1").run().await?;
        }
        let (timeline, wal) = (self.control().await?.timeline, context.wal());
        blocking(move || wal.lineage(timeline)).await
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
        let geometry = self.control().await?.geometry;
        let shared = context.clone();
        let major = blocking(move || {
            let (data, wal) = (shared.data(), shared.wal());
            // Left to itself, a server with these would go on reporting a timeline that it is not on.
            wal.heard_of(own.timeline)?
                .iter()
                .rev()
                .try_for_each(|&timeline| files::remove(&wal.history_file(timeline)))?;
            parting
                .map_or(Ok(()), |parting| set_aside(&shared, own.timeline, parting, geometry))?;
            data.major_version()
        })
        .await?;

        let conninfo = source.conninfo(&settings.rewind, &[("connect_timeout", "10".into())]);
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
        let (data, owner) = (context.data(), settings.owner);
        let marking = data.clone();
        blocking(move || marking.begin(Work::Rewinding)).await?;
        let mut has_begun = false;
        let outcome = program
            .password_of(&settings.rewind)
            .run_with(|line| has_begun |= line.contains(POINT_OF_NO_RETURN))
            .await;
        let is_intact = match &outcome {
            Ok(_) | Err(Error::Launch { .. }) => true,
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

/// Copies the log that the rewind will destroy, with the commits that only this server has.
fn set_aside(context: &Context, own: Timeline, parting: Fork, geometry: Geometry) -> Result<()> {
    let (wal, owner) = (context.wal(), context.settings.owner);
    let (mut segments, _) = wal.list()?;
    segments.retain(|segment| {
        segment.timeline >= parting.ended && segment.reaches(parting.at, geometry)
    });
    if segments.is_empty() {
        return Ok(());
    }
    let all = context.data().make_beside(".diverged", |dir| owner.create_dir(dir))?;
    let dir = all.join(format!("timeline-{own}-from-{:016X}", parting.at.0));
    owner.create_dir(&dir)?;
    for segment in segments {
        let path = dir.join(segment.path.file_name().unwrap_or_default());
        let (mut from, mut to) =
            (File::open(&segment.path).at(&segment.path)?, owner.create(&path)?);
        std::io::copy(&mut from, &mut to).and_then(|_| to.sync_all()).at(&path)?;
    }
    [&dir, &all].into_iter().try_for_each(|dir| files::sync(dir))?;
    tracing::warn!("the log that the leader lacks is kept in {}", dir.display());
    Ok(())
}
