//! A configuration that cannot be used is refused, with its place and without its secrets.

use serde_json::{Value, json};

use super::{Outcome, SMALLEST, check, check_in, check_with, program};

fn check_more(lines: &str) -> Outcome {
    check(format!("{SMALLEST}{lines}\n"))
}

#[test]
fn a_misspelt_key_gets_its_place_and_the_likely_key() {
    for (lines, line, key, likely) in [
        ("namespaec: x", 11, "namespaec", "namespace"),
        ("  bin-dir: /x", 11, "postgresql.bin-dir", "bin_dir"),
        (
            "  authentication: {rewind: {pasword: x}}",
            11,
            "postgresql.authentication.rewind.pasword",
            "password",
        ),
        ("bootstrap:\n  initbd: []", 12, "bootstrap.initbd", "initdb"),
        ("bootstrap: {dcs: {slots: {s: {typ: x}}}}", 11, "bootstrap.dcs.slots.s.typ", "type"),
        (
            "bootstrap: {dcs: {ignore_slots: [nmae: x]}}",
            11,
            "bootstrap.dcs.ignore_slots.0.nmae",
            "name",
        ),
        ("log:\n  levle: INFO", 12, "log.levle", "level"),
        ("bootstrap:\n  dcs:\n    tll: 5", 13, "bootstrap.dcs.tll", "ttl"),
        (
            "bootstrap:\n  dcs:\n    postgresql:\n      use_slot: no",
            14,
            "bootstrap.dcs.postgresql.use_slot",
            "use_slots",
        ),
    ] {
        let cause = format!("patroni.yml:{line}: unknown key `{key}`; did you mean `{likely}`?");
        let report = check_more(lines).refused(&cause).stdout;
        assert_eq!(serde_json::from_str::<Value>(&report).unwrap()["problems"][0]["line"], line);
    }
}

#[test]
fn a_bad_value_gets_its_place() {
    for (lines, cause) in [
        ("log:\n  type: xml", "patroni.yml:12: log.type: \"xml\" is not one of plain, json"),
        ("log:\n  format: '%(colour)s'", "patroni.yml:12: log.format"),
        ("tags:\n  nosync: maybe", "patroni.yml:12: tags.nosync"),
        ("bootstrap:\n  dcs:\n    ttl: 1", "patroni.yml:13: bootstrap.dcs.ttl"),
        ("  callbacks: [on_start: x]", "patroni.yml:11: postgresql.callbacks: must be a mapping"),
        ("watchdog:\n  mode: on", "watchdog.mode"),
        ("consul:\n  host: c", "keep only one store"),
        ("name: again", "patroni.yml:11: invalid YAML: this key is given twice"),
        ("log:\n\ttype: json", "patroni.yml:12: invalid YAML: tabs"),
        ("namespace:\u{a0}x\nlog: {}", "no-break space"),
    ] {
        check_more(lines).refused(cause);
    }
    check(SMALLEST.replace("scope: demo", "")).refused("scope: it is required");
    check(SMALLEST.replace("scope: demo", "scope: ../x")).refused("patroni.yml:1: scope");
    check_with(SMALLEST, &[("PATRONI_CTL_INSECURE", "so")]).refused("PATRONI_CTL_INSECURE: ctl.");
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let dcs = |line| format!("bootstrap:\n  dcs:\n    {line}");
    for (lines, name) in [
        ("citus: {group: 0, database: citus}", "Citus"),
        ("etcd: {host: a}", "etcd v2"),
        ("raft: {self_addr: a}", "Raft"),
        ("exhibitor: {hosts: [a]}", "Exhibitor"),
        ("consul: {register_service: yes}", "consul.register_service"),
        ("ctl: {keyfile_password: x}", "encrypted key"),
        ("  authentication: {rewind: {sslpassword: x}}", "rewind.sslpassword"),
        ("bootstrap: {users: {admin: {password: x}}}", "bootstrap.users"),
        (&dcs("standby_cluster: {host: a}"), "standby clusters"),
        (&dcs("slots: {s: {type: logical, database: d, plugin: p}}"), "logical slots"),
    ] {
        check_more(lines).refused(name).refused("not supported");
    }
    check_with(SMALLEST, &[("PATRONI_ETCD3_SRV", "example.org")]).refused("SRV");
    check_with(SMALLEST, &[("PATRONI_ETCD_HOSTS", "a")]).refused("PATRONI_ETCD_HOSTS: etcd");
}

