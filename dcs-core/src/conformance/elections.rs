//! Checks of whole elections under faults. Every wait also fails if two holders' work overlaps.

use std::sync::mpsc;
use std::time::Duration;

use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use super::stage::Stage;
use super::support::*;
use super::{Deletion, Harness};
use crate::election::driver::Driver;
use crate::machine::Intent;
use crate::memory::Fault;
use crate::{Election, LeaderKey, Nonce, clock};

/// L7: at a `ttl` of 3 s, one term outlasts its `ttl` while a rival waits.
pub async fn a_healthy_holder_keeps_its_term(harness: &dyn Harness) {
    let stage = Stage::new(harness);
    let _contenders = (stage.holder("a", SHORT).await, stage.rival("b", SHORT).await);
    stage.running("a term outlasts its ttl", |run| run.last - run.first > ttl(4).duration()).await;
}

/// L6: a released lock passes on although every timer is minutes away.
pub async fn a_released_lock_passes_on_at_once(harness: &dyn Harness) {
    let stage = Stage::new(harness);
    let mut holder = stage.holder("a", ENDLESS).await;
    for name in ["b", "c"] {
        // The assignment drops the last holder, which releases the lock.
        holder = stage.rival(name, ENDLESS).await;
        stage.led_by(&holder).await;
    }
    drop(holder);
}

/// L6: a rival whose watch has gone silent still finds the lock free.
pub async fn a_silent_watch_only_delays_a_rival(harness: &dyn Harness) {
    let stage = Stage::new(harness);
    let (holder, rival) = (stage.holder("a", ENDLESS).await, stage.rival("b", SHORT).await);
    rival.client.silence_watches();
    drop(holder);
    stage.led_by(&rival).await;
}

/// Faults a holder's link until a rival leads, heals it, and sees that the old term stays over.
async fn outlive_fault(harness: &dyn Harness, fault: Fault) {
    let stage = Stage::new(harness);
    let (holder, link) = stage.linked_holder(SHORT).await;
    let _rival = stage.rival("b", SHORT).await;
    link.inject(fault);
    let successor = stage.succeeded(holder.actor).await;

    let reads = holder.client.observations();
    link.heal();
    eventually("the old holder is back", async || holder.client.observations() > reads + 1).await;
    let stored = stored_token(&stage.client().await).await;
    assert!(stored >= Some(successor.token), "a late write brought back term {stored:?}");
    stage.running("someone leads", |_| true).await;
}

/// L1: a holder that hears nothing stops before its successor starts.
pub async fn a_black_holed_holder_stops_in_time(harness: &dyn Harness) {
    outlive_fault(harness, Fault::BlackHole).await;
}

/// L5: writes that arrive after a takeover change nothing.
pub async fn a_write_delayed_past_a_takeover_is_harmless(harness: &dyn Harness) {
    outlive_fault(harness, Fault::DelayWrites).await;
}

/// L1: a holder that is frozen past its expiry knows so on waking, and its work goes no further.
pub async fn a_frozen_holder_does_not_resume(harness: &dyn Harness) {
    let stage = Stage::new(harness);
    let election = Election::new(stage.client().await, "a").with_ttl(ttl(SHORT));
    let (actor, journal) = (Nonce::random(), stage.journal.clone());
    let (thaw, frozen) = mpsc::channel::<()>();
    let (report, reports) = mpsc::channel();
    let (_alive, ended) = oneshot::channel::<()>();
    // Blocking the only thread of a runtime freezes the whole election, renewals included.
    std::thread::spawn(move || {
        let lead = election.lead_until(ended, |term| {
            let (work, frozen, report) =
                (journal.clone().work(actor, term.token()), &frozen, &report);
            async move {
                let freeze = async {
                    sleep(Duration::from_millis(50)).await;
                    let _ = frozen.recv();
                    let _ = report.send(term.is_held());
                };
                tokio::join!(biased; work, freeze);
            }
        });
        super::runtime().block_on(lead)
    });
    stage.running("the holder leads", |_| true).await;
    let _rival = stage.rival("b", SHORT).await;
    stage.succeeded(actor).await;

    drop(thaw);
    let mut held = None;
    let woke = async || {
        held = reports.try_recv().ok();
        held.is_some()
    };
    eventually("the holder wakes", woke).await;
    assert_eq!(held, Some(false), "the term seemed held after a successor had started");
    sleep(Duration::from_millis(200)).await;
    stage.running("someone leads", |_| true).await;
}

