//! Runs the example against a real Consul.

use testkit::consul::Consul;
use testkit::{contenders, free_addr};

fn example() -> String {
    std::env::var("CARGO_BIN_EXE_example-consul").unwrap()
}

#[test]
#[ignore = "needs Consul"]
fn the_lock_passes_on_after_a_signal_a_freeze_and_a_kill() {
    let server = Consul::start_dev().unwrap();
    contenders::hand_over(&example(), &["--endpoint", &server.addr().to_string()]).unwrap();
}

#[test]
fn an_unreachable_store_is_an_error() {
    let endpoint = free_addr().to_string();
    let mut example = std::process::Command::new(example());
    example.args(["--endpoint", &endpoint, "--lock", "demo", "--id", "a"]);
    let error = testkit::output(&mut example).unwrap_err().to_string();
    assert!(error.contains(&endpoint) && error.contains("Connection refused"), "{error}");
}
