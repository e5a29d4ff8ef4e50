//! What is refused in the settings, and how it is told.

use ha_engine::Fields;
use ha_postgres::postgres::{PostgresSettings, SettingError, check_config};
use serde_json::{Value, json};
use testkit::postgres::merge;

fn local(patch: Value) -> Result<PostgresSettings, SettingError> {
    let mut section =
        json!({"listen": "127.0.0.1:5432", "data_dir": "/srv/data", "pgpass": "/srv/pgpass"});
    merge(&mut section, patch);
    PostgresSettings::new("a", "demo", &section, &Value::Null)
}

fn fields(document: Value) -> Fields {
    serde_json::from_value(document).unwrap()
}

#[test]
fn a_bad_local_key_is_named_by_its_path() {
    for (patch, path) in [
        (json!({"listen": "localhost:none"}), "listen"),
        (json!({"listen": "0.0.0.0:5432"}), "connect_address"),
        (json!({"data_dir": ""}), "data_dir"),
        (json!({"use_pg_rewind": "perhaps"}), "use_pg_rewind"),
        (json!({"parameters": {"a = 1\nb": 2}}), "parameters.a = 1\nb"),
        (
            json!({"parameters": {"synchronous_standby_names": "*"}}),
            "parameters.synchronous_standby_names",
        ),
        (json!({"pg_hba": ["fine", "two\nlines"]}), "pg_hba.1"),
        (json!({"callbacks": {"on_start": "echo 'open"}}), "callbacks.on_start"),
        (json!({"basebackup": [{"format": "tar"}]}), "basebackup"),
        (
            json!({"authentication": {"rewind": {"password": "hunter2\n"}}}),
            "authentication.rewind.password",
        ),
    ] {
        let error = local(patch).unwrap_err();
        assert_eq!(error.path, format!("postgresql.{path}"));
        assert!(!error.cause.contains("hunter2"));
    }
}

#[test]
fn the_address_is_announced_without_credentials() {
    let settings =
        local(json!({"listen": "*:5433", "connect_address": "[::1]:5433", "database": "my db"}));
    assert_eq!(settings.unwrap().conn_url(), "postgres://[::1]:5433/my%20db");
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    for (document, path) in [
        (json!({"standby_cluster": {"host": "elsewhere"}}), "standby_cluster"),
        (json!({"citus": {"group": 0}}), "citus"),
        (json!({"slots": {"feed": {"database": "app", "plugin": "pgoutput"}}}), "slots.feed"),
        (json!({"slots": {"Not-A-Name": null}}), "slots.Not-A-Name"),
        (json!({"member_slots_ttl": "soon"}), "member_slots_ttl"),
        (
            json!({"postgresql": {"parameters": {"wal_level": "minimal"}}}),
            "postgresql.parameters.wal_level",
        ),
    ] {
        assert_eq!(check_config(&fields(document)).unwrap_err().path, path);
    }
    let dated = json!({"postgresql": {"parameters": {"wal_level": "hot_standby", "wal_keep_segments": "8"}}, "standby_cluster": {}});
    assert_eq!(check_config(&fields(dated)), Ok(()));
}
