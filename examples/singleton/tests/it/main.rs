//! Contenders on a real etcd, judged by the order in which their commands append to one file.
#![cfg(target_os = "linux")]

use std::fs;
use std::path::Path;

use anyhow::Context;
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;
use testkit::etcd::Etcd;
use testkit::{Launch, PATIENCE, Process, Signal, wait_until};

/// Its parent is the guard. It ends with the directory at the latest.
const WRITER: &str = r#"while echo "$0 $FENCING_TOKEN $PPID" >> writes; do sleep 0.05; done"#;

fn binary() -> String {
    std::env::var("CARGO_BIN_EXE_example-singleton").unwrap()
}

#[derive(Debug)]
struct Write {
    id: String,
    token: u64,
    guard: Pid,
}

struct Contest {
    etcd: Etcd,
    dir: TempDir,
}

impl Contest {
    fn new() -> Self {
        Self { etcd: Etcd::start().unwrap(), dir: tempfile::tempdir().unwrap() }
    }

    fn start(&self, binary: impl AsRef<Path>, id: &str, ttl: &str, script: &str) -> Process {
        Launch::new(binary.as_ref(), self.dir.path().join(format!("{id}.log")))
            .args(["--endpoint", &self.etcd.addr().to_string(), "--lock", "job", "--ttl", ttl])
            .args(["--id", id, "--run-dir", id, "--", "sh", "-c", script, id])
            .current_dir(self.dir.path())
            .spawn()
            .unwrap()
    }

    fn writes(&self) -> Vec<Write> {
        let text = fs::read_to_string(self.dir.path().join("writes")).unwrap_or_default();
        let parse = |line: &str| {
            let [id, token, guard] = line.split(' ').collect::<Vec<_>>()[..] else { return None };
            let guard = Pid::from_raw(guard.parse().ok()?)?;
            Some(Write { id: id.into(), token: token.parse().ok()?, guard })
        };
        text.lines().filter_map(parse).collect()
    }

    /// The twentieth write that matches: by then a second writer would have shown.
    fn steady(&self, wanted: impl Fn(&Write) -> bool) -> Write {
        let twentieth = || self.writes().into_iter().filter(&wanted).nth(19).context("too few");
        wait_until("steady writes", PATIENCE, twentieth).unwrap()
    }

    fn assert_no_overlap(&self) {
        let mut turns = self.writes();
        turns.dedup_by(|a, b| (&a.id, a.token) == (&b.id, b.token));
        assert!(turns.is_sorted_by(|a, b| a.token < b.token), "{turns:?}");
    }
}

fn successor_never_overlaps(fault: impl Fn(&mut Process, Pid)) {
    let contest = Contest::new();
    let mut leader = contest.start(binary(), "a", "5", WRITER);
    let guard = contest.steady(|write| write.id == "a").guard;
    let mut successor = contest.start(binary(), "b", "5", WRITER);
    fault(&mut leader, guard);
    contest.steady(|write| write.id == "b");
    contest.assert_no_overlap();
    assert!(successor.terminate().unwrap().success());
}

#[test]
#[ignore = "needs etcd"]
fn a_frozen_leaders_command_ends_before_its_successors_begins() {
    successor_never_overlaps(|leader, _| leader.freeze().unwrap());
}

#[test]
#[ignore = "needs etcd"]
fn so_it_does_with_the_guard_frozen_too() {
    successor_never_overlaps(|leader, guard| {
        leader.freeze().unwrap();
        kill_process(guard, Signal::STOP).unwrap();
    });
}

#[test]
#[ignore = "needs etcd"]
fn a_restart_resumes_the_term_and_sigterm_hands_it_over() {
    let contest = Contest::new();
    // With this ttl, nothing here can be waiting for an expiry.
    let mut leader = contest.start(binary(), "a", "600", WRITER);
    let token = contest.steady(|write| write.id == "a").token;
    let mut successor = contest.start(binary(), "b", "600", WRITER);

    leader.kill();
    let mut leader = contest.start(binary(), "a", "600", &WRITER.replace("$0", "restarted"));
    assert!(contest.steady(|write| write.id == "restarted").token >= token);
    assert!(leader.terminate().unwrap().success());
    contest.steady(|write| write.id == "b");

    let mut turns: Vec<_> = contest.writes().into_iter().map(|write| write.id).collect();
    turns.dedup();
    assert_eq!(turns, ["a", "restarted", "b"]);
    successor.terminate().unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn a_command_that_exits_passes_on_its_status_and_the_lock() {
    let contest = Contest::new();
    for id in ["a", "b"] {
        let status = contest.start(binary(), id, "600", "exit 7").wait(PATIENCE).unwrap();
        assert_eq!(status.code(), Some(7));
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_dead_guard_is_replaced_even_after_the_binary_was() {
    let contest = Contest::new();
    // A link, because a file that is open for writing anywhere cannot be run.
    let install = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    let installed = install.path().join("singleton");
    fs::hard_link(binary(), &installed).unwrap();
    let mut leader = contest.start(&installed, "a", "600", WRITER);
    let before = contest.steady(|_| true);

    fs::remove_file(&installed).unwrap();
    fs::write(&installed, "not a program").unwrap();
    kill_process(before.guard, Signal::KILL).unwrap();
    assert_eq!(contest.steady(|write| write.guard != before.guard).token, before.token);
    assert!(leader.terminate().unwrap().success());
}
