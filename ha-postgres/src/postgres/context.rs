//! The local settings and the cluster's, together.

use std::sync::Arc;
use std::time::Duration;

use ha_engine::{Config, SyncMode};
use serde_json::Value;

use super::data_dir::DataDir;
use super::program::Program;
use super::settings::{Options, PostgresSettings, SettingError, SlotPolicy};
use super::wal::WalDir;

pub struct Context {
    pub settings: PostgresSettings,
    pub config: Arc<Config>,
    pub options: Options,
    pub slots: SlotPolicy,
    /// How often an operator has asked for a reload.
    pub reloads: u64,
}

impl Context {
    pub fn new(
        settings: PostgresSettings,
        config: Arc<Config>,
        reloads: u64,
    ) -> Result<Self, SettingError> {
        let dynamic = config.document().get("postgresql").unwrap_or(&Value::Null);
        let options = Options::merge(dynamic, &settings.section.0)?;
        Ok(Self {
            slots: SlotPolicy::parse(config.document())?,
            settings,
            config,
            options,
            reloads,
        })
    }

    pub fn tool(&self, name: &str) -> Program {
        Program::tool(self.options.program(name), self.settings.owner)
    }

    pub fn script(&self, name: &str, words: &[String]) -> Program {
        Program::script(name, words, self.settings.owner)
    }

    pub fn data(&self) -> DataDir {
        DataDir::of(&self.settings)
    }

    pub fn wal(&self) -> WalDir {
        WalDir::of(&self.settings.data_dir)
    }

    pub fn mode(&self) -> SyncMode {
        self.config.settings().synchronous_mode
    }

    pub fn ttl(&self) -> Duration {
        self.config.settings().ttl.duration()
    }
}
