//! Starting and stopping a service on demand.

use std::fs::{self, File};
use std::time::Duration;

use dcs_core::clock;
use ha_runtime::guard::{GuardError, Refusal, ServiceCommand, Signal};

use super::fixture::{Member, distant_lease, send};

#[tokio::test]
async fn a_service_gets_its_arguments_environment_directory_and_stdio() {
    let member = Member::new();
    let guard = member.attach().await;
    fs::write(member.path("in"), "input\n").unwrap();
    let long = "x".repeat(100_000);
    let script = r#"cat; echo "$0 ${#LONG} ${CARGO-unset}"; pwd -P >&2; exit 7"#;
    let command = ServiceCommand::new("sh")
        .args(["-c", script, "two words"])
        .env("LONG", &long)
        .env_remove("CARGO")
        .current_dir(member.dir())
        .stdin(File::open(member.path("in")).unwrap())
        .stdout(File::create(member.path("out")).unwrap())
        .stderr(File::create(member.path("err")).unwrap());
    assert!(!format!("{command:?}").contains(&long));
    guard.spawn(command).await.unwrap();

    assert_eq!(guard.exited().await.unwrap().unwrap().code, Some(7));
    let read = |name| fs::read_to_string(member.path(name)).unwrap();
    assert_eq!(read("out"), "input\ntwo words 100000 unset\n");
    assert_eq!(read("err").trim(), member.dir().canonicalize().unwrap().as_os_str());
}

#[tokio::test]
async fn commands_that_cannot_run_are_refused_and_the_guard_goes_on() {
    let member = Member::new();
    let guard = member.attach().await;
    let missing = guard.spawn(ServiceCommand::new("no-such-program")).await.unwrap_err();
    assert!(missing.to_string().contains("no-such-program"), "{missing}");
    let huge = guard.spawn(member.service().arg("x".repeat(4 << 20))).await;
    assert!(matches!(huge, Err(GuardError::TooLarge)));
    assert_eq!(guard.kill().await.unwrap(), None);

    guard.spawn(member.service()).await.unwrap();
    let second = guard.spawn(member.service()).await;
    assert!(matches!(second, Err(GuardError::Refused(Refusal::Occupied(_)))));
    guard.kill().await.unwrap();
}

#[tokio::test]
async fn the_orphans_of_a_killed_service_are_killed_and_reaped_before_its_exit_is_reported() {
    let member = Member::new();
    let (guard, service) = member.spawned().await;
    guard.signal(Signal::Kill).await.unwrap();
    assert_eq!(guard.exited().await.unwrap().unwrap().signal, Some(9));
    assert!(!fs::exists(format!("/proc/{service}")).unwrap());
    member.assert_silent_from(clock::now()).await;
}

#[tokio::test]
async fn a_slow_stop_delays_no_renewal_and_can_be_hurried() {
    let member = Member::new();
    let (guard, service) = member.spawned().await;
    send(service, testkit::Signal::STOP);
    let hurry = async {
        guard.arm(distant_lease()).await.unwrap();
        member.assert_writes_after(clock::now()).await;
        guard.stop(Signal::Term, Duration::from_millis(50)).await
    };
    let (slow, hurried) = tokio::join!(guard.stop(Signal::Term, Duration::MAX), hurry);
    let exit = hurried.unwrap().unwrap();
    assert_eq!((slow.unwrap(), exit.signal, exit.fenced), (Some(exit), Some(9), false));
    member.assert_silent_from(clock::now()).await;
}
