//! What the store shows of a leader can outlast it.

use crate::support::*;

#[test]
fn a_voter_never_returns_to_a_paused_machine_that_asks_for_promises() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::VmPaused);
    sim.run_until("a second primary", 1.5, |sim| sim.is_writable(B) || sim.is_writable(C))?;
    let (successor, voter) = if sim.is_writable(B) { (B, C) } else { (C, B) };
    sim.inject(successor, Fault::PowerOff);
    sim.run_for(3.0)?;
    sim.inject(A, Fault::StoreCut);
    sim.heal(A, Fault::VmPaused);
    sim.run_while("the voter stays detached", 1.0, |sim| sim.streams_from(voter).is_none())?;
    sim.settle()
}

#[test]
fn a_reinitialization_deletes_nothing_once_the_leader_is_dead() -> Script {
    let mut sim = formed(Blueprint::new(2))?;
    sim.inject(A, Fault::PowerOff);
    assert!(sim.operate(Operation::Reinitialize(B)));
    sim.run_while("B keeps its data", 1.0, |sim| sim.log_end(B).is_some())?;
    sim.await_primary(B, 2.0)?;
    sim.settle()
}