/// L5: an acquire whose reply is lost is recognised, and its term is served.
pub async fn an_acquire_without_a_reply_is_recognised(harness: &dyn Harness) {
    let stage = Stage::new(harness);
    let (client, witness) = (stage.client().await, stage.client().await);
    client.inject(Fault::LoseReplies);
    let holder = stage.start(client, "a", SHORT);
    eventually("the acquire is applied", async || stored_token(&witness).await.is_some()).await;
    let token = stored_token(&witness).await;
    assert!(stage.journal.latest().is_none(), "a term began without a reply");
    holder.client.heal();
    assert_eq!(Some(stage.led_by(&holder).await.token), token);
}

/// L5: renewals that are applied but not acknowledged do not extend a term.
pub async fn renewals_without_replies_do_not_count(harness: &dyn Harness) {
    let stage = Stage::new(harness);
    let (holder, link) = stage.linked_holder(SHORT).await;
    let _rival = stage.rival("b", SHORT).await;
    link.inject(Fault::LoseReplies);
    // A reply that was already on its way may still count, so allow one `ttl` from a little later.
    sleep(ttl(SHORT).percent(110)).await;
    let healed_at = clock::now();
    link.heal();
    let run = stage.running("someone leads again", |_| true).await;
    assert!(run.actor != holder.actor || run.first > healed_at, "the term went on: {run:?}");
}

/// L5: an outage that swallows a renewal but ends in time costs nothing.
pub async fn a_short_outage_costs_nothing(harness: &dyn Harness) {
    let survive = async |fault| {
        let (stage, ttl) = (Stage::new(harness), ttl(10));
        let (holder, link) = stage.linked_holder(ttl.as_secs()).await;
        let before = stage.led_by(&holder).await;
        link.inject(fault);
        clock::sleep_until(before.first + ttl.percent(28)).await;
        link.heal();
        clock::sleep_until(before.first + ttl.percent(90)).await;
        assert_eq!(stage.led_by(&holder).await.token, before.token, "{fault:?} cost the term");
    };
    tokio::join!(survive(Fault::Refuse), survive(Fault::BlackHole));
}

/// Deletes under a holder that can repair the lock, and under one that never learns of it.
async fn outlive_deletion(harness: &dyn Harness, deletion: Deletion) {
    let scene = async |cut_off: bool| {
        let stage = Stage::new(harness);
        let holder = stage.holder("a", SHORT).await;
        let _rivals = tokio::join!(stage.rival("b", SHORT), stage.rival("c", SHORT));
        if cut_off {
            holder.cut_off();
        }
        harness.delete(&stage.name, deletion).await;
        if cut_off {
            stage.succeeded(holder.actor).await;
        } else {
            sleep(ttl(SHORT).duration()).await;
            let witness = stage.client().await;
            let restored = async || observe(&witness).await.key != LeaderKey::Absent;
            eventually("there is a leader key again", restored).await;
            stage.running("someone leads", |_| true).await;
        }
    };
    tokio::join!(scene(false), scene(true));
}

/// L2: rivals wait out a holder whose key was deleted.
pub async fn a_deleted_key_frees_nothing(harness: &dyn Harness) {
    outlive_deletion(harness, Deletion::LeaderKey).await;
}

