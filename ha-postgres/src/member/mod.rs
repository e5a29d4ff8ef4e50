//! A running member: its start, its signals and its end.

mod init;
mod reload;
mod run_dir;
mod signals;
mod upgrade;

use std::process::ExitCode;
use std::sync::Arc;

use anyhow::{Context, anyhow, bail};
use futures_util::FutureExt;
use futures_util::future::{Fuse, FusedFuture};
use ha_engine::{Activity, Obstacle, Status};
use ha_postgres::postgres::Postgres;
use ha_runtime::guard::{self, Guard, GuardConfig};
use ha_runtime::watchdog::{Systemd, Watchdog};
use ha_runtime::{Agent, AgentConfig, Fencing, Handle, PendingStore};

use crate::config::{Document, MemberConfig, Source};
use crate::logging::Log;
use reload::Reloader;
use run_dir::RunDir;
use signals::Signals;

/// Patroni's members decide by this which features the cluster may use.
const PATRONI_VERSION: &str = "4.1.6";

enum End {
    Stopped,
    /// The service and the term are left for the new program.
    Upgrade,
}

pub fn run(source: Source) -> anyhow::Result<ExitCode> {
    if rustix::process::getpid().is_init() {
        return crate::block_on(init::supervise());
    }
    let mut document = Document::load(&source)?;
    let mut config = document.member()?;
    config.recall_settings(&mut document.warnings)?;
    if rustix::process::geteuid().is_root() {
        bail!("PostgreSQL cannot run as root; start ha-postgres as the user that owns its data");
    }
    let log = Log::start(config.log.clone())?;
    let to_files = !document.value("log")["dir"].is_null();
    let end = crate::block_on(serve(source, document, config, &log));
    let failure = match end {
        Ok(End::Stopped) => None,
        Ok(End::Upgrade) => {
            log.flush();
            Some(upgrade::replace_process())
        }
        Err(error) => Some(error),
    };
    failure.iter().for_each(|error| tracing::error!("{error:#}"));
    log.flush();
    match failure {
        None => Ok(ExitCode::SUCCESS),
        Some(error) if to_files => Err(error),
        Some(_) => Ok(ExitCode::FAILURE),
    }
}

async fn serve(
    source: Source,
    document: Document,
    config: MemberConfig,
    log: &Log,
) -> anyhow::Result<End> {
    let mut signals = Signals::new()?;
    let MemberConfig { scope, name, .. } = &config;
    tracing::info!("ha-postgres {} is {name} of the cluster {scope}", env!("CARGO_PKG_VERSION"));
    document.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));

    let run_dir = RunDir::of(config.postgres.data_dir())?;
    let guard = Guard::attach(GuardConfig::new(run_dir.path(), guard::Signal::Quit)).await;
    let guard = guard.with_context(|| {
        format!("cannot take charge of {}", config.postgres.data_dir().display())
    })?;
    let postgres = Postgres::new(config.postgres.clone(), guard.clone());
    postgres.check_sole_agent().await.map_err(|error| anyhow!(error))?;
    let store = config.store.clone().pending();
    let agent = start(&config, store.clone(), &postgres, &guard).await?;
    let reloader = Reloader::new(source, document, agent.clone(), postgres, log.clone());

    let refused = async {
        let name_taken =
            |status: &Status| matches!(status.activity, Activity::Blocked(Obstacle::NameTaken(_)));
        tokio::select! {
            error = store.refused() => anyhow!(error).context(format!("cannot use {}", config.store.describe())),
            Some(status) = agent.wait_for(name_taken) => anyhow!("{name} is {}", status.activity),
        }
    };
    let end = attend(&agent, &mut signals, reloader, refused).await;
    if !matches!(end, Ok(End::Upgrade)) && guard.status().service.is_none() {
        run_dir.remove();
    }
    end
}

async fn start(
    config: &MemberConfig,
    store: PendingStore,
    postgres: &Postgres,
    guard: &Guard,
) -> anyhow::Result<Handle> {
    let (url, api) = (config.postgres.conn_url(), config.api.clone());
    let mut identity = AgentConfig::new(&config.scope, &config.name, url, api);
    identity.tags = config.tags.clone();
    identity.config = config.first_settings.clone();
    identity.may_bootstrap = config.postgres.can_bootstrap();
    identity.patroni_version = Some(PATRONI_VERSION.into());
    let (resource, fencing) = (Arc::new(postgres.clone()), Fencing::Guard(guard.clone()));
    let agent = Agent::new(identity, store.clone(), store, resource, fencing)
        .watchdog(Watchdog::new(config.watchdog.clone()))
        .systemd(Systemd::from_env());
    Ok(agent.start().await?)
}

/// Runs until the member is to end. Nothing in here may keep a signal to stop waiting.
async fn attend(
    agent: &Handle,
    signals: &mut Signals,
    reloader: Reloader,
    refused: impl Future<Output = anyhow::Error>,
) -> anyhow::Result<End> {
    let mut refused = std::pin::pin!(refused);
    let mut reloading = std::pin::pin!(reloader.serve(&mut signals.reload));
    let mut vetting = std::pin::pin!(Fuse::terminated());
    let failure = loop {
        tokio::select! {
            _ = signals.terminate.recv() => break None,
            _ = signals.interrupt.recv() => break None,
            // To exit at once could leave a primary that nothing has armed a guard for.
            error = &mut refused => break Some(error),
            ended = agent.finished() => return Ok(ended.map(|()| End::Stopped)?),
            never = &mut reloading => match never {},
            _ = signals.upgrade.recv(), if vetting.is_terminated() => {
                vetting.set(upgrade::vet().fuse());
            }
            vetted = &mut vetting => match vetted {
                Ok(()) => {
                    tracing::info!("handing over to the program that is now installed");
                    agent.leave().await;
                    return Ok(End::Upgrade);
                }
                Err(error) => tracing::error!("the upgrade is refused: {error:#}"),
            },
        }
    };
    tracing::info!("shutting down");
    let stopped = agent.shutdown().await.context("the shutdown failed");
    failure.map_or(stopped.map(|()| End::Stopped), Err)
}
