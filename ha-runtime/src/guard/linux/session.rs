//! The agent's task that talks to the guard, and replaces it when it dies.

use std::collections::VecDeque;
use std::time::Duration;

use dcs_core::{Mono, clock};
use tokio::sync::oneshot;
use tokio::task::AbortHandle;
use tokio::time::timeout;

use super::link::{DirectoryLock, Link};
use super::procfs;
use crate::guard::client::{Call, PATIENCE, Session};
use crate::guard::protocol::{Cause, Image, Report, Request, WireLease};
use crate::guard::{Event, GuardConfig, GuardError, ProcessId, Signal, Status};

/// The time between attempts to start a guard, unless a call comes first.
const RETRY: Duration = Duration::from_millis(250);
/// How long the guard of an adopted service may take over an answer before it is replaced.
const SLUGGISH: Duration = Duration::from_secs(2);

/// Holds the runtime directory and keeps the task running.
pub struct Attachment {
    task: AbortHandle,
    _lock: DirectoryLock,
}

impl Drop for Attachment {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub async fn attach(mut config: GuardConfig, session: Session) -> Result<Attachment, GuardError> {
    // Otherwise a program that lacks the entry point could start copies of itself without end.
    if super::started_as_guard() {
        return Err(GuardError::NoEntryPoint);
    }
    config.dir = std::path::absolute(&config.dir).unwrap_or(config.dir);
    let lock = DirectoryLock::take(&config.dir)?;
    let offered = session.state.borrow().0;
    let opened = timeout(PATIENCE, Link::open(&config, offered)).await;
    let (link, report) = opened.map_err(|_| GuardError::Unresponsive)??;
    session.state.send_modify(|(nonce, _)| *nonce = report.nonce);
    let mut task =
        Task { config, session, lease: report.lease, image: None, stopping: None, fencing: false };
    task.publish(&report);
    Ok(Attachment { task: tokio::spawn(task.run(link)).abort_handle(), _lock: lock })
}

struct Task {
    config: GuardConfig,
    session: Session,
    /// What the agent last asked for, acknowledged or not.
    lease: Option<WireLease>,
    image: Option<Image>,
    /// The stop that is under way, and when it turns into a kill.
    stopping: Option<(Signal, Mono)>,
    /// The guard has said that it is fencing the present service.
    fencing: bool,
}

impl Task {
    async fn run(mut self, mut link: Link) {
        let mut first = None;
        while let Err(error) = self.serve(link, first.take()).await {
            tracing::error!(%error, "lost the guard; starting another");
            self.session.state.send_modify(|(_, status)| status.guard_pid = None);
            self.fencing = false;
            let _ = self.session.events.send(Event::GuardDied);
            link = loop {
                let replaced = timeout(PATIENCE, self.replace_guard()).await;
                let error = match replaced.unwrap_or(Err(GuardError::Unresponsive)) {
                    Ok(link) => break link,
                    Err(error) => error,
                };
                tracing::debug!(%error, "cannot replace the guard");
                if let Some(Call { reply, .. }) = first.take() {
                    let _ = reply.send(Err(error));
                }
                first = timeout(RETRY, self.session.calls.recv()).await.ok().flatten();
            };
        }
    }

    /// Returns when the link fails, or no handle is left.
    async fn serve(&mut self, mut link: Link, mut next: Option<Call>) -> Result<(), GuardError> {
        let mut waiting = VecDeque::<oneshot::Sender<_>>::new();
        let mut guard = self.status().guard_pid.and_then(|pid| ProcessId::of(pid).ok());
        let mut quiet_since = clock::now();
        loop {
            if let Some(Call { request, stdio, reply }) = next.take() {
                match request {
                    Request::Arm(lease) => self.lease = Some(lease),
                    Request::Disarm => self.lease = None,
                    Request::Stop { signal, grace } => self.note_stop(signal, clock::now() + grace),
                    _ => {}
                }
                if waiting.is_empty() {
                    quiet_since = clock::now();
                }
                match link.send(&request, stdio).await {
                    Ok(()) => waiting.push_back(reply),
                    Err(GuardError::Died) => return Err(GuardError::Died),
                    Err(unsent) => drop(reply.send(Err(unsent))),
                }
            }
            let stuck_at = self.stuck_at(quiet_since, !waiting.is_empty());
            let ping_at =
                if stuck_at < Mono::NEVER { Mono::NEVER } else { self.ping_at(quiet_since) };
            tokio::select! {
                biased;
                report = link.receive() => {
                    quiet_since = clock::now();
                    if let Some(answer) = self.publish(&report?)
                        && let Some(reply) = waiting.pop_front()
                    {
                        let _ = reply.send(answer);
                    }
                }
                () = clock::sleep_until(stuck_at), if guard.is_some() && stuck_at < Mono::NEVER => {
                    tracing::error!("the guard is stuck; killing it");
                    guard.take().map(|guard| procfs::signal(guard, rustix::process::Signal::KILL));
                }
                () = clock::sleep_until(ping_at), if ping_at < Mono::NEVER => next = Some(self.ping()),
                call = self.session.calls.recv() => match call {
                    Some(call) => next = Some(call),
                    None => return Ok(()),
                },
            }
        }
    }