/// L2: rivals wait out a holder whose native lease or session was ended.
pub async fn an_ended_session_frees_nothing(harness: &dyn Harness) {
    outlive_deletion(harness, Deletion::Session).await;
}

/// L2: rivals that had seen the holder wait it out although the whole lock was deleted.
pub async fn a_deleted_lock_frees_nothing(harness: &dyn Harness) {
    outlive_deletion(harness, Deletion::Everything).await;
}

/// Cuts a holder off, shifts its timestamps, and sees a rival take over without overlap.
async fn take_over(harness: &dyn Harness, holder: (&str, u64), rival: (&str, u64), skew: i64) {
    let stage = Stage::new(harness);
    let holder = stage.holder(holder.0, holder.1).await;
    holder.cut_off();
    if skew != 0 {
        harness.shift_timestamps(&stage.name, skew).await;
    }
    let _rival = stage.rival(rival.0, rival.1).await;
    stage.succeeded(holder.actor).await;
}

/// L4: a second process with the holder's name waits like any other.
pub async fn a_namesake_waits_its_turn(harness: &dyn Harness) {
    take_over(harness, ("a", SHORT), ("a", SHORT), 0).await;
}

/// L2: a rival waits for the holder's `ttl`, be its own shorter or longer.
pub async fn the_holders_ttl_decides(harness: &dyn Harness) {
    let shorter = take_over(harness, ("a", 2 * SHORT), ("b", SHORT), 0);
    tokio::join!(shorter, take_over(harness, ("a", SHORT), ("b", ENDLESS), 0));
}

/// L1: timestamps ten minutes off neither hasten nor hold up a takeover.
pub async fn wall_clocks_decide_nothing(harness: &dyn Harness) {
    let skewed = |seconds| take_over(harness, ("a", SHORT), ("b", SHORT), seconds);
    tokio::join!(skewed(-600), skewed(600));
}

/// L2: another program's key is never taken, and the lock is free when that program leaves.
pub async fn a_foreign_holder_is_respected(harness: &dyn Harness) {
    let stage = Stage::new(harness);
    harness.plant_foreign_key(&stage.name, "a").await;
    let namesake = stage.rival("a", SHORT).await;
    sleep(ttl(SHORT).percent(120)).await;
    assert!(stage.journal.latest().is_none(), "a foreign key was taken");
    harness.remove_foreign_key(&stage.name).await;
    stage.led_by(&namesake).await;
}

/// L7: a holder raises and lowers its `ttl` within one term.
pub async fn the_ttl_changes_within_a_term(harness: &dyn Harness) {
    let lock = connect(harness, &fresh_name()).await;
    let mut driver = Driver::new(lock.clone(), claim("a").holder, ttl(6));
    driver.machine.set_intent(Intent::Campaign);
    let mut tokens = Vec::new();
    for wanted in [6, 8, 5].map(ttl) {
        driver.machine.set_ttl(wanted);
        let recorded = async {
            loop {
                driver.step(clock::now() + PATIENCE).await;
                let record = driver.machine.last_seen().and_then(|seen| seen.record.as_ref());
                match driver.machine.tenure(clock::now()) {
                    Some(held) if record.is_some_and(|record| record.ttl == wanted) => break held,
                    _ => {}
                }
            }
        };
        tokens.push(timeout(PATIENCE, recorded).await.expect("recording the new ttl").token);
        assert_eq!(observe(&lock).await.record.map(|record| record.ttl), Some(wanted));
    }
    assert_eq!(tokens, [tokens[0]; 3], "a change of ttl ended the term");
}

/// Once its elections and clients are dropped, a backend runs no task.
pub async fn dropped_handles_leave_no_task(harness: &dyn Harness) {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let (stage, before) = (Stage::new(harness), tasks());
    drop((stage.holder("a", SHORT).await, stage.rival("b", SHORT).await));
    eventually("the clients' tasks have ended", async || tasks() <= before).await;
}
