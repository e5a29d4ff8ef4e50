//! Being the first process of a container, which inherits every orphan.
//!
//! The member runs as a child, since reaping in its own process would steal its programs' exits.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::Context;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use tokio::signal::unix::{SignalKind, signal};

use super::Signals;

/// Passes signals on and reaps orphans until the member exits, and then exits as it did.
pub async fn supervise() -> anyhow::Result<ExitCode> {
    let (mut signals, mut exits) = (Signals::new()?, signal(SignalKind::child())?);
    let mut args = std::env::args_os();
    let mut command = Command::new("/proc/self/exe");
    command.arg0(args.next().unwrap_or_default()).args(args);
    let member = Pid::from_child(&command.spawn().context("cannot start the member")?);
    loop {
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid == member {
                let code = status.exit_status().or(status.terminating_signal().map(|n| 128 + n));
                return Ok(code.map_or(ExitCode::FAILURE, |code| ExitCode::from(code as u8)));
            }
        }
        let passed_on = tokio::select! {
            _ = exits.recv() => continue,
            _ = signals.terminate.recv() => Signal::TERM,
            _ = signals.interrupt.recv() => Signal::INT,
            _ = signals.reload.recv() => Signal::HUP,
            _ = signals.upgrade.recv() => Signal::USR2,
        };
        kill_process(member, passed_on).context("cannot signal the member")?;
    }
}
