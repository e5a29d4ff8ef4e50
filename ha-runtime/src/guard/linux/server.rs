//! The guard's main loop: one thread, which waits only in `poll`.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixListener;

use dcs_core::{Lease, Mono, Nonce, clock};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;

use super::peer::Peer;
use super::sys::{Alarm, Backstop};
use super::ward::Ward;
use crate::guard::protocol::{Cause, FrameError, Report, Request};
use crate::guard::{Event, Exit, Refusal, Signal};

/// Serves the listener on standard input until neither an agent nor a service is left.
pub fn run() -> io::Result<()> {
    // In its own session, no signal for the agent's terminal or process group reaches it.
    rustix::process::setsid()?;
    rustix::process::set_child_subreaper(Some(rustix::process::getpid()))?;
    rustix::process::chdir("/")?;
    rustix::thread::set_name(super::NAME)?;
    let listener = UnixListener::from(io::stdin().as_fd().try_clone_to_owned()?);
    listener.set_nonblocking(true)?;
    let alarm = Alarm::new()?;
    let mut server = Server {
        backstop: Backstop::new()?,
        agent: None,
        newcomer: None,
        nonce: None,
        stop_signal: Signal::Kill,
        lease: None,
        backstop_at: Mono::NEVER,
        ward: None,
        last_exit: None,
    };
    loop {
        // Requests come first, so that a guard that was slow does not fence past a renewal.
        server.serve_agent();
        server.admit(&listener);
        server.enforce()?;
        if server.agent.is_none() && server.newcomer.is_none() && server.ward.is_none() {
            return Ok(());
        }
        server.wait(&listener, &alarm)?;
    }
}

struct Server {
    backstop: Backstop,
    agent: Option<Peer>,
    /// A connection that has not said hello, and so has not displaced the agent.
    newcomer: Option<Peer>,
    nonce: Option<Nonce>,
    stop_signal: Signal,
    lease: Option<Lease>,
    backstop_at: Mono,
    ward: Option<Ward>,
    last_exit: Option<Exit>,
}

impl Server {
    fn admit(&mut self, listener: &UnixListener) {
        let Some(mut peer) = Peer::accept(listener).or(self.newcomer.take()) else { return };
        peer.read();
        match peer.next_request() {
            Ok(Some(Request::Hello { nonce, stop_signal })) => {
                self.nonce.get_or_insert(nonce);
                self.stop_signal = stop_signal;
                self.agent = Some(peer);
                self.tell(Cause::Done);
            }
            Ok(None) if !peer.closed => self.newcomer = Some(peer),
            // The answer's header tells an agent of another release which version this is.
            _ => peer.send(&self.report(Cause::Refused(Refusal::UnknownRequest))),
        }
    }

    fn serve_agent(&mut self) {
        let Some(mut agent) = self.agent.take() else { return };
        agent.flush();
        agent.read();
        let mut asked = false;
        while !agent.closed {
            let outcome = match agent.next_request() {
                Ok(None) => break,
                Ok(Some(request)) => self.obey(request, &mut agent),
                Err(FrameError::Malformed) => Err(Refusal::UnknownRequest),
                Err(FrameError::Version(_) | FrameError::TooLarge) => return,
            };
            asked = true;
            if let Some(ward) = &mut self.ward {
                ward.tree.note_image();
            }
            agent.send(&self.report(outcome.map_or_else(Cause::Refused, |()| Cause::Done)));
        }
        // After the answers, because it may read all of `/proc`.
        if let Some(ward) = self.ward.as_mut().filter(|ward| asked && !ward.fenced) {
            ward.tree.remember();
        }
        self.agent = Some(agent).filter(|agent| !agent.closed);
    }

    fn obey(&mut self, request: Request, agent: &mut Peer) -> Result<(), Refusal> {
        match request {
            Request::Hello { .. } => {}
            Request::Arm(lease) => self.set_lease(Some(lease.into()))?,
            Request::Disarm => self.set_lease(None)?,
            Request::Spawn(launch) => {
                let stdio: [OwnedFd; 3] = agent.take_stdio().ok_or(Refusal::UnknownRequest)?;
                self.vacant()?;
                if self.lease.is_some_and(|lease| lease.fence_at() <= clock::now()) {
                    return Err(Refusal::DeadlinePassed);
                }
                // Starting a program can hang on its disk, so the backstop comes first.
                self.set_backstop(self.lease.map_or(Mono::NEVER, Lease::backstop_at))?;
                self.ward = Some(Ward::spawn(launch, stdio, self.stop_signal)?);
            }
            Request::Adopt(process) => {
                if self.ward.as_ref().is_none_or(|ward| ward.tree.service.process != process) {
                    self.vacant()?;
                    self.ward = Some(Ward::adopt(process)?);
                }
            }
            Request::Inherit { service, image } => {
                self.vacant()?;
                self.ward = Some(Ward::inherit(service, image)?);
            }
            Request::Signal(signal) => {
                self.ward.as_ref().ok_or(Refusal::NoService)?.signal(signal)?;
            }
            Request::Stop { signal, grace } => {
                if let Some(ward) = &mut self.ward {
                    ward.stop(signal, clock::now() + grace);
                }
            }
        }
        Ok(())
    }

