//! Filling the data directory from another member.

use ha_engine::{Condition, Report, Source};

use super::address::Address;
use super::context::Context;
use super::data_dir::{Contents, STANDBY_SIGNAL, Work};
use super::error::{Error, Result};
use super::files::{self, blocking};
use super::pace::Pace;
use super::program::kill_writers;
use super::server::Server;
use super::settings::Script;

impl Server {
    pub async fn copy(&self, source: &Source, discard: bool) -> Result<()> {
        let context = self.context();
        let address = Address::from_url(&source.conn_url)?;
        // The leader's agent has answered, but its server may refuse this member all the same.
        if discard {
            log_in_to_replicate(&context, &address).await.map_err(|cause| {
                Error::Refused(format!(
                    "the data is kept until {} lets this member replicate: {cause}",
                    source.name
                ))
            })?;
        }
        let _pin = self.pin(Report::new(Condition::Empty));
        self.lock_data_dir().await?;
        self.stop_unfinished().await?;
        let mut outcome = Err(Error::Refused("postgresql.create_replica_methods is empty".into()));
        for (name, script) in &context.options.methods {
            if let Err(error) = &outcome
                && context.options.methods.first().is_some_and(|(first, _)| first != name)
            {
                tracing::warn!("trying {name} next: {error}");
            }
            if script.is_none() && name != "basebackup" {
                outcome = Err(Error::Refused(format!("postgresql.{name}.command is required")));
                continue;
            }
            if script.as_ref().is_some_and(|script| script.keep_data) {
                let data = context.data();
                blocking(move || data.begin(Work::Filling)).await?;
            } else {
                self.make_room(discard).await?;
            }
            outcome = self.copy_by(&context, name, script.as_ref(), &address).await;
            if outcome.is_ok() {
                break;
            }
        }
        outcome
    }

    async fn copy_by(
        &self,
        context: &Context,
        name: &str,
        script: Option<&Script>,
        source: &Address,
    ) -> Result<()> {
        let settings = &context.settings;
        let conninfo = source.conninfo_to_copy(&settings.replication, &[]);
        let program = match script {
            Some(script) if script.no_params => context.script(name, &script.command),
            Some(script) => context.script(name, &script.command).args(&script.flags).args([
                format!("--scope={}", settings.scope),
                "--role=replica".into(),
                format!("--datadir={}", settings.data_dir.display()),
                format!("--connstring={conninfo}"),
            ]),
            None => context
                .tool("pg_basebackup")
                .data_dir(&settings.data_dir)
                .args([
                    "--wal-method=stream",
                    "--checkpoint=fast",
                    "--no-password",
                    "--progress",
                    "--no-manifest",
                ])
                .arg(format!("--dbname={conninfo}"))
                .args(&context.options.basebackup)
                .untranslated()
                .logged(),
        };
        program.writing_to(&settings.data_dir).password_of(&settings.replication).run().await?;
        let (data, owner) = (context.data(), settings.owner);
        blocking(move || {
            if !data.has_control_file()? {
                return Err(Error::Refused(format!(
                    "the method left no data in {}",
                    data.path.display()
                )));
            }
            // A snapshot's pid file is that of its source.
            files::remove(&data.path.join("postmaster.pid"))?;
            owner.write_durably(&data.path.join(STANDBY_SIGNAL), b"")
        })
        .await?;
        self.finish_filling().await
    }

    /// Ends what an earlier agent left at work on unfinished data, and refuses any other server.
    pub async fn stop_unfinished(&self) -> Result<()> {
        let (data, dir) = (self.context().data(), self.context().settings.data_dir.clone());
        if blocking(move || data.unfinished()).await?.is_some() {
            if self.guard.status().service.is_some_and(|service| !service.adopted) {
                self.halt().await?;
            }
            let (pace, kill) = (Pace::new(), move || kill_writers(&dir));
            while blocking(kill.clone()).await {
                pace.pause_within(self.context().ttl(), "an earlier agent's programs to end")
                    .await?;
            }
        }
        self.finish_shutdown().await
    }

    /// Leaves the data directory empty and marked as unfinished. What was in it is deleted only if it
    /// is known to be worthless or `discard` says so, and is otherwise moved aside.
    pub async fn make_room(&self, discard: bool) -> Result<()> {
        let context = self.context();
        let data = context.data();
        let is_unused = self.stopped_report().await.is_ok_and(|report| report.unused);
        let is_own = self.memory().owns_leftovers;
        blocking(move || {
            let may_delete = match data.contents()? {
                Contents::Nothing => return data.remove_stamp().and(data.begin(Work::Filling)),
                Contents::Foreign => return Err(Error::NotPostgres(data.path)),
                Contents::Postgres => is_unused,
                // Someone may have restored a backup here since the marker was left.
                Contents::Unfinished(Work::Filling) => is_own || !data.has_control_file()?,
                Contents::Unfinished(Work::Rewinding) => context.options.remove_on_rewind_failure,
            };
            if discard || may_delete {
                data.wipe()
            } else {
                data.move_aside().and_then(|()| data.begin(Work::Filling))
            }
        })
        .await?;
        self.memory().owns_leftovers = true;
        self.lock_data_dir().await
    }

    pub async fn finish_filling(&self) -> Result<()> {
        let data = self.context().data();
        self.memory().owns_leftovers = false;
        blocking(move || data.remove_stamp().and_then(|()| data.finish())).await
    }
}

/// The driver has no replication connections, and `pg_hba.conf` treats those apart from others.
async fn log_in_to_replicate(context: &Context, source: &Address) -> Result<()> {
    let login = &context.settings.replication;
    let conninfo = source.conninfo_to_copy(login, &[("replication", "true")]);
    let psql = context.tool("psql").args(["--no-psqlrc", "--no-password"]);
    let psql = psql.args(["--command=IDENTIFY_SYSTEM".into(), format!("--dbname={conninfo}")]);
    psql.password_of(login).run().await.map(drop)
}
