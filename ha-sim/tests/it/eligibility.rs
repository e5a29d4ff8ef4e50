//! Who is promoted, and what the others say.

use ha_sim::ServiceKind;

use crate::support::*;

#[test]
fn among_level_members_priority_decides() -> Script {
    let mut sim = formed(Blueprint::new(3).with_tags(C, |tags| tags.failover_priority = 2))?;
    sim.operate(Operation::Traffic(0));
    sim.run_for(0.5)?;
    sim.inject(A, Fault::PowerOff);
    sim.await_primary(C, 1.2)
}

#[test]
fn position_comes_before_priority() -> Script {
    let mut sim = formed(asynchronous(3).with_tags(C, |tags| tags.failover_priority = 2))?;
    sim.inject(C, Fault::SlowReplica);
    sim.run_for(0.2)?;
    sim.inject(A, Fault::PowerOff);
    sim.await_primary(B, 1.2)
}

#[test]
fn a_nofailover_member_is_never_promoted() -> Script {
    let mut sim = formed(Blueprint::new(2).with_tags(B, |tags| tags.failover_priority = 0))?;
    sim.inject(A, Fault::PowerOff);
    sim.operate(Operation::Failover(B));
    sim.keep_leaderless(3.0)?;
    assert_eq!(sim.refusal(B), Some(&Reason::NoFailover));
    sim.settle()
}

#[test]
fn commits_that_only_a_nofailover_member_has_are_fetched_from_it() -> Script {
    let mut sim = formed(Blueprint::new(3).with_tags(C, |tags| tags.failover_priority = 0))?;
    sim.inject(B, Fault::SlowReplica);
    sim.run_for(0.3)?;
    sim.inject(A, Fault::PowerOff);
    sim.heal(B, Fault::SlowReplica);
    sim.await_primary(B, 2.0)?;
    sim.settle()
}

#[test]
fn when_the_lag_limit_excludes_everyone_the_status_says_so_and_a_failover_overrides_it() -> Script {
    let mut sim = formed(asynchronous(3))?;
    sim.inject([B, C], Fault::SlowReplica);
    sim.run_for(3.0)?;
    sim.inject(A, Fault::PowerOff);
    sim.keep_leaderless(3.0)?;
    let reason = sim.refusal(B).unwrap();
    assert!(matches!(reason, Reason::Lagging { lag, limit } if lag > limit), "{reason}");
    assert!(reason.remedy().contains("failover"));

    sim.operate(Operation::Failover(B));
    sim.await_primary(B, 0.5)?;
    sim.settle()
}

#[test]
fn the_lag_limit_does_not_bar_a_member_that_holds_every_acknowledged_commit() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject([B, C], Fault::SlowReplica);
    sim.run_for(3.0)?;
    sim.inject(A, Fault::PowerOff);
    let heir = sim.await_successor(A, 1.5)?;
    assert!(sim.log_end(A).unwrap() - sim.log_end(heir).unwrap() > 1 << 20);
    Ok(())
}

#[test]
fn after_a_site_loss_the_survivor_says_what_is_missing_and_one_command_accepts_the_loss() -> Script
{
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::SlowReplica);
    sim.run_for(0.2)?;
    sim.inject([A, B], Fault::PowerOff);
    sim.keep_leaderless(5.0)?;
    let missing = Reason::TooFewVotes { votes: 1, needed: 2 };
    assert_eq!(sim.refusal(C), Some(&missing));

    sim.operate(Operation::Failover(C));
    sim.await_primary(C, 0.5)?;
    let forced = Grounds::Forced(Box::new(missing));
    assert!(sim.has_been(C, |it| matches!(it, Activity::Promoting(_, why) if *why == forced)));
    sim.settle()
}

#[test]
fn a_member_that_missed_the_last_promotion_is_refused() -> Script {
    let mut sim = formed(asynchronous(3).with_settings(|s| s.maximum_lag_on_failover = u64::MAX))?;
    sim.inject(C, Fault::ReplicationCut);
    sim.operate(switchover_to(B));
    sim.await_primary(B, 1.0)?;
    sim.run_for(0.5)?;
    sim.inject([A, B], Fault::PowerOff);
    sim.keep_leaderless(3.0)?;
    assert!(matches!(sim.refusal(C), Some(Reason::OldTimeline { .. })));
    sim.settle()
}

#[test]
fn a_crashed_primary_that_is_not_durable_gives_way_to_a_standby() -> Script {
    let mut sim = formed(Blueprint::new(3).with_service(ServiceKind::REDIS))?;
    sim.inject(A, Fault::ServiceCrash);
    sim.await_successor(A, 0.5)?;
    sim.settle()
}

#[test]
fn standbys_do_not_copy_a_former_primary_that_has_lost_its_data() -> Script {
    let mut sim = formed(without_failsafe(3).with_service(ServiceKind::REDIS))?;
    let written = sim.log_end(B);
    sim.inject(A, Fault::StoreCut);
    sim.await_successor(A, 1.5)?;
    assert!(sim.log_end(B) >= written && sim.log_end(C) >= written);
    sim.settle()
}

#[test]
fn restarted_standbys_are_not_refused_for_log_that_they_have_yet_to_report() -> Script {
    let mut sim = formed(asynchronous(3).with_settings(|s| s.maximum_lag_on_failover = 1000))?;
    sim.operate(Operation::Traffic(0));
    sim.run_for(1.0)?;
    sim.operate(Operation::Traffic(10_000_000));
    sim.inject(Members::ALL, Fault::PowerOff);
    sim.heal([B, C], Fault::PowerOff);
    sim.await_successor(A, 2.0)?;
    sim.settle()
}

#[test]
fn a_restarted_standby_finds_its_own_end_before_it_streams_from_one_that_has_less() -> Script {
    let mut sim = formed(asynchronous(3).with_settings(|s| s.maximum_lag_on_failover = 1000))?;
    sim.operate(Operation::SetFailoverPriority(C, 0));
    sim.operate(Operation::Traffic(0));
    sim.run_for(1.0)?;
    sim.operate(Operation::Traffic(10_000_000));
    sim.run_for(0.5)?;
    sim.inject(C, Fault::ReplicationCut);
    sim.run_for(0.02)?;
    sim.operate(Operation::Traffic(0));
    sim.run_for(1.0)?;
    sim.inject([A, B], Fault::PowerOff);
    sim.heal(B, Fault::PowerOff);
    sim.heal(C, Fault::ReplicationCut);
    assert_eq!(sim.await_successor(A, 2.0)?, B);
    sim.settle()
}
