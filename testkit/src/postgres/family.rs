//! Every process that descends from one launch, however it has detached itself since.
//!
//! They carry a mark that only descent passes on: a unique value of the limit on file locks, which
//! Linux inherits, shows to everyone and does not enforce.

use std::fs;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, kill_process};

use crate::{Launch, PATIENCE, Signal, free_port, program, wait_until};

/// Waits for the end of its input, then kills the family `$1` and frees the segment named in `$2`.
const JANITOR: &str = r#"
read -r _
for _ in 1 2 3; do
    grep -ls "^Max file locks  *$1 " /proc/[0-9]*/limits | cut -d/ -f3 | xargs -r kill -KILL
done
sed -n '7s/.* //p' "$2" | xargs -r ipcrm -m
"#;

/// Sends a signal to a process that a [`Member`](super::Member) has just named.
pub fn signal(pid: u32, signal: Signal) -> Result<()> {
    let id = Pid::from_raw(pid.try_into()?).context("0 is no process")?;
    kill_process(id, signal).with_context(|| format!("cannot signal process {pid}"))
}

#[derive(Debug)]
pub(super) struct Family {
    mark: u64,
    pid_file: PathBuf,
    /// Cleans up if the test process dies, since PostgreSQL is built to outlive its agent.
    janitor: Child,
}

impl Family {
    pub fn new(data_dir: &Path) -> Result<Self> {
        let mark = u64::from(std::process::id()) << 16 | u64::from(free_port());
        let pid_file = data_dir.join("postmaster.pid");
        let mut janitor = Command::new("sh");
        janitor.args(["-c", JANITOR, "janitor", &mark.to_string()]).arg(&pid_file);
        janitor.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).process_group(0);
        Ok(Self { mark, pid_file, janitor: janitor.spawn()? })
    }

    /// A command line, still without its program, whose processes will belong to the family.
    pub fn launch(&self, log: &Path) -> Result<Launch> {
        Ok(Launch::new(program("prlimit")?, log).arg(format!("--locks={}", self.mark)).arg("--"))
    }

    pub fn pids(&self) -> Vec<u32> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
        pids.filter(|&pid| self.has(pid)).collect()
    }

    /// Whether the process is one of the family, and has not ended.
    pub fn has(&self, pid: u32) -> bool {
        let limits = proc_file(pid, "limits");
        let limit = limits.lines().find_map(|line| line.strip_prefix("Max file locks"));
        let mark = limit.and_then(|limit| limit.split_whitespace().next()?.parse().ok());
        mark == Some(self.mark) && !proc_file(pid, "status").contains("(zombie)")
    }

    pub fn postmaster(&self) -> Option<u32> {
        self.pid_file_line(1)?.parse().ok().filter(|&pid| self.has(pid))
    }

    /// Sends the signal to all, including those that are born meanwhile.
    pub fn signal(&self, what: Signal) -> Vec<u32> {
        let mut reached = Vec::new();
        loop {
            let mut rest = self.pids();
            rest.retain(|pid| !reached.contains(pid));
            if rest.is_empty() {
                return reached;
            }
            for pid in rest {
                // It may have ended by itself.
                let _ = signal(pid, what);
                reached.push(pid);
            }
        }
    }

    /// Ends them as a power cut would: none gets to react to another's death.
    pub fn kill(&self) -> Result<()> {
        self.signal(Signal::STOP);
        self.signal(Signal::KILL);
        wait_until("killed processes to end", PATIENCE, || {
            let left = self.signal(Signal::KILL);
            ensure!(left.is_empty(), "{left:?} are left");
            Ok(())
        })?;
        // A server that is killed leaves its System V segment behind.
        if let Some(id) = self.pid_file_line(7).as_deref().and_then(|line| line.rsplit(' ').next())
        {
            Command::new(program("ipcrm")?).args(["-m", id]).output()?;
        }
        Ok(())
    }

    fn pid_file_line(&self, number: usize) -> Option<String> {
        fs::read_to_string(&self.pid_file).ok()?.lines().nth(number - 1).map(String::from)
    }
}

impl Drop for Family {
    fn drop(&mut self) {
        if let Err(error) = self.kill() {
            eprintln!("{error:#}");
        }
        let _ = self.janitor.kill();
        let _ = self.janitor.wait();
    }
}

/// The text of `/proc/PID/name`, which is empty once the process is gone.
pub(super) fn proc_file(pid: u32, name: &str) -> String {
    String::from_utf8_lossy(&fs::read(format!("/proc/{pid}/{name}")).unwrap_or_default()).into()
}
