//! Standbys that an operator has written to.

use serde_json::json;
use testkit::postgres::{Options, Version};

use super::{asynchronous, kill_all, reinitialize, stays_out, write_rows};
use crate::support::{judge, quick, soon, under_writes, wait_for_log};

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_standby_promoted_by_hand_is_rewound_and_does_not_win_on_its_timeline() {
    let (mut cluster, writers, old) = under_writes(quick());
    let [stray, sound] = cluster.others(old)[..] else { unreachable!() };
    writers.avoid(stray, true);
    cluster.members[stray].promote_by_hand().unwrap();
    write_rows(&writers, 50);
    soon("its agent to end the stray primary", || cluster.primary());
    writers.avoid(stray, false);
    cluster.members[old].kill().unwrap();
    cluster.members[old].start().unwrap();
    let history = judge(&cluster, writers);
    assert!(cluster.members[sound].sql("TABLE stray").is_err() && history.reigns().len() > 1);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn the_bar_on_a_promoted_standby_outlives_its_agent_and_yields_to_no_failover() {
    let no_rewind = json!({"postgresql": {"use_pg_rewind": false}});
    let (mut cluster, writers, old) = asynchronous(quick().members(2).settings(no_rewind));
    let stray = 1 - old;
    writers.avoid(stray, true);
    cluster.members[stray].promote_by_hand().unwrap();
    wait_for_log(&cluster.members[stray], "blocked");
    write_rows(&writers, 20);
    kill_all(&mut cluster);
    writers.avoid(stray, false);

    cluster.members[stray].start().unwrap();
    stays_out(&cluster.members[stray]);
    let failover = format!("failover --yes --candidate {}", cluster.members[stray].name);
    let refusal = cluster.members[stray].command(&failover).unwrap_err().to_string();
    assert!(refusal.contains("cannot be promoted") && refusal.contains("accept-data"), "{refusal}");
    cluster.members[old].start().unwrap();
    write_rows(&writers, 1);
    reinitialize(&cluster.members[stray]);
    judge(&cluster, writers);
}

fn a_fork_that_no_agent_saw(version: Version) {
    let (mut cluster, writers, old) = under_writes(Options { version, ..quick() });
    let [stray, sound] = cluster.others(old)[..] else { unreachable!() };
    cluster.members[stray].process().terminate().unwrap();
    writers.avoid(stray, true);
    cluster.members[stray].write_unseen().unwrap();
    writers.avoid(stray, false);
    cluster.members[stray].start().unwrap();
    write_rows(&writers, 250);

    cluster.members[old].kill().unwrap();
    assert_eq!(writers.wait_for_write(|write| write.member != old).unwrap().member, sound);
    cluster.members[old].start().unwrap();
    wait_for_log(&cluster.members[stray], "reinitialize this member");
    reinitialize(&cluster.members[stray]);
    judge(&cluster, writers);
    assert!(cluster.members[stray].sql("TABLE stray").is_err());
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_standby_once_started_without_its_signal_file_counts_for_nothing_on_15() {
    a_fork_that_no_agent_saw(Version::V15);
}

#[test]
#[ignore = "needs PostgreSQL 18 and etcd"]
fn a_standby_once_started_without_its_signal_file_counts_for_nothing_on_18() {
    a_fork_that_no_agent_saw(Version::V18);
}
