//! Agents coming and going.

use std::fs::{self, Permissions};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use dcs_core::clock;
use ha_runtime::guard::{Event, Guard, GuardError};
use testkit::Signal;

use super::fixture::{Member, config, distant_lease, gone, next, send};

#[tokio::test]
async fn a_restarted_agent_resumes_the_nonce_and_no_write_is_interrupted() {
    let member = Member::new();
    let mut first = member.agent("first.log");
    first.process.kill();
    let guard = member.attach().await;
    let status = guard.status();
    guard.arm(distant_lease()).await.unwrap();

    assert_eq!(guard.nonce().to_string(), first.nonce);
    assert_eq!(status.guard_pid, Some(first.guard));
    assert_eq!(status.service.unwrap().process.pid(), first.service);
    assert!(status.lease.unwrap().expires_at() <= first.expiry());
    member.assert_writes_after(first.expiry()).await;
    guard.kill().await.unwrap();
}

#[tokio::test]
async fn a_second_agent_is_refused_and_an_idle_guard_exits_with_the_first() {
    let member = Member::new();
    let first = member.attach().await;
    let second = Guard::attach(config(member.dir())).await;
    assert!(matches!(second, Err(GuardError::InUse(_))), "{second:?}");

    let (nonce, pid) = (first.nonce(), first.status().guard_pid.unwrap());
    drop(first);
    gone(pid).await;
    assert_ne!(member.attach().await.nonce(), nonce);
}

#[tokio::test]
async fn attaching_while_the_last_guard_exits_works() {
    let member = Member::new();
    for _ in 0..20 {
        member.attach().await.disarm().await.unwrap();
    }
}

#[tokio::test]
async fn a_directory_that_others_can_enter_is_refused() {
    let member = Member::new();
    fs::create_dir(member.path("run")).unwrap();
    fs::set_permissions(member.path("run"), Permissions::from_mode(0o755)).unwrap();
    let attached = Guard::attach(config(member.dir())).await;
    assert!(matches!(attached, Err(GuardError::NotPrivate(_))), "{attached:?}");
}

#[tokio::test]
async fn a_program_without_the_entry_point_is_named_as_the_cause() {
    let member = Member::new();
    let attached = Guard::attach(config(member.dir()).program("sh", ["-c", ""])).await;
    assert!(matches!(attached, Err(GuardError::NoEntryPoint)), "{attached:?}");
}

#[tokio::test]
async fn arming_fails_while_no_guard_can_be_started_and_works_once_one_can() {
    let member = Member::new();
    let (program, exe) = (member.path("program"), std::env::current_exe().unwrap());
    std::os::unix::fs::symlink(&exe, &program).unwrap();
    let config = config(member.dir()).program(&program, super::fixture::ENTRY);
    let guard = Guard::attach(config).await.unwrap();
    let mut events = guard.events();

    fs::remove_file(&program).unwrap();
    send(guard.status().guard_pid.unwrap(), Signal::KILL);
    assert_eq!(next(&mut events).await, Event::GuardDied);
    assert!(matches!(guard.arm(distant_lease()).await, Err(GuardError::Start(_))));
    assert!(!guard.layers().guard);

    std::os::unix::fs::symlink(&exe, &program).unwrap();
    guard.arm(distant_lease()).await.unwrap();
    assert!(guard.layers().guard);
}

#[tokio::test]
async fn a_guard_with_another_protocol_is_reported_and_left_alone() {
    let member = Member::new();
    fs::create_dir(member.path("run")).unwrap();
    fs::set_permissions(member.path("run"), Permissions::from_mode(0o700)).unwrap();
    let listener = UnixListener::bind(member.path("run/guard.sock")).unwrap();
    let newer = std::thread::spawn(move || {
        let (mut stream, _) = listener.accept().unwrap();
        stream.write_all(&[0, 2, 0, 0, 0, 0]).unwrap();
        stream
    });
    let attached = Guard::attach(config(member.dir())).await;
    assert!(matches!(attached, Err(GuardError::Incompatible { theirs: 2, ours: 1 })));
    newer.join().unwrap();
}

#[tokio::test]
async fn stray_bytes_and_signals_disturb_neither_guard_nor_agent() {
    let member = Member::new();
    let (guard, _) = member.spawned().await;
    let (events, before) = (guard.events(), guard.status());
    for bytes in [&b"GET / HTTP/1.1\r\n\r\n"[..], &[0, 1, 255, 255, 255, 255], b"\0\x01\0\0\0\x01{"]
    {
        let mut stray = UnixStream::connect(member.path("run/guard.sock")).unwrap();
        stray.write_all(bytes).unwrap();
        let mut answer = Vec::new();
        stray.read_to_end(&mut answer).unwrap();
        assert_eq!(answer[..2], [0, 1], "the answer names the guard's version");
    }
    let _silent = UnixStream::connect(member.path("run/guard.sock")).unwrap();
    for signal in [Signal::INT, Signal::TERM, Signal::HUP] {
        send(before.guard_pid.unwrap(), signal);
    }
    guard.disarm().await.unwrap();
    member.assert_writes_after(clock::now()).await;
    assert_eq!((guard.status(), events.len()), (before, 0));
    guard.kill().await.unwrap();
}
