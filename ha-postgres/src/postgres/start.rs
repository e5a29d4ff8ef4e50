//! Starting the postmaster.

use std::sync::Arc;
use std::time::Duration;

use ha_engine::records::MemberState;
use ha_engine::{Condition, Source, SyncRule, Timeline};
use ha_runtime::guard::ServiceCommand;

use super::conf::{self, Plan, Role};
use super::context::Context;
use super::data_dir::{Label, RECOVERY_SIGNAL, STANDBY_SIGNAL};
use super::error::{Error, Result};
use super::files::{self, Owner, blocking};
use super::pace::Pace;
use super::postmaster::{self, Phase};
use super::program::private_variables;
use super::run::{Enforcement, Line, Run, State};
use super::server::Server;
use super::settings::parameters::{self, Parameters};

const OLDEST_RELEASE: u32 = 14;
/// A standby that is still there after this has got past its settings and into recovery.
const RECOVERY_BEGUN: Duration = Duration::from_secs(2);

impl Server {
    pub async fn start_standby(&self, upstream: Option<&Source>) -> Result<()> {
        self.finish_shutdown().await?;
        let was_primary = self.was_primary().await?;
        let context = self.context();
        let data = context.data();
        let label = blocking(move || data.backup_label()).await?;
        let needs_archive = self.lives_on_archive() || label.is_some();
        let role = match upstream {
            Some(upstream) => Role::Following(upstream.clone()),
            None if needs_archive && context.options.restore_command().is_some() => Role::Restoring,
            None => Role::Detached,
        };
        let plan = Plan::standby(role, context.mode());
        // A copy may be old, and have most of its log in the archive.
        let hurries = upstream.is_some() && label != Some(Label::Copy);
        let run = self.launch_standby(if hurries { plan.hurried() } else { plan }, None).await?;
        match self.await_ready(&run, RECOVERY_BEGUN).await {
            // It may need the archive to open.
            Err(Error::TimedOut(_)) if hurries => {
                self.reconfigure(&run, |plan| plan.hurry_until = None).await?;
            }
            Ok(()) | Err(Error::TimedOut(_)) => {}
            Err(error) => return Err(error),
        }
        self.expecting.notify_one();
        let was_demoted = was_primary
            && self.status().is_none_or(|status| status.member.state != MemberState::Restarting);
        self.call_back(if was_demoted { "on_role_change" } else { "on_start" }, false).await;
        Ok(())
    }

    pub async fn start_primary(&self, sync: &SyncRule) -> Result<()> {
        self.finish_shutdown().await?;
        if !self.was_primary().await? {
            return Err(Error::Refused(
                "the data is a standby's: it must be promoted, not started as a primary".into(),
            ));
        }
        let data = self.context().data();
        blocking(move || data.remove_signals()).await?;
        let run = self.launch(Plan { sync: self.spell(sync), ..Plan::default() }, false).await?;
        self.await_ready(&run, Duration::MAX).await?;
        if let Err(error) = self.create_slots(&run, sync).await {
            tracing::warn!("cannot create the members' slots yet: {error}");
        }
        self.expecting.notify_one();
        self.call_back("on_start", true).await;
        Ok(())
    }

    async fn was_primary(&self) -> Result<bool> {
        match self.stopped_report().await?.condition {
            Condition::Stopped { was_primary } => Ok(was_primary),
            _ => Err(Error::Refused("there is no usable data to start PostgreSQL on".into())),
        }
    }

    pub fn lives_on_archive(&self) -> bool {
        self.status().is_some_and(|status| status.member.tags.nostream)
    }

