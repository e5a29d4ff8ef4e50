//! The old primary stops before a new one starts, whatever state its agent is in.

use crate::support::*;

#[test]
fn an_isolated_primary_stops_by_its_own_clock() -> Script {
    let mut sim = formed(asynchronous(3))?;
    sim.inject(A, Fault::Isolated);
    sim.run_until("A to stop", 0.8, |sim| !sim.is_writable(A))?;
    assert!(sim.was_demoted(A, Demotion::LeaseExpired));
    sim.await_successor(A, 0.6)?;
    sim.settle()
}

#[test]
fn the_guard_stops_the_primary_of_a_dead_or_frozen_agent() -> Script {
    for fault in [Fault::AgentKilled, Fault::AgentFrozen] {
        let mut sim = formed(asynchronous(3))?;
        sim.inject(A, fault);
        sim.run_until("A to be fenced", 0.89, |sim| !sim.is_writable(A))?;
        sim.await_successor(A, 0.6)?;
        sim.settle()?;
    }
    Ok(())
}

#[test]
fn the_backstop_stops_the_primary_when_the_guard_is_frozen_too() -> Script {
    let mut sim = formed(asynchronous(3))?;
    sim.inject(A, Fault::AgentFrozen);
    sim.inject(A, Fault::GuardFrozen);
    sim.await_successor(A, 1.5)?;
    assert_eq!(sim.count_of("guard: killed by the backstop"), 1);
    sim.settle()
}

#[test]
fn a_restarted_agent_resumes_its_term() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    let term = sim.activity(A).cloned();
    sim.inject(A, Fault::AgentKilled);
    sim.keep_primary(A, 0.3)?;
    sim.heal(A, Fault::AgentKilled);
    sim.keep_primary(A, 3.0)?;
    assert_eq!(sim.activity(A).cloned(), term);
    Ok(())
}

#[test]
fn a_promotion_that_outlasts_its_lease_never_accepts_writes() -> Script {
    let mut sim = formed(asynchronous(3).with_tags(B, |tags| tags.failover_priority = 2))?;
    sim.operate(Operation::Traffic(0));
    sim.run_for(0.5)?;
    sim.inject(A, Fault::PowerOff);
    sim.run_until("B to promote", 1.5, |sim| sim.count_of("action: Promote") == 1)?;
    sim.inject(B, Fault::HeldActions);
    sim.run_for(0.01)?;
    sim.inject(B, Fault::AgentKilled);

    sim.await_primary(C, 2.0)?;
    sim.heal(B, Fault::HeldActions);
    sim.keep_primary(C, 1.0)?;
    sim.settle()
}

#[test]
fn the_lock_is_released_only_after_the_service_has_stopped() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::DiskHung);
    sim.inject(A, Fault::Leaves);
    sim.run_until("A to stop", 4.0, |sim| !sim.is_writable(A))?;
    assert_eq!(sim.lock_holder(), Some(A));
    sim.await_successor(A, 2.0).map(drop)
}

#[test]
fn a_member_that_cannot_be_fenced_does_not_race() -> Script {
    let mut sim = formed(asynchronous(2))?;
    sim.inject(B, Fault::NoFencing);
    sim.inject(A, Fault::PowerOff);
    sim.keep_leaderless(3.0)?;
    assert_eq!(sim.refusal(B), Some(&Reason::Unfit(ha_engine::Unfit::NoFencing)));
    sim.heal(B, Fault::NoFencing);
    sim.await_primary(B, 0.5)
}

#[test]
fn a_paused_machine_wakes_up_writable_but_acknowledges_nothing() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::VmPaused);
    sim.run_until("a second primary", 1.5, |sim| sim.is_writable(B) || sim.is_writable(C))?;
    sim.await_commit(1.0)?;
    sim.inject(A, Fault::StoreCut);
    sim.heal(A, Fault::VmPaused);
    assert!(sim.is_writable(A));
    sim.run_until("A to stop", 0.8, |sim| !sim.is_writable(A))?;
    sim.settle()
}

#[test]
fn a_change_of_ttl_interrupts_nothing_and_opens_no_gap() -> Script {
    for seconds in [3, 30] {
        let mut sim = formed(asynchronous(3))?;
        sim.inject(B, Fault::SilentWatches);
        sim.operate(Operation::SetTtl(dcs_core::Ttl::from_secs(seconds).unwrap()));
        sim.keep_primary(A, 1.0)?;
        sim.inject(A, Fault::AgentFrozen);
        sim.await_successor(A, 4.0)?;
        sim.settle()?;
    }
    Ok(())
}
