//! What one member says about the jobs it may be given.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::settings::{read, switch};
use crate::{Fields, InvalidSetting, Name, spelling};

/// A member's tags. As JSON they take Patroni's names, and defaults are left out.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Fields", into = "Fields")]
#[non_exhaustive]
pub struct Tags {
    /// Decides between members whose logs are level. Zero is `nofailover`: never promoted.
    pub failover_priority: u32,
    /// Decides which standbys commits wait for. Zero is `nosync`: never waited for.
    pub sync_priority: u32,
    /// Load balancers should send it no reads.
    pub noloadbalance: bool,
    /// New members copy from it, to spare the primary.
    pub clonefrom: bool,
    /// It streams from nobody, and lives on the log archive.
    pub nostream: bool,
    /// It streams from this member while that one is running.
    pub replicatefrom: Option<Name>,
    /// The user's own tags.
    pub other: Arc<Fields>,
}

impl Default for Tags {
    fn default() -> Self {
        Self {
            failover_priority: 1,
            sync_priority: 1,
            noloadbalance: false,
            clonefrom: false,
            nostream: false,
            replicatefrom: None,
            other: Arc::default(),
        }
    }
}

/// A priority and the switch that turns it off. Given both, the switch decides.
fn priority(tags: &Fields, never: &'static str, key: &'static str) -> Result<u32, InvalidSetting> {
    let given = read(tags, key, "a whole number", spelling::integer)?.unwrap_or(1);
    let given = u32::try_from(given.max(0)).unwrap_or(u32::MAX);
    Ok(switch(tags, never)?.map_or(given, |never| if never { 0 } else { given.max(1) }))
}

impl TryFrom<Fields> for Tags {
    type Error = InvalidSetting;

    fn try_from(mut tags: Fields) -> Result<Self, InvalidSetting> {
        let name = |value: &Value| match value {
            Value::String(name) => Some(Name::from(name.as_str())),
            other => other.as_u64().map(|number| number.to_string().into()),
        };
        let known = Self {
            failover_priority: priority(&tags, "nofailover", "failover_priority")?,
            sync_priority: priority(&tags, "nosync", "sync_priority")?,
            noloadbalance: switch(&tags, "noloadbalance")?.unwrap_or(false),
            clonefrom: switch(&tags, "clonefrom")?.unwrap_or(false),
            nostream: switch(&tags, "nostream")?.unwrap_or(false),
            replicatefrom: read(&tags, "replicatefrom", "a member's name", name)?,
            other: Arc::default(),
        };
        for (key, _) in known.entries() {
            tags.remove(key);
        }
        Ok(Self { other: Arc::new(tags), ..known })
    }
}

impl Tags {
    fn entries(&self) -> [(&'static str, Value); 8] {
        let raised = |priority: u32| json!((priority > 1).then_some(priority));
        let set = |on: bool| json!(on.then_some(true));
        [
            ("nofailover", set(self.failover_priority == 0)),
            ("failover_priority", raised(self.failover_priority)),
            ("nosync", set(self.sync_priority == 0)),
            ("sync_priority", raised(self.sync_priority)),
            ("noloadbalance", set(self.noloadbalance)),
            ("clonefrom", set(self.clonefrom)),
            ("nostream", set(self.nostream)),
            ("replicatefrom", json!(self.replicatefrom)),
        ]
    }
}

impl From<Tags> for Fields {
    fn from(tags: Tags) -> Self {
        let known = tags.entries().into_iter().map(|(key, value)| (key.to_owned(), value));
        let all = Arc::unwrap_or_clone(tags.other).into_iter().chain(known);
        all.filter(|(_, value)| !value.is_null()).collect()
    }
}
