//! Finds misspelt keys.

use ha_engine::Fields;
use serde_json::Value;

use super::dynamic::{SlotPolicy, top_level};
use super::login::Login;
use super::options::{CALLBACKS, Options, method_names};
use super::section::Section;

const LOCAL_ONLY: [&str; 12] = [
    "authentication",
    "config_dir",
    "connect_address",
    "data_dir",
    "database",
    "listen",
    "name",
    "pgpass",
    "proxy_address",
    "scope",
    "use_unix_socket",
    "use_unix_socket_repl",
];
const LOGINS: [&str; 3] = ["superuser", "replication", "rewind"];
const BOOTSTRAP: [&str; 6] = ["dcs", "initdb", "method", "pg_hba", "post_bootstrap", "post_init"];

/// A key that has no effect.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnknownKey {
    /// Its dotted path.
    pub path: String,
    /// The keys that its place may have.
    pub known: Vec<&'static str>,
}

/// The unknown keys of the local `postgresql` and `bootstrap` sections, outside `bootstrap.dcs`.
pub fn unknown_local_keys(postgresql: &Value, bootstrap: &Value) -> Vec<UnknownKey> {
    let postgresql = Section::new("postgresql", postgresql);
    let mut unknown = in_postgresql(&postgresql, &LOCAL_ONLY);
    let logins = postgresql.key("authentication");
    unknown.extend(outside(&logins, &LOGINS, &[]));
    unknown.extend(LOGINS.iter().flat_map(|name| outside(&logins.key(name), &Login::KEYS, &[])));
    unknown.extend(outside(&Section::new("bootstrap", bootstrap), &BOOTSTRAP, &[]));
    unknown
}

/// The unknown keys inside `postgresql`, `slots` and `ignore_slots` of a `config` record.
pub fn unknown_dynamic_keys(document: &Fields) -> Vec<UnknownKey> {
    let mut unknown = in_postgresql(&top_level(document, "postgresql"), &[]);
    for (_, slot) in top_level(document, "slots").entries().unwrap_or_default() {
        unknown.extend(outside(&slot, &["type", "database", "plugin", "cluster_type"], &[]));
    }
    for matcher in top_level(document, "ignore_slots").items().unwrap_or_default() {
        unknown.extend(outside(&matcher, &SlotPolicy::MATCHERS, &[]));
    }
    unknown
}

fn in_postgresql(postgresql: &Section<'_>, more: &[&'static str]) -> Vec<UnknownKey> {
    let methods = method_names(postgresql).unwrap_or_default();
    let mut unknown = outside(postgresql, &[&Options::KEYS, more].concat(), &methods);
    unknown.extend(outside(&postgresql.key("callbacks"), &CALLBACKS, &[]));
    unknown
}

/// A mapping with a `command` defines a method, and may have any name.
fn outside(section: &Section<'_>, known: &[&'static str], named: &[String]) -> Vec<UnknownKey> {
    let mut entries = section.entries().unwrap_or_default();
    entries.retain(|(key, entry)| {
        !known.contains(key)
            && !named.iter().any(|name| name == key)
            && !entry.key("command").is_set()
    });
    let unknown =
        |(_, entry): (_, Section<'_>)| UnknownKey { path: entry.path, known: known.to_vec() };
    entries.into_iter().map(unknown).collect()
}
