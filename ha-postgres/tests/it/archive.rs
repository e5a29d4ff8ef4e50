//! The WAL archive across a change of primary, judged by what a restore holds.

use std::fs;

use anyhow::ensure;
use serde_json::json;
use testkit::postgres::{Cluster, Member};

use crate::support::{protected, quick, soon, wait_for_answer, wait_for_log};

const ROWS: &str = "SELECT count(*) FROM backlog";

/// Two members and a pgBackRest repository with a full backup. `archive_command` is set by
/// `ALTER SYSTEM`, and first repeats `gate` while the file `closed` exists.
fn backed_up(gate: &str) -> (Cluster, usize, String) {
    let archiving = json!({"postgresql": {"parameters": {"archive_mode": "on"}}});
    let cluster = Cluster::start(quick().members(2).settings(archiving)).unwrap();
    let primary = protected(&cluster);
    let home = cluster.members[primary].dir.display();
    let backrest = format!(
        "pgbackrest --no-config --stanza=demo --repo1-path={home}/repo --lock-path={home}/locks \
         --log-level-file=off"
    );
    for member in &cluster.members {
        let push = format!("{backrest} --pg1-path={} archive-push %p", member.data_dir().display());
        let command = format!("while test -e {home}/closed; do {gate}; done; {push}");
        member.sql(&format!("ALTER SYSTEM SET archive_command = '{command}'")).unwrap();
        member.sql("SELECT pg_reload_conf()").unwrap();
    }
    let server = "--pg1-path=$PGDATA --pg1-port=$PGPORT --pg1-socket-path=$PGHOST";
    let backup =
        format!("{backrest} {server} stanza-create; {backrest} {server} --start-fast backup");
    cluster.members[primary].shell(&backup).unwrap();
    (cluster, primary, backrest)
}

/// Closes the archive, and writes three segments with a row each.
fn build_backlog(member: &Member) {
    member.shell("touch closed").unwrap();
    member.sql("CREATE TABLE backlog ()").unwrap();
    for _ in 0..3 {
        member.sql("INSERT INTO backlog DEFAULT VALUES").unwrap();
        member.sql("SELECT pg_switch_wal()").unwrap();
    }
}

fn unarchived(member: &Member, is_expected: impl Fn(f64) -> bool) {
    soon("the gauge of unarchived files", || {
        let metrics = member.get("/metrics")?.ok()?.body;
        let line = metrics.lines().find(|line| line.starts_with("ha_postgres_unarchived_files{"));
        let value = line.and_then(|line| line.rsplit(' ').next()?.parse().ok());
        ensure!(value.is_some_and(&is_expected), "it is {value:?}");
        Ok(())
    });
}

fn open_archive(former: &Member) {
    unarchived(former, |files| files >= 3.0);
    fs::remove_file(former.dir.join("closed")).unwrap();
    unarchived(former, |files| files == 0.0);
}

/// Writes one more row, and requires a default restore to have all four.
fn restores_whole(cluster: &mut Cluster, old: usize, backrest: &str) {
    let new = &cluster.members[1 - old];
    new.sql("INSERT INTO backlog DEFAULT VALUES").unwrap();
    let last = new.sql("SELECT pg_walfile_name(pg_switch_wal())").unwrap();
    wait_for_answer(
        new,
        &format!("SELECT last_archived_wal >= '{last}' FROM pg_stat_archiver"),
        "t",
    );

    let former = &mut cluster.members[old];
    former.process().terminate().unwrap();
    let restore = format!("rm -r data; {backrest} --pg1-path=$PGDATA --archive-mode=off restore");
    former.shell(&format!("{restore}; pg_ctl start -l restore.log")).unwrap();
    wait_for_answer(former, "SELECT pg_is_in_recovery()", "f");
    let rows = former.sql(ROWS);
    former.shell("pg_ctl stop -m immediate").unwrap();
    assert_eq!(rows.unwrap(), "4");
}

#[test]
#[ignore = "needs PostgreSQL, etcd and pgBackRest"]
fn a_switchover_while_the_archive_hangs_leaves_no_gap() {
    let (mut cluster, old, backrest) = backed_up("sleep 0.1");
    build_backlog(&cluster.members[old]);
    cluster.members[old].command("switchover").unwrap();
    assert_eq!(protected(&cluster), 1 - old);
    open_archive(&cluster.members[old]);
    restores_whole(&mut cluster, old, &backrest);
}

#[test]
#[ignore = "needs PostgreSQL, etcd and pgBackRest"]
fn a_switchover_while_the_archive_fails_leaves_no_gap() {
    let (mut cluster, old, backrest) = backed_up("exit 1");
    build_backlog(&cluster.members[old]);
    cluster.members[old].command("switchover").unwrap();
    wait_for_log(&cluster.members[old], "cannot archive the WAL of this former primary");
    open_archive(&cluster.members[old]);
    restores_whole(&mut cluster, old, &backrest);
}

#[test]
#[ignore = "needs PostgreSQL, etcd and pgBackRest"]
fn a_restore_gets_past_the_timeline_of_a_promotion_that_was_refused() {
    let (mut cluster, old, backrest) = backed_up("exit 1");
    cluster.members[old].sql("CREATE TABLE backlog AS SELECT FROM generate_series(1, 3)").unwrap();
    let new = &mut cluster.members[1 - old];
    let refuse_once = format!("sh -c '! mkdir {}/refused'", new.dir.display());
    new.configure(json!({"postgresql": {"pre_promote": refuse_once}}));
    new.process().terminate().unwrap();
    new.start().unwrap();
    protected(&cluster);
    cluster.members[old].process().terminate().unwrap();

    let new = &cluster.members[1 - old];
    wait_for_answer(new, "SELECT timeline_id FROM pg_control_checkpoint()", "3");
    let done = new.data_dir().join("pg_wal/archive_status/00000002.history.done");
    soon("the skipped timeline's history", || Ok(fs::metadata(&done)?));
    cluster.members[old].start().unwrap();
    protected(&cluster);
    restores_whole(&mut cluster, old, &backrest);
}
