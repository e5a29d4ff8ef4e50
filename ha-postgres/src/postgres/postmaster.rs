//! Finding the postmaster and its children.

use std::fs;
use std::path::Path;

use ha_runtime::guard::ProcessId;
use rustix::process::{Pid, Signal, kill_process};

use super::address::Address;
use super::error::{At, Result};
use super::files;
use super::settings::PostgresSettings;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Starting,
    Ready,
    Stopping,
}

/// `postmaster.pid`, which a starting server fills line by line.
#[derive(Debug, PartialEq, Eq)]
pub struct PidFile {
    pub pid: u32,
    pub phase: Phase,
    /// Names the shared memory, which the postmaster replaces after each crash of a child.
    pub memory: String,
    port: u16,
    socket_dir: String,
    first_host: String,
}

impl PidFile {
    pub fn read(data_dir: &Path) -> Result<Option<Self>> {
        let bytes = files::read(&data_dir.join("postmaster.pid"))?.unwrap_or_default();
        Ok(Self::parse(&String::from_utf8_lossy(&bytes)))
    }

    /// A single-user backend writes a negative pid, and is no postmaster.
    pub fn parse(text: &str) -> Option<Self> {
        let line = |index| text.lines().nth(index).unwrap_or_default().trim();
        let phase = match line(7) {
            "ready" => Phase::Ready,
            "stopping" => Phase::Stopping,
            _ => Phase::Starting,
        };
        let (socket_dir, first_host) = (line(4).to_owned(), line(5).to_owned());
        Some(Self {
            pid: line(0).parse().ok()?,
            phase,
            memory: line(6).to_owned(),
            port: line(3).parse().unwrap_or(0),
            socket_dir,
            first_host,
        })
    }

    /// Where the server really listens, which is not what the settings say until it is restarted.
    pub fn address(&self, settings: &PostgresSettings) -> Address {
        let mut hosts = settings.listen_hosts.iter();
        let is_current = hosts.clone().any(|host| *host == self.first_host);
        let loopback = hosts
            .find(|host| is_current && ["localhost", "127.0.0.1", "::1"].contains(&host.as_str()));
        let has_socket = !self.socket_dir.is_empty() && !self.socket_dir.starts_with('@');
        let host = match loopback.unwrap_or(&self.first_host).as_str() {
            // A relative directory is in the data directory.
            host if has_socket && (settings.use_unix_socket || host.is_empty()) => {
                &settings.data_dir.join(&self.socket_dir).display().to_string()
            }
            "*" | "0.0.0.0" => "127.0.0.1",
            "::" => "::1",
            host => host,
        };
        Address::new(host, self.port, &settings.announced.database)
    }
}

/// The postmaster that runs in `data_dir`. Its pid file may be stale, or a copy of another's.
pub fn find(data_dir: &Path, program: &Path) -> Result<Option<ProcessId>> {
    let Some(PidFile { pid, .. }) = PidFile::read(data_dir)? else { return Ok(None) };
    let Ok(process) = ProcessId::of(pid) else { return Ok(None) };
    let name = fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
    // The kernel keeps only the first 15 bytes of a name.
    let own = program.file_name().unwrap_or_default().to_string_lossy();
    let is_own = !name.trim().is_empty() && own.starts_with(name.trim());
    if !is_own && !["postgres", "postmaster"].contains(&name.trim()) {
        return Ok(None);
    }
    let link = format!("/proc/{pid}/cwd");
    let works_in = files::if_present(fs::read_link(&link), link.as_ref())?;
    Ok((works_in == Some(fs::canonicalize(data_dir).at(data_dir)?)).then_some(process))
}

/// The pid in a pid file that no postmaster of `data_dir` has any more.
pub fn stale_pid(data_dir: &Path, program: &Path) -> Result<Option<u32>> {
    let pid = PidFile::read(data_dir)?.map(|file| file.pid);
    Ok(if find(data_dir, program)?.is_some() { None } else { pid })
}

/// Signals one of the postmaster's children, unless its pid has passed to another's.
pub fn signal_child(postmaster: ProcessId, child: i32, signal: Signal) {
    let status = fs::read_to_string(format!("/proc/{child}/status")).unwrap_or_default();
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:")?.trim().parse().ok());
    if let Some(child) = Pid::from_raw(child.max(0)).filter(|_| parent == Some(postmaster.pid())) {
        let _ = kill_process(child, signal);
    }
}
