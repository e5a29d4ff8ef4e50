//! What an operator does on a member's host, behind its agent's back.

use std::fs;

use anyhow::{Context, Result, ensure};

use super::family::proc_file;
use super::{Member, signal};
use crate::{PATIENCE, Signal};

impl Member {
    /// Runs a script in the member's folder as its user, and returns what that printed. PostgreSQL's
    /// programs and `ha-postgres` are at hand, and set up for this member.
    pub fn shell(&self, script: &str) -> Result<String> {
        let programs = self.config["postgresql"]["bin_dir"].as_str().context("no bin_dir")?;
        let (dir, port) = (self.dir.display(), self.sql_addr.port());
        let script = format!(
            "exec >shell.out 2>&1 </dev/null
             export PATH={dir}:{programs}:$PATH PGDATA={dir}/data PGHOST={dir} PGPORT={port} PGUSER=postgres
             {script}"
        );
        let status = self.launch()?.args(["sh", "-ec", &script]).spawn()?.wait(PATIENCE * 2)?;
        let printed = fs::read_to_string(self.dir.join("shell.out"))?;
        ensure!(status.success(), "{status} from {script}\n{printed}");
        Ok(printed)
    }

    /// Runs a command of `ha-postgres` with the member's file.
    pub fn command(&self, words: &str) -> Result<String> {
        self.shell(&format!("ha-postgres {words} -c {}", self.write_config()?.display()))
    }

    /// Copies the data directory as it is at one instant, as a snapshot of its volume would.
    pub fn take_snapshot(&self) -> Result<()> {
        // The agent goes on, so that a slow copy costs it no lock.
        let is_server = |pid: &u32| proc_file(*pid, "comm") == "postgres\n";
        let send =
            |what| self.pids().into_iter().filter(is_server).for_each(|it| drop(signal(it, what)));
        // The second round reaches those that the postmaster started during the first.
        (0..2).for_each(|_| send(Signal::STOP));
        let copied = self.shell("rm -rf snapshot; cp -a data snapshot");
        send(Signal::CONT);
        copied.map(drop)
    }

    /// Replaces the data directory with the [snapshot](Self::take_snapshot). No server may be running.
    pub fn restore_snapshot(&self) -> Result<()> {
        self.shell("mv data replaced; mv snapshot data; rm -rf replaced").map(drop)
    }

    /// Promotes its standby, and writes to it.
    pub fn promote_by_hand(&self) -> Result<()> {
        // An agent that is watching may stop it before either has ended.
        self.shell(
            "pg_ctl promote --timeout 5 || grep -q 'waiting for server to promote' shell.out",
        )?;
        let _ = self.sql(STRAY_WRITE);
        Ok(())
    }

    /// Runs its stopped standby as a primary for long enough to write 6 MB, and leaves it as it was.
    pub fn write_unseen(&self) -> Result<()> {
        self.shell("rm data/standby.signal; pg_ctl start -l by-hand.log")?;
        self.sql(STRAY_WRITE)?;
        self.shell("pg_ctl stop; touch data/standby.signal").map(drop)
    }
}

const STRAY_WRITE: &str = "SET synchronous_commit = local;
    CREATE TABLE stray AS SELECT generate_series(1, 100000)";
