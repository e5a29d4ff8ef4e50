//! Runs the example as a user would.

use std::process::Command;

#[test]
fn the_paused_leaders_write_is_refused() {
    let output = Command::new(env!("CARGO_BIN_EXE_example-token-fencing")).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let stdout = String::from_utf8(output.stdout).unwrap();
    let verdicts =
        stdout.lines().filter_map(|line| line.strip_prefix("ledger: ")?.rsplit_once('"'));
    assert_eq!(
        Vec::from_iter(verdicts.map(|(verdict, _)| verdict)),
        ["accepted \"a's first entry", "accepted \"b's entry", "refused \"a's late entry"]
    );
}
