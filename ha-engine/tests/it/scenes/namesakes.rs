//! Of two agents with one name, only one may confirm commits, vote or promise.

use super::*;

/// Another agent writes the member's entry, and answers there as a standby with the same data.
fn meet_namesake(stage: &mut Stage, nonce: u64) -> &mut Standing {
    stage.cluster.edit_member("a", |entry| {
        (entry.nonce, entry.api_url) = (Some(dcs_core::Nonce(nonce)), Some(url("elsewhere")));
    });
    let namesake = stage.peer("a");
    namesake.nonce = Some(dcs_core::Nonce(nonce));
    namesake
}

fn gave_way(stage: &Stage) -> bool {
    stage.activity() == Activity::Blocked(Obstacle::NameTaken(url("elsewhere")))
}

const LOWER: u64 = 1;
const HIGHER: u64 = 1000;

#[test]
fn a_newcomer_stops_its_service_and_neither_votes_nor_promises() {
    let mut stage = Stage::standby();
    meet_namesake(&mut stage, LOWER);
    stage.run(0.1);
    assert!(gave_way(&stage) && !stage.streams());
    assert!(stage.standing().log.is_none() && !stage.promises("b"));
    assert!(!stage.has(|effect| matches!(effect, Effect::Announce { .. })));
}

#[test]
fn a_newcomer_starts_nothing_while_the_other_has_yet_to_answer_or_to_leave() {
    let cases: [Case; 2] = [
        ("to answer", |it| {
            it.holds_back = |it| matches!(it, Effect::Ask { name, .. } if &**name == "a");
        }),
        ("to leave", |it| it.peer("a").unfit = Some(Unfit::Leaving)),
    ];
    for (case, delay) in cases {
        let mut stage = Stage::standby();
        stage.crash();
        meet_namesake(&mut stage, LOWER);
        delay(&mut stage);
        stage.run(0.1);
        assert!(stage.actions().is_empty() && !gave_way(&stage), "{case}");
    }
}

#[test]
fn a_newcomer_asks_the_primary_of_the_claim_though_that_has_no_entry() {
    let mut stage = Stage::primary();
    stage.crash();
    stage.cluster.members.remove("a");
    stage.cluster.edit_claim(|claim| claim.api_url = Some(url("elsewhere")));
    stage.peer("a").nonce = Some(dcs_core::Nonce(LOWER));
    stage.run(0.1);
    assert!(gave_way(&stage));
}

#[test]
fn a_primary_that_is_found_running_under_a_name_in_use_is_stopped() {
    let mut stage = Stage::primary();
    meet_namesake(&mut stage, LOWER);
    stage.run(0.1);
    assert!(gave_way(&stage) && !stage.is_writable());
}

#[test]
fn of_two_that_both_use_the_name_the_leader_stays_then_the_recorded_data_then_the_higher_nonce() {
    let gives_way = |mut stage: Stage, nonce, edit: fn(&mut Standing)| {
        edit(meet_namesake(&mut stage, nonce));
        stage.run(0.1);
        stage.status().standing.unfit == Some(Unfit::NameTaken)
    };
    assert!(!gives_way(Stage::leading(), HIGHER, |its| its.leads = true));
    assert!(gives_way(Stage::following(), LOWER, |its| its.leads = true));
    assert!(!gives_way(Stage::following(), HIGHER, |its| its.data_id = OTHER_DATA));
    assert!(gives_way(Stage::following(), HIGHER, |_| {}));
    assert!(!gives_way(Stage::following(), LOWER, |_| {}));
}
