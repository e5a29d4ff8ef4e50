//! Data that was restored, copied or written by hand. The judge fails any script that loses a commit.

use ha_engine::eligibility::{Loss, Unproven, loss};
use ha_engine::records::value_of;
use ha_engine::{Abilities, Discard, Unfit, explain};
use ha_sim::ServiceKind;

use crate::support::*;

fn is_barred(activity: &Activity) -> bool {
    matches!(
        activity,
        Activity::Ineligible(Reason::Unproven(_))
            | Activity::Blocked(Obstacle::Unproven(_))
            | Activity::Demoting(Demotion::Unproven(_))
    )
}

/// Puts a member's disk back by so many tenths of `ttl`, and boots it.
fn restore(sim: &mut Sim, member: Member, age: u8) {
    sim.inject(member, Fault::DiskRestored(age));
    sim.heal(member, Fault::DiskRestored(age));
}

/// What `explain` says that a failover to `member` would lose, from the answers of those that run.
fn loss_of(sim: &Sim, member: Member) -> Loss {
    let standing = |it: Member| (it.name().into(), sim.status(it).map(|status| status.standing));
    let (answers, name) = ([A, B, C].map(standing).into(), member.name().into());
    let config = sim.status(member).expect("it runs").config;
    let verdicts = explain(config.settings(), sim.records(), None, &answers);
    loss(sim.records(), &answers, &name, &verdicts[&name])
}

#[test]
fn a_standby_promoted_by_hand_does_not_win_on_its_timeline() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(B, Fault::AgentKilled);
    sim.inject(B, Fault::PromotedByHand);
    sim.run_for(2.0)?;
    sim.operate(switchover_to(C));
    sim.heal(B, Fault::AgentKilled);
    sim.await_primary(C, 2.0)?;
    sim.settle()?;
    assert!(sim.has_been(B, |it| matches!(it, Activity::Rewinding(..))));
    Ok(())
}

#[test]
fn the_bar_on_data_written_by_hand_outlives_the_agent_and_yields_to_no_failover() -> Script {
    let mut service = ServiceKind::POSTGRES;
    service.can_rewind = false;
    for mistake in [Fault::PromotedByHand, Fault::StartedWritable] {
        let mut sim = formed(asynchronous(2).with_service(service))?;
        sim.inject(B, mistake);
        sim.run_for(2.0)?;
        sim.inject([A, B], Fault::PowerOff);
        sim.heal(B, mistake);
        sim.heal(B, Fault::PowerOff);
        sim.operate(Operation::FailoverVouched(B));
        sim.keep_leaderless(4.0)?;
        assert!(sim.activity(B).is_some_and(is_barred));
        sim.operate(Operation::AcceptData(B));
        sim.await_primary(B, 3.0)?;
    }
    Ok(())
}

#[test]
fn a_standby_that_forked_unseen_on_the_same_timeline_is_barred() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(B, Fault::AgentKilled);
    sim.inject(B, Fault::ForkedUnseen);
    sim.run_for(3.0)?;
    sim.heal(B, Fault::AgentKilled);
    sim.run_until("its bar", 2.0, |sim| sim.activity(B).is_some_and(is_barred))?;
    sim.run_while("it does not vote", 3.0, |sim| sim.voters() == "c")?;
    sim.inject(A, Fault::PowerOff);
    sim.await_successor(A, 2.0)?;
    sim.settle()
}

#[test]
fn a_primary_put_back_from_a_snapshot_does_not_lead_though_it_boots_first() -> Script {
    for service in [ServiceKind::POSTGRES, ServiceKind::MARIADB] {
        let mut sim = formed(Blueprint::new(3).with_service(service))?;
        sim.run_for(3.0)?;
        sim.inject([B, C], Fault::PowerOff);
        restore(&mut sim, A, 20);
        sim.keep_leaderless(6.0)?;
        assert!(matches!(sim.refusal(A), Some(Reason::Unproven(Unproven::RolledBack { .. }))));
        sim.heal([B, C], Fault::PowerOff);
        sim.await_successor(A, 3.0)?;
        sim.settle()?;
    }
    Ok(())
}

#[test]
fn a_primary_whose_disk_is_swapped_under_its_agent_is_not_restarted_in_place() -> Script {
    // A snapshot of a moment ago is above the floor, so only the standbys can tell.
    for age in [20, 1] {
        let mut sim = formed(Blueprint::new(3))?;
        sim.run_for(3.0)?;
        sim.inject(A, Fault::DiskSwapped(age));
        sim.await_successor(A, 3.0)?;
        sim.settle()?;
    }
    Ok(())
}

