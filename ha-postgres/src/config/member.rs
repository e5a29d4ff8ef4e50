//! Everything that a member needs, checked before anything is started.

use anyhow::Context;
use ha_engine::budget::FencingOrder;
use ha_engine::{Config, Fields, Tags};
use ha_postgres::postgres::{self, PostgresSettings, SettingError};
use ha_runtime::api::ApiConfig;
use ha_runtime::watchdog::WatchdogConfig;
use serde_json::Value;

use super::problem::join;
use super::{Document, Invalid, api};
use crate::logging::LogConfig;
use crate::store::StoreConfig;

const DCS: &str = "bootstrap.dcs";

pub struct MemberConfig {
    pub scope: String,
    pub name: String,
    pub store: StoreConfig,
    pub api: ApiConfig,
    pub tags: Tags,
    pub watchdog: WatchdogConfig,
    pub log: LogConfig,
    pub postgres: PostgresSettings,
    /// The shared settings until the store's are read, and those of a cluster that it creates.
    pub first_settings: Config,
}

impl MemberConfig {
    /// Starts from the shared settings that the data directory was last used with, if it has any.
    ///
    /// Only Patroni saves unusable ones. To take its server over without them would drop the slots
    /// and parameters that they name.
    pub fn recall_settings(&mut self, warnings: &mut Vec<String>) -> anyhow::Result<()> {
        let saved = self.postgres.saved_config().unwrap_or_else(|error| {
            warnings.push(format!("passing over {error}"));
            None
        });
        let Some(saved) = saved else { return Ok(()) };
        let usable = postgres::check_config(&saved).map_err(anyhow::Error::from);
        self.first_settings = usable.and_then(|()| Ok(Config::from_document(saved)?)).context(
            "the cluster's settings, as saved in the data directory, cannot be used: change them \
             while Patroni runs, or change them in the store and delete patroni.dynamic.json",
        )?;
        Ok(())
    }

    pub(super) fn read(document: &Document) -> Result<Self, Invalid> {
        let (local, bootstrap) = (document.value("postgresql"), document.value("bootstrap"));
        let scope = document.required("scope")?;
        let old_name = local["name"].as_str().map(Into::into);
        let name = document.required("name").or_else(|missing| old_name.ok_or(missing))?;
        ha_engine::records::check_name(&name).map_err(|cause| Invalid::new("name", cause))?;
        let api = api::read(document)?;
        if api.listen.is_empty() {
            return Err(Invalid::missing("restapi.listen"));
        }
        api.check().map_err(|cause| Invalid::new("restapi", cause))?;
        let tags = Tags::try_from(document.section::<Fields>("tags")?);
        Ok(Self {
            store: StoreConfig::read(document, &scope)?,
            tags: tags.map_err(|cause| Invalid::new(join("tags", cause.key), cause))?,
            watchdog: document.section("watchdog")?,
            log: LogConfig::read(document)?,
            first_settings: new_cluster(&bootstrap["dcs"])?,
            postgres: PostgresSettings::new(&name, &scope, local, bootstrap).map_err(within(""))?,
            scope,
            name,
            api,
        })
    }
}

fn within(section: &str) -> impl Fn(SettingError) -> Invalid {
    move |error| Invalid::new(join(section, &error.path), error.cause)
}

fn new_cluster(dcs: &Value) -> Result<Config, Invalid> {
    let mut fields = match dcs {
        Value::Object(fields) => fields.clone(),
        Value::Null => Fields::new(),
        _ => return Err(Invalid::new(DCS, "it must be a section of `key: value` lines")),
    };
    postgres::check_config(&fields).map_err(within(DCS))?;
    postgres::add_new_cluster_defaults(&mut fields);
    let config = Config::for_new_cluster(fields);
    let config = config.map_err(|cause| Invalid::new(join(DCS, cause.key), cause))?;
    let order = FencingOrder::of(config.settings().ttl).check();
    order.map(|()| config).map_err(|cause| Invalid::new(join(DCS, "ttl"), cause))
}
