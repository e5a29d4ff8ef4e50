//! An agent that is killed in the middle of its work leaves nothing that passes for good data.

use std::fs;
use std::os::unix::fs::symlink;

use anyhow::ensure;
use serde_json::json;
use testkit::postgres::{Cluster, Member, Version};

use super::{NOTES, diverge, folder, prepare, script, wait_for_log};
use crate::support::{quick, soon, wait_for_answer};

/// The end of a script that hangs the first time that it runs.
const HANG_ONCE: &str = "if mkdir hung; then exec sleep 600; fi";

/// Kills the agent alone while `program` runs, and starts another, which must not share the data
/// directory with what the first left running.
fn replace_the_agent(member: &mut Member, program: &str) {
    soon(program, || member.pid_of(program));
    let is_left = |pid: &u32| {
        fs::read_to_string(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.contains(program))
    };
    let left: Vec<_> = member.pids().into_iter().filter(is_left).collect();
    member.start().unwrap();
    soon("a running server", || member.get("/health")?.ok());
    assert!(!member.pids().iter().any(|pid| left.contains(pid)), "{program} still runs");
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_bootstrap_a_clone_and_a_rewind_are_each_done_again() {
    let mut cluster = prepare(quick().members(2));
    bootstrap(&mut cluster.members[0]);
    clone(&mut cluster);
    rewind(&mut cluster);
}

fn bootstrap(member: &mut Member) {
    let steps = format!(
        r#"psql "$1" -c 'CREATE TABLE steps AS SELECT 1 AS step'
        {HANG_ONCE}
        psql "$1" -c 'INSERT INTO steps VALUES (2)'"#
    );
    member.configure(json!({"bootstrap": {"post_bootstrap": script(member, "post", &steps)}}));
    member.start().unwrap();
    replace_the_agent(member, "sleep\0");
    wait_for_answer(member, "SELECT step FROM steps ORDER BY 1", "1\n2");
}

fn clone(cluster: &mut Cluster) {
    let member = &mut cluster.members[1];
    member.configure(json!({"postgresql": {"basebackup": [{"max-rate": "100k"}]}}));
    member.start().unwrap();
    wait_for_log(member, " kB (");
    soon("the first files", || {
        ensure!(member.data_dir().join("base").exists());
        Ok(())
    });
    assert_eq!(member.get("/patroni").unwrap().json().unwrap()["state"], "creating replica");
    member.configure(json!({"postgresql": {"basebackup": null}}));
    replace_the_agent(member, "pg_basebackup\0");
    wait_for_answer(member, "SELECT count(*) FROM steps", "2");
}

/// The real program ends too soon to be caught, so a wrapper then takes a table away and hangs: as
/// in a real rewind, nothing in the data directory shows that it is incomplete.
fn rewind(cluster: &mut Cluster) {
    diverge(cluster);
    let table = cluster.members[1].sql("SELECT pg_relation_filepath('steps')").unwrap();
    let member = &mut cluster.members[0];
    let programs = folder(member, "bin");
    for entry in fs::read_dir(Version::V15.bin_dir()).unwrap().map(Result::unwrap) {
        if entry.file_name() != "pg_rewind" {
            symlink(entry.path(), programs.join(entry.file_name())).unwrap();
        }
    }
    script(
        member,
        "bin/pg_rewind",
        &format!("pg_rewind \"$@\"; : > data/{table}; exec tail -f /dev/null"),
    );
    member.configure(json!({"postgresql": {"bin_dir": programs}}));
    member.start().unwrap();
    replace_the_agent(member, "tail\0");
    wait_for_answer(member, NOTES, "new shared");
    assert_eq!(member.sql("SELECT count(*) FROM steps").unwrap(), "2");
    assert!(member.log().contains("moved the old data to"));
    assert_eq!(cluster.wait_healthy().unwrap(), 1);
}
