//! Swapping agents under running servers.

use serde_json::json;
use testkit::postgres::{Agent, Cluster, Options, StoreKind};

use super::{hand_to, promote, under_patroni};
use crate::support::{judge, options, protected, report, under_writes, wait_guarded};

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
            hand_to(agent, &mut cluster, &[member]);
            assert_eq!(protected(&cluster), primary);
            writers.wait_for_write(|_| true).unwrap();
            assert_eq!(postmasters(&cluster), before);
        }
        if agent == Agent::HaPostgres {
            wait_guarded(&cluster.members[primary]);
        }
    }
    let history = judge(&cluster, writers);
    assert_eq!(history.reigns().len(), 1);
    report(format_args!("longest gap in {} rows", history.writes.len()), history.longest_gap());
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
