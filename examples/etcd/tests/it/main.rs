//! Runs the example against a real etcd.

use testkit::etcd::Etcd;
use testkit::{contenders, free_addr};

const EXAMPLE: &str = env!("CARGO_BIN_EXE_example-etcd");

#[test]
#[ignore = "needs etcd"]
fn the_lock_passes_on_after_a_signal_a_freeze_and_a_kill() {
    let etcd = Etcd::start().unwrap();
    contenders::hand_over(EXAMPLE, &["--endpoint", &etcd.addr().to_string()]).unwrap();
}

#[test]
fn an_unreachable_store_is_an_error() {
    let endpoint = free_addr().to_string();
    let mut example = std::process::Command::new(EXAMPLE);
    example.args(["--endpoint", &endpoint, "--lock", "demo", "--id", "a"]);
    let error = testkit::output(&mut example).unwrap_err().to_string();
    assert!(error.contains(&format!("{endpoint}: Connection refused")), "{error}");
}