#[test]
fn a_primary_put_back_by_less_than_the_floor_waits_to_hear_its_voters() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject([B, C], Fault::PowerOff);
    restore(&mut sim, A, 1);
    sim.run_for(0.9)?;
    sim.heal([B, C], Fault::PowerOff);
    sim.await_successor(A, 3.0)?;
    assert_eq!(sim.tally().excused_losses, 0);
    sim.settle()
}

#[test]
fn a_voter_put_back_from_a_snapshot_does_not_vouch_for_a_standby_that_lags() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::SlowReplica);
    sim.run_for(2.0)?;
    sim.inject(A, Fault::PowerOff);
    restore(&mut sim, B, 19);
    sim.keep_leaderless(5.0)?;
    sim.heal(A, Fault::PowerOff);
    sim.await_primary(A, 4.0)?;
    sim.settle()
}

#[test]
fn a_second_host_with_a_standbys_name_stays_out() -> Script {
    for twin in [Fault::Twin, Fault::CopiedTwin] {
        let mut sim = formed(Blueprint::new(3))?;
        sim.inject(B, twin);
        sim.run_for(2.0)?;
        assert_eq!(sim.status(D).map(|it| it.standing.unfit), Some(Some(Unfit::NameTaken)));
        assert_eq!(sim.streams_from(D), None);
        sim.inject(A, Fault::PowerOff);
        assert_ne!(sim.await_successor(A, 2.0)?, D);
        sim.settle()?;
    }
    Ok(())
}

#[test]
fn a_copy_that_takes_a_silent_standbys_name_does_not_have_its_vote() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::ReplicationCut);
    sim.inject(B, Fault::Twin);
    sim.inject(B, Fault::AgentKilled);
    sim.run_for(3.0)?;
    sim.inject(A, Fault::PowerOff);
    sim.run_for(4.0)?;
    sim.settle()
}

#[test]
fn a_name_that_two_services_stream_under_counts_for_nothing() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(B, Fault::AgentKilled);
    sim.inject(B, Fault::ReplicationCut);
    sim.inject(B, Fault::Twin);
    sim.run_until("the twin to vote", 12.0, |sim| {
        sim.streams_from(D) == Some(A) && sim.voters() == "b,c"
    })?;
    sim.heal(B, Fault::ReplicationCut);
    sim.run_until("the name to be dropped", 3.0, |sim| sim.voters() == "c")?;
    sim.inject(A, Fault::PowerOff);
    sim.await_successor(A, 3.0)?;
    sim.settle()
}

#[test]
fn a_twins_promise_does_not_stand_for_the_member_whose_name_it_took() -> Script {
    for tenths in 4..16 {
        let mut sim = formed(asynchronous(3))?;
        sim.inject(C, Fault::ApiCut);
        sim.inject(C, Fault::Twin);
        sim.run_for(f64::from(tenths) / 10.0)?;
        sim.inject(A, Fault::StoreCut);
        sim.run_for(4.0)?;
    }
    Ok(())
}

#[test]
fn an_acceptance_outlasts_a_promotion_that_fails() -> Script {
    let mut sim = formed(asynchronous(2))?;
    sim.inject(B, Fault::ReplicationCut);
    sim.run_for(1.0)?;
    sim.operate(Operation::AcceptData(B));
    sim.run_until("its claim", 4.0, |sim| sim.records().serial().accepted_at > 0)?;
    sim.inject(B, Fault::PowerOff);
    sim.keep_leaderless(4.0)?;
    sim.heal(B, Fault::PowerOff);
    sim.await_primary(B, 4.0)?;
    sim.settle()
}

#[test]
fn without_timelines_an_old_primarys_longer_log_loses_to_a_later_term() -> Script {
    let service = ServiceKind::new(Abilities::NONE.synchronous().durable());
    let mut sim = formed(Blueprint::new(3).with_service(service))?;
    sim.operate(Operation::Traffic(10_000_000));
    sim.inject(A, Fault::ReplicationCut);
    sim.run_for(0.2)?;
    sim.inject(A, Fault::PowerOff);
    sim.operate(Operation::Traffic(100));
    let second = sim.await_successor(A, 2.0)?;
    let third = if second == B { C } else { B };
    sim.run_until("a new voter", 2.0, |sim| sim.voters() == third.name())?;
    sim.await_commit(1.0)?;
    assert!(sim.log_end(A) > sim.log_end(third));
    sim.inject(second, Fault::PowerOff);
    sim.heal(A, Fault::PowerOff);
    sim.heal(A, Fault::ReplicationCut);
    assert_eq!(sim.await_successor(second, 3.0)?, third);
    Ok(())
}

