//! Clusters in which some members run Patroni, and some `ha-postgres`.

use std::time::{Duration, Instant};

use anyhow::ensure;
use jiff::Timestamp;
use serde_json::{Value, json};
use testkit::postgres::{Agent, Cluster, Options, Writers};

use super::{hand_to, patronictl, promote, under_patroni};
use crate::support::{judge, protected, report, soon, still_runs, throughout};

const PATRONI: usize = 0;
const OURS: usize = 1;
/// Patroni raises this to 20 for itself.
const TTL: Duration = Duration::from_secs(10);

/// Patroni creates the cluster, and the second member, which is ours, clones it.
fn start(options: Options) -> (Cluster, Writers) {
    let mut cluster = Cluster::prepare(options).unwrap();
    cluster.members[OURS].agent = Agent::HaPostgres;
    for member in &mut cluster.members[OURS..] {
        member.configure(json!({"bootstrap": null}));
    }
    assert_eq!(cluster.form().unwrap(), PATRONI);
    patronictl(&cluster, &format!("edit-config --force -q -s ttl={}", TTL.as_secs()));
    let writers = Writers::start(&cluster).unwrap();
    (cluster, writers)
}

/// Their API has a password, which each agent must present to the other.
fn two_members(settings: Value) -> Options {
    let overrides = json!({"restapi": {"authentication": {"username": "api", "password": "a: b"}}});
    Options { overrides, ..under_patroni().members(2).settings(settings) }
}

fn hand_over(cluster: &Cluster, writers: &Writers, verb: &str, to: usize) {
    let began = Instant::now();
    writers.wait_for_write(|write| write.member != to).unwrap();
    promote(cluster, verb, to);
    writers.wait_for_write(|write| write.member == to).unwrap();
    let gap = writers.history().since(began).longest_gap();
    report(format_args!("{verb} to {:?}", cluster.members[to].agent), gap);
}

/// Loses the primary's host, and brings it back once another member has taken over.
fn lose_the_primary(cluster: &mut Cluster, writers: &Writers) -> usize {
    let (old, began) = (cluster.primary().unwrap(), Instant::now());
    cluster.members[old].kill().unwrap();
    let new = writers.wait_for_write(|write| write.member != old).unwrap().member;
    report(format_args!("loss of {:?}", cluster.members[old].agent), began.elapsed());
    cluster.members[old].start().unwrap();
    assert_eq!(cluster.wait_healthy().unwrap(), new);
    new
}

#[test]
#[ignore = "needs PostgreSQL, etcd and Patroni"]
fn the_lead_passes_both_ways_in_quorum_mode() {
    let (mut cluster, writers) = start(under_patroni());
    for verb in ["switchover", "failover"] {
        for to in [OURS, PATRONI] {
            protected(&cluster);
            hand_over(&cluster, &writers, verb, to);
        }
    }

    // Any standby may win a failover, so both are given to the agent that the primary lacks.
    for (agent, primary) in [(Agent::HaPostgres, PATRONI), (Agent::Patroni, OURS)] {
        if protected(&cluster) != primary {
            hand_over(&cluster, &writers, "switchover", primary);
        }
        hand_to(agent, &mut cluster, &[2]);
        protected(&cluster);
        let new = lose_the_primary(&mut cluster, &writers);
        assert_eq!(cluster.members[new].agent, agent);
    }
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL, etcd and Patroni"]
fn the_lead_passes_both_ways_with_one_synchronous_standby() {
    let (mut cluster, writers) = start(two_members(json!({"synchronous_mode": true})));
    for to in [OURS, PATRONI] {
        protected(&cluster);
        hand_over(&cluster, &writers, "switchover", to);
    }
    for to in [OURS, PATRONI] {
        protected(&cluster);
        assert_eq!(lose_the_primary(&mut cluster, &writers), to);
    }
    assert_eq!(judge(&cluster, writers).reigns().len(), 5);
}

#[test]
#[ignore = "needs PostgreSQL, etcd and Patroni"]
fn the_lead_passes_both_ways_in_asynchronous_mode() {
    let (mut cluster, writers) = start(two_members(json!({"synchronous_mode": false})));
    for to in [OURS, PATRONI] {
        hand_over(&cluster, &writers, "switchover", to);
    }
    // From here on, rows may be lost.
    cluster.check_nothing_lost(&writers.history()).unwrap();
    for to in [OURS, PATRONI] {
        wait_for_failsafe_record(&cluster);
        assert_eq!(lose_the_primary(&mut cluster, &writers), to);
    }
    writers.stop().check_one_writer().unwrap();
}

fn wait_for_failsafe_record(cluster: &Cluster) {
    for member in &cluster.members {
        soon("the failsafe record", || {
            let record = member.get("/failsafe")?.json()?;
            ensure!(cluster.members.iter().all(|it| record[&it.name].is_string()), "{record}");
            Ok(())
        });
    }
}

#[test]
#[ignore = "needs PostgreSQL, etcd and Patroni"]
fn either_primary_outlives_the_store_on_the_other_agents_promises() {
    let (mut cluster, writers) = start(two_members(json!({"retry_timeout": 5})));
    for primary in [PATRONI, OURS] {
        if protected(&cluster) != primary {
            hand_over(&cluster, &writers, "switchover", primary);
        }
        protected(&cluster);
        wait_for_failsafe_record(&cluster);
        let postmaster = cluster.members[primary].postmaster_pid().unwrap();

        cluster.store.server(0).kill();
        soon("the standby's promise", || {
            let status = cluster.members[1 - primary].get("/patroni")?.json()?;
            ensure!(status["failsafe_mode_is_active"] == true, "{status}");
            Ok(())
        });
        throughout(TTL, || still_runs(&cluster.members[primary], postmaster));
        assert_eq!(writers.wait_for_write(|_| true).unwrap().member, primary);

        cluster.store.restart(0).unwrap();
        let back = Timestamp::now().as_second();
        for member in &cluster.members {
            soon("the store to be used again", || {
                let status = member.get("/patroni")?.json()?;
                ensure!(status["dcs_last_seen"].as_i64() > Some(back), "{status}");
                Ok(())
            });
        }
        assert_eq!(protected(&cluster), primary);
        still_runs(&cluster.members[primary], postmaster).unwrap();
    }
    assert_eq!(judge(&cluster, writers).reigns().len(), 2);
}
