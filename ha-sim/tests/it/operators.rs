//! Switchover, failover, pause and the commands to one member.

use ha_engine::CommandError;

use crate::support::*;

fn is_request_cleared(sim: &Sim) -> bool {
    ha_engine::records::value_of(&sim.records().failover).is_some_and(|it| it.is_empty())
}

#[test]
fn a_switchover_loses_nothing_even_when_asynchronous() -> Script {
    for blueprint in [Blueprint::new(3), asynchronous(3), Blueprint::new(2)] {
        let mut sim = formed(blueprint)?;
        sim.operate(switchover_to(B));
        sim.await_primary(B, 0.1)?;
        assert!(sim.has_been(B, |it| matches!(it, Activity::Promoting(_, Grounds::WholeLog))));
        sim.settle()?;
        assert_eq!(sim.count_of("action: Rewind"), 0);
    }
    Ok(())
}

#[test]
fn a_scheduled_switchover_happens_at_its_time() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Switchover { to: Some(C), after: Some(sim.ttl() * 4) });
    sim.keep_primary(A, 3.99)?;
    sim.await_primary(C, 0.1)?;
    sim.run_until("the request to be cleared", 0.5, is_request_cleared)
}

#[test]
fn a_cancelled_switchover_does_not_happen() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Switchover { to: None, after: Some(sim.ttl() * 2) });
    sim.keep_primary(A, 1.9)?;
    sim.operate(Operation::CancelRequest);
    sim.keep_primary(A, 3.0)
}

#[test]
fn a_switchover_to_an_ineligible_member_is_refused_with_the_reason() -> Script {
    let mut sim = formed(Blueprint::new(3).with_tags(C, |tags| tags.sync_priority = 0))?;
    sim.operate(switchover_to(C));
    sim.keep_primary(A, 2.0)?;
    let refused = sim.status(A).unwrap().refused_request;
    assert_eq!(refused, Some(Reason::NotInSyncSet { leader: "a".into() }));
    assert!(is_request_cleared(&sim));
    Ok(())
}

#[test]
fn a_pending_switchover_waives_no_rule() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::SlowReplica);
    sim.run_for(0.2)?;
    sim.inject([A, B], Fault::PowerOff);
    sim.operate(switchover_to(C));
    sim.keep_leaderless(3.0)?;
    sim.settle()
}

#[test]
fn a_switchover_whose_candidate_dies_ends_with_another_primary() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(switchover_to(B));
    sim.run_until("A to stop", 0.1, |sim| !sim.is_writable(A))?;
    sim.inject(B, Fault::PowerOff);
    sim.await_successor(B, 1.5)?;
    sim.settle()
}

#[test]
fn a_failover_under_a_live_primary_is_a_handover() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Failover(C));
    sim.await_primary(C, 0.1)?;
    assert!(sim.was_demoted(A, Demotion::Switchover("c".into())));
    sim.settle()
}

#[test]
fn a_pause_suspends_restarts_and_failover() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Pause);
    sim.run_for(0.1)?;
    sim.inject(A, Fault::ServiceCrash);
    sim.keep_leaderless(5.0)?;
    assert_eq!(sim.refusal(B), Some(&Reason::Paused));
    sim.operate(Operation::Resume);
    sim.await_commit(1.5)
}

#[test]
fn a_pause_disarms_the_guard_and_a_resume_arms_it() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Pause);
    sim.run_for(0.1)?;
    sim.inject(A, Fault::AgentKilled);
    sim.keep_primary(A, 3.0)?;
    sim.heal(A, Fault::AgentKilled);
    sim.keep_primary(A, 2.0)?;
    sim.operate(Operation::Resume);
    sim.keep_primary(A, 2.0)?;
    sim.inject(A, Fault::AgentKilled);
    sim.await_successor(A, 1.5).map(drop)
}

#[test]
fn a_primary_that_was_cut_off_in_a_pause_is_not_replaced_until_it_is_known_to_be_down() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Pause);
    sim.run_for(0.1)?;
    sim.inject(A, Fault::Isolated);
    sim.operate(Operation::Resume);
    sim.operate(Operation::Failover(B));
    sim.keep_primary(A, 5.0)?;
    assert_eq!(sim.refusal(B), Some(&Reason::PrimaryUnguarded("a".into())));

    sim.inject(A, Fault::PowerOff);
    assert!(sim.operate(Operation::FailoverVouched(B)));
    sim.await_primary(B, 0.5)?;
    sim.settle()
}

#[test]
fn a_new_agent_does_not_release_the_lock_over_a_failing_unguarded_primary() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Pause);
    sim.run_for(0.1)?;
    sim.inject(A, Fault::ServiceFrozen);
    sim.inject(A, Fault::AgentKilled);
    sim.operate(Operation::Resume);
    sim.heal(A, Fault::AgentKilled);
    sim.run_while("A keeps the lock", 1.0, |sim| sim.lock_holder() == Some(A))?;
    sim.run_until("A to be stopped", 1.0, |sim| !sim.is_writable(A))?;
    sim.await_commit(1.0)
}

#[test]
fn a_primary_that_recovers_while_it_is_being_stopped_still_counts_as_writable() -> Script {
    let mut sim = formed(asynchronous(3))?;
    sim.operate(Operation::Pause);
    sim.run_for(0.1)?;
    sim.inject(A, Fault::DiskFull);
    sim.inject(A, Fault::AgentKilled);
    sim.heal(A, Fault::AgentKilled);
    sim.run_for(2.0)?;
    sim.inject(A, Fault::SlowActions);
    sim.operate(Operation::Resume);
    sim.run_until("a stop", 0.1, |sim| sim.count_of("action: Stop") == 1)?;
    sim.heal(A, Fault::DiskFull);
    sim.run_for(2.0)?;
    sim.settle()
}

#[test]
fn a_restart_of_the_primary_keeps_its_term() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    let term = sim.activity(A).cloned();
    sim.operate(Operation::Restart(A));
    sim.run_until("the restart", 0.5, |sim| sim.command_result(A) == Some(&Ok(())))?;
    sim.settle()?;
    assert_eq!(sim.activity(A).cloned(), term);
    Ok(())
}

#[test]
fn a_restart_always_ends_although_stops_keep_failing() -> Script {
    let mut sim = formed(Blueprint::new(2))?;
    sim.inject(B, Fault::FailingActions);
    for _ in 0..200 {
        sim.operate(Operation::Restart(B));
        sim.run_until("the restart to end", 2.0, |sim| sim.command_result(B).is_some())?;
        sim.run_for(0.01)?;
    }
    sim.settle()
}

#[test]
fn only_a_standby_can_be_reinitialized() -> Script {
    let mut sim = formed(Blueprint::new(2))?;
    sim.operate(Operation::Reinitialize(A));
    sim.operate(Operation::Reinitialize(B));
    sim.keep_primary(A, 1.0)?;
    assert_eq!(sim.command_result(A), Some(&Err(CommandError::IsLeader)));
    assert_eq!(sim.count_of("action: Clone"), 2);
    sim.settle()
}

#[test]
fn a_switchover_asks_a_candidate_again_that_was_silent_a_moment_ago() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(B, Fault::ApiCut);
    sim.operate(switchover_to(B));
    sim.keep_primary(A, 0.3)?;
    assert_eq!(sim.status(A).unwrap().refused_request, Some(Reason::Unreachable));
    sim.heal(B, Fault::ApiCut);
    sim.operate(switchover_to(B));
    sim.await_primary(B, 0.1)
}
