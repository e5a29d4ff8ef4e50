//! The guard's own life: its death, adoption, a new `ttl`, and what happens without it.

use std::time::Duration;

use anyhow::{Context, ensure};
use serde_json::json;
use testkit::Signal;
use testkit::postgres::{Member, signal};

use super::{Scene, asynchronous};
use crate::support::{TTL, soon, still_runs, throughout, wait_guarded};

/// Kills the guard, and waits until another has taken its place.
fn kill_the_guard(member: &Member) {
    let old = member.guard_pid().unwrap();
    signal(old, Signal::KILL).unwrap();
    let replaced = || member.guard_pid().ok().filter(|&new| new != old).context("there is none");
    soon("a new guard", replaced);
}

fn freeze_the_agent_and_see_it_fenced(mut scene: Scene) {
    wait_guarded(scene.primary());
    let lease = scene.lease();
    scene.primary().process().freeze().unwrap();
    scene.check_fenced_by(lease.expiry());
    scene.primary().process().thaw().unwrap();
    scene.check_recovery();
}

/// The control for every test of fencing. An adopted server does not die with its guard.
#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn without_the_guard_the_clients_see_two_writers() {
    let mut scene = Scene::adopted(asynchronous(TTL.as_secs()));
    let (lease, old) = (scene.lease(), scene.primary);
    scene.primary().process().freeze().unwrap();
    signal(scene.primary().guard_pid().unwrap(), Signal::KILL).unwrap();

    let expiry = lease.expiry();
    scene.writers.wait_for_write(|write| write.member != old).unwrap();
    assert!(scene.writers.wait_for_write(|write| write.member == old).unwrap().sent > expiry);
    let error = scene.writers.stop().check_one_writer().unwrap_err();
    assert!(error.to_string().starts_with("two writers"), "{error}");
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn a_server_goes_down_with_the_guard_that_started_it_and_is_restarted() {
    let mut scene = Scene::new(asynchronous(TTL.as_secs()));
    let (member, primary) = (&scene.cluster.members[scene.primary], scene.primary);
    let old = member.postmaster_pid().unwrap();
    kill_the_guard(member);
    let restarted = || member.postmaster_pid().ok().filter(|&new| new != old).context("not yet");
    soon("a new postmaster", restarted);
    assert_eq!(scene.writers.wait_for_write(|_| true).unwrap().member, primary);
    scene.primary = scene.cluster.wait_healthy().unwrap();
    freeze_the_agent_and_see_it_fenced(scene);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn an_adopted_server_outlives_its_guard_and_the_next_one_fences_it() {
    let scene = Scene::adopted(asynchronous(TTL.as_secs()));
    let member = &scene.cluster.members[scene.primary];
    let postmaster = member.postmaster_pid().unwrap();
    kill_the_guard(member);
    throughout(TTL, || still_runs(member, postmaster));
    freeze_the_agent_and_see_it_fenced(scene);
}

#[test]
#[ignore = "needs PostgreSQL and etcd"]
fn the_guard_follows_a_live_change_of_ttl() {
    let scene = Scene::new(asynchronous(4));
    let member = &scene.cluster.members[scene.primary];
    let postmaster = member.postmaster_pid().unwrap();
    for ttl in [60, 4] {
        scene.cluster.patch_settings(json!({"ttl": ttl})).unwrap();
        let in_force = || {
            let left = scene.lease().left().context("no lease")?.as_secs();
            ensure!((ttl / 2..=ttl).contains(&left), "the lock has {left} s left");
            Ok(())
        };
        soon("the new ttl", in_force);
        throughout(Duration::from_secs(5), || still_runs(member, postmaster));
    }
    freeze_the_agent_and_see_it_fenced(scene);
}
