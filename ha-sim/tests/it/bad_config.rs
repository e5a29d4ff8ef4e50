//! An agent that starts while the `config` record is malformed has only settings that may be stale.

use crate::support::*;

/// Spoils the record, and restarts a member's host.
fn restart_without_config(sim: &mut Sim, member: Member) -> Script {
    sim.run_for(0.5)?;
    assert!(sim.operate(Operation::SpoilConfig));
    sim.inject(member, Fault::PowerOff);
    sim.heal(member, Fault::PowerOff);
    Ok(())
}

fn names_the_record(sim: &Sim, member: Member) -> bool {
    matches!(sim.activity(member), Some(Activity::Blocked(Obstacle::Store(_))))
}

#[test]
fn it_streams_and_votes() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    restart_without_config(&mut sim, C)?;
    sim.run_until("C to stream", 1.0, |sim| sim.streams_from(C) == Some(A))?;
    sim.run_for(1.0)?;
    assert_eq!(sim.voters(), "b,c");
    sim.inject(A, Fault::PowerOff);
    sim.await_primary(B, 2.0)?;
    sim.run_until("C to follow B", 1.0, |sim| sim.streams_from(C) == Some(B))?;
    sim.settle()
}

#[test]
fn it_is_not_promoted_until_the_record_is_repaired() -> Script {
    let mut sim = formed(asynchronous(2))?;
    restart_without_config(&mut sim, B)?;
    sim.run_until("B to stream", 1.0, |sim| sim.streams_from(B) == Some(A))?;
    sim.run_for(1.0)?;
    sim.inject(A, Fault::PowerOff);
    assert!(sim.operate(Operation::Failover(B)));
    sim.run_while("B stays out", 5.0, |sim| sim.lock_holder() != Some(B))?;
    assert!(names_the_record(&sim, B));
    assert!(sim.operate(Operation::RepairConfig));
    sim.await_primary(B, 1.0)
}

#[test]
fn it_leaves_its_service_down_in_a_pause_that_it_cannot_read() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    assert!(sim.operate(Operation::Pause));
    restart_without_config(&mut sim, C)?;
    sim.run_while("C stays down", 3.0, |sim| !sim.is_readable(C))?;
    assert!(names_the_record(&sim, C));
    sim.settle()
}

#[test]
fn it_does_not_rewind() -> Script {
    let mut sim = formed(asynchronous(3))?;
    sim.inject(A, Fault::Isolated);
    sim.await_successor(A, 2.0)?;
    let diverged = sim.log_end(A);
    restart_without_config(&mut sim, A)?;
    sim.heal(A, Fault::Isolated);
    sim.run_while("A keeps its log", 3.0, |sim| sim.log_end(A) == diverged)?;
    assert!(names_the_record(&sim, A));
    sim.settle()
}
