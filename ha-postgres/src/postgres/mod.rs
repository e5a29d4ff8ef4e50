//! PostgreSQL 14 to 18 as a [`Resource`], in the file layout that Patroni uses.

mod address;
mod archive;
mod bootstrap;
mod clone;
mod conf;
mod connection;
mod context;
mod control;
mod data_dir;
mod details;
mod diverged;
mod error;
mod files;
mod health;
mod hooks;
mod log_end;
mod look;
mod names;
mod observation;
mod pace;
#[cfg(test)]
mod parser_tests;
mod postmaster;
mod probe;
mod program;
mod promote;
mod records;
mod rewind;
mod run;
mod server;
mod settings;
mod slots;
mod standby;
mod start;
mod stop;
mod sync;
mod sync_setting;
mod tls;
mod upkeep;
mod vetting;
mod wal;

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use ha_engine::{
    Abilities, Config, Entry, LogEnd, Report, Source, Status, StopMode, SyncRule, Timeline,
};
use ha_runtime::guard::Guard;
use ha_runtime::{Details, Resource, ResourceError};
use tokio::task::JoinSet;

use server::Server;
pub use settings::{PostgresSettings, SettingError, add_new_cluster_defaults, check_config};

/// The PostgreSQL server of one member. Dropping the last clone leaves it running.
#[derive(Clone)]
pub struct Postgres {
    server: Arc<Server>,
    _tasks: Arc<JoinSet<()>>,
}

impl Postgres {
    /// Takes charge of the data directory, and of a server that already runs in it. The guard's stop
    /// signal must be [`Quit`](ha_runtime::guard::Signal::Quit).
    ///
    /// # Panics
    ///
    /// Outside a tokio runtime.
    pub fn new(settings: PostgresSettings, guard: Guard) -> Self {
        let server = Arc::new(Server::new(settings, guard));
        let mut tasks = JoinSet::new();
        tasks.spawn(server.clone().watch_exits());
        tasks.spawn(server.clone().watch_postmaster());
        tasks.spawn(server.clone().watch_disk());
        tasks.spawn(server.clone().watch_replication());
        tasks.spawn(server.clone().keep_up());
        tasks.spawn(server.clone().keep_checkpointed());
        tasks.spawn(server.clone().keep_archived());
        Self { server, _tasks: Arc::new(tasks) }
    }

    /// Fails if another agent is in charge of the data directory. Each probe checks that too.
    pub async fn check_sole_agent(&self) -> Result<(), ResourceError> {
        Ok(self.server.lock_data_dir().await?)
    }

    /// Puts new local settings in force, in the background. The member's name, its scope and its
    /// directories stay as they were.
    pub fn reload(&self, settings: PostgresSettings) {
        self.server.reload(settings);
    }
}

impl fmt::Debug for Postgres {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Postgres").field(&self.server.context().settings).finish()
    }
}

#[async_trait]
impl Resource for Postgres {
    fn abilities(&self) -> Abilities {
        Abilities::NONE.synchronous().durable().checksums()
    }

    fn data_dir(&self) -> Option<PathBuf> {
        Some(self.server.context().settings.data_dir.clone())
    }

    async fn find_entry(&self, end: LogEnd) -> Option<Entry> {
        self.server.find_entry(end).await
    }

    async fn probe(&self) -> Report {
        self.server.probe().await
    }

    async fn changed(&self) {
        self.server.changed.notified().await;
    }

    async fn bootstrap(&self) -> Result<(), ResourceError> {
        Ok(self.server.bootstrap().await?)
    }

    async fn clone_from(&self, source: &Source, discard: bool) -> Result<(), ResourceError> {
        Ok(self.server.copy(source, discard).await?)
    }

    async fn rewind(&self, source: &Source) -> Result<(), ResourceError> {
        Ok(self.server.rewind(source).await?)
    }

    async fn start_standby(&self, upstream: Option<&Source>) -> Result<(), ResourceError> {
        Ok(self.server.start_standby(upstream).await?)
    }

    async fn start_primary(&self, sync: &SyncRule) -> Result<(), ResourceError> {
        Ok(self.server.start_primary(sync).await?)
    }

    async fn follow(&self, upstream: &Source) -> Result<(), ResourceError> {
        Ok(self.server.follow(upstream).await?)
    }

    async fn detach(&self) -> Result<(), ResourceError> {
        Ok(self.server.detach().await.map(drop)?)
    }

    async fn promote(&self, sync: &SyncRule, timeline: Timeline) -> Result<(), ResourceError> {
        Ok(self.server.promote(sync, timeline).await?)
    }

    async fn set_sync(&self, sync: &SyncRule) -> Result<(), ResourceError> {
        Ok(self.server.set_sync(sync).await?)
    }

    async fn stop(&self, mode: StopMode) -> Result<(), ResourceError> {
        Ok(self.server.stop(mode).await?)
    }

    fn check_config(&self, config: &Config) -> Result<(), ResourceError> {
        Ok(check_config(config.document())?)
    }

    fn notice(&self, status: &Status) {
        self.server.notice(status);
    }

    async fn tend(&self, _: &Status) {
        self.server.upkeep.notify_one();
    }

    fn details(&self) -> Details {
        self.server.details()
    }
}