    /// When to give up on a silent guard. No kernel timer does that for an adopted service, which
    /// a frozen guard would otherwise keep even a healthy agent from stopping.
    fn stuck_at(&self, quiet_since: Mono, awaited: bool) -> Mono {
        let status = self.status();
        if !status.service.is_some_and(|service| service.adopted) {
            return Mono::NEVER;
        }
        let fence_missed = status.lease.filter(|_| !self.fencing).map_or(Mono::NEVER, |lease| {
            lease.fence_at().max(quiet_since) + (lease.kill_at() - lease.fence_at()) / 2
        });
        fence_missed.min(if awaited { quiet_since + SLUGGISH } else { Mono::NEVER })
    }

    /// When to ask a guard that should have killed an adopted service by now for a sign of life.
    /// Silence alone proves nothing, since a process on a hung disk can take long to die.
    fn ping_at(&self, quiet_since: Mono) -> Mono {
        let adopted = self.status().service.is_some_and(|service| service.adopted);
        let stopping = self.stopping.filter(|_| adopted);
        stopping.map_or(Mono::NEVER, |(_, kill_at)| kill_at.max(quiet_since) + SLUGGISH)
    }

    /// A request that changes nothing.
    fn ping(&self) -> Call {
        let nonce = self.session.state.borrow().0;
        let request = Request::Hello { nonce, stop_signal: self.config.stop_signal };
        Call { request, stdio: Default::default(), reply: oneshot::channel().0 }
    }

    fn note_stop(&mut self, signal: Signal, kill_at: Mono) {
        if self.stopping.is_none_or(|(_, sooner)| kill_at < sooner) {
            self.stopping = Some((signal, kill_at));
        }
    }

    fn status(&self) -> Status {
        self.session.state.borrow().1
    }

    /// Starts a guard, and hands it the lease and the service of the one that died.
    async fn replace_guard(&mut self) -> Result<Link, GuardError> {
        let (nonce, before) = *self.session.state.borrow();
        let (mut link, mut report) = Link::open(&self.config, nonce).await?;
        let orphaned = before.service.filter(|_| report.service.is_none());
        let arm = self.lease.map_or(Request::Disarm, Request::Arm);
        let inherit = orphaned.map(|service| Request::Inherit { service, image: self.image });
        let stop =
            self.stopping.map(|(signal, at)| Request::Stop { signal, grace: at - clock::now() });
        for request in [Some(arm), inherit, stop].iter().flatten() {
            report = link.exchange(request).await?;
            while let Cause::Event(_) = report.cause {
                self.publish(&report);
                report = link.receive().await?;
            }
            if let Cause::Refused(refusal) = report.cause {
                return Err(refusal.into());
            }
        }
        self.publish(&report);
        Ok(link)
    }

    /// Makes a report known, and returns the answer in it, if it is one.
    fn publish(&mut self, report: &Report) -> Option<Result<Status, GuardError>> {
        let status = Status {
            lease: report.lease.map(Into::into),
            service: report.service,
            last_exit: report.last_exit.or(self.status().last_exit),
            guard_pid: Some(report.guard_pid),
        };
        self.image = report.image;
        if report.service.is_none() {
            (self.stopping, self.fencing) = (None, false);
        } else if report.cause == Cause::Event(Event::Fenced) {
            self.fencing = true;
            self.note_stop(Signal::Kill, Mono::ZERO);
        }
        self.session.state.send_modify(|state| state.1 = status);
        match &report.cause {
            Cause::Done => Some(Ok(status)),
            Cause::Refused(refusal) => Some(Err(refusal.clone().into())),
            Cause::Event(event) => {
                let _ = self.session.events.send(*event);
                None
            }
        }
    }
}
