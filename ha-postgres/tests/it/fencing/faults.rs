//! Each fault of the agent, at `ttl` 3 and 10.

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, ensure};
use testkit::postgres::{Member, signal};
use testkit::{FrozenThread, Signal};

use super::{Scene, asynchronous};
use crate::support::{report, soon};

macro_rules! at_both_ttls {
    ($($fault:ident),+) => {$(
        mod $fault {
            #[test]
            #[ignore = "needs PostgreSQL and etcd"]
            fn ttl_3() {
                super::$fault(3);
            }

            #[test]
            #[ignore = "needs PostgreSQL and etcd"]
            fn ttl_10() {
                super::$fault(10);
            }
        }
    )+};
}

at_both_ttls!(
    agent_frozen,
    agent_killed,
    agent_and_guard_frozen,
    agent_and_postmaster_frozen,
    loop_wedged,
    agent_frozen_in_mid_promotion,
    cut_from_store_and_peers
);

fn fence(mut scene: Scene, fault: impl FnOnce(&mut Member), cure: impl FnOnce(&mut Member)) {
    let lease = scene.lease();
    fault(scene.primary());
    scene.check_fenced_by(lease.expiry());
    cure(scene.primary());
    scene.check_recovery();
}

fn thaw(member: &mut Member) {
    member.signal_all(Signal::CONT);
}

fn freeze_agent_and(member: &mut Member, other: u32) {
    member.process().freeze().unwrap();
    signal(other, Signal::STOP).unwrap();
}

fn agent_frozen(ttl: u64) {
    fence(Scene::new(asynchronous(ttl)), |member| member.process().freeze().unwrap(), thaw);
}

fn agent_killed(ttl: u64) {
    let restart = |member: &mut Member| member.start().unwrap();
    fence(Scene::new(asynchronous(ttl)), |member| member.process().kill(), restart);
}

fn agent_and_guard_frozen(ttl: u64) {
    let fault = |member: &mut Member| freeze_agent_and(member, member.guard_pid().unwrap());
    fence(Scene::new(asynchronous(ttl)), fault, thaw);
}

fn agent_and_postmaster_frozen(ttl: u64) {
    let fault = |member: &mut Member| freeze_agent_and(member, member.postmaster_pid().unwrap());
    fence(Scene::new(asynchronous(ttl)), fault, thaw);
}

fn cut_from_store_and_peers(ttl: u64) {
    let mut scene = Scene::new(asynchronous(ttl).with_proxies());
    let lease = scene.lease();
    let members = &scene.cluster.members;
    let peers = members.iter().filter_map(|member| member.api_proxy.as_ref());
    let links: Vec<_> = peers.chain(&members[scene.primary].store_proxies).collect();
    links.iter().for_each(|link| link.black_hole());
    scene.check_fenced_by(lease.expiry());
    links.iter().for_each(|link| link.heal());
    scene.primary().get("/liveness").unwrap().ok().unwrap();
    scene.check_recovery();
}

/// The loop runs on the agent's first thread, and HTTP on another.
fn loop_wedged(ttl: u64) {
    let scene = Scene::new(asynchronous(ttl));
    let (lease, member) = (scene.lease(), &scene.cluster.members[scene.primary]);
    let wedged = FrozenThread::of(member.agent_pid().unwrap()).unwrap();
    let (expiry, (last_alive, failed_at)) = thread::scope(|scope| {
        let probe = scope.spawn(|| watch_liveness(member));
        (lease.expiry(), probe.join().unwrap())
    });
    scene.check_fenced_by(expiry);
    // The guard fences 18% of the ttl before the expiry, which `expiry` may understate a little.
    let deadline = expiry - Duration::from_secs(ttl) / 10;
    assert!(last_alive < deadline, "/liveness passed {:?} too long", last_alive - deadline);
    report("from /liveness failing to the lock's expiry", expiry - failed_at);
    assert_eq!(member.get("/primary").unwrap().status, 503);
    drop(wedged);
    scene.check_recovery();
}

/// When the last probe that passed was sent, and when the first that failed was answered.
fn watch_liveness(member: &Member) -> (Instant, Instant) {
    let mut last_alive = Instant::now();
    let fails = || {
        let asked_at = Instant::now();
        let status = member.get("/liveness")?.status;
        if status == 200 {
            last_alive = asked_at;
        }
        ensure!(status == 503, "it says {status}");
        Ok(Instant::now())
    };
    let failed_at = soon("/liveness to fail", fails);
    (last_alive, failed_at)
}

/// PostgreSQL itself freezes the agent, from the command that it runs in the midst of a promotion.
fn agent_frozen_in_mid_promotion(ttl: u64) {
    let mut scene = Scene::new(asynchronous(ttl).members(3));
    let (old, once) = (scene.primary, scene.primary().dir.join("once"));
    for standby in scene.cluster.others(old) {
        let member = &scene.cluster.members[standby];
        let (once, agent) = (once.display(), member.agent_pid().unwrap());
        let command = format!("if mkdir {once}; then kill -STOP {agent}; fi");
        member.sql(&format!("ALTER SYSTEM SET recovery_end_command = '{command}'")).unwrap();
        member.sql("SELECT pg_reload_conf()").unwrap();
    }
    scene.primary().kill().unwrap();
    let frozen = || once.exists().then_some(()).context("no promotion has begun");
    soon("a promotion", frozen);
    let (lease, frozen_at) = (scene.lease(), Instant::now());
    let expiry = lease.expiry();

    let promoted = scene.writers.wait_for_write_since(frozen_at, |write| write.member != old);
    scene.primary = promoted.unwrap().member;
    scene.check_fenced_by(expiry);
    thaw(scene.primary());
    scene.cluster.members[old].start().unwrap();
    scene.check_recovery();
}