#[test]
fn what_a_failover_loses_is_unknown_while_the_primary_is_silent() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject([A, C], Fault::PowerOff);
    sim.keep_leaderless(3.0)?;
    assert!(matches!(loss_of(&sim, B), Loss::AtLeast(_)));
    Ok(())
}

#[test]
fn what_a_failover_to_an_old_primary_loses_is_counted_from_the_fork() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Traffic(10_000_000));
    sim.inject(A, Fault::ReplicationCut);
    sim.run_for(0.2)?;
    sim.inject(A, Fault::PowerOff);
    sim.operate(Operation::Traffic(100));
    let fork = sim.log_end(B).max(sim.log_end(C));
    let successor = sim.await_successor(A, 2.0)?;
    sim.run_for(2.0)?;
    sim.inject([B, C], Fault::PowerOff);
    sim.heal(A, Fault::PowerOff);
    sim.keep_leaderless(3.0)?;
    assert!(sim.log_end(A) > sim.log_end(successor));
    let written = sim.log_end(successor).zip(fork).map_or(0, |(end, fork)| end - fork);
    assert!(
        matches!(loss_of(&sim, A), Loss::AtLeast(bytes) if (written / 2..=written).contains(&bytes))
    );
    Ok(())
}

#[test]
fn a_leader_that_leaves_does_not_vouch_for_a_nosync_member() -> Script {
    let mut sim = formed(Blueprint::new(3).with_tags(C, |tags| tags.sync_priority = 0))?;
    sim.inject(B, Fault::SlowReplica);
    sim.run_for(0.2)?;
    sim.inject(A, Fault::Leaves);
    assert_eq!(sim.await_successor(A, 3.0)?, B);
    sim.settle()
}

#[test]
fn a_new_member_from_an_old_backup_is_not_promoted_after_a_clean_stop() -> Script {
    let mut sim = formed(asynchronous(2).with_settings(|s| s.maximum_lag_on_failover = 1 << 40))?;
    sim.inject(B, Fault::PowerOff);
    sim.run_until("it to be dropped", 20.0, |sim| {
        value_of(&sim.records().sync)
            .and_then(|it| it.claim.as_ref())
            .is_some_and(|claim| !claim.members.contains_key("b"))
    })?;
    sim.inject(A, Fault::Leaves);
    sim.run_for(1.0)?;
    sim.heal(B, Fault::PowerOff);
    sim.keep_leaderless(5.0)?;
    assert!(sim.activity(B).is_some_and(is_barred));
    sim.settle()
}

#[test]
fn a_restarted_primary_is_not_offered_while_it_shows_what_no_standby_has() -> Script {
    let mut sim = formed(Blueprint::new(2).with_settings(|s| s.synchronous_mode_strict = true))?;
    sim.inject(B, Fault::PowerOff);
    sim.run_for(2.0)?;
    sim.inject(A, Fault::ServiceCrash);
    sim.await_primary(A, 5.0)?;
    let is_offered = |sim: &Sim| sim.status(A).is_some_and(|status| status.offered);
    sim.run_while("it is withheld", 3.0, |sim| !is_offered(sim))?;
    let is_withheld = |sim: &Sim| sim.records().member("a").is_some_and(|entry| entry.withheld);
    assert!(is_withheld(&sim));
    sim.heal(B, Fault::PowerOff);
    sim.run_until("it to be offered", 3.0, |sim| is_offered(sim) && !is_withheld(sim))
}

#[test]
fn diverged_data_is_not_discarded_before_the_leader_has_answered() -> Script {
    let mut service = ServiceKind::POSTGRES;
    service.can_rewind = false;
    service.discard = Discard::WhenDiverged;
    let mut sim = formed(asynchronous(2).with_service(service))?;
    sim.inject(A, Fault::ReplicationCut);
    sim.run_for(0.05)?;
    sim.inject(A, Fault::PowerOff);
    sim.await_primary(B, 3.0)?;
    sim.run_for(1.0)?;
    let end = sim.log_end(A);
    sim.inject(B, Fault::PowerOff);
    sim.heal(A, Fault::PowerOff);
    sim.run_while("it keeps its data", 5.0, |sim| sim.log_end(A) >= end)?;
    sim.settle()
}
