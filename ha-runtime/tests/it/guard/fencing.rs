//! Whatever is frozen or dead, the last write precedes the lease's expiry.

use std::time::Duration;

use dcs_core::{Lease, Mono, Ttl, clock};
use ha_runtime::guard::{Event, GuardError, Refusal};
use testkit::Signal;

use super::fixture::{Member, distant_lease, gone, lease_fencing_in, next, send};

const SOON: Duration = Duration::from_secs(1);

#[tokio::test]
async fn a_killed_agents_service_is_fenced_and_its_guard_then_exits() {
    let member = Member::new();
    let mut agent = member.agent("agent.log");
    agent.process.kill();
    member.assert_writes_after(clock::now()).await;
    member.assert_silent_from(agent.expiry()).await;
    gone(agent.guard).await;
}

#[tokio::test]
async fn a_frozen_agents_service_is_fenced() {
    let member = Member::new();
    let mut agent = member.agent("agent.log");
    agent.process.freeze().unwrap();
    member.assert_silent_from(agent.expiry()).await;
}

#[tokio::test]
async fn the_kernel_fences_when_the_guard_is_frozen_too() {
    let member = Member::new();
    let mut agent = member.agent("agent.log");
    agent.process.freeze().unwrap();
    send(agent.guard, Signal::STOP);
    member.assert_silent_from(agent.expiry()).await;
    gone(agent.guard).await;
}

#[tokio::test]
async fn the_children_of_a_frozen_service_are_killed() {
    let member = Member::new();
    let mut agent = member.agent("agent.log");
    agent.process.freeze().unwrap();
    send(agent.service, Signal::STOP);
    member.assert_writes_after(clock::now()).await;
    member.assert_silent_from(agent.expiry()).await;
}

/// Also shows that the other tests would see a service that had not been fenced.
#[tokio::test]
async fn a_disarmed_guard_lets_the_service_write_past_the_expiry() {
    let member = Member::new();
    let (guard, _) = member.spawned().await;
    let lease = lease_fencing_in(SOON * 3);
    guard.arm(lease).await.unwrap();
    guard.disarm().await.unwrap();
    member.assert_writes_after(lease.expires_at()).await;
    guard.kill().await.unwrap();
}

#[tokio::test]
async fn an_earlier_lease_replaces_a_later_and_the_guard_survives_its_work() {
    let member = Member::new();
    let (guard, _) = member.spawned().await;
    let (mut events, guard_pid) = (guard.events(), guard.status().guard_pid);
    guard.arm(distant_lease()).await.unwrap();
    let lease = lease_fencing_in(SOON);
    guard.arm(lease).await.unwrap();

    assert_eq!(next(&mut events).await, Event::Fenced);
    assert!(clock::now() >= lease.fence_at());
    let Event::Exited(exit) = next(&mut events).await else { panic!("no exit") };
    assert_eq!((exit.fenced, exit.code), (true, Some(3)), "the stop signal was enough");
    member.assert_silent_from(lease.expires_at()).await;

    let refused = guard.spawn(member.service()).await;
    assert!(matches!(refused, Err(GuardError::Refused(Refusal::DeadlinePassed))));
    assert_eq!(guard.status().guard_pid, guard_pid);
    guard.arm(distant_lease()).await.unwrap();
    guard.spawn(member.service()).await.unwrap();
    member.assert_writes_after(clock::now()).await;
    guard.kill().await.unwrap();
}

#[tokio::test]
async fn a_lease_that_is_long_past_fences_at_once_without_killing_the_guard() {
    let member = Member::new();
    let (guard, service) = member.spawned().await;
    let mut events = guard.events();
    send(service, Signal::STOP);
    guard.arm(Lease { renewed_at: Mono::ZERO, ttl: Ttl::from_secs(20).unwrap() }).await.unwrap();
    assert_eq!(next(&mut events).await, Event::Fenced);
    assert!(matches!(next(&mut events).await, Event::Exited(exit) if exit.fenced));
    member.assert_silent_from(clock::now()).await;
    assert!(events.is_empty());
}

#[tokio::test]
async fn a_fence_is_not_called_off() {
    let member = Member::new();
    let (guard, service) = member.spawned().await;
    let mut events = guard.events();
    send(service, Signal::STOP);
    let lease = lease_fencing_in(SOON);
    guard.arm(lease).await.unwrap();
    assert_eq!(next(&mut events).await, Event::Fenced);
    guard.arm(distant_lease()).await.unwrap();
    member.assert_silent_from(lease.expires_at()).await;
}

#[tokio::test]
async fn a_service_goes_down_with_its_guard_while_the_agent_is_frozen() {
    let member = Member::new();
    let mut agent = member.agent("agent.log");
    agent.process.freeze().unwrap();
    send(agent.guard, Signal::KILL);
    gone(agent.service).await;
    member.assert_silent_from(clock::now()).await;
}

#[tokio::test]
async fn a_new_guard_finishes_off_a_service_that_ignored_the_old_ones_death() {
    let member = Member::new();
    let (guard, service) = member.spawned().await;
    let (mut events, nonce) = (guard.events(), guard.nonce());
    send(service, Signal::STOP);
    send(guard.status().guard_pid.unwrap(), Signal::KILL);

    assert_eq!(next(&mut events).await, Event::GuardDied);
    assert!(matches!(next(&mut events).await, Event::Exited(exit) if exit.pid == service));
    member.assert_silent_from(clock::now()).await;
    assert_eq!(guard.nonce(), nonce);
    guard.spawn(member.service()).await.unwrap();
    assert!(guard.layers().backstop);
    guard.kill().await.unwrap();
}
