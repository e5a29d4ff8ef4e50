//! One member: the engine, and everything that carries out its effects.

mod driver;
mod fence;
mod handle;
mod journal;
mod pulse;
mod service;
mod snapshot;
mod stamp_file;
mod store;
mod tasks;

use std::fmt;
use std::sync::Arc;

use dcs_core::{ClusterStore, Holder, LeaderLock, Nonce, StoreError, clock};
use ha_engine::{Config, Engine, Name, Settings, Setup, Tags};
use tokio::sync::{mpsc, watch};
use tracing::Instrument;

use crate::Resource;
use crate::api::{self, ApiConfig, ApiError};
use crate::guard::Guard;
use crate::watchdog::{Systemd, Watchdog, WatchdogConfig};
use driver::Driver;
pub use handle::Handle;
pub(crate) use handle::Shared;
pub(crate) use service::check_config;
pub(crate) use snapshot::Snapshot;
pub use stamp_file::STAMP_FILE;

/// The field in which a member states this crate's version. Patroni's members have none.
pub(crate) const VERSION_FIELD: &str = "ha_version";
pub(crate) const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Who a member is.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct AgentConfig {
    /// The cluster's name. Members of different scopes disregard each other.
    pub scope: String,
    /// The member's name, unique in the cluster.
    pub name: String,
    /// Where other members reach its service, without credentials.
    pub conn_url: String,
    /// Its HTTP API, which is also how members talk to each other.
    pub api: ApiConfig,
    /// Its tags.
    pub tags: Tags,
    /// The settings until the store's have been read, and those to store if it has none.
    pub config: Config,
    /// Whether this member may create the cluster.
    pub may_bootstrap: bool,
    /// The version to announce for Patroni's sake, whose members act on it.
    pub patroni_version: Option<String>,
}

impl AgentConfig {
    /// A member with no tags, which may create a cluster with the default [`Settings`].
    pub fn new(
        scope: impl Into<String>,
        name: impl Into<String>,
        conn_url: impl Into<String>,
        api: ApiConfig,
    ) -> Self {
        Self {
            scope: scope.into(),
            name: name.into(),
            conn_url: conn_url.into(),
            api,
            tags: Tags::default(),
            config: Settings::default().into(),
            may_bootstrap: true,
            patroni_version: None,
        }
    }
}

/// What stops the service when the agent cannot.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Fencing {
    /// The guard, which must be the one that the [`Resource`] starts its service through.
    Guard(Guard),
    /// Nothing. If the agent freezes or dies while its service runs, there can be two writers.
    AgentOnly,
}

/// Why an agent did not start, or did not end in order.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum AgentError {
    /// The member's name cannot be stored.
    #[error(transparent)]
    Name(StoreError),
    /// The initial settings cannot be used.
    #[error("the initial settings are unusable: {0}")]
    Config(String),
    /// The [`Resource`] is durable, and names no directory for its data's stamp.
    #[error("a durable service must name its data directory: implement Resource::data_dir")]
    NoDataDir,
    /// The HTTP API cannot be served.
    #[error(transparent)]
    Api(#[from] ApiError),
    /// The agent's loop panicked, or its runtime was shut down.
    #[error("the agent's loop ended unexpectedly")]
    Crashed,
}

/// A member that is ready to be started.
pub struct Agent {
    config: AgentConfig,
    lock: Arc<dyn LeaderLock>,
    cluster: Arc<dyn ClusterStore>,
    resource: Arc<dyn Resource>,
    fencing: Fencing,
    watchdog: Watchdog,
    systemd: Systemd,
}

impl Agent {
    /// A member of the cluster whose lock and records are `lock` and `cluster`.
    pub fn new(
        config: AgentConfig,
        lock: impl LeaderLock + 'static,
        cluster: impl ClusterStore + 'static,
        resource: Arc<dyn Resource>,
        fencing: Fencing,
    ) -> Self {
        Self {
            config,
            lock: Arc::new(lock),
            cluster: Arc::new(cluster),
            resource,
            fencing,
            watchdog: Watchdog::new(WatchdogConfig::off()),
            systemd: Systemd::default(),
        }
    }

    /// Runs the host's watchdog device for as long as the guard is armed.
    pub fn watchdog(self, watchdog: Watchdog) -> Self {
        Self { watchdog, ..self }
    }

    /// Tells systemd of the start, the loop's progress and the stop.
    pub fn systemd(self, systemd: Systemd) -> Self {
        Self { systemd, ..self }
    }

    /// Opens the API on a thread of its own, and starts the loop as a task of this runtime.
    ///
    /// It does not wait for the store. The agent runs until [`Handle::shutdown`] or
    /// [`Handle::leave`], whether or not a handle is kept.
    pub async fn start(self) -> Result<Handle, AgentError> {
        let Self { config, lock, cluster, resource, fencing, watchdog, systemd } = self;
        ha_engine::records::check_name(&config.name).map_err(AgentError::Name)?;
        check_config(&*resource, &config.config).map_err(AgentError::Config)?;
        if resource.abilities().durable && resource.data_dir().is_none() {
            return Err(AgentError::NoDataDir);
        }
        let policy = api::Policy::new(&config.api)?;
        let (listener, api_url) = config.api.bind().await?;

        let name = Name::from(config.name);
        let guard = match fencing {
            Fencing::Guard(guard) => Some(guard),
            Fencing::AgentOnly => None,
        };
        let nonce = guard.as_ref().map_or_else(Nonce::random, Guard::nonce);
        let (holder, seed) = (Holder::new(name.clone(), nonce), Nonce::random().0);
        let mut setup =
            Setup::new(holder, api_url.as_str(), config.conn_url, resource.abilities(), seed);
        (setup.tags, setup.config, setup.may_bootstrap) =
            (config.tags, config.config, config.may_bootstrap);
        setup.inherited_lease = guard.as_ref().and_then(|guard| guard.status().lease);
        let engine = Engine::new(clock::now(), setup);
        let shared = Arc::new(Shared {
            scope: config.scope,
            name,
            api_url,
            patroni_version: config.patroni_version,
            cluster,
            resource,
            runtime: tokio::runtime::Handle::current(),
            policy: watch::Sender::new(Arc::new(policy)),
            scheduled_restart: watch::Sender::new(None),
            reload: Default::default(),
            pulse: Default::default(),
        });

        let (snapshots, seen) = watch::channel(Arc::new(Snapshot::first(engine.status())));
        let (requests, inbox) = mpsc::channel(64);
        let (end, ended) = watch::channel(false);
        let handle = Handle { shared: shared.clone(), requests, snapshots: seen, ended };
        let server = api::Server::start(listener, handle.clone())?;
        let fence = fence::Fence::new(guard, watchdog);
        let driver = Driver::new(engine, shared, lock, fence, systemd, snapshots, inbox);
        let run = async move {
            driver.run().await;
            server.close().await;
            end.send_replace(true);
        };
        tokio::spawn(run.in_current_span());
        Ok(handle)
    }
}

impl fmt::Debug for Agent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Agent").field("config", &self.config).finish_non_exhaustive()
    }
}
