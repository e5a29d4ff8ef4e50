//! Making members, and the user's scripts, slots, logins and folders, through the real program.

mod interruptions;
mod layout;
mod scripts;
mod topology;

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::json;
use testkit::output;
use testkit::postgres::{Cluster, Member, Options, Version};

use crate::support::{protected, soon, wait_for_log};

/// A cluster that only its first member may create.
fn prepare(options: Options) -> Cluster {
    let mut cluster = Cluster::prepare(options).unwrap();
    for member in &mut cluster.members[1..] {
        member.configure(json!({"bootstrap": null}));
    }
    cluster
}

/// Makes a file or folder private to the user that the member runs as.
fn give(member: &Member, path: &Path, mode: u32) {
    let owner = fs::metadata(&member.dir).unwrap();
    chown(path, Some(owner.uid()), Some(owner.gid())).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

fn folder(member: &Member, name: &str) -> PathBuf {
    let path = member.dir.join(name);
    fs::create_dir(&path).unwrap();
    give(member, &path, 0o700);
    path
}

/// Writes a shell script that runs in the member's folder, with PostgreSQL's programs at hand.
fn script(member: &Member, name: &str, body: &str) -> PathBuf {
    let (draft, path) = (member.dir.join("draft"), member.dir.join(name));
    let (dir, programs) = (member.dir.display(), Version::V15.bin_dir());
    let head = format!("#!/bin/sh -e\ncd {dir}\nPATH={}:$PATH", programs.display());
    fs::write(&draft, format!("{head}\n{body}\n")).unwrap();
    // Written from this process, a thread that forks meanwhile would keep it busy.
    output(Command::new("install").arg(draft).arg(&path)).unwrap();
    path
}

fn read(member: &Member, name: &str) -> String {
    fs::read_to_string(member.dir.join(name)).unwrap_or_default()
}

#[track_caller]
fn switch_over(cluster: &Cluster, from: usize, to: usize) {
    let (from, candidate) = (&cluster.members[from], &cluster.members[to].name);
    let request = json!({"leader": from.name, "candidate": candidate});
    from.send("POST", "/switchover", request).unwrap().ok().unwrap();
    assert_eq!(cluster.primary().unwrap(), to);
}

/// Of two members, loses the primary with a row in `notes` that the standby never gets, and waits
/// until the standby has taken over.
fn diverge(cluster: &mut Cluster) {
    let old = protected(cluster);
    cluster.members[old].sql("CREATE TABLE notes AS SELECT 'shared' AS note").unwrap();
    let sender = cluster.members[old].pid_of("walsender").unwrap();
    testkit::postgres::signal(sender, testkit::Signal::STOP).unwrap();
    let unshared = "SET synchronous_commit = local; INSERT INTO notes VALUES ('lost')";
    cluster.members[old].sql(unshared).unwrap();
    cluster.members[old].kill().unwrap();
    soon("a new primary", || cluster.members[1 - old].sql("INSERT INTO notes VALUES ('new')"));
}

const NOTES: &str = "SELECT string_agg(note, ' ' ORDER BY note) FROM notes";
