//! Timers, signal handlers and the parent-death signal: the system calls that have no safe wrapper.

#![allow(unsafe_code)]

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::OnceLock;
use std::{io, mem, ptr};

use dcs_core::Mono;
use rustix::event::{EventfdFlags, PollFd, PollFlags, eventfd, poll};
use rustix::io::Errno;
use rustix::process::{self, Signal};
use rustix::time::{self, Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, Timespec};

const ZERO: Timespec = Timespec { tv_sec: 0, tv_nsec: 0 };

/// An expiry as both kinds of timer take it: zero switches them off.
fn expiry(at: Mono) -> Timespec {
    let nanos = if at == Mono::NEVER { 0 } else { at.as_nanos().max(1) };
    Timespec { tv_sec: (nanos / 1_000_000_000) as _, tv_nsec: (nanos % 1_000_000_000) as _ }
}

fn check(result: libc::c_int) -> io::Result<()> {
    if result == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

pub fn is_readable(fd: BorrowedFd) -> bool {
    poll(&mut [PollFd::new(&fd, PollFlags::IN)], Some(&ZERO)) == Ok(1)
}

/// A kernel timer that kills this process, whether or not it is running.
pub struct Backstop(libc::timer_t);

impl Backstop {
    pub fn new() -> io::Result<Self> {
        // SAFETY: `sigevent` and `timer_t` are plain C data, valid when zeroed, and both outlive
        // the call.
        unsafe {
            let (mut event, mut timer): (libc::sigevent, libc::timer_t) = mem::zeroed();
            event.sigev_notify = libc::SIGEV_SIGNAL;
            event.sigev_signo = libc::SIGKILL;
            check(libc::timer_create(libc::CLOCK_BOOTTIME, &mut event, &mut timer))?;
            Ok(Self(timer))
        }
    }

    pub fn set(&self, at: Mono) -> io::Result<()> {
        let at = expiry(at);
        // SAFETY: `itimerspec` is valid when zeroed, and the timer is never deleted.
        unsafe {
            let mut setting: libc::itimerspec = mem::zeroed();
            setting.it_value.tv_sec = at.tv_sec as _;
            setting.it_value.tv_nsec = at.tv_nsec as _;
            check(libc::timer_settime(self.0, libc::TIMER_ABSTIME, &setting, ptr::null_mut()))
        }
    }
}

static SIGNALLED: OnceLock<OwnedFd> = OnceLock::new();

extern "C" fn wake(_signal: libc::c_int) {
    // On Linux rustix makes this one system call and leaves `errno` alone.
    if let Some(signalled) = SIGNALLED.get() {
        let _ = rustix::io::write(signalled, &1u64.to_ne_bytes());
    }
}

/// Wakes the loop at a deadline, and when a child ends.
pub struct Alarm {
    timer: OwnedFd,
    signalled: BorrowedFd<'static>,
}

impl Alarm {
    pub fn new() -> io::Result<Self> {
        let timer = time::timerfd_create(TimerfdClockId::Boottime, TimerfdFlags::CLOEXEC)?;
        let signalled = eventfd(0, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)?;
        let signalled = SIGNALLED.get_or_init(|| signalled).as_fd();
        // Requests to end are caught too: they are meant for the agent, and the guard follows
        // when its work is done. Unlike an ignored signal, a caught one is not passed on by `exec`.
        use libc::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2};
        for signal in [SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM, SIGUSR1, SIGUSR2] {
            // SAFETY: the handler only loads an atomic and writes to a descriptor that is never
            // closed, both of which are async-signal-safe.
            if unsafe { libc::signal(signal, wake as *const () as usize) } == libc::SIG_ERR {
                return Err(io::Error::last_os_error());
            }
        }
        Ok(Self { timer, signalled })
    }

    pub fn set(&self, at: Mono) -> io::Result<()> {
        let setting = Itimerspec { it_interval: ZERO, it_value: expiry(at) };
        time::timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &setting)?;
        Ok(())
    }

    pub fn sources(&self) -> [BorrowedFd<'_>; 2] {
        [self.timer.as_fd(), self.signalled]
    }

    pub fn clear(&self) {
        let _ = rustix::io::read(self.signalled, &mut [0; 8]);
    }
}

/// Gives the command a session of its own, and `signal` when the calling thread ends.
pub fn tie_to_this_process(command: &mut Command, signal: Signal) {
    let guard = process::getpid();
    let tie = move || {
        process::setsid()?;
        // SAFETY: restoring a default action runs no code of ours. Without it, the signal would
        // be swallowed by the guard's handler if it came before `exec`.
        unsafe { libc::signal(signal.as_raw(), libc::SIG_DFL) };
        process::set_parent_process_death_signal(Some(signal))?;
        // The guard may have died before the signal was set.
        if process::getppid() == Some(guard) { Ok(()) } else { Err(Errno::SRCH.into()) }
    };
    // SAFETY: between fork and exec the closure only makes system calls. It takes no lock and
    // does not allocate.
    unsafe { command.pre_exec(tie) };
}
