//! Runs the example against a real kube-apiserver.

use testkit::contenders;
use testkit::kubernetes::{ApiServer, Role};

fn example() -> String {
    std::env::var("CARGO_BIN_EXE_example-kubernetes").unwrap()
}

#[test]
#[ignore = "needs kube-apiserver"]
fn the_lock_passes_on_after_a_signal_a_freeze_and_a_kill() {
    let server = ApiServer::start().unwrap();
    let kubeconfig = server.namespace(Role::Lease).unwrap().kubeconfig;
    contenders::hand_over_with(&example(), |launch| launch.env("KUBECONFIG", &kubeconfig)).unwrap();
}

#[test]
fn a_missing_kubeconfig_is_an_error() {
    let mut example = std::process::Command::new(example());
    example.env_clear().env("KUBECONFIG", "no-such-file").args(["--lock", "demo", "--id", "a"]);
    let error = testkit::output(&mut example).unwrap_err().to_string();
    assert!(error.contains("no usable kubeconfig"), "{error}");
}
