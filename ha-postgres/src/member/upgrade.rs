//! Replacing this program, in the same process, by the one that is now installed.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};

const PATIENCE: Duration = Duration::from_secs(30);

/// The name that this was started by. `/proc/self/exe` would lead to the old file.
fn installed() -> Command {
    Command::new(std::env::args_os().next().unwrap_or_default())
}

/// Checks that the new program runs and takes the configuration, while the old one still leads.
pub async fn vet() -> anyhow::Result<()> {
    let mut check = tokio::process::Command::from(installed());
    check.arg("check-config").args(std::env::args_os().skip(1));
    let output = check.stdin(Stdio::null()).kill_on_drop(true).output();
    let output = tokio::time::timeout(PATIENCE, output).await.context("the new program hangs")?;
    let output = output.context("cannot run the new program")?;
    let said = String::from_utf8_lossy(&output.stderr);
    ensure!(
        output.status.success(),
        "its check-config failed ({}): {}",
        output.status,
        said.trim()
    );
    Ok(())
}

/// Returns only if it fails.
pub fn replace_process() -> anyhow::Error {
    let cause = installed().args(std::env::args_os().skip(1)).exec();
    anyhow!(cause).context("cannot run the new program")
}
