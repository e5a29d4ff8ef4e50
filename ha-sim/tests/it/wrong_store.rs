//! A store that is emptied, put back, or another one for some members.

use ha_sim::ServiceKind;

use crate::support::*;

#[test]
fn a_stale_standby_that_starts_first_on_a_rebuilt_store_waits_for_the_others() -> Script {
    for service in [ServiceKind::POSTGRES, ServiceKind::MARIADB] {
        let mut sim = formed(Blueprint::new(3).with_service(service))?;
        sim.inject(C, Fault::Leaves);
        sim.run_for(0.5)?;
        sim.inject([A, B], Fault::PowerOff);
        sim.run_for(2.0)?;
        assert!(sim.operate(Operation::EmptyStore));
        sim.heal(C, Fault::Leaves);
        sim.keep_leaderless(10.0)?;
        assert!(matches!(sim.refusal(C), Some(Reason::StoreBehind(_))));
        sim.heal([A, B], Fault::PowerOff);
        assert_ne!(sim.await_successor(C, 4.0)?, C);
        sim.settle()?;
    }
    Ok(())
}

#[test]
fn a_member_that_is_gone_for_good_with_the_store_takes_one_command() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(Members::ALL, Fault::PowerOff);
    sim.run_for(2.0)?;
    assert!(sim.operate(Operation::EmptyStore));
    sim.heal([B, C], Fault::PowerOff);
    sim.keep_leaderless(5.0)?;
    let best = if sim.log_end(B) >= sim.log_end(C) { B } else { C };
    sim.operate(Operation::AcceptData(best));
    sim.await_primary(best, 3.0)?;
    sim.settle()
}

#[test]
fn a_standby_that_is_shown_another_store_never_forgets_the_primary() -> Script {
    for members in [2, 3] {
        let mut sim = formed(asynchronous(members))?;
        sim.inject(B, Fault::WrongStore);
        sim.keep_primary(A, 20.0)?;
        sim.inject(B, Fault::ApiCut);
        sim.keep_primary(A, 20.0)?;
        sim.settle()?;
    }
    Ok(())
}

#[test]
fn a_primary_that_is_shown_another_store_does_not_lead_by_its_lock() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::WrongStore);
    sim.inject(A, Fault::ApiCut);
    sim.await_successor(A, 4.0)?;
    sim.run_for(10.0)?;
    sim.settle()
}

#[test]
fn a_running_cluster_fills_a_store_that_was_emptied_or_put_back() -> Script {
    for loss in [Operation::EmptyStore, Operation::RestoreStore(40)] {
        let mut sim = formed(Blueprint::new(3))?;
        sim.operate(switchover_to(B));
        sim.await_primary(B, 2.0)?;
        sim.run_for(2.0)?;
        assert!(sim.operate(loss));
        sim.run_for(5.0)?;
        sim.await_commit(1.0)?;
        let primary = sim.primary().expect("it commits");
        sim.run_until("two voters", 3.0, |sim| sim.voters().len() == 3)?;
        sim.inject(primary, Fault::PowerOff);
        sim.await_successor(primary, 2.0)?;
        sim.settle()?;
    }
    Ok(())
}

#[test]
fn a_store_put_back_to_before_a_switchover_needs_no_command_when_all_return() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.run_for(3.0)?;
    sim.operate(switchover_to(B));
    sim.await_primary(B, 2.0)?;
    sim.run_for(0.5)?;
    for member in [A, C, B] {
        sim.inject(member, Fault::Leaves);
        sim.run_for(0.2)?;
    }
    sim.run_for(1.5)?;
    assert!(sim.operate(Operation::RestoreStore(40)));
    sim.heal(Members::ALL, Fault::Leaves);
    sim.await_primary(B, 5.0)?;
    sim.settle()
}

#[test]
fn a_leader_refills_the_store_though_it_never_heard_that_its_last_write_landed() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(C, Fault::AgentKilled);
    sim.run_for(6.0)?;
    sim.inject_on_cue(Cue::SyncRecordWrite, Fault::StoreCut);
    sim.heal(C, Fault::AgentKilled);
    sim.run_for(0.1)?;
    assert!(sim.operate(Operation::EmptyStore));
    sim.run_for(1.3)?;
    sim.heal(A, Fault::StoreCut);
    sim.run_until("the records", 5.0, |sim| sim.voters().len() == 3)?;
    sim.settle()
}

#[test]
fn a_standby_in_another_store_keeps_its_memory_though_it_hears_the_primary() -> Script {
    let mut sim = formed(asynchronous(2).with_service(ServiceKind::REDIS))?;
    sim.inject(A, Fault::StoreCut);
    sim.inject(B, Fault::WrongStore);
    sim.keep_primary(A, 3.0)?;
    sim.heal(A, Fault::StoreCut);
    sim.run_for(1.0)?;
    sim.inject(B, Fault::ApiCut);
    sim.keep_primary(A, 10.0)
}