    fn vacant(&self) -> Result<(), Refusal> {
        self.ward
            .as_ref()
            .map_or(Ok(()), |ward| Err(Refusal::Occupied(ward.tree.service.process.pid)))
    }

    fn set_lease(&mut self, lease: Option<Lease>) -> Result<(), Refusal> {
        self.lease = lease;
        if !self.needs_backstop() || self.ward.as_ref().is_some_and(|ward| ward.fenced) {
            return Ok(());
        }
        let now = clock::now();
        self.set_backstop(match lease {
            None => Mono::NEVER,
            Some(lease) if now < lease.fence_at() => lease.backstop_at(),
            // A lease that comes too late still leaves the guard the usual time for its work.
            Some(late) => self.backstop_at.min(now + (late.backstop_at() - late.fence_at())),
        })
    }

    /// The guard's death stops only a service that it started. For any other, even a late guard
    /// is better than none.
    fn needs_backstop(&self) -> bool {
        self.ward.as_ref().is_some_and(|ward| !ward.tree.service.adopted && !ward.swept)
    }

    fn set_backstop(&mut self, at: Mono) -> Result<(), Refusal> {
        if at != self.backstop_at {
            let failed = |error| Refusal::Failed(format!("cannot set the kernel timer: {error}"));
            self.backstop.set(at).map_err(failed)?;
            self.backstop_at = at;
        }
        Ok(())
    }

    fn fence_at(&self) -> Mono {
        let unfenced = self.ward.as_ref().is_some_and(|ward| !ward.fenced);
        self.lease.filter(|_| unfenced).map_or(Mono::NEVER, Lease::fence_at)
    }

    fn enforce(&mut self) -> io::Result<()> {
        if self.fence_at() <= clock::now()
            && let (Some(ward), Some(lease)) = (&mut self.ward, self.lease)
        {
            ward.fence(self.stop_signal, lease);
            self.tell(Cause::Event(Event::Fenced));
        }
        let exit = self.ward.as_mut().and_then(Ward::advance);
        if exit.is_some() {
            (self.ward, self.last_exit) = (None, exit);
        }
        if !self.needs_backstop() {
            self.set_backstop(Mono::NEVER).map_err(io::Error::other)?;
        }
        if let Some(exit) = exit {
            self.tell(Cause::Event(Event::Exited(exit)));
        }
        Ok(())
    }

    fn wait(&self, listener: &UnixListener, alarm: &Alarm) -> io::Result<()> {
        alarm.set(self.fence_at().min(self.ward.as_ref().map_or(Mono::NEVER, Ward::wake_at)))?;
        let main = self.ward.as_ref().and_then(Ward::main);
        let sources = alarm.sources().into_iter().chain([listener.as_fd()]).chain(main);
        let mut fds: Vec<_> =
            sources.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        for peer in self.agent.iter().chain(&self.newcomer) {
            let writable = if peer.has_unsent() { PollFlags::OUT } else { PollFlags::empty() };
            fds.push(PollFd::new(peer, PollFlags::IN | writable));
        }
        match poll(&mut fds, None) {
            Ok(_) | Err(Errno::INTR | Errno::NOMEM) => alarm.clear(),
            Err(error) => return Err(error.into()),
        }
        Ok(())
    }

    fn tell(&mut self, cause: Cause) {
        let report = self.report(cause);
        if let Some(agent) = &mut self.agent {
            agent.send(&report);
        }
    }

    fn report(&self, cause: Cause) -> Report {
        Report {
            cause,
            nonce: self.nonce.unwrap_or(Nonce(0)),
            guard_pid: std::process::id(),
            lease: self.lease.map(Into::into),
            service: self.ward.as_ref().map(|ward| ward.tree.service),
            image: self.ward.as_ref().and_then(|ward| ward.tree.image),
            last_exit: self.last_exit,
        }
    }
}
