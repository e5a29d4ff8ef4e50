//! From the last release to this one. `scripts/upgrade-test` builds that release and runs these.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::process::Command;

use anyhow::ensure;
use testkit::postgres::{Cluster, Member, Options, Writers};
use testkit::{Signal, output};

use crate::support::{judge, options, protected, quick, report, soon, still_runs, under_writes};

fn released() -> Options {
    let binary = std::env::var_os("HA_POSTGRES_RELEASED").expect("run scripts/upgrade-test");
    Options { binary: PathBuf::from(binary), ..quick() }
}

/// Installs this build over the member's program, and has its agent replace itself.
fn upgrade(member: &mut Member) {
    let (agent, postmaster) = (member.agent_pid().unwrap(), member.postmaster_pid().unwrap());
    output(Command::new("install").arg(options().binary).arg(&member.binary)).unwrap();
    member.process().signal(Signal::USR2).unwrap();
    soon("the new program", || {
        let running = fs::metadata(format!("/proc/{agent}/exe"))?;
        ensure!(running.ino() == fs::metadata(&member.binary)?.ino(), "the old program runs");
        let status = member.get("/patroni")?.json()?;
        ensure!(status["standing"]["data_id"].is_string(), "its data has no id: {status}");
        Ok(())
    });
    still_runs(member, postmaster).unwrap();
}

fn lose_the_primary(cluster: &mut Cluster, writers: &Writers) {
    let old = protected(cluster);
    cluster.members[old].kill().unwrap();
    writers.wait_for_write(|write| write.member != old).unwrap();
    cluster.members[old].start().unwrap();
}

fn switch_over(cluster: &Cluster, to: usize) {
    let from = protected(cluster);
    if from != to {
        let words = format!("switchover --candidate {}", cluster.members[to].name);
        cluster.members[from].command(&words).unwrap();
        assert_eq!(protected(cluster), to);
    }
}

#[test]
#[ignore = "needs PostgreSQL, etcd and the last release"]
fn member_by_member_in_either_order_with_no_restart_and_no_new_term() {
    for is_primary_first in [false, true] {
        let (mut cluster, writers, primary) = under_writes(released());
        let postmasters: Vec<_> =
            cluster.members.iter().map(|member| member.postmaster_pid().unwrap()).collect();
        let mut order = [cluster.others(primary), vec![primary]].concat();
        order.rotate_right(is_primary_first.into());
        for member in order {
            upgrade(&mut cluster.members[member]);
            assert_eq!(protected(&cluster), primary);
            writers.wait_for_write(|_| true).unwrap();
        }
        for (member, postmaster) in cluster.members.iter().zip(postmasters) {
            still_runs(member, postmaster).unwrap();
        }
        assert_eq!(writers.history().reigns().len(), 1);
        report("longest gap", writers.history().longest_gap());
        lose_the_primary(&mut cluster, &writers);
        judge(&cluster, writers);
    }
}

#[test]
#[ignore = "needs PostgreSQL, etcd and the last release"]
fn a_mixed_cluster_fails_over_from_either_release() {
    let (mut cluster, writers, _) = under_writes(released());
    for upgraded in 0..2 {
        upgrade(&mut cluster.members[upgraded]);
        for primary in [0, 2, 0] {
            switch_over(&cluster, primary);
            lose_the_primary(&mut cluster, &writers);
        }
        protected(&cluster);
    }
    judge(&cluster, writers);
}

#[test]
#[ignore = "needs PostgreSQL, etcd and the last release"]
fn a_cluster_that_lost_power_under_the_last_release_comes_back_under_this_one() {
    let (mut cluster, writers, _) = under_writes(released());
    lose_the_primary(&mut cluster, &writers);
    protected(&cluster);
    cluster.members.iter().for_each(|member| member.signal_all(Signal::STOP));
    for member in &mut cluster.members {
        member.kill().unwrap();
        output(Command::new("install").arg(options().binary).arg(&member.binary)).unwrap();
    }
    cluster.form().unwrap();
    judge(&cluster, writers);
}
