//! What to start.

use std::path::PathBuf;

use serde_json::{Value, json};

use super::StoreKind;
use crate::{Host, tools_dir};

/// The program that runs a member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Agent {
    /// The binary named in [`Options::binary`].
    HaPostgres,
    /// Real Patroni.
    Patroni,
}

/// A major version of PostgreSQL.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Version {
    /// Debian's.
    V15,
    /// From the [`tools_dir`].
    V18,
}

impl Version {
    /// Where its programs are.
    pub fn bin_dir(self) -> PathBuf {
        match self {
            Self::V15 => "/usr/lib/postgresql/15/bin".into(),
            Self::V18 => tools_dir().join("pg18/bin"),
        }
    }
}

/// A cluster to start.
#[derive(Clone, Debug)]
pub struct Options {
    /// The `ha-postgres` binary. The cluster keeps its own link to it, which a rebuild leaves alone.
    pub binary: PathBuf,
    /// The name of the cluster, by default `demo`.
    pub scope: String,
    /// What runs every member at first.
    pub agent: Agent,
    /// One member runs on each, named `pg-1`, `pg-2` and so on. The test must reach them all.
    pub hosts: Vec<Host>,
    /// The kind of store.
    pub store: StoreKind,
    /// One server of the store runs on each. The API server of Kubernetes runs on the first.
    pub store_hosts: Vec<Host>,
    /// The version of PostgreSQL.
    pub version: Version,
    /// The dynamic settings, for `bootstrap.dcs`.
    pub settings: Value,
    /// [Merged](merge) into every member's file.
    pub overrides: Value,
    /// Gives each member [fault proxies](super::Member::store_proxies). Only for loopback.
    pub proxies: bool,
}

impl Options {
    /// Three members on PostgreSQL 15 and one etcd server, with the agent's default settings.
    pub fn new(binary: impl Into<PathBuf>) -> Self {
        Self {
            binary: binary.into(),
            scope: "demo".into(),
            agent: Agent::HaPostgres,
            hosts: vec![Host::default(); 3],
            store: StoreKind::Etcd,
            store_hosts: vec![Host::default()],
            version: Version::V15,
            settings: json!({}),
            overrides: json!({}),
            proxies: false,
        }
    }

    /// [`new`](Self::new) with the binary that `$HA_POSTGRES` names, or else with `built`.
    pub fn installed_or(built: &str) -> Self {
        Self::new(std::env::var_os("HA_POSTGRES").unwrap_or_else(|| built.into()))
    }

    /// The same with that many members, on loopback.
    pub fn members(self, count: usize) -> Self {
        Self { hosts: vec![Host::default(); count], ..self }
    }

    /// The same with these dynamic settings merged in.
    pub fn settings(mut self, settings: Value) -> Self {
        merge(&mut self.settings, settings);
        self
    }

    /// The same with fault proxies.
    pub fn with_proxies(self) -> Self {
        Self { proxies: true, ..self }
    }
}

/// Merges objects key by key, as `PATCH /config` does: `null` removes a key.
pub fn merge(target: &mut Value, patch: Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            for (key, value) in patch {
                if value.is_null() {
                    target.remove(&key);
                } else {
                    merge(target.entry(key).or_insert(Value::Null), value);
                }
            }
        }
        (target, patch) => *target = patch,
    }
}
