//! Wedges one thread of a child process while its other threads go on.

use std::marker::PhantomData;
use std::{io, ptr};

use anyhow::{Context, Result};
use rustix::process::{Pid, WaitOptions, waitpid};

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
        let pid = Pid::from_raw(pid.try_into()?).context("0 is no process")?;
        trace(libc::PTRACE_SEIZE as _, pid).context("cannot trace the process")?;
        let frozen = Self { pid, _not_send: PhantomData };
        trace(libc::PTRACE_INTERRUPT as _, pid)?;
        waitpid(Some(pid), WaitOptions::empty())?;
        Ok(frozen)
    }
}

impl Drop for FrozenThread {
    fn drop(&mut self) {
        // It may have been killed meanwhile.
        let _ = trace(libc::PTRACE_DETACH as _, self.pid);
    }
}

#[allow(unsafe_code)]
fn trace(request: i32, pid: Pid) -> io::Result<()> {
    let none = ptr::null_mut::<libc::c_void>();
    // SAFETY: the three requests of this file read and write no memory of ours.
    let result = unsafe { libc::ptrace(request as _, pid.as_raw_nonzero().get(), none, none) };
    if result < 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}
