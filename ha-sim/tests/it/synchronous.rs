//! No acknowledged commit is lost, and commits stall no longer than they must.

use crate::support::*;

fn strict(members: usize) -> Blueprint {
    Blueprint::new(members).with_settings(|s| s.synchronous_mode_strict = true)
}

#[test]
fn a_stale_standby_that_comes_back_first_is_not_promoted() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::PowerOff);
    sim.run_for(0.2)?;
    sim.inject([A, B], Fault::PowerOff);
    sim.heal(C, Fault::PowerOff);
    sim.keep_leaderless(5.0)?;
    assert_eq!(sim.refusal(C), Some(&Reason::TooFewVotes { votes: 1, needed: 2 }));
    sim.heal(B, Fault::PowerOff);
    sim.await_primary(B, 2.0)?;
    sim.settle()
}

#[test]
fn a_standby_that_has_just_restarted_votes_with_its_whole_log() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::SlowReplica);
    sim.run_for(0.2)?;
    sim.inject(A, Fault::PowerOff);
    sim.inject(B, Fault::ServiceCrash);
    sim.await_primary(B, 2.0)?;
    sim.settle()
}

#[test]
fn a_rule_that_was_cleared_by_hand_is_noticed_and_restored() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::ClearSyncRule);
    sim.run_until("the record to vouch for nobody", 0.3, |sim| sim.voters().is_empty())?;
    sim.run_until("both to be voters again", 0.5, |sim| sim.voters() == "b,c")?;
    assert_eq!(sim.sync_rule(A).acks, 1);
    sim.inject(A, Fault::PowerOff);
    sim.await_successor(A, 1.5).map(drop)
}

#[test]
fn a_standby_becomes_a_voter_only_after_catching_up() -> Script {
    let mut sim = formed(Blueprint::new(2).with_tags(B, |tags| tags.sync_priority = 0))?;
    sim.inject(B, Fault::SlowReplica);
    sim.run_for(3.0)?;
    sim.operate(Operation::SetSyncPriority(B, 1));
    sim.run_while("B is no voter", 2.0, |sim| sim.voters().is_empty())?;
    sim.inject(A, Fault::PowerOff);
    sim.keep_leaderless(3.0)?;
    assert_eq!(sim.refusal(B), Some(&Reason::NotInSyncSet { leader: "a".into() }));
    sim.settle()
}

#[test]
fn a_crash_at_any_step_of_a_change_of_voters_leaves_someone_electable() -> Script {
    for mode in [SyncMode::On, SyncMode::Quorum] {
        for delay in 0..25 {
            let blueprint = Blueprint::new(4).with_settings(|s| s.synchronous_mode = mode);
            let mut sim = formed(blueprint.with_tags(B, |tags| tags.sync_priority = 2))?;
            sim.operate(Operation::SetSyncPriority(C, 3));
            sim.operate(Operation::SetSyncCount(2));
            sim.run_for(f64::from(delay) * 0.0004)?;
            sim.inject(A, Fault::PowerOff);
            sim.await_successor(A, 1.5)?;
            sim.await_commit(0.5)?;
        }
    }
    Ok(())
}

#[test]
fn losing_the_last_standby_stalls_commits_for_about_a_ttl_and_turns_failover_off() -> Script {
    let mut sim = formed(Blueprint::new(2))?;
    sim.inject(B, Fault::ReplicationCut);
    sim.await_commit(1.1)?;
    assert_eq!(sim.voters(), "");
    sim.inject(A, Fault::PowerOff);
    sim.keep_leaderless(3.0)?;
    sim.settle()
}

#[test]
fn strict_mode_acknowledges_nothing_without_a_standby() -> Script {
    let mut sim = formed(strict(2))?;
    sim.inject(B, Fault::PowerOff);
    sim.keep_primary(A, 5.0)?;
    assert!(sim.since_last_commit() >= sim.ttl() * 5);
    sim.heal(B, Fault::PowerOff);
    sim.await_commit(1.0)
}

#[test]
fn commits_that_are_still_waiting_are_not_covered() -> Script {
    let mut sim = formed(strict(2))?;
    sim.inject(B, Fault::ReplicationCut);
    sim.run_for(3.0)?;
    sim.inject(A, Fault::PowerOff);
    sim.await_primary(B, 1.5)?;
    assert!(sim.log_end(B) < sim.log_end(A));
    sim.settle()
}

#[test]
fn strict_mode_recovers_from_repeated_failures_with_two_of_three_members() -> Script {
    let (mut sim, mut primary) = (formed(strict(3))?, A);
    for _ in 0..6 {
        sim.inject(primary, Fault::PowerOff);
        primary = sim.await_successor(primary, 1.5)?;
        sim.await_commit(0.5)?;
        sim.settle()?;
    }
    Ok(())
}

#[test]
fn commits_wait_for_the_standby_with_the_highest_sync_priority() -> Script {
    let blueprint = Blueprint::new(3).with_settings(|s| s.synchronous_mode = SyncMode::On);
    let mut sim = formed(blueprint.with_tags(C, |tags| tags.sync_priority = 2))?;
    assert_eq!(sim.voters(), "c");
    sim.operate(Operation::SetSyncPriority(C, 0));
    sim.run_until("B to replace C", 1.0, |sim| sim.voters() == "b")
}

#[test]
fn a_standby_beyond_the_lag_limit_is_not_waited_for() -> Script {
    let mut sim = formed(Blueprint::new(3).with_settings(|s| {
        (s.synchronous_node_count, s.maximum_lag_on_syncnode) = (2, Some(100_000));
    }))?;
    assert_eq!(sim.voters(), "b,c");
    sim.inject(C, Fault::SlowReplica);
    sim.run_until("C to be dropped", 1.0, |sim| sim.voters() == "b")?;
    sim.settle()
}

#[test]
fn a_mode_that_is_turned_on_later_protects_commits() -> Script {
    let mut sim = formed(asynchronous(3))?;
    sim.operate(Operation::SetSyncMode(SyncMode::Quorum));
    sim.run_until("two voters", 1.0, |sim| sim.voters() == "b,c")?;
    sim.inject(C, Fault::SlowReplica);
    sim.run_for(0.2)?;
    sim.inject([A, B], Fault::PowerOff);
    sim.keep_leaderless(3.0)?;
    sim.settle()
}

#[test]
fn a_primary_that_shuts_down_vouches_for_the_standby_that_has_its_log() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::PowerOff);
    sim.inject(A, Fault::Leaves);
    sim.await_primary(B, 1.0)?;
    sim.settle()
}
