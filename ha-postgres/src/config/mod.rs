//! Patroni's configuration: read as typed, checked against the known keys, and given meaning.

mod api;
mod environment;
mod keys;
mod member;
mod node;
mod postgres_keys;
mod problem;
mod reading;
mod shown;
mod source;
#[cfg(test)]
mod tests;
mod yaml;

use ha_runtime::api::ClientConfig;
use serde::de::DeserializeOwned;
use serde_json::Value;

#[cfg(any(feature = "etcd", feature = "consul", feature = "zookeeper"))]
pub use api::certificate;
pub use keys::STORES;
pub use member::MemberConfig;
use node::Node;
use problem::Problem;
pub use problem::{ConfigError, Invalid};
pub use source::Source;

use crate::store::StoreConfig;

/// A configuration whose keys are all known.
pub struct Document {
    typed: Node,
    values: Value,
    /// What was accepted, but may not be what its author meant.
    pub warnings: Vec<String>,
}

/// What it takes to look at a cluster and to command it.
pub struct ClusterAccess {
    pub scope: String,
    /// The member whose file it is, if it is a member's.
    pub name: Option<String>,
    pub store: StoreConfig,
    pub client: ClientConfig,
}

impl Document {
    /// Reads the files and the variables.
    pub fn load(source: &Source) -> Result<Self, ConfigError> {
        let typed = source.read()?;
        let mut reading = reading::Reading::default();
        let values = reading.value(&typed, keys::Kind::Section(keys::ROOT), "");
        if !reading.problems.is_empty() {
            return Err(ConfigError(reading.problems));
        }
        let mut warnings = source.environment.near_misses();
        if !reading.idle.is_empty() {
            warnings.push(format!("these keys have no effect here: {}", reading.idle.join(", ")));
        }
        Ok(Self { typed, values, warnings })
    }

    /// A top-level key's value, which is null if it is unset.
    pub fn value(&self, key: &str) -> &Value {
        &self.values[key]
    }

    /// A top-level section, which is empty if it is unset.
    pub fn section<T: DeserializeOwned>(&self, key: &str) -> Result<T, Invalid> {
        let fields = self.value(key).as_object().cloned().unwrap_or_default();
        T::deserialize(Value::from(fields)).map_err(|cause| Invalid::new(key, cause))
    }

    /// Needs no `name` and no `postgresql`, so that `patronictl`'s file will do.
    pub fn access(&self) -> Result<ClusterAccess, ConfigError> {
        let access = || {
            let (scope, client) = (self.required("scope")?, api::read(self)?.client_config());
            let name = self.required("name").ok();
            Ok(ClusterAccess { store: StoreConfig::read(self, &scope)?, scope, name, client })
        };
        access().map_err(|invalid| self.locate(invalid))
    }

    /// Everything that a member needs. It reads the API's certificates, and no other file.
    pub fn member(&self) -> Result<MemberConfig, ConfigError> {
        MemberConfig::read(self).map_err(|invalid| self.locate(invalid))
    }

    /// The settings, without anything that may be a secret.
    pub fn shown(&self) -> Value {
        shown::without_secrets(&self.values)
    }

    fn required(&self, key: &str) -> Result<String, Invalid> {
        self.value(key).as_str().map(Into::into).ok_or_else(|| Invalid::missing(key))
    }

    fn locate(&self, Invalid { path, cause }: Invalid) -> ConfigError {
        let text = if path.is_empty() { cause } else { format!("{path}: {cause}") };
        Problem::new(self.typed.locate(&path), text).into()
    }
}
