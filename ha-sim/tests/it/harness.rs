//! The simulator itself: replay, shrinking, the library and the command line.

use std::process::{Command, Output};
use std::time::Duration;

use ha_sim::{Counterexample, Deed, Plan, ServiceKind, Step, Target, Violation};
use proptest::prelude::{ProptestConfig, prop_assert, proptest};
use proptest::test_runner::RngSeed;

use crate::support::*;

#[test]
fn a_seed_replays_exactly_whether_or_not_it_is_recorded() {
    for plan in (0..5).map(Plan::from_seed) {
        let (first, second) = (plan.replay(), plan.replay());
        assert_eq!(first.timeline, second.timeline);
        assert_eq!(first.tally, plan.run().tally);
    }
}

#[test]
fn every_seed_lasts_thirty_ttl_and_has_five_faults() {
    for plan in (0..20).map(|seed| Plan::without_mistakes(None, seed)) {
        let tally = plan.run().tally;
        assert!(tally.simulated >= plan.blueprint.settings.ttl.duration() * 30);
        assert!(tally.faults.values().sum::<u64>() >= 5);
    }
}

#[test]
fn a_failure_shrinks_to_the_steps_that_cause_it() {
    let at = |seconds, deed| Step { at: Duration::from_secs(seconds), cue: None, deed };
    let inject =
        |target, fault| Deed::Inject { target, fault, lasts: Some(Duration::from_secs(20)) };
    let cause = at(50, Deed::Operate(Operation::ClearSyncRule));
    let steps = vec![
        at(10, inject(Target::Standby(0), Fault::ServiceCrash)),
        at(20, inject(Target::Primary, Fault::StoreSlow(2))),
        cause,
        at(90, inject(Target::Primary, Fault::PowerOff)),
    ];
    let blueprint = Blueprint::new(3).with_settings(|s| s.synchronous_mode_strict = true);
    let mut plan = Plan::from_seed(1);
    plan.blueprint = blueprint;
    plan.steps = steps;
    let found = Counterexample::of(&plan).unwrap();
    assert_eq!(found.plan.steps, [cause]);
    assert!(matches!(found.failure.violation, Violation::UnreplicatedCommit(_)));
}

#[test]
fn the_judge_sees_a_commit_that_is_lost() -> Script {
    let mut sim = formed(Blueprint::new(3))?;
    sim.inject(A, Fault::AgentFrozen);
    sim.inject(A, Fault::ReplicationCut);
    sim.operate(Operation::ClearSyncRule);
    let failure = sim.run_for(2.0).unwrap_err();
    assert!(matches!(failure.violation, Violation::LostCommit(..)), "{failure}");
    Ok(())
}

#[test]
fn an_embedder_checks_a_service_without_timelines() -> Result<(), Box<Counterexample>> {
    let tally = Blueprint::new(3).with_service(ServiceKind::REDIS).check(0..20)?;
    assert!(tally.promotions > 20);
    Ok(())
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 16,
        max_shrink_iters: 1000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn the_default_cluster_keeps_its_promises(plan in Plan::strategy(Blueprint::new(3))) {
        let failure = plan.run().failure;
        prop_assert!(failure.is_none(), "{failure:?}");
    }
}

fn run(args: &[&str]) -> (Option<i32>, String) {
    let Output { status, stdout, stderr } =
        Command::new(env!("CARGO_BIN_EXE_ha-sim")).args(args).output().unwrap();
    (status.code(), String::from_utf8([stdout, stderr].concat()).unwrap())
}

#[test]
fn a_batch_prints_the_same_counts_on_any_number_of_threads() {
    let counts = |threads| {
        let (code, text) = run(&["--seeds", "8", "--first-seed", "3", "--threads", threads]);
        assert_eq!(code, Some(0), "{text}");
        text.split_once("8 seeds, 0 violations:").unwrap().0.to_owned()
    };
    let one = counts("1");
    assert!(one.contains("racing -> ") && one.contains("needless demotions"), "{one}");
    assert_eq!(one, counts("3"));
}

#[test]
fn a_replay_prints_its_timeline_and_draws_a_lane_for_each_member() {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("run.svg");
    let (code, text) = run(&["--seed", "1", "--members", "4", "--svg", path.to_str().unwrap()]);
    assert_eq!(code, Some(0), "{text}");
    assert!(text.contains("ACCEPTS WRITES") && text.contains("FAULT"), "{text}");
    let svg = std::fs::read_to_string(path).unwrap();
    assert!(svg.starts_with("<svg") && svg.ends_with("</svg>\n"));
    assert!(["a", "b", "c", "d"].iter().all(|name| svg.contains(&format!(">{name}</text>"))));
}

#[test]
fn bad_arguments_are_refused_with_the_cause() {
    for (args, cause) in [
        (&["--members", "8"][..], "1..=7"),
        (&["--svg", "run.svg"], "--seed"),
        (&["--seed", "1", "--svg", "/no/such/folder/run.svg"], "cannot write /no/such"),
    ] {
        let (code, text) = run(args);
        assert!(code == Some(2) && text.contains(cause), "{text}");
    }
}
