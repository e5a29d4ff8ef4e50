//! Races for the lock.

use crate::support::*;

/// B and C are level, and A is gone.
fn two_equal_heirs() -> Result<Sim, ha_sim::Failure> {
    let mut sim = formed(without_failsafe(3))?;
    sim.operate(Operation::Traffic(0));
    sim.run_for(0.5)?;
    sim.inject(A, Fault::PowerOff);
    Ok(sim)
}

#[test]
fn of_two_members_racing_on_one_version_one_wins_and_one_is_refused() -> Script {
    let mut sim = two_equal_heirs()?;
    sim.inject([B, C], Fault::HeldWrites);
    sim.run_until("both to race", 1.5, |sim| {
        [B, C].iter().all(|member| sim.activity(*member) == Some(&Activity::Racing))
    })?;
    sim.run_for(0.02)?;
    sim.heal([B, C], Fault::HeldWrites);

    let winner = sim.await_successor(A, 1.0)?;
    let loser = if winner == B { C } else { B };
    assert!(sim.count_of("store: acquire refused") >= 1);
    assert!(!sim.has_been(loser, |it| matches!(it, Activity::CollectingVotes(_))));
    sim.run_until("the loser to follow", 1.0, |sim| sim.streams_from(loser) == Some(winner))
}

#[test]
fn a_slow_member_finds_a_leader_already_there() -> Script {
    let mut sim = two_equal_heirs()?;
    sim.inject(C, Fault::HeldWrites);
    sim.await_primary(B, 1.5)?;
    sim.heal(C, Fault::HeldWrites);

    sim.keep_primary(B, 2.0)?;
    assert_eq!(sim.streams_from(C), Some(B));
    assert!(!sim.has_been(C, |it| matches!(it, Activity::CollectingVotes(_))));
    Ok(())
}

#[test]
fn a_renewal_that_arrives_after_a_successor_won_is_refused() -> Script {
    let mut sim = formed(without_failsafe(2))?;
    sim.inject(A, Fault::HeldWrites);
    sim.await_primary(B, 1.5)?;
    assert!(sim.was_demoted(A, Demotion::LeaseExpired));

    sim.heal(A, Fault::HeldWrites);
    sim.keep_primary(B, 2.0)?;
    assert!(sim.count_of("store: renewal refused") >= 1);
    assert_eq!((sim.lock_holder(), sim.streams_from(A)), (Some(B), Some(B)));
    Ok(())
}

#[test]
fn members_that_start_together_create_one_cluster() -> Script {
    let mut sim = Sim::new(Blueprint::new(5), 0);
    sim.settle()?;
    assert_eq!(sim.count_of("action: Bootstrap"), 1);
    assert_eq!(sim.count_of("action: Clone"), 4);
    Ok(())
}

#[test]
fn a_winner_that_dies_before_it_promotes_is_replaced() -> Script {
    let mut sim = formed(Blueprint::new(4).with_settings(|s| s.synchronous_node_count = 2))?;
    sim.inject([B, C, D], Fault::HeldActions);
    sim.inject_on_cue(Cue::LockWon, Fault::PowerOff);
    sim.inject(A, Fault::PowerOff);
    sim.run_until("a winner", 1.5, |sim| sim.lock_holder() != Some(A))?;
    let first = sim.lock_holder();
    sim.run_for(0.1)?;
    sim.heal([B, C, D], Fault::HeldActions);

    assert_ne!(Some(sim.await_successor(A, 2.0)?), first);
    sim.settle()
}

#[test]
fn a_member_whose_promotion_may_be_under_way_gives_no_final_vote() -> Script {
    let mut sim = formed(Blueprint::new(2))?;
    sim.inject(A, Fault::PowerOff);
    sim.run_until("B to promote", 1.5, |sim| sim.count_of("action: Promote") == 1)?;
    sim.inject(B, Fault::HeldActions);
    sim.run_for(0.01)?;
    sim.inject(B, Fault::AgentKilled);
    sim.heal(B, Fault::AgentKilled);
    sim.run_while("B's log is not final", 0.01, |sim| {
        sim.status(B).is_some_and(|it| !(it.standing.writable && it.standing.sealed))
    })?;
    sim.settle()
}

#[test]
fn a_member_that_was_silent_and_has_announced_itself_since_is_waited_for() -> Script {
    let preferred = asynchronous(3).with_tags(A, |tags| tags.failover_priority = 2);
    let mut sim = formed(preferred)?;
    sim.inject(A, Fault::PowerOff);
    let second = sim.await_successor(A, 1.5)?;
    sim.heal(A, Fault::PowerOff);
    sim.run_until("A to stream", 0.5, |sim| sim.streams_from(A) == Some(second))?;
    sim.run_for(0.05)?;
    sim.inject(A, Fault::StoreSlow(3));
    sim.inject(second, Fault::Leaves);
    assert_eq!(sim.await_successor(second, 0.5)?, A);
    Ok(())
}