    /// `own` is the timeline on which the log ends, if that is known better than its files tell.
    pub async fn launch_standby(&self, plan: Plan, own: Option<Timeline>) -> Result<Arc<Run>> {
        let (context, recovered) = (self.context(), self.control().await?.timeline);
        blocking(move || {
            let (data_dir, wal) = (&context.settings.data_dir, context.wal());
            context.settings.owner.write_durably(&data_dir.join(STANDBY_SIGNAL), b"")?;
            files::remove(&data_dir.join(RECOVERY_SIGNAL))?;
            // A rewound server needs its source's history for log that it has yet to fetch.
            let own = own.map_or_else(|| wal.latest().map(|latest| latest.timeline), Ok)?;
            wal.forget_timelines_after(own.max(recovered))
        })
        .await?;
        self.launch(plan, true).await
    }

    pub async fn launch(&self, plan: Plan, in_recovery: bool) -> Result<Arc<Run>> {
        let context = self.context();
        let data = context.data();
        let major =
            blocking(move || data.make_private().and(data.mark_used()).and(data.major_version()))
                .await?;
        if major < OLDEST_RELEASE {
            return Err(Error::Refused(format!(
                "PostgreSQL {major} is not supported: the oldest is {OLDEST_RELEASE}"
            )));
        }
        let mut parameters = self.write_files(&plan).await?;
        if in_recovery {
            // Recovery stops at once if a limit is lower than it was on the primary.
            for (name, least) in self.control().await?.limits {
                let own = parameters.get(name).and_then(|value| value.parse().ok()).unwrap_or(0);
                parameters.insert(name.into(), least.max(own).to_string());
            }
        }
        let state = State {
            cut_off: plan.is_cut_off(),
            enforcement: if plan.sync.is_empty() {
                Enforcement::Unproven
            } else {
                Enforcement::Proven
            },
            plan: Some(plan),
            ..State::default()
        };
        let _launching = self.launching.lock().await;
        let mut command = command(&context, &parameters);
        let (data_dir, program) =
            (context.settings.data_dir.clone(), context.options.program("postgres"));
        // PostgreSQL takes any live process of its user with the old pid for a running server, and
        // in a restarted container that is often a thread of the agent. This excuses one pid.
        if let Some(pid) = blocking(move || postmaster::stale_pid(&data_dir, &program)).await? {
            command = command.env("PG_GRANDPARENT_PID", pid.to_string());
        }
        let service = self.guard.spawn(command).await?;
        Ok(self.memory().run.insert(Run::new(service.process, state)).clone())
    }

    /// Waits until the server takes connections, and opens the one that actions use.
    pub async fn await_ready(&self, run: &Run, limit: Duration) -> Result<()> {
        let pace = Pace::new();
        while self.check_alive(run).and(self.phase(run).await)? != Phase::Ready {
            pace.pause_within(limit, "PostgreSQL to start").await?;
        }
        // The probe reports a login that fails.
        let _ = tokio::join!(self.line(run, Line::Actions), self.line(run, Line::Probe));
        self.upkeep.notify_one();
        Ok(())
    }
}

pub fn config_file_flag(context: &Context) -> String {
    format!("--config-file={}", context.settings.config_dir.join(conf::MAIN).display())
}

/// As with Patroni, what must be the same on every member is on the command line, out of the reach
/// of `ALTER SYSTEM`.
fn command(context: &Context, parameters: &Parameters) -> ServiceCommand {
    let shared = parameters
        .iter()
        .filter(|(name, _)| parameters::is_cluster_wide(name) && *name != "wal_keep_size");
    let shared = shared.map(|(name, value)| (name.as_str(), value.clone()));
    let flags = conf::identifying(context)
        .into_iter()
        .chain(shared)
        .map(|(name, value)| format!("--{name}={value}"));
    let mut command = ServiceCommand::new(context.options.program("postgres"))
        .arg("-D")
        .arg(&context.settings.data_dir)
        .arg(config_file_flag(context))
        .args(flags)
        .current_dir("/")
        .env_remove("PGPASSWORD");
    for name in private_variables() {
        command = command.env_remove(name);
    }
    match context.settings.owner {
        Owner(Some((uid, gid))) => command.user(uid, gid),
        Owner(None) => command,
    }
}
