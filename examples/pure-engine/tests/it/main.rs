//! Runs the example.

use std::process::Command;

#[test]
fn promotes_restarts_and_demotes_before_the_lock_expires() {
    let output = Command::new(env!("CARGO_BIN_EXE_example-pure-engine")).output().unwrap();
    assert!(output.status.success());
    let story = String::from_utf8(output.stdout).unwrap();

    let mut lines = story.lines();
    for expected in [
        "0.0 s  promoting",
        "0.0 s  leading",
        "5.0 s  starting the primary",
        "5.0 s  leading",
        "10.0 s  (the store stops answering)",
        "17.5 s  demoting: the lease ran out",
    ] {
        assert!(lines.any(|line| line.contains(expected)), "no {expected:?} in\n{story}");
    }
}
