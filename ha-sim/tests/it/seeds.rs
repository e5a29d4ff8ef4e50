//! Random runs as a test, for tools that know only `cargo test`.

use ha_sim::Plan;

/// `HA_SIM_SEEDS` says how many.
#[test]
fn random_faults_and_mistakes_break_no_promise() {
    let seeds = std::env::var("HA_SIM_SEEDS").map_or(1, |count| count.parse().expect("a number"));
    for seed in 0..seeds {
        if let Some(failure) = Plan::from_seed(seed).run().failure {
            panic!("seed {seed}: {failure}");
        }
    }
}
