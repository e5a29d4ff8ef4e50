//! The settings that a whole cluster shares, kept in its `config` record.

use std::sync::Arc;
use std::time::Duration;

use dcs_core::Ttl;
use serde_json::{Value, json};

use crate::{Fields, spelling};

/// How commits wait for standbys.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SyncMode {
    /// They do not. A failover may lose the last of them.
    Off,
    /// Each waits for the same chosen standbys.
    On,
    /// Each waits for any of the standbys, as many as the node count.
    Quorum,
}

/// What the engine reads from the `config` record. The default is that of a new cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    /// The lock's lifetime, from which every other timing derives.
    pub ttl: Ttl,
    /// How many bytes a member may lack, unless it is proven to hold every acknowledged commit.
    pub maximum_lag_on_failover: u64,
    /// Bars members on an earlier timeline than the cluster's, unless they are so proven.
    pub check_timeline: bool,
    /// Lets the primary outlive a store outage on its standbys' promises.
    pub failsafe_mode: bool,
    /// Suspends automatic decisions and fencing.
    pub pause: bool,
    /// How commits wait for standbys.
    pub synchronous_mode: SyncMode,
    /// With no standby, commits wait instead of going unreplicated.
    pub synchronous_mode_strict: bool,
    /// How many standbys each commit waits for.
    pub synchronous_node_count: usize,
    /// A standby this many bytes behind the most advanced one is not waited for.
    pub maximum_lag_on_syncnode: Option<u64>,
    /// How long a crashed primary may take to start before it gives way.
    pub primary_start_timeout: Duration,
    /// How long a clean stop of the service may take before it is forced. `None` is 3 x `ttl`.
    pub primary_stop_timeout: Option<Duration>,
    /// How many rows the `history` record keeps. `None` keeps all.
    pub max_timelines_history: Option<usize>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            ttl: Ttl::default(),
            maximum_lag_on_failover: 1 << 20,
            check_timeline: true,
            failsafe_mode: true,
            pause: false,
            synchronous_mode: SyncMode::Quorum,
            synchronous_mode_strict: false,
            synchronous_node_count: 1,
            maximum_lag_on_syncnode: None,
            primary_start_timeout: Duration::from_secs(300),
            primary_stop_timeout: None,
            max_timelines_history: None,
        }
    }
}

/// A setting or tag with a value that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{key} is {found}, but must be {expected}")]
#[non_exhaustive]
pub struct InvalidSetting {
    /// The key.
    pub key: &'static str,
    /// Its value, as JSON.
    pub found: String,
    /// What would be accepted.
    pub expected: &'static str,
}

/// Reads one key, where `null` is the same as absent.
pub(crate) fn read<T>(
    fields: &Fields,
    key: &'static str,
    expected: &'static str,
    parse: impl Fn(&Value) -> Option<T>,
) -> Result<Option<T>, InvalidSetting> {
    let invalid = |found: &Value| InvalidSetting {
        key,
        found: found.to_string().chars().take(80).collect(),
        expected,
    };
    let value = fields.get(key).filter(|value| !value.is_null());
    value.map(|value| parse(value).ok_or_else(|| invalid(value))).transpose()
}

pub(crate) fn switch(fields: &Fields, key: &'static str) -> Result<Option<bool>, InvalidSetting> {
    read(fields, key, "true or false", spelling::boolean)
}

/// The `config` record: the engine's settings, and the whole document for the embedder's own.
#[derive(Clone, Debug, PartialEq)]
pub struct Config {
    settings: Settings,
    document: Arc<Fields>,
}

impl Config {
    /// The keys of the document that the engine reads.
    pub const KEYS: [&str; 14] = [
        "ttl",
        "maximum_lag_on_failover",
        "check_timeline",
        "failsafe_mode",
        "pause",
        "synchronous_mode",
        "synchronous_mode_strict",
        "synchronous_node_count",
        "maximum_lag_on_syncnode",
        "primary_start_timeout",
        "primary_stop_timeout",
        "master_start_timeout",
        "master_stop_timeout",
        "max_timelines_history",
    ];

