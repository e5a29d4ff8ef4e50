//! PostgreSQL's own parameters, as the configuration gives them.

use std::collections::BTreeMap;

use ha_engine::spelling;
use serde_json::Value;

use super::section::{Parsed, Section};

pub type Parameters = BTreeMap<String, String>;

/// A limit that a standby needs to have at least as high as its primary.
pub struct Limit {
    pub name: &'static str,
    /// Its line in `pg_controldata`'s output.
    pub label: &'static str,
    usual: i64,
    least: i64,
}

const fn limit(name: &'static str, label: &'static str, usual: i64, least: i64) -> Limit {
    Limit { name, label, usual, least }
}

pub const LIMITS: [Limit; 6] = [
    limit("max_connections", "max_connections setting", 100, 25),
    limit("max_locks_per_transaction", "max_locks_per_xact setting", 64, 32),
    limit("max_prepared_transactions", "max_prepared_xacts setting", 0, 0),
    limit("max_replication_slots", "", 10, 4),
    limit("max_wal_senders", "max_wal_senders setting", 10, 3),
    limit("max_worker_processes", "max_worker_processes setting", 8, 2),
];

/// The other parameters that are the same on every member, and their defaults.
const SHARED: [(&str, &str); 5] = [
    ("hot_standby", "on"),
    ("track_commit_timestamp", "off"),
    ("wal_keep_size", "128MB"),
    ("wal_level", "replica"),
    ("wal_log_hints", "on"),
];

/// The agent derives these, so a value given for one has no effect.
const DERIVED: [&str; 9] = [
    "cluster_name",
    "config_file",
    "data_directory",
    "hot_standby",
    "listen_addresses",
    "port",
    "primary_conninfo",
    "primary_slot_name",
    "synchronous_standby_names",
];

pub fn is_cluster_wide(name: &str) -> bool {
    LIMITS.iter().any(|limit| limit.name == name) || SHARED.iter().any(|(key, _)| *key == name)
}

pub fn defaults() -> Parameters {
    let limits = LIMITS.iter().map(|limit| (limit.name.into(), limit.usual.to_string()));
    let shared = SHARED.iter().map(|&(name, value)| (name.into(), value.into()));
    // PostgreSQL's own 5 s is how long a standby would ignore a leader that was a moment late.
    let retry = ("wal_retrieve_retry_interval".into(), "1s".into());
    limits.chain(shared).chain([retry]).collect()
}

/// Reads `parameters` or `recovery_conf`.
pub fn parse(section: &Section<'_>) -> Parsed<Parameters> {
    let mut parameters = Parameters::new();
    for (name, parameter) in section.entries()? {
        let name = name.to_ascii_lowercase();
        let is_word = |word: &str| {
            word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
                && word.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        if !name.splitn(2, '.').all(is_word) {
            return Err(
                parameter.error("is not a name that PostgreSQL's configuration file allows")
            );
        }
        let Some(value) = checked(&name, &parameter)? else { continue };
        if !DERIVED.contains(&name.as_str()) {
            parameters.insert(name, value);
        }
    }
    // Configurations that date from PostgreSQL 12 still count segments.
    if let Some(segments) = parameters.remove("wal_keep_segments") {
        let size =
            spelling::integer(&Value::String(segments)).map(|count| count.saturating_mul(16));
        parameters.entry("wal_keep_size".into()).or_insert(format!("{}MB", size.unwrap_or(128)));
    }
    Ok(parameters)
}

fn checked(name: &str, parameter: &Section<'_>) -> Parsed<Option<String>> {
    if let Some(Limit { least, .. }) = LIMITS.iter().find(|limit| limit.name == name) {
        return parameter.read(&format!("a whole number, {least} or more"), |value| {
            spelling::integer(value).filter(|n| n >= least).map(|n| n.to_string())
        });
    }
    match name {
        "wal_level" => parameter.read("replica or logical", |value| {
            match value.as_str()?.to_ascii_lowercase().as_str() {
                "replica" | "hot_standby" | "archive" => Some("replica".into()),
                "logical" => Some("logical".into()),
                _ => None,
            }
        }),
        _ => parameter.scalar(),
    }
}

/// Refuses a hand-made list of synchronous standbys, which would silently not be in force.
pub fn refuse_standby_names(postgresql: &Section<'_>) -> Parsed<()> {
    let names = postgresql.key("parameters").key("synchronous_standby_names");
    match names.scalar()?.filter(|names| !names.is_empty()) {
        Some(_) => Err(names.error("is set by the agent: remove it and use synchronous_mode")),
        None => Ok(()),
    }
}
