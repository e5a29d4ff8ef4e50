//! No input makes the reading of a configuration panic.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use super::environment::{CONFIGURATION, Environment};
use super::keys::{Kind, ROOT};
use super::{ConfigError, Document, Source};

const SAMPLE: &str = "\
scope: demo
name: &name pg-1
restapi: {listen: '127.0.0.1:8008', allowlist: [127.0.0.0/8]}
zookeeper: {hosts: 'a:2181,b', auth_data: {digest: 'u:p'}, set_acls: {CN=a: [ALL]}}
bootstrap:
  dcs: {ttl: 10, slots: {s: }, postgresql: {parameters: {work_mem: 1MB}}}
  initdb: [data-checksums, encoding: UTF8]
postgresql: {listen: '127.0.0.1:5432', data_dir: /srv/é, pgpass: /srv/pgpass}
tags: {replicatefrom: *name, nosync: on}
watchdog: {mode: off, safety_margin: -1}
log: {type: json, format: '%(asctime)s %(message)s', dateformat: '%Y', mode: 0600}
";

fn read(file: Vec<u8>, variable: Option<(&str, Vec<u8>)>) -> Result<(), ConfigError> {
    let variables = [(CONFIGURATION, file)].into_iter().chain(variable);
    let variables = variables.map(|(name, value)| (name.into(), OsString::from_vec(value)));
    let document =
        Document::load(&Source { path: None, environment: Environment::new(variables) })?;
    assert!(document.shown().is_object());
    document.member().map(drop)
}

fn noise() -> impl Strategy<Value = Vec<u8>> {
    let syntax = r#"([-\[\]{}:,&*!|>'"%#@?~.()\n\r\t 0-9é]|<<|null|name){0,12}"#;
    prop_oneof![syntax.prop_map(String::into_bytes), prop::collection::vec(any::<u8>(), 0..8)]
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::with_cases(400)
    })]

    #[test]
    fn a_damaged_file_is_read_or_refused(at: Index, cut in 0..600usize, noise in noise()) {
        let mut file = SAMPLE.as_bytes().to_vec();
        let at = at.index(file.len());
        let end = if cut > 500 { file.len() } else { file.len().min(at + cut % 8) };
        file.splice(at..end, noise);
        prop_assert!(read(file, None).err().is_none_or(|error| !error.0.is_empty()));
    }

    #[test]
    fn a_damaged_variable_is_read_or_refused(
        name in select(&["NAME", "ZOOKEEPER_HOSTS", "ZOOKEEPER_SET_ACLS", "LOG_FORMAT", "LOG_DATEFORMAT", "RESTAPI_LISTEN"]),
        noise in noise(),
    ) {
        let outcome = read(SAMPLE.into(), Some((&format!("PATRONI_{name}"), noise)));
        prop_assert!(outcome.err().is_none_or(|error| !error.0.is_empty()));
    }
}

#[test]
#[cfg(feature = "zookeeper")]
fn the_undamaged_file_is_read() {
    read(SAMPLE.into(), None).unwrap();
}

#[test]
fn the_manual_names_every_key() {
    let manual = concat!(env!("CARGO_MANIFEST_DIR"), "/../docs/configuration.md");
    let manual = std::fs::read_to_string(manual).unwrap();
    let inside = |&(_, kind): &(&str, Kind)| match kind {
        Kind::Section(keys) => keys.to_vec(),
        Kind::Open(keys, _) => keys.concat(),
        _ => Vec::new(),
    };
    for (key, _) in ROOT.iter().flat_map(inside).chain(ROOT.iter().copied()) {
        assert!(manual.contains(&format!("{key}`")), "{key}");
    }
}

#[test]
fn shared_settings_are_published_as_patroni_would_read_them() {
    let file = "bootstrap: {dcs: {pause: on, slots: {s: , t: {type: 1}}, postgresql: {
        use_slots: no, pg_ctl_timeout: 1_0, pre_promote: true, callbacks: {on_stop: true},
        parameters: {archive_command: true, max_connections: '30'},
        m: {command: true, no_leader: 1, keep_data: yes, flag: }}}}";
    let environment = Environment::new([(CONFIGURATION.into(), file.into())]);
    let document = Document::load(&Source { path: None, environment }).unwrap();
    let expected = serde_json::json!({
        "pause": true,
        "slots": {"s": null, "t": {"type": "1"}},
        "postgresql": {
            "use_slots": false,
            "pg_ctl_timeout": 10,
            "pre_promote": "true",
            "callbacks": {"on_stop": "true"},
            "parameters": {"archive_command": "true", "max_connections": 30},
            "m": {"command": "true", "no_leader": 1, "keep_data": true, "flag": null},
        },
    });
    assert_eq!(document.value("bootstrap")["dcs"], expected);
}
