//! Who copies and streams from whom, and the slots that keep the log for them.

use serde_json::{Value, json};
use testkit::postgres::Member;

use super::{folder, prepare, read, script, switch_over};
use crate::support::{protected, quick, soon, wait_for_answer, wait_for_log};

const SENDERS: &str = "SELECT application_name FROM pg_stat_replication ORDER BY 1";
const SLOTS: &str =
    "SELECT string_agg(slot_name, ' ' ORDER BY slot_name) FROM pg_replication_slots";

fn retag(member: &mut Member, tags: Value) {
    member.configure(json!({"tags": tags}));
    member.write_config().unwrap();
    member.send("POST", "/reload", json!({})).unwrap().ok().unwrap();
}

/// Ends the primary's segment of log, and returns a query for whether a slot has let go of it.
fn moved_on(primary: &Member, slot: &str) -> String {
    let position = primary.sql("SELECT pg_switch_wal()").unwrap();
    primary.sql("CHECKPOINT").unwrap();
    format!(
        "SELECT restart_lsn >= '{position}' FROM pg_replication_slots WHERE slot_name = '{slot}'"
    )
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn tags_choose_the_source_of_a_clone_and_of_the_log() {
    let mut cluster = prepare(quick());
    let [first, second, third] = &mut cluster.members[..] else { unreachable!() };
    let archive = folder(first, "archive").display().to_string();
    let save = format!("cp %p {archive}/draft && mv {archive}/draft {archive}/%f");
    first.configure(
        json!({"postgresql": {"parameters": {"archive_mode": "on", "archive_command": save}}}),
    );
    second.configure(json!({"tags": {"clonefrom": true}}));
    first.start().unwrap();
    second.start().unwrap();
    soon("a standby", || second.get("/readiness")?.ok());

    let note = script(third, "note", r#"echo "$*" > got; false"#);
    third.configure(json!({"tags": {"replicatefrom": second.name}, "postgresql": {
        "create_replica_methods": ["note", "basebackup"],
        "note": {"command": note},
        "recovery_conf": {"restore_command": format!("cp {archive}/%f %p")},
    }}));
    third.start().unwrap();
    first.sql("CREATE TABLE notes AS SELECT 'cascaded' AS note").unwrap();
    wait_for_answer(third, super::NOTES, "cascaded");
    assert!(
        read(third, "got").contains(&second.sql_addr.port().to_string()),
        "{}",
        read(third, "got")
    );
    wait_for_answer(second, SENDERS, "pg-3");
    wait_for_answer(first, SENDERS, "pg-2");
    wait_for_answer(first, &moved_on(first, "pg_3"), "t");

    retag(third, json!({"replicatefrom": null, "nostream": true}));
    wait_for_answer(second, SENDERS, "");
    wait_for_answer(first, SLOTS, "pg_2");
    first.sql("INSERT INTO notes VALUES ('archived')").unwrap();
    first.sql("SELECT pg_switch_wal()").unwrap();
    wait_for_answer(third, super::NOTES, "archived cascaded");
    assert_eq!(third.sql("SELECT count(*) FROM pg_stat_wal_receiver").unwrap(), "0");

    retag(third, json!({"nostream": null}));
    wait_for_answer(first, SENDERS, "pg-2\npg-3");
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn slots_are_kept_on_every_member_and_only_the_agents_own_are_dropped() {
    let mut cluster = prepare(quick().settings(json!({
        "slots": {"backup": {"type": "physical"}},
        "ignore_slots": [{"name": "mine"}, {"type": "logical", "plugin": "test_decoding"}],
        "postgresql": {"parameters": {"wal_level": "logical"}},
    })));
    cluster.form().unwrap();
    let [first, second, third] = &cluster.members[..] else { unreachable!() };
    for creation in [
        "physical_replication_slot('mine')",
        "logical_replication_slot('feed', 'pgoutput')",
        "physical_replication_slot('stray')",
    ] {
        first.sql(&format!("SELECT pg_create_{creation}")).unwrap();
    }
    wait_for_log(first, "the slot feed is idle");
    wait_for_log(first, "the slot stray is idle");
    assert!(!first.log().contains("the slot mine"));
    wait_for_answer(first, SLOTS, "backup feed mine pg_2 pg_3 stray");
    wait_for_answer(second, SLOTS, "backup pg_1 pg_3");
    wait_for_answer(third, SLOTS, "backup pg_1 pg_2");

    // A standby's copies follow the primary's slots, and go no further.
    let held = moved_on(first, "backup");
    wait_for_answer(second, &moved_on(first, "pg_3"), "t");
    assert_eq!(second.sql(&held).unwrap(), "f");
    first.sql("SELECT pg_replication_slot_advance('backup', pg_current_wal_lsn())").unwrap();
    wait_for_answer(second, &held, "t");

    protected(&cluster);
    switch_over(&cluster, 0, 1);
    let active = format!("{SLOTS} WHERE active");
    wait_for_answer(second, &active, "pg_1 pg_3");
    assert_eq!(second.sql(&held).unwrap(), "t");

    // An agent that was not running when a member left still knows that member's slot for its own.
    wait_for_answer(first, SLOTS, "backup feed mine pg_2 pg_3 stray");
    cluster.members[0].process().terminate().unwrap();
    cluster.members[2].kill().unwrap();
    cluster.patch_settings(json!({"member_slots_ttl": 0})).unwrap();
    wait_for_answer(&cluster.members[1], SLOTS, "backup");
    cluster.members[0].start().unwrap();
    wait_for_answer(&cluster.members[1], SLOTS, "backup pg_1");
    wait_for_answer(&cluster.members[0], SLOTS, "backup feed mine stray");
}
