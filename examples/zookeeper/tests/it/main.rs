//! Runs the example against a real ZooKeeper.

use testkit::zookeeper::ZooKeeper;
use testkit::{contenders, free_addr};

fn example() -> String {
    std::env::var("CARGO_BIN_EXE_example-zookeeper").unwrap()
}

#[test]
#[ignore = "needs ZooKeeper"]
fn the_lock_passes_on_after_a_signal_a_freeze_and_a_kill() {
    let server = ZooKeeper::start().unwrap();
    contenders::hand_over(&example(), &["--endpoint", &server.addr().to_string()]).unwrap();
}

#[test]
fn an_unreachable_store_is_an_error() {
    let endpoint = free_addr().to_string();
    let mut example = std::process::Command::new(example());
    example.args(["--endpoint", &endpoint, "--lock", "demo", "--id", "a"]);
    let error = testkit::output(&mut example).unwrap_err().to_string();
    assert!(error.contains(&format!("{endpoint}: Connection refused")), "{error}");
}
