//! Wedges one thread of a child process while its other threads go on.

use std::marker::PhantomData;

use anyhow::{Context, Result};
use nix::sys::ptrace;
use nix::sys::wait::waitpid;
use nix::unistd::Pid;

/// The first thread of a child, stopped until this is dropped.
#[derive(Debug)]
pub struct FrozenThread {
    pid: Pid,
    /// Only the thread that attached may detach.
    _not_send: PhantomData<*const ()>,
}

impl FrozenThread {
    /// Stops the first thread of the child `pid`. A signal would stop them all, so this traces it.
    pub fn of(pid: u32) -> Result<Self> {
        let pid = Pid::from_raw(pid.try_into()?);
        ptrace::seize(pid, ptrace::Options::empty()).context("cannot trace the process")?;
        let frozen = Self { pid, _not_send: PhantomData };
        ptrace::interrupt(pid)?;
        waitpid(pid, None)?;
        Ok(frozen)
    }
}

impl Drop for FrozenThread {
    fn drop(&mut self) {
        // It may have been killed meanwhile.
        let _ = ptrace::detach(self.pid, None);
    }
}
