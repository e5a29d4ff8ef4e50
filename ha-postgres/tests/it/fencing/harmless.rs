//! What fencing must leave alone.

use std::fs;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;
use testkit::output;
use testkit::postgres::{Cluster, Member};

use super::{Scene, asynchronous};
use crate::support::{
    TTL, judge, options, protected, report, soon, still_runs, throughout, wait_guarded,
};

fn token(member: &Member) -> serde_json::Value {
    wait_guarded(member);
    member.get("/patroni").unwrap().json().unwrap()["token"].clone()
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn an_agent_that_is_restarted_or_upgraded_in_time_resumes_its_term() {
    let Scene { mut cluster, writers, .. } = Scene::new(options());
    let primary = protected(&cluster);
    let member = &mut cluster.members[primary];
    let (postmaster, term) = (member.postmaster_pid().unwrap(), token(member));
    let sessions = "SELECT pid FROM pg_stat_activity WHERE query LIKE 'CALL commit_in_a_loop%'";
    let session = member.sql(sessions).unwrap();

    member.start().unwrap();
    assert_eq!(token(member), term);
    // As a package manager would: the guard's own binary is gone from the disk.
    let upgrade = member.binary.with_extension("new");
    output(Command::new("install").arg(&member.binary).arg(&upgrade)).unwrap();
    fs::rename(upgrade, &member.binary).unwrap();
    member.start().unwrap();
    assert_eq!(token(member), term);

    throughout(Duration::from_secs(11), || still_runs(member, postmaster));
    assert_eq!((token(member), member.sql(sessions).unwrap()), (term, session));
    let history = judge(&cluster, writers);
    assert_eq!(history.reigns().len(), 1);
    report("longest write gap", history.longest_gap());
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_standby_outlives_its_frozen_agent() {
    let mut scene = Scene::new(asynchronous(TTL.as_secs()));
    let standby = scene.cluster.others(scene.primary)[0];
    let member = &mut scene.cluster.members[standby];
    let postmaster = member.postmaster_pid().unwrap();
    member.process().freeze().unwrap();
    throughout(TTL * 2, || still_runs(member, postmaster));
    member.process().thaw().unwrap();
    scene.cluster.wait_healthy().unwrap();
    still_runs(&scene.cluster.members[standby], postmaster).unwrap();
    scene.check_recovery();
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_paused_primary_outlives_its_frozen_agent_and_is_guarded_again_on_resume() {
    let mut scene = Scene::new(asynchronous(TTL.as_secs()));
    let (primary, postmaster) = (scene.primary, scene.primary().postmaster_pid().unwrap());
    scene.cluster.patch_settings(json!({"pause": true})).unwrap();
    let is_disarmed = |member: &Member| -> Result<()> {
        let status = member.get("/patroni")?.json()?;
        ensure!(status["pause"] == true && status["fencing"]["armed"] == false, "{status}");
        Ok(())
    };
    let paused = || scene.cluster.members.iter().try_for_each(is_disarmed);
    soon("the pause", paused);

    scene.primary().process().freeze().unwrap();
    throughout(TTL * 2, || still_runs(scene.primary(), postmaster));
    scene.writers.wait_for_write(|write| write.member == primary).unwrap();
    scene.primary().process().thaw().unwrap();
    scene.cluster.patch_settings(json!({"pause": false})).unwrap();
    wait_guarded(scene.primary());
    still_runs(scene.primary(), postmaster).unwrap();
    assert_eq!(scene.writers.history().reigns().len(), 1);
    scene.check_recovery();
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn liveness_passes_and_readiness_fails_through_a_long_clone() {
    let mut cluster = Cluster::prepare(asynchronous(3)).unwrap();
    cluster.members[0].start().unwrap();
    wait_guarded(&cluster.members[0]);
    let clone = &mut cluster.members[1];
    clone.configure(json!({"postgresql": {"basebackup": [{"max-rate": "2M"}]}}));
    clone.start().unwrap();
    let copier = soon("the clone", || clone.pid_of("pg_basebackup"));

    // A new cluster has over 20 MB.
    throughout(Duration::from_secs(7), || {
        clone.get("/liveness")?.ok()?;
        ensure!(clone.get("/readiness")?.status == 503, "it is ready already");
        Ok(())
    });
    assert!(clone.pids().contains(&copier));
    soon("readiness", || clone.get("/readiness")?.ok());
}
