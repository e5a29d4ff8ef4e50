//! Signals, systemd, and being a container's first process.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixDatagram;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, ensure};
use serde_json::json;
use testkit::postgres::{Cluster, Writers, signal};
use testkit::{PATIENCE, Signal, output, wait_until};

use super::{command, lone_member, wait_for_answer, wait_for_field, wait_for_log};
use crate::support::{options, still_runs, wait_guarded};

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn sighup_reloads_and_a_bad_file_changes_nothing() {
    let mut cluster = lone_member();
    let member = &mut cluster.members[0];
    let postmaster = member.postmaster_pid().unwrap();
    let work_mem = |size| json!({"postgresql": {"parameters": {"work_mem": size}}});
    member.configure(work_mem("7MB"));
    member.configure(json!({"tags": {"zone": "a"}, "log": {"format": "<%(message)s>"}}));
    member.configure(json!({"restapi": {"authentication": {"username": "a", "password": "b"}}}));
    member.write_config().unwrap();
    member.process().signal(Signal::HUP).unwrap();
    wait_for_answer(member, "SHOW work_mem", "7MB");
    wait_for_field(member, "tags", json!({"zone": "a"}));
    wait_for_log(member, "<the configuration is reloaded>");
    assert_eq!(member.send("POST", "/reload", json!({})).unwrap().status, 401);

    member.configure(work_mem("8MB"));
    member.configure(json!({"restapi": {"authentication": null}}));
    let good = member.config.clone();
    for (patch, cause) in [(json!({"tgas": 1}), "`tgas`"), (json!({"name": "x"}), "name cannot")] {
        member.configure(patch);
        member.write_config().unwrap();
        member.process().signal(Signal::HUP).unwrap();
        wait_for_log(member, cause);
        assert_eq!(member.sql("SHOW work_mem").unwrap(), "7MB");
        member.config = good.clone();
    }
    member.write_config().unwrap();
    member.process().signal(Signal::HUP).unwrap();
    wait_for_answer(member, "SHOW work_mem", "8MB");

    member.configure(work_mem("9MB"));
    member.write_config().unwrap();
    assert_eq!(member.send("POST", "/reload", json!({})).unwrap().status, 202);
    wait_for_answer(member, "SHOW work_mem", "9MB");
    still_runs(member, postmaster).unwrap();
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn sigusr2_runs_the_installed_program_and_keeps_the_term() {
    let mut cluster = lone_member();
    let writers = Writers::start(&cluster).unwrap();
    let member = &mut cluster.members[0];
    wait_guarded(member);
    let token = member.get("/patroni").unwrap().json().unwrap()["token"].clone();
    let (agent, postmaster) = (member.agent_pid().unwrap(), member.postmaster_pid().unwrap());
    let install = |program: &Path, over: &Path| {
        output(Command::new("install").arg(program).arg(over)).unwrap();
    };

    install(&testkit::program("false").unwrap(), &member.binary);
    member.process().signal(Signal::USR2).unwrap();
    wait_for_log(member, "the upgrade is refused");

    install(&options().binary, &member.binary);
    member.process().signal(Signal::USR2).unwrap();
    let replaced = || {
        let running = fs::metadata(format!("/proc/{agent}/exe"))?;
        ensure!(running.ino() == fs::metadata(&member.binary)?.ino(), "the old program runs");
        Ok(())
    };
    wait_until("the new program", PATIENCE, replaced).unwrap();
    wait_guarded(member);
    wait_for_field(member, "token", token);
    writers.wait_for_write(|_| true).unwrap();
    still_runs(member, postmaster).unwrap();
}

#[test]
#[ignore = "needs etcd and PostgreSQL"]
fn a_stop_ends_the_server_and_frees_the_lock_unless_paused() {
    let mut cluster = Cluster::prepare(options().members(1)).unwrap();
    let member = &mut cluster.members[0];
    let path = member.dir.join("notify");
    let systemd = UnixDatagram::bind(&path).unwrap();
    fs::set_permissions(&path, fs::Permissions::from_mode(0o666)).unwrap();
    systemd.set_read_timeout(Some(PATIENCE)).unwrap();
    member.env.push(("NOTIFY_SOCKET".into(), path.display().to_string()));
    cluster.form().unwrap();

    let member = &mut cluster.members[0];
    member.process().signal(Signal::INT).unwrap();
    assert!(member.process().wait(PATIENCE).unwrap().success());
    assert!(member.postmaster_pid().is_err());
    assert!(command(member, "list").ok().contains("There is no leader"));
    for expected in ["READY=1", "STOPPING=1"] {
        let mut message = [0; 64];
        let length = systemd.recv(&mut message).unwrap();
        assert_eq!(String::from_utf8_lossy(&message[..length]), expected);
    }

    cluster.form().unwrap();
    let member = &mut cluster.members[0];
    command(member, "pause").ok();
    assert!(member.process().terminate().unwrap().success());
    member.sql("CREATE TABLE t ()").unwrap();
}

fn children(pid: u32) -> Vec<u32> {
    let listed = fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")).unwrap_or_default();
    listed.split_whitespace().map(|child| child.parse().unwrap()).collect()
}

#[test]
#[ignore = "needs etcd, PostgreSQL and user namespaces"]
fn as_pid_1_it_reaps_passes_signals_on_and_keeps_the_exit_code() {
    let cluster = Cluster::prepare(options().members(1)).unwrap();
    let member = &cluster.members[0];
    member.write_config().unwrap();
    for (to_init, sent, code) in [(true, Signal::TERM, 0), (false, Signal::KILL, 137)] {
        let unshare = "unshare --map-current-user --pid --fork --kill-child --mount-proc sh -c";
        let script = "(sleep 600 &); exec ./ha-postgres patroni.yml";
        let launch = member.launch().unwrap().args(unshare.split(' ')).arg(script);
        let mut container = launch.spawn().unwrap();
        container.wait_ready(|| member.get("/primary")?.ok()).unwrap();
        let (init, orphan) = (children(container.pid())[0], member.pid_of("sleep\x00600").unwrap());
        assert!(children(init).contains(&orphan));

        signal(orphan, Signal::TERM).unwrap();
        let agent = wait_until("the orphan to be reaped", PATIENCE, || {
            <[u32; 1]>::try_from(children(init)).ok().context("it is still there")
        });
        signal(init, Signal::HUP).unwrap();
        wait_for_log(member, "the configuration is reloaded");
        signal(if to_init { init } else { agent.unwrap()[0] }, sent).unwrap();
        assert_eq!(container.wait(PATIENCE).unwrap().code(), Some(code));
    }
    assert_eq!(member.log().matches("database system is shut down").count(), 1);
}
