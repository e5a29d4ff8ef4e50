//! Leading on promises while the store is out of reach.

use crate::support::*;

#[test]
fn a_store_outage_interrupts_no_write() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    let commits_flow =
        |sim: &Sim| sim.primary() == Some(A) && sim.since_last_commit() < sim.ttl() / 10;
    sim.inject(Members::ALL, Fault::StoreCut);
    sim.run_while("commits flow", 5.0, commits_flow)?;
    assert_eq!(sim.activity(A), Some(&Activity::Failsafe));
    sim.heal(Members::ALL, Fault::StoreCut);
    sim.run_while("commits flow", 3.0, commits_flow)?;
    sim.await_primary(A, 0.0)
}

#[test]
fn standbys_that_see_a_free_lock_keep_their_promise() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::StoreCut);
    sim.keep_primary(A, 5.0)?;
    assert_eq!(sim.count_of("store: acquired"), 1);
    sim.settle()
}

#[test]
fn with_one_member_unreachable_the_primary_demotes_in_time() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(Members::ALL, Fault::StoreCut);
    sim.keep_primary(A, 2.0)?;
    sim.inject(A, Fault::Partition(C.into()));
    sim.heal(C, Fault::StoreCut);
    sim.run_until("A to stop", 0.8, |sim| !sim.is_writable(A))?;
    sim.settle()
}

#[test]
fn if_the_primary_dies_in_an_outage_the_standbys_stay_readable_until_the_store_returns() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(Members::ALL, Fault::StoreCut);
    sim.keep_primary(A, 2.0)?;
    sim.inject(A, Fault::PowerOff);
    sim.run_while("read-only service", 5.0, |sim| {
        sim.primary().is_none() && sim.is_readable(B) && sim.is_readable(C)
    })?;
    sim.heal(Members::ALL, Fault::StoreCut);
    sim.await_successor(A, 2.0).map(drop)
}

#[test]
fn a_restarted_agent_assumes_that_it_had_promised() -> Script {
    let mut sim = formed(asynchronous(2).with_store(ha_sim::StoreKind::Consul))?;
    sim.inject(A, Fault::StoreCut);
    sim.keep_primary(A, 3.0)?;
    sim.inject(A, Fault::ApiCut);
    sim.inject(B, Fault::AgentKilled);
    sim.heal(B, Fault::AgentKilled);
    sim.run_while("B holds off", 0.95, |sim| sim.lock_holder() == Some(A))?;
    sim.await_primary(B, 1.0)
}

#[test]
fn a_member_that_the_primary_never_heard_of_does_not_race() -> Script {
    let mut sim = formed(asynchronous(2))?;
    sim.inject(B, Fault::Leaves);
    sim.run_for(3.0)?;
    sim.inject(A, Fault::Isolated);
    sim.heal(B, Fault::Leaves);
    sim.keep_primary(A, 5.0)?;
    assert_eq!(sim.refusal(B), Some(&Reason::NotInFailsafe));
    sim.settle()
}

#[test]
fn a_voter_gives_no_help_to_an_old_primary_that_wakes_up_and_asks_for_promises() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::SlowReplica);
    sim.run_for(0.1)?;
    sim.inject(A, Fault::StoreCut);
    sim.inject(A, Fault::VmPaused);
    sim.run_until("B to win", 1.5, |sim| sim.lock_holder() == Some(B))?;
    sim.inject(C, Fault::StoreCut);
    sim.heal(C, Fault::SlowReplica);
    sim.run_for(3.0)?;

    sim.heal(A, Fault::VmPaused);
    sim.run_while("C keeps away from A", 1.0, |sim| sim.streams_from(C) != Some(A))?;
    assert_eq!(sim.primary(), Some(B));
    sim.settle()
}

#[test]
fn a_release_does_not_void_a_promise_to_another_primary() -> Script {
    let mut sim = formed(asynchronous(2))?;
    sim.inject(A, Fault::StoreCut);
    sim.inject(A, Fault::VmPaused);
    sim.await_commit(1.5)?;
    // B forgets that it has led, and promises A before it can read the store.
    sim.inject(B, Fault::StoreCut);
    sim.inject(B, Fault::AgentKilled);
    sim.inject(B, Fault::ServiceCrash);
    sim.heal(B, Fault::AgentKilled);
    sim.heal(A, Fault::VmPaused);
    sim.keep_primary(A, 3.0)?;

    sim.heal(B, Fault::StoreCut);
    sim.run_until("B to take over", 2.0, |sim| sim.is_writable(B))?;
    assert!(!sim.is_writable(A));
    sim.settle()
}
