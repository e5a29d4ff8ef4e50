//! A member comes back, or joins, and either streams or says why not.

use ha_engine::records::MemberState;
use ha_sim::{Failure, ServiceKind};

use crate::support::*;

/// A's host is off with writes that B, now the primary, never got.
fn diverged(blueprint: Blueprint) -> Result<Sim, Failure> {
    let mut sim = formed(blueprint)?;
    sim.inject(A, Fault::ReplicationCut);
    sim.run_for(0.1)?;
    sim.inject(A, Fault::PowerOff);
    sim.heal(A, Fault::ReplicationCut);
    sim.await_primary(B, 1.5)?;
    Ok(sim)
}

fn looks_healthy(sim: &Sim, member: Member) -> bool {
    sim.records().member(member.name()).is_some_and(|entry| entry.replication_state.is_some())
}

#[test]
fn a_returning_primary_is_rewound() -> Script {
    let mut sim = diverged(Blueprint::new(2))?;
    sim.settle()?;
    assert_eq!((sim.count_of("action: Rewind"), sim.streams_from(A)), (1, Some(B)));
    Ok(())
}

#[test]
fn without_rewind_a_diverged_member_says_so_and_keeps_its_data() -> Script {
    let mut service = ServiceKind::POSTGRES;
    service.can_rewind = false;
    let mut sim = diverged(Blueprint::new(2).with_service(service))?;
    let kept = sim.log_end(A);
    sim.settle()?;
    assert!(matches!(sim.activity(A), Some(Activity::Blocked(Obstacle::Diverged(_)))));
    assert_eq!(sim.records().member("a").unwrap().state, MemberState::Diverged);
    assert_eq!(sim.log_end(A), kept);

    sim.operate(Operation::Reinitialize(A));
    sim.run_until("A to stream", 1.0, |sim| sim.streams_from(A) == Some(B))
}

#[test]
fn a_member_whose_rewind_fails_is_not_started() -> Script {
    let mut sim = diverged(Blueprint::new(2))?;
    sim.inject(A, Fault::ReplicationCut);
    sim.heal(A, Fault::PowerOff);
    sim.run_for(0.5)?;
    sim.run_while("A is down", 3.0, |sim| !sim.is_readable(A) && !looks_healthy(sim, A))?;
    assert!(sim.has_been(A, |it| {
        matches!(it, Activity::Blocked(Obstacle::ActionFailed { action: "rewind", .. }))
    }));
    sim.settle()
}

#[test]
fn a_diverged_standby_that_reports_too_little_after_a_restart_is_still_rewound() -> Script {
    let mut sim = formed(asynchronous(3))?;
    sim.inject(B, Fault::SlowReplica);
    sim.run_for(0.002)?;
    sim.inject([A, C], Fault::PowerOff);
    sim.await_primary(B, 1.5)?;
    sim.settle()?;
    assert!(sim.has_been(C, |it| matches!(it, Activity::Rewinding(..))));
    Ok(())
}

#[test]
fn a_member_on_a_timeline_that_the_leader_never_had_is_rewound() -> Script {
    let blueprint =
        asynchronous(3).with_settings(|s| (s.check_timeline, s.failsafe_mode) = (false, false));
    let mut sim = formed(blueprint)?;
    sim.inject(C, Fault::ReplicationCut);
    sim.operate(switchover_to(B));
    sim.await_primary(B, 1.0)?;
    sim.inject([A, B], Fault::PowerOff);
    sim.await_primary(C, 1.5)?;
    sim.settle()?;
    assert!(sim.has_been(B, |it| {
        matches!(it, Activity::Rewinding(_, ha_engine::Divergence::OtherBranch(_)))
    }));
    Ok(())
}

#[test]
fn a_standby_that_is_merely_several_timelines_behind_is_not_rewound() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::PowerOff);
    for next in [B, A, B] {
        sim.run_for(2.0)?;
        sim.operate(switchover_to(next));
        sim.await_primary(next, 1.0)?;
    }
    sim.settle()?;
    assert_eq!((sim.count_of("action: Rewind"), sim.count_of("action: Clone")), (0, 2));
    Ok(())
}

#[test]
fn a_standby_that_does_not_stream_does_not_look_healthy() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    assert!(looks_healthy(&sim, C));
    sim.inject(C, Fault::ReplicationCut);
    sim.inject(C, Fault::ServiceCrash);
    sim.run_for(0.5)?;
    sim.run_while("C is not listed as streaming", 5.0, |sim| !looks_healthy(sim, C))?;
    assert_eq!(sim.activity(C), Some(&Activity::Connecting("a".into())));
    sim.settle()
}

#[test]
fn a_standby_whose_connection_is_open_but_dead_does_not_look_healthy() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::ReplicationCut);
    sim.run_until("C to admit it", 2.0, |sim| !looks_healthy(sim, C))?;
    sim.run_while("C is not listed as streaming", 5.0, |sim| !looks_healthy(sim, C))?;
    sim.settle()
}

#[test]
fn new_members_clone_and_become_voters() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.operate(Operation::Join);
    sim.operate(Operation::Join);
    sim.run_until("four voters", 1.0, |sim| sim.voters() == "b,c,d,e")?;
    assert_eq!([D, E].map(|member| sim.streams_from(member)), [Some(A); 2]);
    Ok(())
}

#[test]
fn a_cascading_standby_falls_back_to_the_primary() -> Script {
    let mut sim =
        formed(Blueprint::new(3).with_tags(C, |tags| tags.replicatefrom = Some("b".into())))?;
    assert_eq!(sim.streams_from(C), Some(B));
    sim.inject(B, Fault::PowerOff);
    sim.run_until("C to stream from A", 1.5, |sim| sim.streams_from(C) == Some(A))?;
    sim.settle()?;
    assert_eq!(sim.streams_from(C), Some(B));
    Ok(())
}

#[test]
fn a_dead_standby_whose_entry_never_expires_is_not_streamed_or_copied_from() -> Script {
    let blueprint = Blueprint::new(3)
        .with_store(ha_sim::StoreKind::Kubernetes)
        .with_tags(B, |tags| tags.clonefrom = true)
        .with_tags(C, |tags| tags.replicatefrom = Some("b".into()));
    let mut sim = formed(blueprint)?;
    sim.inject(B, Fault::PowerOff);
    sim.operate(Operation::Join);
    sim.run_until("C and D to stream from A", 3.0, |sim| {
        [C, D].map(|member| sim.streams_from(member)) == [Some(A); 2]
    })?;
    sim.run_while("C stays with A", 5.0, |sim| sim.streams_from(C) == Some(A))?;
    sim.heal(B, Fault::PowerOff);
    sim.run_until("C to return to B", 1.0, |sim| sim.streams_from(C) == Some(B))
}
