//! The settings as they may be shown.

use ha_engine::{Fields, spelling};
use serde_json::Value;

use super::keys::{Kind, ROOT};

const HIDDEN: &str = "<hidden>";

/// In `postgresql` and `bootstrap`, other text may be a command or an argument with a secret.
const HARMLESS: &str = "listen connect_address proxy_address data_dir config_dir bin_dir bin_name \
    pgpass custom_conf database name username sslmode sslcert sslkey sslrootcert sslcrl sslcrldir \
    gssencmode channel_binding sslnegotiation create_replica_methods method initdb slots \
    ignore_slots ttl loop_wait retry_timeout synchronous_mode synchronous_node_count \
    maximum_lag_on_failover maximum_lag_on_syncnode primary_start_timeout primary_stop_timeout \
    master_start_timeout master_stop_timeout max_timelines_history member_slots_ttl pg_ctl_timeout \
    pg_ident max-rate checkpoint";

pub fn without_secrets(values: &Value) -> Value {
    let mut shown = by_kind(values, Kind::Section(ROOT));
    // Every member publishes these.
    if let Some(tags) = values.get("tags") {
        shown["tags"] = tags.clone();
    }
    shown
}

fn by_kind(value: &Value, kind: Kind) -> Value {
    match kind {
        Kind::Secret => HIDDEN.into(),
        Kind::Open(..) => open("", value),
        Kind::Map(inner) => each(value, |_, value| by_kind(value, *inner)),
        Kind::Section(keys) => each(value, |key, value| {
            let kind = keys.iter().find(|(name, _)| *name == key).map(|(_, kind)| *kind);
            by_kind(value, kind.unwrap_or(Kind::Secret))
        }),
        _ => value.clone(),
    }
}

fn open(key: &str, value: &Value) -> Value {
    let shown_if = |harmless, value: &Value| if harmless { value.clone() } else { HIDDEN.into() };
    match value {
        _ if HARMLESS.split(' ').any(|name| name == key) => value.clone(),
        Value::Null => Value::Null,
        Value::Array(items) => items.iter().map(|item| open(key, item)).collect(),
        Value::Object(_) if matches!(key, "parameters" | "recovery_conf") => {
            // A name with a dot is an extension's, and could hold anything.
            let risky =
                |name: &str| [".", "command", "conninfo"].iter().any(|it| name.contains(it));
            each(value, |name, value| shown_if(!risky(name), value))
        }
        Value::Object(method) if method.contains_key("command") => HIDDEN.into(),
        Value::Object(_) => each(value, open),
        // Only a line's options can hold a password, such as LDAP's.
        Value::String(line) if key == "pg_hba" => shown_if(!line.contains('='), value),
        _ if key.contains("pass") => HIDDEN.into(),
        _ => spelling::boolean(value).map_or(HIDDEN.into(), Value::from),
    }
}

fn each(value: &Value, show: impl Fn(&str, &Value) -> Value) -> Value {
    let fields = value.as_object().into_iter().flatten();
    fields.map(|(key, value)| (key.clone(), show(key, value))).collect::<Fields>().into()
}
