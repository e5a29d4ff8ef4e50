//! PostgreSQL's keys in the cluster's `config` record.

use std::collections::BTreeSet;
use std::time::Duration;

use ha_engine::{Fields, spelling};
use serde_json::{Value, json};

use super::options::Options;
use super::parameters;
use super::section::{Parsed, Section, SettingError};
use crate::postgres::names::slot_name;

/// Which replication slots there should be, besides the members' own.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct SlotPolicy {
    pub permanent: BTreeSet<String>,
    /// Each is a list of what a slot must have, such as `("type", "logical")`, to be left alone.
    pub ignored: Vec<Vec<(String, String)>>,
    pub member_ttl: Duration,
}

fn top_level<'a>(document: &'a Fields, key: &str) -> Section<'a> {
    Section::new(key, document.get(key).unwrap_or(&Value::Null))
}

impl SlotPolicy {
    pub fn parse(document: &Fields) -> Parsed<Self> {
        let mut permanent = BTreeSet::new();
        for (name, slot) in top_level(document, "slots").entries()? {
            slot.entries()?;
            let is_logical = slot.key("database").is_set() || slot.key("plugin").is_set();
            match slot.key("type").text()?.as_deref() {
                Some("physical") => {}
                None if !is_logical => {}
                Some("logical") | None => {
                    return Err(slot.error(
                        "permanent logical slots are not supported: list it under ignore_slots",
                    ));
                }
                Some(_) => return Err(slot.key("type").error("must be physical")),
            }
            if name.is_empty() || slot_name(name) != name {
                return Err(
                    slot.error("a slot's name is up to 63 lower-case letters, digits and _")
                );
            }
            if slot.key("cluster_type").text()?.as_deref() != Some("standby") {
                permanent.insert(name.to_owned());
            }
        }
        let mut ignored = Vec::new();
        for matcher in top_level(document, "ignore_slots").items()? {
            matcher.entries()?;
            let mut terms = Vec::new();
            for key in ["name", "type", "database", "plugin"] {
                terms.extend(matcher.key(key).text()?.map(|value| (key.to_owned(), value)));
            }
            ignored.push(terms);
        }
        let member_ttl = top_level(document, "member_slots_ttl").seconds()?.unwrap_or(30 * 60);
        Ok(Self { permanent, ignored, member_ttl: Duration::from_secs(member_ttl) })
    }
}

/// Refuses a `config` record whose PostgreSQL keys are unusable, or ask for what is not supported.
pub fn check_config(document: &Fields) -> Result<(), SettingError> {
    let standby = top_level(document, "standby_cluster");
    if ["host", "port", "restore_command"].iter().any(|key| standby.key(key).is_set()) {
        return Err(standby.error("standby clusters are not supported"));
    }
    let citus = top_level(document, "citus");
    if citus.is_set() {
        return Err(citus.error("Citus is not supported"));
    }
    let postgresql = top_level(document, "postgresql");
    Options::parse(&postgresql)?;
    let mode = top_level(document, "synchronous_mode");
    if !mode.is_set() || spelling::boolean(mode.value) == Some(false) {
        parameters::refuse_standby_names(&postgresql)?;
    }
    SlotPolicy::parse(document).map(drop)
}

/// Turns `postgresql.use_pg_rewind` on in a new cluster's `config` record, unless it is given.
pub fn add_new_cluster_defaults(document: &mut Fields) {
    let postgresql = document.entry("postgresql").or_insert(Value::Null);
    if (postgresql.is_null() || postgresql.is_object()) && postgresql["use_pg_rewind"].is_null() {
        postgresql["use_pg_rewind"] = json!(true);
    }
}
