//! A store that errs, lags or forgets is no reason to demote, nor to promote early.

use ha_sim::StoreKind;

use crate::support::*;

const STORES: [StoreKind; 3] = [StoreKind::Etcd, StoreKind::Consul, StoreKind::Kubernetes];

#[test]
fn an_outage_shorter_than_the_time_left_costs_nothing() -> Script {
    for store in STORES {
        for fault in [Fault::StoreErrors, Fault::StoreCut, Fault::StoreLosesReplies] {
            let mut sim = formed(without_failsafe(3).with_store(store))?;
            sim.inject(Members::ALL, fault);
            sim.keep_primary(A, 0.3)?;
            sim.heal(Members::ALL, fault);
            sim.keep_primary(A, 2.0)?;
        }
    }
    Ok(())
}

#[test]
fn a_primary_demotes_although_its_store_call_never_returns() -> Script {
    let mut sim = formed(without_failsafe(3))?;
    sim.inject(Members::ALL, Fault::StoreCut);
    sim.run_until("A to stop", 0.8, |sim| !sim.is_writable(A))?;
    sim.keep_leaderless(2.0)?;
    sim.settle()
}

#[test]
fn stale_reads_of_an_earlier_leader_demote_nobody() -> Script {
    let mut sim = formed(Blueprint::new(3).with_store(StoreKind::Consul))?;
    sim.operate(switchover_to(B));
    sim.await_primary(B, 1.0)?;
    sim.inject(Members::ALL, Fault::StaleReads);
    sim.inject(B, Fault::KeysDropped);
    sim.keep_primary(B, 3.0)?;
    sim.settle()
}

#[test]
fn silent_watches_delay_a_switchover_but_do_not_prevent_it() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(Members::ALL, Fault::SilentWatches);
    sim.operate(switchover_to(B));
    sim.await_primary(B, 2.0)?;
    sim.settle()
}

#[test]
fn a_key_that_is_dropped_early_causes_no_failover() -> Script {
    for store in STORES {
        let mut sim = formed(Blueprint::new(3).with_store(store))?;
        let term = sim.activity(A).cloned();
        sim.inject(A, Fault::KeysDropped);
        sim.keep_primary(A, 3.0)?;
        assert_eq!(sim.activity(A).cloned(), term);
    }
    Ok(())
}

#[test]
fn a_successor_waits_out_a_holder_whose_key_was_dropped() -> Script {
    for store in STORES {
        let mut sim = formed(asynchronous(3).with_store(store))?;
        sim.inject(A, Fault::Isolated);
        sim.inject(A, Fault::KeysDropped);
        sim.keep_primary(A, 0.45)?;
        sim.await_successor(A, 1.0)?;
    }
    Ok(())
}

#[test]
fn a_deleted_lock_is_taken_again_by_the_running_primary() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    assert!(sim.operate(Operation::DeleteLock));
    sim.keep_primary(A, 3.0)?;
    assert_eq!(sim.lock_holder(), Some(A));
    sim.settle()
}

#[test]
fn failover_does_not_wait_for_a_key_that_expires_late() -> Script {
    for store in STORES {
        let mut sim = formed(Blueprint::new(3).with_store(store))?;
        sim.inject(A, Fault::KeysLinger);
        sim.inject(A, Fault::PowerOff);
        sim.await_successor(A, 1.1)?;
    }
    Ok(())
}

#[test]
fn failover_does_not_wait_for_a_countdown_that_starts_again() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::PowerOff);
    sim.run_for(0.65)?;
    sim.inject(A, Fault::CountdownRestarts);
    sim.await_successor(A, 0.45).map(drop)
}

#[test]
fn a_holder_that_was_silent_and_goes_on_renewing_is_followed_again() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::VmPaused);
    sim.run_for(0.6)?;
    sim.heal(A, Fault::VmPaused);
    sim.keep_primary(A, 3.0)?;
    assert_eq!(sim.activity(B), Some(&Activity::Following("a".into())));
    Ok(())
}

#[test]
fn restarted_agents_are_not_misled_by_a_stale_read_of_the_last_term() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::VmPaused);
    sim.run_until("a second primary", 1.5, |sim| sim.is_writable(B) || sim.is_writable(C))?;
    let heir = if sim.is_writable(B) { B } else { C };
    sim.inject([B, C], Fault::StaleReads);
    sim.inject([B, C], Fault::AgentKilled);
    sim.heal([B, C], Fault::AgentKilled);
    sim.run_for(0.01)?;
    sim.heal(A, Fault::VmPaused);
    sim.run_while("nobody streams from A", 2.0, |sim| {
        [B, C].iter().all(|member| sim.streams_from(*member) != Some(A))
    })?;
    assert!(!sim.was_demoted(heir, Demotion::Superseded("a".into())));
    sim.settle()
}