    /// Reads a stored document. An absent key means what it means to Patroni: `ttl` 30, and
    /// asynchronous with no failsafe and no timeline check.
    pub fn from_document(document: Fields) -> Result<Self, InvalidSetting> {
        let doc = &document;
        let natural = |n: i64| u64::try_from(n).ok();
        let timeout = |key, old_key| {
            let parse =
                |value: &Value| Some(Duration::from_secs(natural(spelling::seconds(value)?)?));
            let expected = "seconds, 0 or more";
            Ok(read(doc, key, expected, parse)?.or(read(doc, old_key, expected, parse)?))
        };
        let count = |value: &Value| usize::try_from(spelling::integer(value)?).ok();
        let ttl = |value: &Value| Ttl::from_secs(natural(spelling::seconds(value)?)?).ok();
        let lag = |value: &Value| natural(spelling::bytes(value)?);
        let mode = |value: &Value| match spelling::boolean(value) {
            Some(on) => Some(if on { SyncMode::On } else { SyncMode::Off }),
            None => {
                value.as_str()?.trim().eq_ignore_ascii_case("quorum").then_some(SyncMode::Quorum)
            }
        };
        let usual = Settings::default();
        let settings = Settings {
            ttl: read(doc, "ttl", "whole seconds from 2 to 86400", ttl)?
                .or(ttl(&json!(30)))
                .unwrap_or_default(),
            maximum_lag_on_failover: read(doc, "maximum_lag_on_failover", "bytes, 0 or more", lag)?
                .unwrap_or(usual.maximum_lag_on_failover),
            check_timeline: switch(doc, "check_timeline")?.unwrap_or(false),
            failsafe_mode: switch(doc, "failsafe_mode")?.unwrap_or(false),
            pause: switch(doc, "pause")?.unwrap_or(false),
            synchronous_mode: read(doc, "synchronous_mode", "on, off or quorum", mode)?
                .unwrap_or(SyncMode::Off),
            synchronous_mode_strict: switch(doc, "synchronous_mode_strict")?.unwrap_or(false),
            synchronous_node_count: read(doc, "synchronous_node_count", "a count", count)?
                .map_or(1, |count| count.max(1)),
            maximum_lag_on_syncnode: read(
                doc,
                "maximum_lag_on_syncnode",
                "bytes",
                spelling::bytes,
            )?
            .and_then(natural)
            .filter(|limit| *limit > 0),
            primary_start_timeout: timeout("primary_start_timeout", "master_start_timeout")?
                .unwrap_or(usual.primary_start_timeout),
            primary_stop_timeout: timeout("primary_stop_timeout", "master_stop_timeout")?
                .filter(|limit| !limit.is_zero()),
            max_timelines_history: read(doc, "max_timelines_history", "a count", count)?
                .filter(|rows| *rows > 0),
        };
        Ok(Self { settings, document: Arc::new(document) })
    }

    /// The record of a new cluster: `document`, with our safer defaults written out where it is
    /// silent, so that every reader understands it alike.
    pub fn for_new_cluster(mut document: Fields) -> Result<Self, InvalidSetting> {
        for (key, value) in Self::from(Settings::default()).document.iter() {
            if document.get(key).is_none_or(Value::is_null) {
                document.insert(key.clone(), value.clone());
            }
        }
        Self::from_document(document)
    }

    /// The engine's settings.
    pub fn settings(&self) -> &Settings {
        &self.settings
    }

    /// The document as stored.
    pub fn document(&self) -> &Fields {
        &self.document
    }
}

impl From<Settings> for Config {
    /// Writes out each setting that an absent key would not express.
    fn from(settings: Settings) -> Self {
        let (s, usual) = (&settings, Settings::default());
        let mode = match s.synchronous_mode {
            SyncMode::Off => json!(false),
            SyncMode::On => json!(true),
            SyncMode::Quorum => json!("quorum"),
        };
        let lag = s.maximum_lag_on_failover;
        let (count, start) = (s.synchronous_node_count, s.primary_start_timeout);
        let keys = [
            ("ttl", json!(s.ttl)),
            ("synchronous_mode", mode),
            ("check_timeline", json!(s.check_timeline)),
            ("failsafe_mode", json!(s.failsafe_mode)),
            ("pause", json!(s.pause.then_some(true))),
            (
                "maximum_lag_on_failover",
                json!((lag != usual.maximum_lag_on_failover).then_some(lag)),
            ),
            ("synchronous_mode_strict", json!(s.synchronous_mode_strict.then_some(true))),
            ("synchronous_node_count", json!((count != 1).then_some(count))),
            ("maximum_lag_on_syncnode", json!(s.maximum_lag_on_syncnode)),
            (
                "primary_start_timeout",
                json!((start != usual.primary_start_timeout).then_some(start.as_secs())),
            ),
            ("primary_stop_timeout", json!(s.primary_stop_timeout.map(|limit| limit.as_secs()))),
            ("max_timelines_history", json!(s.max_timelines_history)),
        ];
        let set = keys.into_iter().filter(|(_, value)| !value.is_null());
        let document = Arc::new(set.map(|(key, value)| (key.to_owned(), value)).collect());
        Self { settings, document }
    }
}
