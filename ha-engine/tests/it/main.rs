//! The engine's pure functions, and odd records. The state machine as a whole is tested in `ha-sim`.

mod alone;
mod ballot;
mod budget;
mod eligibility;
mod fixtures;
mod hostile;
mod records;
mod rejoin;
mod released;
mod scenes;
mod settings;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() }
}
