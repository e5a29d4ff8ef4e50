//! What operators mean to do, in the steps that the manual gives.

use serde_json::json;
use testkit::etcd::Etcd;
use testkit::postgres::{Cluster, Store, Version, Writers};

use super::stores::empty_the_store;
use super::{outlast_the_floor, reinitialize, stays_out, write_rows};
use crate::support::{judge, protected, quick, soon, under_writes, wait_for_answer, wait_for_log};

/// Stops the standbys, then the primary.
fn stop_all(cluster: &mut Cluster, primary: usize) {
    for member in [cluster.others(primary), vec![primary]].concat() {
        assert!(cluster.members[member].process().terminate().unwrap().success());
    }
}

fn accept(cluster: &Cluster, member: usize) -> String {
    let member = &cluster.members[member];
    member.command(&format!("accept-data {} --yes", member.name)).unwrap()
}

/// The cluster is as good as new: it survives the loss of its primary.
fn fails_over(cluster: &mut Cluster) {
    let (writers, old) = (Writers::start(cluster).unwrap(), protected(cluster));
    cluster.members[old].kill().unwrap();
    writers.wait_for_write(|write| write.member != old).unwrap();
    cluster.members[old].start().unwrap();
    judge(cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_point_in_time_restore_takes_one_command() {
    let mut cluster = Cluster::prepare(quick().members(2)).unwrap();
    cluster.members[0].shell("mkdir archive").unwrap();
    let archive = cluster.members[0].dir.join("archive").display().to_string();
    let archiving = json!({"archive_mode": "on", "archive_command": format!("cp %p {archive}/%f")});
    for member in &mut cluster.members {
        member.configure(json!({"postgresql": {"parameters": archiving}}));
    }
    cluster.form().unwrap();
    let (writers, primary) = (Writers::start(&cluster).unwrap(), protected(&cluster));
    let member = &cluster.members[primary];
    member.shell("pg_basebackup -c fast -D backup -h 127.0.0.1").unwrap();
    member.sql("CREATE TABLE precious AS SELECT 1").unwrap();
    member.sql("SELECT pg_create_restore_point('before')").unwrap();
    member.sql("DROP TABLE precious").unwrap();
    let segment = member.sql("SELECT pg_walfile_name(pg_switch_wal())").unwrap();
    soon("the archive", || Ok(std::fs::metadata(format!("{archive}/{segment}"))?));
    outlast_the_floor(&writers);
    drop(writers);
    stop_all(&mut cluster, primary);

    let recovery = format!(
        "restore_command = 'cp {archive}/%f %p'\nrecovery_target_name = 'before'\n\
         recovery_target_action = 'promote'"
    );
    let member = &mut cluster.members[primary];
    member.shell("rm -r data; mv backup data; touch data/recovery.signal").unwrap();
    member
        .shell(&format!("echo \"{recovery}\" >>data/postgresql.auto.conf; pg_ctl start"))
        .unwrap();
    wait_for_answer(member, "SELECT pg_is_in_recovery()", "f");
    member.shell("pg_ctl stop").unwrap();
    member.start().unwrap();
    stays_out(member);
    wait_for_log(member, "accept-data");

    accept(&cluster, primary);
    cluster.members[1 - primary].start().unwrap();
    assert_eq!(cluster.wait_healthy().unwrap(), primary);
    wait_for_answer(&cluster.members[1 - primary], "TABLE precious", "1");
    fails_over(&mut cluster);
}

#[test]
#[ignore = "needs PostgreSQL 15 and 18, and etcd"]
fn pg_upgrade_takes_one_command_even_before_any_agent_runs() {
    let (mut cluster, writers, primary) = under_writes(quick().members(2));
    write_rows(&writers, 20);
    let history = writers.stop();
    stop_all(&mut cluster, primary);
    for member in &mut cluster.members {
        member.configure(json!({"postgresql": {"bin_dir": Version::V18.bin_dir()}}));
    }
    let upgrade = format!(
        "mv data old; initdb --no-data-checksums -E UTF8 --locale=C -D data
         pg_upgrade -b {} -d old -D data -o '-c synchronous_standby_names= -c hba_file=old/pg_hba.conf -c ident_file=old/pg_ident.conf'",
        Version::V15.bin_dir().display()
    );
    cluster.members[primary].shell(&upgrade).unwrap();
    cluster.members[1 - primary].shell("rm -r data").unwrap();

    accept(&cluster, primary);
    assert_eq!(cluster.form().unwrap(), primary);
    cluster.check_nothing_lost(&history).unwrap();
    fails_over(&mut cluster);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn moving_to_a_new_store_takes_no_command() {
    let (mut cluster, writers, primary) = under_writes(quick());
    stop_all(&mut cluster, primary);
    cluster.store = Store::Etcd(Etcd::start().unwrap());
    let hosts = cluster.store.addrs();
    cluster.members.iter_mut().for_each(|it| it.configure(json!({"etcd3": {"hosts": hosts}})));
    cluster.form().unwrap();
    judge(&cluster, writers);
    fails_over(&mut cluster);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_running_cluster_fills_a_store_that_was_emptied() {
    let (mut cluster, writers, _) = under_writes(quick());
    empty_the_store(&cluster);
    outlast_the_floor(&writers);
    judge(&cluster, writers);
    fails_over(&mut cluster);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_member_lost_together_with_the_store_takes_one_command() {
    let (mut cluster, writers, old) = under_writes(quick().members(2));
    super::kill_all(&mut cluster);
    empty_the_store(&cluster);
    let survivor = &mut cluster.members[1 - old];
    survivor.start().unwrap();
    wait_for_log(survivor, "accept-data");
    let command = format!("accept-data {} --yes", survivor.name);
    let refusal = survivor.command(&command).unwrap_err().to_string();
    assert!(refusal.contains("--old-primary-is-down"), "{refusal}");
    survivor.command(&format!("{command} --old-primary-is-down")).unwrap();
    writers.wait_for_write(|write| write.member != old).unwrap();

    cluster.members[old].start().unwrap();
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_switchover_by_hand_in_a_pause_takes_no_command() {
    let (mut cluster, writers, old) = under_writes(quick());
    let new = cluster.others(old)[0];
    cluster.members[old].command("pause").unwrap();
    cluster.members[old].shell("pg_ctl stop").unwrap();
    cluster.members[new].shell("pg_ctl promote").unwrap();
    cluster.members[new].command("resume").unwrap();
    assert_eq!(protected(&cluster), new);
    judge(&cluster, writers);
    fails_over(&mut cluster);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn data_of_another_cluster_is_left_alone_until_an_operator_orders_a_clone() {
    let (mut cluster, writers, primary) = under_writes(quick().members(2));
    let standby = &mut cluster.members[1 - primary];
    standby.process().terminate().unwrap();
    standby.shell("rm -r data; initdb").unwrap();
    standby.start().unwrap();
    wait_for_log(standby, "belongs to another cluster");
    reinitialize(standby);
    soon("the clone", || standby.sql("TABLE writes"));
    judge(&cluster, writers);
}
