//! Services that the guard did not start.

use std::time::Duration;

use dcs_core::clock;
use ha_runtime::guard::{Event, GuardError, ProcessId, Refusal};
use testkit::Signal;

use super::fixture::{Member, distant_lease, lease_fencing_in, next, send};

#[tokio::test]
async fn a_frozen_adopted_service_is_fenced_and_its_twin_next_door_is_not() {
    let (member, neighbour) = (Member::new(), Member::new());
    let (stranger, _twin) = (member.stranger(&[]).await, neighbour.stranger(&[]).await);
    let guard = member.attach().await;
    let service = guard.adopt(stranger.id()).await.unwrap();
    assert_eq!(guard.adopt(stranger.id()).await.unwrap(), service);
    assert!(guard.layers().guard && !guard.layers().backstop);

    send(service.process.pid(), Signal::STOP);
    let lease = lease_fencing_in(Duration::from_secs(1));
    guard.arm(lease).await.unwrap();
    drop(guard);
    member.assert_silent_from(lease.expires_at()).await;
    neighbour.assert_writes_after(clock::now()).await;
}

#[tokio::test]
async fn the_orphans_of_a_killed_adopted_service_are_killed() {
    let member = Member::new();
    let stranger = member.stranger(&[]).await;
    let guard = member.attach().await;
    guard.adopt(stranger.id()).await.unwrap();
    drop(stranger);
    assert!(guard.exited().await.unwrap().is_some_and(|exit| !exit.fenced));
    member.assert_silent_from(clock::now()).await;
}

#[tokio::test]
async fn an_orphan_that_the_guard_never_saw_is_found() {
    let member = Member::new();
    // It forks when told to, and dies at once.
    let script = "trap '(for n in $(seq 600); do read -r now _ < /proc/uptime; \
        echo $now >> writes || exit; sleep 0.05; done) & \
        until [ -s writes ]; do sleep 0.01; done; kill -9 $$' USR1
        seq 3 > started; for n in $(seq 900); do sleep 0.1; done";
    std::fs::write(member.path("service.sh"), script).unwrap();
    let stranger = member.stranger(&[]).await;
    let guard = member.attach().await;
    let service = guard.adopt(stranger.id()).await.unwrap();
    // The guard looks around after each answer.
    tokio::time::sleep(Duration::from_millis(500)).await;
    send(service.process.pid(), Signal::USR1);
    guard.exited().await.unwrap();
    member.assert_silent_from(clock::now()).await;
}

#[tokio::test]
async fn children_born_during_the_kill_do_not_escape() {
    for adopted in [false, true] {
        let member = Member::new();
        let guard = member.attach().await;
        let _stranger = if adopted {
            let stranger = member.stranger(&["storm"]).await;
            guard.adopt(stranger.id()).await.unwrap();
            Some(stranger)
        } else {
            guard.spawn(member.service().arg("storm")).await.unwrap();
            None
        };
        member.assert_writes_after(clock::now() + Duration::from_millis(300)).await;
        guard.kill().await.unwrap().unwrap();
        member.assert_silent_from(clock::now()).await;
    }
}

#[tokio::test]
async fn a_new_guard_takes_over_the_adopted_service_the_lease_and_the_nonce() {
    let member = Member::new();
    let stranger = member.stranger(&[]).await;
    let guard = member.attach().await;
    guard.adopt(stranger.id()).await.unwrap();
    guard.arm(distant_lease()).await.unwrap();
    let (mut events, before, nonce) = (guard.events(), guard.status(), guard.nonce());

    send(before.guard_pid.unwrap(), Signal::KILL);
    assert_eq!(next(&mut events).await, Event::GuardDied);
    guard.adopt(stranger.id()).await.unwrap();
    drop(guard);

    let guard = member.attach().await;
    let after = guard.status();
    assert_eq!((guard.nonce(), after.lease, after.service), (nonce, before.lease, before.service));
    assert_ne!(after.guard_pid, before.guard_pid);
    member.assert_writes_after(clock::now()).await;
    let lease = lease_fencing_in(Duration::ZERO);
    guard.arm(lease).await.unwrap();
    member.assert_silent_from(lease.expires_at()).await;
}

#[tokio::test]
async fn a_frozen_guard_is_replaced_in_time_to_fence() {
    let member = Member::new();
    let stranger = member.stranger(&[]).await;
    let guard = member.attach().await;
    guard.adopt(stranger.id()).await.unwrap();
    let lease = lease_fencing_in(Duration::from_secs(1));
    guard.arm(lease).await.unwrap();
    send(guard.status().guard_pid.unwrap(), Signal::STOP);
    member.assert_silent_from(lease.expires_at()).await;
}

#[tokio::test]
async fn a_stop_outlives_a_frozen_guard() {
    let member = Member::new();
    let stranger = member.stranger(&[]).await;
    let guard = member.attach().await;
    send(guard.adopt(stranger.id()).await.unwrap().process.pid(), Signal::STOP);
    let freeze = async {
        // Requests are answered in order, so the stop has been accepted by then.
        guard.disarm().await.unwrap();
        send(guard.status().guard_pid.unwrap(), Signal::STOP);
    };
    let stop = guard.stop(ha_runtime::guard::Signal::Term, Duration::from_secs(3));
    let (stopped, ()) = tokio::join!(tokio::time::timeout(testkit::PATIENCE, stop), freeze);
    assert!(stopped.unwrap().unwrap().is_some());
    member.assert_silent_from(clock::now()).await;
}

/// Making the kernel reuse a pid takes privileges, so this forges the earlier owner's identity.
#[tokio::test]
async fn a_reused_pid_is_refused() {
    let member = Member::new();
    let bystander = member.stranger(&[]).await;
    let mut earlier = serde_json::to_value(bystander.id()).unwrap();
    earlier["started"] = (earlier["started"].as_u64().unwrap() - 1).into();
    let earlier: ProcessId = serde_json::from_value(earlier).unwrap();

    let guard = member.attach().await;
    let lease = lease_fencing_in(Duration::ZERO);
    guard.arm(lease).await.unwrap();
    assert!(matches!(guard.adopt(earlier).await, Err(GuardError::Refused(Refusal::Gone(_)))));
    member.assert_writes_after(lease.kill_at()).await;
}
