//! The service in the guard's care, from its start until its last process is gone.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use dcs_core::{Lease, Mono, clock};
use rustix::io::Errno;
use rustix::process::{self, Pid, WaitOptions, WaitStatus};

use super::procfs::{self, Stat};
use super::sys;
use super::tree::Tree;
use crate::guard::protocol::{Image, Launch};
use crate::guard::{Exit, ProcessId, Refusal, Service, Signal};

/// What a main process leaves behind, such as a log writer, gets this long unless it crashed.
const LINGER: Duration = Duration::from_millis(100);
/// The least and the most time between looks at a service that is being killed.
const RECHECK: (Duration, Duration) = (Duration::from_millis(1), Duration::from_secs(1));

pub struct Ward {
    pub tree: Tree,
    /// The main process, until it has ended.
    main: Option<OwnedFd>,
    status: Option<WaitStatus>,
    kill_at: Mono,
    /// When the main process ended, or the killing began.
    ending_since: Option<Mono>,
    next_look: Mono,
    pub fenced: bool,
    /// Every process has had `SIGKILL`, though some may take long to go.
    pub swept: bool,
}

impl Ward {
    pub fn spawn(launch: Launch, stdio: [OwnedFd; 3], stop: Signal) -> Result<Self, Refusal> {
        let [stdin, stdout, stderr] = stdio;
        let mut command = Command::new(&launch.program);
        command.args(launch.args).env_clear().envs(launch.env);
        command.stdin(stdin).stdout(stdout).stderr(stderr);
        if let Some(dir) = &launch.dir {
            command.current_dir(dir);
        }
        if let Some((uid, gid)) = launch.user {
            command.uid(uid).gid(gid);
        }
        sys::tie_to_this_process(&mut command, native(stop));
        let failed = |cause: String| {
            let (program, dir) = (&launch.program, launch.dir.clone().unwrap_or_default());
            Refusal::Failed(format!("cannot start {program:?} in {dir:?}: {cause}"))
        };
        let mut child = command.spawn().map_err(|error| failed(error.to_string()))?;
        let id = Stat::of(child.id()).map(|stat| stat.id).ok_or(Errno::SRCH);
        match id.and_then(|id| Ok((id, procfs::open(id)?))) {
            Ok((process, main)) => {
                Ok(Self::new(Service { process, adopted: false }, Some(main), None))
            }
            Err(error) => {
                let _ = child.kill();
                Err(failed(format!("the guard needs /proc and Linux 5.3 or later ({error})")))
            }
        }
    }

    pub fn adopt(process: ProcessId) -> Result<Self, Refusal> {
        let pid = process.pid;
        if pid == 1 || pid == std::process::id() {
            return Err(Refusal::Failed(format!("process {pid} cannot be a service")));
        }
        let refusal = |error| match error {
            Errno::SRCH => Refusal::Gone(pid),
            _ => Refusal::Failed(format!("the guard could not stop process {pid}: {error}")),
        };
        let main = procfs::open(process).map_err(refusal)?;
        Pid::from_raw(pid as i32).map_or(Ok(()), process::test_kill_process).map_err(refusal)?;
        Ok(Self::new(Service { process, adopted: true }, Some(main), None))
    }

    /// Takes over the service of a guard that died.
    pub fn inherit(service: Service, image: Option<Image>) -> Result<Self, Refusal> {
        let mut ward = match Self::adopt(service.process) {
            Err(Refusal::Gone(_)) => Self::new(Service { adopted: true, ..service }, None, image),
            adopted => adopted?,
        };
        ward.tree.image = ward.tree.image.or(image);
        // One that the guard had started has had its parent-death signal.
        if ward.main.is_none() || !service.adopted {
            ward.kill_by(clock::now() + LINGER);
        }
        Ok(ward)
    }