#[test]
fn keys_of_no_effect_are_accepted_and_named() {
    let report = check_more("loop_wait: 5\nlog: {traceback_level: DEBUG}").json();
    let warning = "these keys have no effect here: loop_wait, log.traceback_level";
    assert_eq!(report["warnings"], json!([warning]));
}

#[test]
fn postgresqls_keys_of_no_effect_are_named_too() {
    let local = "  use_slots: off\n  use_unix_socket_repl: on\n  m: {command: x, no_leader: 1}";
    let shared = "{use_slots: off, create_replica_methods: [n], n: {command: x, no_master: 1}}";
    let report = check_more(&format!("{local}\nbootstrap: {{dcs: {{postgresql: {shared}}}}}"));
    let warning = "these keys have no effect here: postgresql.use_slots, \
        postgresql.use_unix_socket_repl, postgresql.m.no_leader, \
        bootstrap.dcs.postgresql.n.no_master";
    assert_eq!(report.json()["warnings"], json!([warning]));
}

#[test]
fn a_method_is_known_by_its_name_and_a_local_key_is_not_shared() {
    let shared = |keys| check_more(&format!("bootstrap: {{dcs: {{postgresql: {{{keys}}}}}}}"));
    shared("create_replica_methods: [m], m: ").ok();
    shared("m: ").refused("unknown key `bootstrap.dcs.postgresql.m`");
    shared("listen: a").refused("unknown key `bootstrap.dcs.postgresql.listen`");
}

#[test]
fn what_is_no_configuration_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    check_in(dir.path(), "absent.yml", &[]).refused("absent.yml: cannot read it");
    Outcome::of(&mut program("check-config")).refused("there are no settings");
    check("# nothing\n").refused("there are no settings");
    check("- a list").refused("`key: value` lines");
    check(b"scope: demo\nname: caf\xe9\n").refused("patroni.yml:2: this is not UTF-8");
}

#[test]
fn size_nesting_and_aliases_are_limited() {
    check_more(&"#".repeat(1 << 20)).refused("limit of 1 MiB");
    check_more(&format!("tags: {{a: {}{}}}", "[".repeat(40), "]".repeat(40))).refused("limit");
    let level = |n: u32| format!("x-{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    check_more(&format!("x-0: &a0 x\n{}", (1..12).map(level).collect::<String>())).refused("limit");
}

#[test]
fn no_secret_is_ever_shown() {
    let login = |value| format!("  authentication:\n    superuser:\n      password{value}");
    let valid = [
        &login(": hunter2"),
        "  parameters: {archive_command: 'PGPASSWORD=hunter2 push', ext.key: hunter2}",
        "  pg_hba: ['host all all all ldap ldapbindpasswd=hunter2']",
        "  create_replica_methods: [m]\n  m: {command: get hunter2, key: hunter2, name: hunter2}",
        "ctl: {authentication: {username: a, password: hunter2}}",
        "bootstrap: {post_bootstrap: run hunter2}",
    ];
    let typed =
        [": *hunter2", ": !hunter2", ": [hunter2]", ": 'hunter2", ":hunter2", ": a: hunter2"];
    let mistakes = typed.map(login).into_iter().chain([
        "ctl: {authentication: hunter2}".into(),
        "ctl: {auth: hunter2}".into(),
        "ctl: {authentication: {username: a, password:hunter2}}".into(),
        "ctl: {authentication: {username: a, password: x,hunter2}}".into(),
        "consul: {url: 'http://user:hunter2@c'}".into(),
    ]);
    let outcomes = valid.map(|it| (0, check_more(it))).into_iter();
    for (code, outcome) in outcomes.chain(mistakes.map(|it| (1, check_more(&it)))) {
        assert_eq!(outcome.code, Some(code), "{outcome:?}");
        assert!(!format!("{outcome:?}").contains("hunter2"), "{outcome:?}");
    }
}
