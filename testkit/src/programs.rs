//! Where the servers under test are installed.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};

/// `$HA_TEST_TOOLS`, by default `/opt/ha-test-tools`, which `scripts/install-tools` fills.
pub fn tools_dir() -> PathBuf {
    env::var_os("HA_TEST_TOOLS").map_or_else(|| "/opt/ha-test-tools".into(), PathBuf::from)
}

/// Finds a program on `PATH`, then in the system's `sbin` folders, then in the [`tools_dir`].
pub fn program(name: &str) -> Result<PathBuf> {
    let path = env::var_os("PATH").unwrap_or_default();
    let system = ["/usr/sbin", "/sbin"].map(PathBuf::from);
    let tools = ["stores/bin", "pg18/bin", "patroni/bin"].map(|bin| tools_dir().join(bin));
    let mut files = env::split_paths(&path).chain(system).chain(tools).map(|dir| dir.join(name));
    files
        .find(|file| file.is_file())
        .with_context(|| format!("{name} is not installed: run scripts/install-tools"))
}

/// Runs a command to its end and returns its output. A failure carries its standard error.
pub fn output(command: &mut Command) -> Result<String> {
    let ended = command.output().with_context(|| format!("cannot run {command:?}"))?;
    let stderr = String::from_utf8_lossy(&ended.stderr);
    ensure!(ended.status.success(), "{command:?} ended with {}: {stderr}", ended.status);
    Ok(String::from_utf8_lossy(&ended.stdout).into_owned())
}
