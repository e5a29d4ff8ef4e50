//! The checks on data back each other up. Each script here gets past all but one or two of them.

use ha_engine::Abilities;
use ha_engine::records::value_of;
use ha_sim::ServiceKind;

use crate::support::*;

fn without_rewinding() -> Blueprint {
    let mut service = ServiceKind::POSTGRES;
    service.can_rewind = false;
    Blueprint::new(3).with_service(service)
}

/// Loses every host, and boots the standbys, `b` a moment earlier.
fn elect_with_b(sim: &mut Sim) -> Script {
    sim.inject(Members::ALL, Fault::PowerOff);
    sim.heal(B, Fault::PowerOff);
    sim.heal(B, Fault::AgentKilled);
    sim.run_for(0.1)?;
    sim.heal(C, Fault::PowerOff);
    sim.run_while("b does not lead", 6.0, |sim| sim.primary() != Some(B))
}

#[test]
fn a_standby_promoted_by_hand_loses_the_next_election_for_all_its_later_timeline() -> Script {
    let mut sim = formed(without_rewinding())?;
    sim.inject(B, Fault::AgentKilled);
    sim.inject(B, Fault::PromotedByHand);
    sim.run_for(0.2)?;
    elect_with_b(&mut sim)
}

#[test]
fn a_longer_log_that_forked_unseen_loses_the_next_election() -> Script {
    for seed in 0..20 {
        let mut sim = formed_with_seed(without_rewinding(), seed)?;
        sim.inject(B, Fault::AgentKilled);
        sim.inject(B, Fault::ForkedUnseen);
        sim.run_for(0.2)?;
        elect_with_b(&mut sim)?;
    }
    Ok(())
}

#[test]
fn without_checksums_only_the_stamp_shows_that_a_standby_has_taken_writes() -> Script {
    let mut service = ServiceKind::new(Abilities::NONE.synchronous().durable());
    service.timelines = true;
    let mut sim = formed(Blueprint::new(3).with_service(service))?;
    sim.inject(B, Fault::AgentKilled);
    sim.inject(B, Fault::StartedWritable);
    sim.inject(A, Fault::ReplicationCut);
    sim.run_for(0.2)?;
    elect_with_b(&mut sim)
}

#[test]
fn a_promotion_by_hand_in_a_pause_does_not_stand_below_the_floor() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Pause);
    sim.inject(B, Fault::SlowReplica);
    sim.run_for(4.0)?;
    sim.inject(C, Fault::PowerOff);
    sim.inject(A, Fault::ServiceCrash);
    sim.run_until("the lock to be released", 2.0, |sim| sim.lock_holder().is_none())?;
    sim.inject(A, Fault::PowerOff);
    sim.inject(B, Fault::PromotedByHand);
    sim.run_while("b gets no lease", 6.0, |sim| sim.status(B).is_some_and(|it| it.lease.is_none()))
}

#[test]
fn restored_data_is_recorded_anew_before_it_votes_again() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    let recorded = |sim: &Sim| value_of(&sim.records().sync)?.claim.as_ref()?.members["b"];
    sim.run_for(3.0)?;
    let before = recorded(&sim);
    sim.inject(B, Fault::DiskSwapped(20));
    sim.run_until("a new id", 4.0, |sim| recorded(sim) != before && sim.voters() == "b,c")
}

#[test]
fn a_restored_primary_that_has_passed_its_floor_again_is_still_not_believed() -> Script {
    let blueprint = Blueprint::new(2).with_tags(B, |tags| tags.failover_priority = 0);
    let mut sim = formed(blueprint.with_tags(B, |tags| tags.sync_priority = 0))?;
    sim.run_for(3.0)?;
    sim.inject(A, Fault::DiskRestored(20));
    sim.heal(A, Fault::DiskRestored(20));
    sim.run_until("it to catch up", 4.0, |sim| sim.log_end(A) == sim.log_end(B))?;
    sim.keep_leaderless(6.0)
}

