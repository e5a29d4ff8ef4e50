//! `fencing-budget`.

use super::{Outcome, program};

const PROBES: &str =
    "--loop-wait 10 --retry-timeout 10 --failure-threshold 3 --period 5 --timeout 2 --margin 5";

fn budget(flags: &str) -> Outcome {
    Outcome::of(&mut program(&format!("fencing-budget {PROBES} {flags}")))
}

#[test]
fn an_exact_fit_exits_0() {
    let report = budget("--ttl 45 --grace 3").ok();
    assert!(report.contains("fits exactly") && report.contains("900 s"), "{report}");
    assert_eq!(budget("--ttl 45 --grace 3 --json").json()["least_ttl"], 45);
}

#[test]
fn a_shortfall_exits_1_and_gives_its_size() {
    for (flags, verdict) in [("--ttl 30 --grace 3", "15 s short"), ("--grace 60", "57 s short")] {
        let outcome = budget(flags);
        assert!(outcome.code == Some(1) && outcome.stdout.contains(verdict), "{outcome:?}");
    }
}

#[test]
fn an_impossible_number_is_a_usage_error() {
    for flags in ["--ttl 1", "--grace 0", "--ttl soon", "--grace 99999999999999999999"] {
        assert_eq!(budget(flags).code, Some(2), "{flags}");
    }
}

#[test]
fn the_probes_are_yaml() {
    let probes = budget("--probes --port 8009").ok();
    let probes: serde_json::Value = serde_saphyr::from_str(&probes).unwrap();
    assert_eq!(probes["livenessProbe"]["httpGet"]["port"], 8009);
    assert_eq!(probes["livenessProbe"]["terminationGracePeriodSeconds"], 3);
}