    fn new(service: Service, main: Option<OwnedFd>, image: Option<Image>) -> Self {
        let mut tree = Tree::new(service, image);
        tree.remember();
        let ending_since = main.is_none().then(clock::now);
        let (kill_at, next_look) = (Mono::NEVER, Mono::ZERO);
        Self {
            tree,
            main,
            status: None,
            kill_at,
            ending_since,
            next_look,
            fenced: false,
            swept: false,
        }
    }

    /// Becomes readable when the main process ends.
    pub fn main(&self) -> Option<BorrowedFd<'_>> {
        self.main.as_ref().map(AsFd::as_fd)
    }

    pub fn signal(&self, signal: Signal) -> Result<(), Refusal> {
        let main = self.main().ok_or(Refusal::NoService)?;
        process::pidfd_send_signal(main, native(signal)).map_err(|error| match error {
            Errno::SRCH => Refusal::NoService,
            _ => Refusal::Failed(format!("cannot signal the service: {error}")),
        })
    }

    pub fn stop(&mut self, signal: Signal, kill_at: Mono) {
        // The signal may orphan children that have not been seen yet.
        self.tree.remember();
        if signal == Signal::Kill && self.tree.service.adopted {
            // The sweep does it, once nothing can fork.
            return self.kill_by(clock::now());
        }
        let _ = self.signal(signal);
        self.kill_by(kill_at);
    }

    pub fn fence(&mut self, signal: Signal, lease: Lease) {
        self.fenced = true;
        // The killing begins halfway, so as to be over by `kill_at`.
        self.stop(signal, lease.fence_at() + (lease.kill_at() - lease.fence_at()) / 2);
    }

    fn kill_by(&mut self, deadline: Mono) {
        self.kill_at = self.kill_at.min(deadline);
    }

    /// When [`advance`](Self::advance) has work to do even if no process ends.
    pub fn wake_at(&self) -> Mono {
        if self.ending_since.is_some() { self.next_look } else { self.kill_at }
    }

    /// Reaps, kills what is due, and returns the exit once no process is left.
    pub fn advance(&mut self) -> Option<Exit> {
        let Service { process, adopted } = self.tree.service;
        let main_ended = self.main().is_some_and(sys::is_readable);
        let childless = self.reap();
        let now = clock::now();
        if main_ended {
            self.main = None;
            let crashed = self.status.is_some_and(|status| status.exit_status() != Some(0));
            self.kill_by(if crashed { now } else { now + LINGER });
        }
        if self.main.is_some() && now < self.kill_at {
            return None;
        }
        let since = *self.ending_since.get_or_insert(now);
        if adopted || !childless {
            if now >= self.kill_at {
                // The second sweep confirms the first.
                self.swept = self.tree.sweep() || self.tree.sweep();
            }
            let pause = ((now - since) / 4).clamp(RECHECK.0, RECHECK.1);
            self.next_look = clock::now() + pause;
            if now < self.kill_at {
                self.next_look = self.next_look.min(self.kill_at);
            }
            if !adopted || !self.tree.living().is_some_and(|living| living.is_empty()) {
                return None;
            }
        }
        Some(Exit {
            pid: process.pid,
            code: self.status.and_then(WaitStatus::exit_status),
            signal: self.status.and_then(WaitStatus::terminating_signal),
            fenced: self.fenced,
        })
    }

    /// Returns whether the guard has no child left.
    fn reap(&mut self) -> bool {
        loop {
            match process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status)))
                    if pid.as_raw_pid() as u32 == self.tree.service.process.pid =>
                {
                    self.status.get_or_insert(status);
                }
                Ok(Some(_)) => {}
                other => return matches!(other, Err(Errno::CHILD)),
            }
        }
    }
}

fn native(signal: Signal) -> process::Signal {
    match signal {
        Signal::Hup => process::Signal::HUP,
        Signal::Int => process::Signal::INT,
        Signal::Quit => process::Signal::QUIT,
        Signal::Kill => process::Signal::KILL,
        Signal::Usr1 => process::Signal::USR1,
        Signal::Usr2 => process::Signal::USR2,
        Signal::Term => process::Signal::TERM,
    }
}
