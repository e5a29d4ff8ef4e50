//! The program as an operator meets it: its files, its commands and its signals.

mod budget;
mod commands;
mod mistakes;
mod settings;
mod signals;
mod spellings;
mod starting;
mod stores;

use std::io::{Seek, Write};
use std::path::Path;
use std::process::Command;
use std::{env, fs};

use anyhow::ensure;
use serde_json::Value;
use testkit::etcd::Etcd;
use testkit::postgres::{Cluster, Member, Store};
use testkit::{PATIENCE, wait_until};

use crate::support::{options, wait_for_answer, wait_for_log};

/// A member's file that needs no server.
const SMALLEST: &str = "\
scope: demo
name: pg-1
restapi:
  listen: 127.0.0.1:8008
etcd3:
  host: 127.0.0.1:2379
postgresql:
  listen: 127.0.0.1:5432
  data_dir: /srv/demo
  pgpass: /srv/pgpass
";

#[derive(Debug)]
struct Outcome {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "{self:?}");
        self.stdout
    }

    #[track_caller]
    fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }

    #[track_caller]
    fn refused(self, cause: &str) -> Self {
        assert!(self.code == Some(1) && self.stderr.contains(cause), "no {cause:?} in {self:?}");
        self
    }
}

/// The binary, with these words as its arguments and no variables.
fn program(words: &str) -> Command {
    let mut command = Command::new(options().binary);
    command.args(words.split_whitespace()).env_clear();
    command
}

fn check_in(dir: &Path, path: &str, variables: &[(&str, &str)]) -> Outcome {
    let mut command = program("check-config --json -c");
    Outcome::of(command.arg(path).current_dir(dir).envs(variables.iter().copied()))
}

fn check_with(file: impl AsRef<[u8]>, variables: &[(&str, &str)]) -> Outcome {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("patroni.yml"), file).unwrap();
    check_in(dir.path(), "patroni.yml", variables)
}

fn check(file: impl AsRef<[u8]>) -> Outcome {
    check_with(file, &[])
}

/// Runs a command with a member's file, and types `input` at it.
fn answer(member: &Member, words: &str, input: &str) -> Outcome {
    let mut typed = tempfile::tempfile().unwrap();
    typed.write_all(input.as_bytes()).and_then(|()| typed.rewind()).unwrap();
    let mut command = program(words);
    command.arg("-c").arg(member.dir.join("patroni.yml")).envs(member.env.clone());
    Outcome::of(command.envs(env::var_os("PATH").map(|path| ("PATH", path))).stdin(typed))
}

fn command(member: &Member, words: &str) -> Outcome {
    answer(member, words, "")
}

fn etcd_of(store: &mut Store) -> &mut Etcd {
    let Store::Etcd(etcd) = store else { panic!("the store is not etcd") };
    etcd
}

fn lone_member() -> Cluster {
    Cluster::start(options().members(1)).unwrap()
}

/// Waits until one field of `GET /patroni` is as expected.
#[track_caller]
fn wait_for_field(member: &Member, field: &str, expected: Value) {
    let shown = || {
        let status = member.get("/patroni")?.json()?;
        ensure!(status[field] == expected, "{status}");
        Ok(())
    };
    wait_until(field, PATIENCE, shown).unwrap();
}
