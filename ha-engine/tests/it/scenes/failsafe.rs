//! A primary without the store lives only on the promises of everyone who could race.

use super::*;

fn outlives_the_store(mut stage: Stage) -> bool {
    stage.store_is_up = false;
    stage.run(1.0);
    stage.is_writable()
}

fn writes_failsafe(effect: &Effect) -> bool {
    matches!(effect, Effect::Write { value: RecordValue::Failsafe(_), .. })
}

fn listed(stage: &Stage) -> Option<records::FailsafeRecord> {
    records::value_of(&stage.cluster.failsafe).cloned()
}

#[test]
fn it_lives_on_promises_only_while_the_mode_is_on() {
    assert!(outlives_the_store(Stage::leading()));

    let mut stage = Stage::leading();
    stage.holds_back = |effect| matches!(effect, Effect::Lock(_));
    stage.run(0.5);
    stage.cluster.edit_settings(|settings| settings.failsafe_mode = false);
    stage.run_until(1.0, |it| !it.is_writable());
}

#[test]
fn it_needs_the_promise_of_a_member_that_a_write_on_its_way_would_list() {
    for has_left_since in [false, true] {
        let mut stage = Stage::leading();
        stage.holds_back = writes_failsafe;
        stage.cluster.edit_member("d", |_| {});
        stage.run(0.1);
        if has_left_since {
            stage.cluster.members.remove("d");
            stage.run(1.5);
        }
        assert!(!outlives_the_store(stage));
    }
}

/// Its primary crashes while `c` is silent for a moment, so it stands for election, and wins.
fn lead_again(stage: &mut Stage) {
    let c = stage.peers.remove("c").unwrap();
    stage.crash();
    stage.run_until(0.1, |it| it.has_been(Activity::Demoting(Demotion::Unconfirmed)));
    stage.peers.insert("c".into(), c);
    stage.run_until(1.0, |it| it.activity() == Activity::Leading(Token(6)));
}

#[test]
fn a_record_from_its_earlier_reign_counts_only_once_it_has_written_it_again() {
    let mut stage = Stage::leading();
    stage.holds_back = writes_failsafe;
    lead_again(&mut stage);
    stage.run(0.1);
    assert!(!outlives_the_store(stage));
}

#[test]
fn the_promises_of_its_earlier_reign_are_void() {
    let mut stage = Stage::leading();
    stage.holds_back = |effect| matches!(effect, Effect::Lock(_));
    stage.run_until(0.6, |it| it.activity() == Activity::Failsafe);
    stage.release();
    stage.run_until(0.2, Stage::is_leading);
    stage.cluster.edit_settings(|settings| settings.ttl = dcs_core::Ttl::from_secs(2).unwrap());
    lead_again(&mut stage);
    stage.run(0.02);
    stage.peers.clear();
    stage.store_is_up = false;
    stage.run_until(0.16, |it| !it.is_writable());
}

fn move_c(stage: &mut Stage) {
    stage.cluster.edit_member("c", |member| member.api_url = Some(url("elsewhere")));
}

#[test]
fn a_promise_counts_for_nothing_while_its_name_may_stand_for_two_agents() {
    let outlives_it_after = |change: fn(&mut Stage)| {
        let mut stage = Stage::leading();
        change(&mut stage);
        stage.run(0.1);
        outlives_the_store(stage)
    };
    assert!(outlives_it_after(move_c));
    let cases: [Case; 4] = [
        ("its new address is not listed yet", |it| {
            it.holds_back = writes_failsafe;
            move_c(it);
        }),
        ("a write of the claim may yet land", |it| {
            it.holds_back = writes_sync;
            it.cluster.edit_claim(|claim| claim.api_url = None);
            move_c(it);
        }),
        ("it has other data than is recorded", |it| {
            it.cluster.edit_member("c", |c| c.data_id = OTHER_DATA)
        }),
        ("it had, and now names none", |it| {
            it.cluster.edit_member("c", |c| c.data_id = OTHER_DATA);
            it.run(0.1);
            it.cluster.edit_member("c", |c| c.data_id = None);
        }),
    ];
    for (case, change) in cases {
        assert!(!outlives_it_after(change), "{case}");
    }
}

#[test]
fn a_primary_that_does_not_work_earns_no_lease() {
    let mut stage = Stage::primary();
    stage.cluster = led_by("a", "", 0);
    (stage.service.sync, stage.service.replicas) = Default::default();
    let mut stage = stage.at_rest(Activity::Leading(TERM));
    stage.service.condition = Condition::Failing { cause: "it hangs".into() };
    stage.store_is_up = false;
    stage.run_until(0.76, |it| it.has_been(Activity::Demoting(Demotion::LeaseExpired)));
}

#[test]
fn the_record_follows_a_member_to_its_new_address() {
    let mut stage = Stage::leading();
    move_c(&mut stage);
    stage.run(0.1);
    assert_eq!(listed(&stage).unwrap()["c"], url("elsewhere"));
}

#[test]
fn with_the_mode_off_the_record_is_emptied() {
    let mut stage = Stage::leading();
    stage.cluster.edit_settings(|settings| settings.failsafe_mode = false);
    stage.run(0.1);
    assert_eq!(listed(&stage), Some([].into()));
}

#[test]
fn a_new_agent_lives_on_the_lease_that_its_guard_has_and_no_longer() {
    let mut stage = Stage::leading();
    stage.run(0.1);
    let left = stage.guard.unwrap().stop_at() - stage.now;
    stage.restart_agent();
    stage.store_is_up = false;
    stage.run_until(left.as_secs_f64() / 10.0 + 0.01, |it| !it.is_writable());
}
