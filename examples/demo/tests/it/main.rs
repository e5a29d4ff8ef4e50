//! The demo runs to its end, and tells its story in order.

use std::process::Command;

#[test]
fn tells_of_an_election_a_refusal_a_fence_and_a_failover() {
    let output = Command::new(env!("CARGO_BIN_EXE_demo")).output().unwrap();
    let timeline = String::from_utf8(output.stdout).unwrap();
    assert!(output.status.success(), "{timeline}{}", String::from_utf8_lossy(&output.stderr));

    let mut rest = timeline.as_str();
    for event in [
        "leading with token",
        "could not take over: it is 8388608 bytes behind",
        "is cut off from the store",
        "demoting: the lease ran out",
        "promoting: ",
        "takes writes",
        "Done: ",
    ] {
        rest = rest.split_once(event).unwrap_or_else(|| panic!("no {event:?} in\n{timeline}")).1;
    }
}
