//! Reading the configuration again, on SIGHUP or `POST /reload`.

use std::convert::Infallible;

use anyhow::bail;
use ha_postgres::postgres::Postgres;
use ha_runtime::Handle;
use serde_json::Value;
use tokio::signal::unix::Signal;

use crate::config::{Document, STORES, Source};
use crate::logging::Log;

/// With another of these it would be another member.
const IDENTITY: [&str; 5] =
    ["scope", "name", "namespace", "postgresql.data_dir", "postgresql.config_dir"];
/// Like the store's section, these are read only at the start.
const UNTIL_RESTART: [&str; 4] =
    ["restapi.listen", "restapi.connect_address", "postgresql.connect_address", "watchdog"];

pub struct Reloader {
    source: Source,
    at_start: Document,
    agent: Handle,
    postgres: Postgres,
    log: Log,
}

impl Reloader {
    pub fn new(
        source: Source,
        at_start: Document,
        agent: Handle,
        postgres: Postgres,
        log: Log,
    ) -> Self {
        Self { source, at_start, agent, postgres, log }
    }

    pub async fn serve(self, hangups: &mut Signal) -> Infallible {
        loop {
            tokio::select! {
                _ = hangups.recv() => {}
                () = self.agent.reload_requested() => {}
            }
            match self.reload().await {
                Ok(()) => tracing::info!("the configuration is reloaded"),
                Err(error) => tracing::error!(
                    "the new configuration is refused, and the last good one stays: {error:#}"
                ),
            }
        }
    }

    /// Files are read on another thread, since this one renews the lock.
    async fn reload(&self) -> anyhow::Result<()> {
        let (source, agent) = (self.source.clone(), self.agent.clone());
        let read = tokio::task::spawn_blocking(move || {
            let document = Document::load(&source)?;
            document.member().map(|config| (document, config))
        });
        let (document, config) = read.await??;
        let changed = |path: &&str| setting(&document, path) != setting(&self.at_start, path);
        if let Some(path) = IDENTITY.into_iter().find(changed) {
            bail!("{path} cannot change while the member runs");
        }
        tokio::task::spawn_blocking(move || agent.reconfigure_api(config.api)).await??;
        self.log.reconfigure(config.log);
        self.postgres.reload(config.postgres);
        self.agent.retag(config.tags).await;
        for path in UNTIL_RESTART.into_iter().chain(STORES).filter(changed) {
            tracing::warn!("the change to {path} waits for a restart of the agent, or SIGUSR2");
        }
        document.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Ok(())
    }
}

fn setting<'a>(document: &'a Document, path: &str) -> &'a Value {
    path.split_once('.')
        .map_or(document.value(path), |(section, key)| &document.value(section)[key])
}