#[test]
fn a_voter_restored_by_less_than_the_floor_does_not_outvote_a_standby_with_more() -> Script {
    for tenths in 0..10 {
        let blueprint = Blueprint::new(4).with_tags(D, |tags| tags.failover_priority = 0);
        let mut sim = formed(blueprint.with_settings(|s| s.synchronous_node_count = 2))?;
        sim.run_for(1.0 + f64::from(tenths) / 10.0)?;
        sim.inject(C, Fault::ReplicationCut);
        sim.run_for(0.2)?;
        sim.inject(A, Fault::PowerOff);
        sim.inject(B, Fault::DiskRestored(1));
        sim.heal(B, Fault::DiskRestored(1));
        sim.heal(C, Fault::ReplicationCut);
        sim.await_successor(A, 4.0)?;
        assert_eq!(sim.tally().excused_losses, 0);
    }
    Ok(())
}

#[test]
fn a_copy_of_a_paused_primary_cannot_say_that_the_primary_has_stopped() -> Script {
    let mut sim = formed(asynchronous(2))?;
    sim.operate(Operation::Pause);
    sim.run_for(1.0)?;
    sim.inject(A, Fault::Isolated);
    sim.run_for(3.0)?;
    sim.inject(A, Fault::CopiedTwin);
    sim.operate(Operation::Resume);
    sim.run_while("only a writes", 8.0, |sim| !sim.is_writable(B) && !sim.is_writable(C))
}

#[test]
fn a_twin_does_not_take_the_primarys_lock_for_its_own() -> Script {
    let mut sim = formed(asynchronous(2))?;
    sim.inject(A, Fault::ApiCut);
    sim.inject(A, Fault::CopiedTwin);
    sim.keep_primary(A, 8.0)
}

#[test]
fn without_timelines_an_old_primary_does_not_rejoin_with_what_it_alone_wrote() -> Script {
    let service = ServiceKind::new(Abilities::NONE.synchronous().durable());
    let mut sim = formed(Blueprint::new(3).with_service(service))?;
    sim.inject(A, Fault::ReplicationCut);
    sim.run_for(0.2)?;
    sim.inject(A, Fault::PowerOff);
    sim.await_successor(A, 2.0)?;
    sim.run_for(2.0)?;
    sim.heal(A, Fault::PowerOff);
    sim.heal(A, Fault::ReplicationCut);
    sim.run_until("a to say that it has diverged", 3.0, |sim| {
        matches!(sim.activity(A), Some(Activity::Blocked(Obstacle::Diverged(_))))
    })
}

#[test]
fn a_leader_that_leaves_makes_no_nosync_member_a_voter_though_it_alone_is_level() -> Script {
    let mut sim = formed(Blueprint::new(3).with_tags(C, |tags| tags.sync_priority = 0))?;
    sim.inject(B, Fault::ReplicationCut);
    sim.inject(A, Fault::Leaves);
    sim.run_while("c is no voter", 3.0, |sim| {
        !sim.voters().contains('c') || sim.primary().is_some()
    })
}

#[test]
fn without_timelines_no_standby_is_waited_for_before_its_stamp_has_the_term() -> Script {
    let mut sim = formed(Blueprint::new(3).with_service(ServiceKind::MARIADB))?;
    sim.inject(C, Fault::AgentKilled);
    sim.run_until("c to be dropped", 6.0, |sim| sim.voters() == "b")?;
    sim.heal(C, Fault::AgentKilled);
    sim.run_until("c to be back", 3.0, |sim| sim.voters() == "b,c")?;
    sim.inject(C, Fault::AgentFrozen);
    sim.inject(B, Fault::PowerOff);
    sim.inject(A, Fault::ServiceCrash);
    let stamped = |sim: &Sim, name| sim.records().member(name).map(|entry| entry.timeline);
    sim.run_while("c is not counted on in a term that it does not know", 4.0, |sim| {
        !sim.is_writable(A)
            || !sim.sync_rule(A).standbys.contains("c")
            || stamped(sim, "c") >= stamped(sim, "a")
    })
}
