//! The commands that the configuration names.

use std::fs;

use anyhow::ensure;
use serde_json::json;
use testkit::postgres::Member;

use super::{folder, prepare, read, script, switch_over, wait_for_log};
use crate::support::{options, protected, quick, soon, wait_for_answer};

const CALLBACKS: [&str; 5] = ["on_start", "on_stop", "on_restart", "on_reload", "on_role_change"];

/// Waits until the last hooks that have run are `wanted`.
#[track_caller]
fn wait_for_hooks(member: &Member, wanted: &[&str]) {
    soon("hooks", || {
        let ran = read(member, "hooks");
        ensure!(ran.lines().collect::<Vec<_>>().ends_with(wanted), "{} ran:\n{ran}", member.name);
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn hooks_run_at_their_events_and_pre_promote_can_refuse() {
    let mut cluster = prepare(quick().members(2));
    for member in &mut cluster.members {
        let note = script(member, "note", r#"echo "$*" >> hooks"#).display().to_string();
        let port = member.sql_addr.port();
        let in_recovery =
            format!("psql -h $PWD -p {port} -U postgres -Atc 'SELECT pg_is_in_recovery()'");
        let awaited =
            script(member, "awaited", &format!("./note $1 $({in_recovery})\ntest ! -e veto"));
        let callbacks: serde_json::Map<_, _> =
            CALLBACKS.iter().map(|name| (name.to_string(), json!(note))).collect();
        member.configure(json!({"postgresql": {
            "callbacks": callbacks,
            "pre_promote": format!("{} pre_promote", awaited.display()),
            "before_stop": format!("{} before_stop", awaited.display()),
        }}));
    }
    cluster.form().unwrap();
    let [first, second] = &cluster.members[..] else { unreachable!() };
    wait_for_hooks(first, &["on_start primary demo"]);
    wait_for_hooks(second, &["on_start replica demo"]);

    second.send("POST", "/reload", json!({})).unwrap().ok().unwrap();
    wait_for_hooks(second, &["on_start replica demo", "on_reload replica demo"]);
    second.send("POST", "/restart", json!({})).unwrap().ok().unwrap();
    wait_for_hooks(second, &["on_reload replica demo", "before_stop t", "on_restart replica demo"]);

    protected(&cluster);
    switch_over(&cluster, 0, 1);
    wait_for_hooks(second, &["pre_promote t", "on_role_change primary demo"]);
    wait_for_hooks(first, &["on_role_change replica demo"]);
    assert!(read(first, "hooks").contains("before_stop f"));

    protected(&cluster);
    fs::write(first.dir.join("veto"), "").unwrap();
    let request = json!({"leader": second.name, "candidate": first.name});
    let reply = second.send("POST", "/switchover", request).unwrap();
    assert_eq!(reply.status, 503, "{}", reply.body);
    assert_eq!(protected(&cluster), 1);
    assert!(read(first, "hooks").contains("pre_promote t"));
    assert!(!read(first, "hooks").contains("on_role_change primary"));

    assert!(cluster.members[0].process().terminate().unwrap().success());
    wait_for_hooks(&cluster.members[0], &["before_stop t", "on_stop replica demo"]);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn initdb_options_post_bootstrap_and_clone_methods_are_used() {
    let mut cluster = prepare(options().members(2));
    let [first, second] = &mut cluster.members[..] else { unreachable!() };
    let post_bootstrap = script(first, "post", r#"psql "$1" -c 'CREATE ROLE app'"#);
    first.configure(json!({"bootstrap": {
        "initdb": ["data-checksums", {"encoding": "LATIN1"}, {"locale": "C"}, {"wal-segsize": 4}],
        "post_bootstrap": post_bootstrap,
    }}));
    let broken = script(second, "broken", "echo $# > broken-got; touch data/debris; exit 3");
    let copy = r#"printf '%s\n' "$@" > copy-got
        for argument; do case $argument in --connstring=*) source=${argument#*=};; esac; done
        pg_basebackup --checkpoint=fast -D data -d "$source""#;
    second.configure(json!({"postgresql": {
        "create_replica_methods": ["broken", "copy", "basebackup"],
        "broken": {"command": broken, "no_params": true},
        "copy": {"command": script(second, "copy", copy), "stanza": "two words"},
    }}));
    cluster.form().unwrap();

    let second = &cluster.members[1];
    let made = "SHOW data_checksums; SHOW server_encoding; SHOW wal_segment_size;
                SELECT 'app'::regrole";
    assert_eq!(second.sql(made).unwrap(), "on\nLATIN1\n4MB\napp");
    assert_eq!(read(second, "broken-got"), "0\n");
    assert!(!second.data_dir().join("debris").exists());
    let (got, data_dir) =
        (read(second, "copy-got"), format!("--datadir={}", second.data_dir().display()));
    for argument in ["--stanza=two words", "--scope=demo", "--role=replica", &data_dir] {
        assert!(got.lines().any(|line| line == argument), "{got}");
    }
    assert!(
        !got.contains(testkit::postgres::PASSWORD) && !second.log().contains("trying basebackup")
    );
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_custom_bootstrap_restores_to_a_point_in_time() {
    let mut cluster = prepare(options().members(2));
    let [source, restored] = &mut cluster.members[..] else { unreachable!() };
    let archive = folder(source, "archive").display().to_string();
    let archiving = json!({"archive_mode": "on", "archive_command": format!("cp %p {archive}/%f")});
    source.configure(json!({"postgresql": {"parameters": archiving}}));
    source.start().unwrap();
    soon("a primary", || source.sql("CREATE TABLE notes AS SELECT 'backed-up' AS note"));
    let back_up = format!(
        "pg_basebackup -c fast -X none -h 127.0.0.1 -p {} -U replicator -D backup",
        source.sql_addr.port()
    );
    let mut backing_up =
        source.launch().unwrap().arg(script(source, "back-up", &back_up)).spawn().unwrap();
    assert!(backing_up.wait(testkit::PATIENCE).unwrap().success());
    for statement in [
        "INSERT INTO notes VALUES ('archived')",
        "SELECT pg_create_restore_point('wanted')",
        "DELETE FROM notes",
    ] {
        source.sql(statement).unwrap();
    }
    let last = source.sql("SELECT pg_walfile_name(pg_switch_wal())").unwrap();
    wait_for_answer(source, "SELECT last_archived_wal FROM pg_stat_archiver", &last);

    let restore = format!("echo \"$*\" > got; cp -a {}/backup/. data", source.dir.display());
    restored.configure(json!({"scope": "restored", "bootstrap": {
        "method": "from_backup",
        "from_backup": {
            "command": script(restored, "restore", &restore),
            "recovery_conf": {
                "restore_command": format!("cp {archive}/%f %p"),
                "recovery_target_name": "wanted",
                "recovery_target_action": "promote",
            },
        },
    }}));
    restored.start().unwrap();
    soon("the restored primary", || restored.get("/primary")?.ok());
    restored.sql("INSERT INTO notes VALUES ('new')").unwrap();
    assert_eq!(restored.sql(super::NOTES).unwrap(), "archived backed-up new");
    let arguments = format!("--scope=restored --datadir={}\n", restored.data_dir().display());
    assert_eq!(read(restored, "got"), arguments);
    wait_for_log(restored, "recovery stopping at restore point");
}
