//! Swapping agents under running servers.

use std::process::Command;

use serde_json::json;
use testkit::postgres::{Agent, Cluster, Options, StoreKind};
use testkit::{PATIENCE, output};

use super::{hand_to, order, patronictl, promote, replace_agents, under_patroni};
use crate::support::{judge, options, protected, report, under_writes, wait_guarded};

const AFTERWARDS: &str = "edit-config --force -s ttl=10 -s synchronous_mode=quorum \
    -s failsafe_mode=true -s check_timeline=true -s postgresql.use_pg_rewind=true";

fn postmasters(cluster: &Cluster) -> Vec<u32> {
    cluster.members.iter().map(|member| member.postmaster_pid().unwrap()).collect()
}

#[test]
#[ignore = "needs PostgreSQL, etcd and Patroni"]
fn node_by_node_and_back_without_a_restart() {
    let (mut cluster, writers, primary) = under_writes(under_patroni());
    let before = postmasters(&cluster);
    for agent in [Agent::HaPostgres, Agent::Patroni] {
        for member in [cluster.others(primary), vec![primary]].concat() {
            order(&cluster, "pause --wait");
            replace_agents(agent, &mut cluster, &[member]);
            order(&cluster, "resume --wait");
            assert_eq!(protected(&cluster), primary);
            writers.wait_for_write(|_| true).unwrap();
            assert_eq!(postmasters(&cluster), before);
        }
        if agent == Agent::HaPostgres {
            wait_guarded(&cluster.members[primary]);
            patronictl(&cluster, AFTERWARDS);
        }
    }
    let history = judge(&cluster, writers);
    assert_eq!(history.reigns().len(), 1);
    report(format_args!("longest gap in {} rows", history.writes.len()), history.longest_gap());
}

#[test]
#[ignore = "needs PostgreSQL, etcd and Patroni"]
fn a_cluster_that_needs_what_we_lack_is_refused_and_left_alone() {
    let mut cluster = Cluster::start(under_patroni().members(1).settings(json!({
        "slots": {"feed": {"type": "logical", "database": "postgres", "plugin": "pgoutput"}},
        "postgresql": {"parameters": {"wal_level": "logical"}},
    })))
    .unwrap();
    let before = postmasters(&cluster);
    order(&cluster, "pause --wait");
    let member = &mut cluster.members[0];
    let mut check = Command::new(&member.binary);
    let refusal =
        output(check.arg("check-config").arg(member.write_config().unwrap())).unwrap_err();
    assert!(refusal.to_string().contains("slots.feed: permanent logical slots"), "{refusal}");

    member.process().terminate().unwrap();
    member.agent = Agent::HaPostgres;
    member.start().unwrap();
    assert!(!member.process().wait(PATIENCE).unwrap().success());
    assert!(member.log().contains("slots.feed: permanent logical slots"));
    assert_eq!(member.sql("SELECT slot_name FROM pg_replication_slots").unwrap(), "feed");
    assert_eq!(postmasters(&cluster), before);
}

/// The primary is one that we started, so it goes down if its guard does.
fn hand_the_primary_to_patroni_and_back(store: StoreKind) {
    let options =
        options().members(2).settings(json!({"ttl": 20, "loop_wait": 1, "retry_timeout": 9}));
    let (mut cluster, writers, primary) = under_writes(Options { store, ..options });
    let before = postmasters(&cluster);
    for agent in [Agent::Patroni, Agent::HaPostgres] {
        hand_to(agent, &mut cluster, &[primary]);
        assert_eq!(protected(&cluster), primary);
        writers.wait_for_write(|_| true).unwrap();
        assert_eq!(postmasters(&cluster), before);
    }
    wait_guarded(&cluster.members[primary]);

    hand_to(Agent::Patroni, &mut cluster, &[primary]);
    for candidate in [1 - primary, primary] {
        protected(&cluster);
        promote(&cluster, "switchover", candidate);
        writers.wait_for_write(|write| write.member == candidate).unwrap();
    }
    assert_eq!(judge(&cluster, writers).reigns().len(), 3);
}

#[test]
#[ignore = "needs PostgreSQL, Consul and Patroni"]
fn on_consul() {
    hand_the_primary_to_patroni_and_back(StoreKind::Consul);
}

#[test]
#[ignore = "needs PostgreSQL, ZooKeeper and Patroni"]
fn on_zookeeper() {
    hand_the_primary_to_patroni_and_back(StoreKind::ZooKeeper);
}

#[test]
#[ignore = "needs PostgreSQL, kube-apiserver and Patroni"]
fn on_kubernetes() {
    hand_the_primary_to_patroni_and_back(StoreKind::Endpoints);
}
