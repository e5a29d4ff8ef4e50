//! A primary that cannot work gives way, and one that is only busy does not.

use std::time::Duration;

use crate::support::*;

#[test]
fn a_frozen_or_diskless_primary_gives_way() -> Script {
    for fault in [Fault::ServiceFrozen, Fault::DiskHung, Fault::DiskFull] {
        let mut sim = formed(Blueprint::new(3))?;
        sim.inject(A, fault);
        sim.keep_primary(A, 1.0)?;
        sim.await_successor(A, 1.5)?;
        sim.await_commit(1.0)?;
        assert!(sim.has_been(A, |it| {
            matches!(it, Activity::Demoting(Demotion::Ailing(Ailment::Unresponsive(_))))
        }));
        sim.settle()?;
    }
    Ok(())
}

#[test]
fn a_primary_that_gives_way_releases_the_lock_although_its_probes_hang() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::DiskHung);
    sim.run_until("A to stop", 2.0, |sim| !sim.is_writable(A))?;
    sim.run_until("the release", 0.05, |sim| sim.lock_holder() != Some(A))
}

#[test]
fn replication_connections_that_stay_open_do_not_hold_up_a_failover() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::DiskHung);
    sim.inject(A, Fault::AgentFrozen);
    sim.await_successor(A, 1.3)?;
    sim.await_commit(0.2)
}

#[test]
fn a_busy_primary_keeps_the_lead() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::Busy(140));
    sim.keep_primary(A, 20.0)?;
    assert_eq!(sim.voters(), "b,c");
    Ok(())
}

#[test]
fn a_primary_whose_disk_hangs_for_a_while_keeps_the_lead() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::DiskHung);
    sim.keep_primary(A, 1.0)?;
    sim.heal(A, Fault::DiskHung);
    sim.keep_primary(A, 3.0)
}

#[test]
fn a_crashed_primary_is_restarted_in_place() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::ServiceCrash);
    sim.await_commit(0.5)?;
    assert_eq!((sim.primary(), sim.tally().promotions), (Some(A), 0));
    sim.settle()
}

#[test]
fn with_no_start_timeout_a_crashed_primary_gives_way_at_once() -> Script {
    let mut sim =
        formed(Blueprint::new(3).with_settings(|s| s.primary_start_timeout = Duration::ZERO))?;
    sim.inject(A, Fault::ServiceCrash);
    sim.await_successor(A, 0.5)?;
    assert!(sim.was_demoted(A, Demotion::Ailing(Ailment::Crashed)));
    sim.settle()
}

#[test]
fn with_no_start_timeout_a_restart_is_not_taken_for_a_crash() -> Script {
    let mut sim =
        formed(Blueprint::new(3).with_settings(|s| s.primary_start_timeout = Duration::ZERO))?;
    // The standbys then answer before the probe that finds the primary running again.
    sim.inject(A, Fault::Busy(20));
    assert!(sim.operate(Operation::Restart(A)));
    sim.run_until("the restart", 1.0, |sim| sim.command_result(A) == Some(&Ok(())))?;
    sim.keep_primary(A, 2.0)
}

#[test]
fn a_primary_that_starts_too_slowly_gives_way() -> Script {
    let mut sim = formed(
        Blueprint::new(3).with_settings(|s| s.primary_start_timeout = s.ttl.duration() * 2),
    )?;
    sim.inject(A, Fault::HeldActions);
    sim.inject(A, Fault::ServiceCrash);
    sim.keep_leaderless(1.9)?;
    sim.await_successor(A, 1.0)?;
    assert!(sim.was_demoted(A, Demotion::Ailing(Ailment::SlowStart)));
    sim.settle()
}

#[test]
fn a_primary_in_a_crash_loop_gives_way() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::CrashLoop);
    sim.await_successor(A, 3.0)?;
    sim.settle()
}

#[test]
fn a_sick_primary_stays_when_nobody_could_take_over() -> Script {
    let mut sim = formed(Blueprint::new(2).with_tags(B, |tags| tags.failover_priority = 0))?;
    sim.inject(A, Fault::ServiceFrozen);
    sim.keep_primary(A, 5.0)?;
    assert!(matches!(sim.activity(A), Some(Activity::Ailing(_))));
    sim.settle()
}

#[test]
fn an_agent_that_stood_still_does_not_blame_its_standby() -> Script {
    let mut sim = formed(Blueprint::new(2))?;
    sim.inject(B, Fault::Busy(100));
    sim.run_for(0.5)?;
    sim.inject(B, Fault::AgentFrozen);
    sim.run_for(3.0)?;
    sim.heal(B, Fault::AgentFrozen);
    sim.run_while("B serves readers", 2.0, |sim| sim.is_readable(B))
}
