//! What ends a primary's right to lead, and to write the records.

use std::sync::Arc;

use super::*;

fn claim_by_b(stage: &mut Stage, token: u64, timeline: u32) {
    stage.cluster.edit_claim(|claim| {
        (claim.member, claim.token, claim.timeline) =
            ("b".into(), Token(token), Timeline(timeline));
    });
}

#[test]
fn any_sign_of_a_later_primary_stops_it_before_its_lease_does() {
    let cases: [Case; 6] = [
        ("a later term has the lock", |it| it.lock = lock_of("b", Token(6))),
        ("a later term has the claim", |it| claim_by_b(it, 6, 2)),
        ("a later timeline has the claim", |it| claim_by_b(it, 1, 3)),
        ("the history has passed it", |it| {
            let rows = vec![FORK.into(), Fork { ended: Timeline(2), at: Position(90) }.into()];
            it.cluster.put(RecordValue::History(Arc::new(rows)));
        }),
        ("the cluster has other data", |it| {
            it.cluster.put(RecordValue::Initialize(Arc::new("theirs".into())));
        }),
        ("its own log has gone back", |it| it.log_ends_at(90)),
    ];
    for (case, spoil) in cases {
        let mut stage = Stage::leading();
        spoil(&mut stage);
        stage.run(0.3);
        assert_eq!(stage.actions().first(), Some(&Action::Stop(StopMode::Immediate)), "{case}");
    }
}

#[test]
fn the_late_claim_of_an_earlier_term_is_written_over() {
    let mut stage = Stage::leading();
    claim_by_b(&mut stage, 4, 2);
    stage.run(0.3);
    assert!(stage.is_leading());
    assert_eq!(stage.cluster.last_claim().token, TERM);
}

#[test]
fn a_primary_that_never_reaches_the_store_stops_within_a_term() {
    let mut stage = Stage::primary();
    stage.store_is_up = false;
    stage.run_until(0.76, |it| !it.is_writable());
}

#[test]
fn a_lock_that_was_taken_anew_gives_no_lease_until_the_records_are_read() {
    let mut stage = Stage::leading();
    stage.peers.clear();
    (stage.lock, stage.holds_back) = (no_lock(), loads);
    stage.run_until(0.76, |it| !it.is_writable());
    assert!(stage.has(acquires));
}

#[test]
fn a_primary_whose_guard_falls_silent_stops() {
    let mut stage = Stage::leading();
    stage.holds_back = guards;
    stage.run_until(0.76, |it| it.has_been(Activity::Demoting(Demotion::NoFencing)));
}

#[test]
fn a_primary_that_was_made_a_standby_by_hand_gives_up_its_term() {
    let mut stage = Stage::leading();
    stage.service.condition = Condition::Standby;
    stage.run_until(0.1, |it| it.has_been(Activity::Demoting(Demotion::NotPrimary)));
}

/// Puts back an earlier `sync` record, and leaves no record as the leader wrote it.
fn restore_the_store(stage: &mut Stage) {
    stage.cluster.edit_sync(|sync| sync.serial = 1);
    stage.cluster.edit_status(|_| {});
    stage.cluster.list_in_failsafe("a b c");
}

#[test]
fn it_writes_to_a_store_that_has_lost_records_only_once_every_member_has_come_to_it() {
    let cases: [Case; 5] = [
        ("one is silent", |it| _ = it.peers.remove("c")),
        ("one has no entry", |it| _ = it.cluster.members.remove("c")),
        ("one finds its own store up to date", |it| it.peer("c").remembered = None),
        ("one has seen a later promotion", |it| {
            it.peer("c").serial.as_mut().unwrap().timeline = Timeline(3)
        }),
        ("one has seen later records of another leader", |it| {
            it.peer("c").serial = Some(later_serial());
            it.peer("c").remembered = Some(Arc::new(led_by("b", "a c", 1).last_claim()));
        }),
    ];
    let writes_after = |spoil: fn(&mut Stage)| {
        let mut stage = Stage::leading();
        let (serial, claim) = (stage.cluster.serial(), Arc::new(stage.cluster.last_claim()));
        for peer in stage.peers.values_mut() {
            (peer.serial, peer.remembered) = (Some(serial), Some(claim.clone()));
        }
        restore_the_store(&mut stage);
        spoil(&mut stage);
        stage.run(1.0);
        stage.has(writes_sync)
    };
    assert!(writes_after(|_| {}));
    assert!(writes_after(|it| *it.peer("c") = standby("c", 100)), "one has seen no records");
    assert!(writes_after(|it| it.peer("c").serial = Some(later_serial())), "its own last write");
    for (case, spoil) in cases {
        assert!(!writes_after(spoil), "{case}");
    }
}

#[test]
fn it_writes_to_a_store_that_has_lost_records_only_once_it_has_renewed_the_lock_there() {
    let mut stage = Stage::leading();
    stage.peers.clear();
    stage.holds_back = |effect| matches!(effect, Effect::Lock(_));
    stage.cluster.edit_sync(|sync| sync.serial = 1);
    stage.run(0.1);
    assert!(!stage.has(writes_sync));
    stage.release();
    stage.run_until(0.5, |it| it.has(writes_sync));
}
