//! The agent's handle on its guard.

use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dcs_core::{Lease, Nonce};
use tokio::sync::{broadcast, mpsc, oneshot, watch};

use super::protocol::Request;
use super::{
    Event, Exit, GuardError, Layers, ProcessId, Refusal, Service, ServiceCommand, Signal, Status,
    platform,
};

/// Only tells a caller that the guard is stuck. No deadline depends on it.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// Where a member's guard lives, and how it stops the service.
#[derive(Clone, Debug)]
pub struct GuardConfig {
    pub(super) dir: PathBuf,
    pub(super) stop_signal: Signal,
    pub(super) program: Option<(PathBuf, Vec<OsString>)>,
}

impl GuardConfig {
    /// `dir` is a short path, private to this member and off the data disk, such as one under
    /// `/run`. It is created if missing, and must stay for as long as the service runs.
    ///
    /// `stop_signal` must make the service's main process end all work at once, its children's
    /// too: if the guard dies, that signal is all that the service gets.
    pub fn new(dir: impl Into<PathBuf>, stop_signal: Signal) -> Self {
        Self { dir: dir.into(), stop_signal, program: None }
    }

    /// Starts the guard from another program that calls [`run_if_guard`](super::run_if_guard),
    /// for tests and other callers whose `main` is not their own.
    pub fn program<'a>(
        mut self,
        program: impl Into<PathBuf>,
        args: impl IntoIterator<Item = &'a str>,
    ) -> Self {
        self.program = Some((program.into(), args.into_iter().map(Into::into).collect()));
        self
    }
}

pub(super) struct Call {
    pub request: Request,
    pub stdio: [Option<File>; 3],
    pub reply: oneshot::Sender<Result<Status, GuardError>>,
}

/// The ends of a [`Guard`]'s channels that its connection task holds.
pub(super) struct Session {
    pub calls: mpsc::Receiver<Call>,
    pub state: watch::Sender<(Nonce, Status)>,
    pub events: broadcast::Sender<Event>,
}

/// The agent's handle on its guard.
///
/// Clones share one connection. Dropping the last one leaves the guard and the service as they
/// are, as the agent's death would. Dropping a call's future does not take the request back.
#[derive(Clone)]
pub struct Guard {
    calls: mpsc::Sender<Call>,
    state: watch::Receiver<(Nonce, Status)>,
    events: broadcast::Sender<Event>,
    _attachment: Arc<platform::Attachment>,
}

impl Guard {
    /// Attaches to this member's running guard, or starts one. One agent can at a time.
    pub async fn attach(config: GuardConfig) -> Result<Self, GuardError> {
        let (calls, queued) = mpsc::channel(64);
        let (publisher, state) = watch::channel((Nonce::random(), Status::default()));
        let events = broadcast::Sender::new(64);
        let session = Session { calls: queued, state: publisher, events: events.clone() };
        let attachment = platform::attach(config, session).await?;
        Ok(Self { calls, state, events, _attachment: Arc::new(attachment) })
    }

    /// The nonce to hold the lock under. An agent that finds its guard running gets the same one
    /// as its predecessor, and so can resume the term.
    pub fn nonce(&self) -> Nonce {
        self.state.borrow().0
    }

    /// The guard's state, from memory.
    pub fn status(&self) -> Status {
        self.state.borrow().1
    }

    /// The layers that act when a deadline passes.
    pub fn layers(&self) -> Layers {
        let status = self.status();
        let guard = status.guard_pid.is_some();
        Layers { guard, backstop: guard && !status.service.is_some_and(|service| service.adopted) }
    }

    /// Events from now on.
    pub fn events(&self) -> broadcast::Receiver<Event> {
        self.events.subscribe()
    }

    /// Replaces the deadlines, by later or earlier ones, and returns once the guard holds them.
    ///
    /// A lease that has run out fences at once. A fence that has begun is never called off.
    pub async fn arm(&self, lease: Lease) -> Result<(), GuardError> {
        self.repeatable(Request::Arm(lease.into())).await.map(drop)
    }

    /// Removes the deadlines. Call it only when the service may run without the lock.
    pub async fn disarm(&self) -> Result<(), GuardError> {
        self.repeatable(Request::Disarm).await.map(drop)
    }

    /// Starts the service as the guard's child.
    ///
    /// Refused while another service is left, or the guard is armed with a lease that has run out.
    pub async fn spawn(&self, command: ServiceCommand) -> Result<Service, GuardError> {
        let (launch, stdio) = command.into_parts();
        service_in(self.call(Request::Spawn(launch), stdio).await?)
    }

    /// Guards a service that is already running. Adopting the present service changes nothing.
    pub async fn adopt(&self, process: ProcessId) -> Result<Service, GuardError> {
        service_in(self.repeatable(Request::Adopt(process)).await?)
    }

    /// Signals the service's main process.
    pub async fn signal(&self, signal: Signal) -> Result<(), GuardError> {
        self.call(Request::Signal(signal), Default::default()).await.map(drop)
    }

    /// Signals the main process, kills all that is left of the service after `grace`, and waits
    /// until it is gone. Returns `None` if no service was running.
    pub async fn stop(&self, signal: Signal, grace: Duration) -> Result<Option<Exit>, GuardError> {
        match self.repeatable(Request::Stop { signal, grace }).await?.service {
            Some(service) => self.end_of(service).await,
            None => Ok(None),
        }
    }

    /// Kills every process of the service, and waits until they are gone.
    pub async fn kill(&self) -> Result<Option<Exit>, GuardError> {
        self.stop(Signal::Kill, Duration::ZERO).await
    }

    /// Waits until no process of the present service is left, and returns the last exit, if any.
    pub async fn exited(&self) -> Result<Option<Exit>, GuardError> {
        match self.status() {
            Status { service: Some(service), .. } => self.end_of(service).await,
            Status { last_exit, .. } => Ok(last_exit),
        }
    }

    async fn end_of(&self, service: Service) -> Result<Option<Exit>, GuardError> {
        let mut state = self.state.clone();
        let ended = state.wait_for(|(_, status)| {
            status.service.is_none_or(|present| present.process != service.process)
        });
        ended.await.map(|state| state.1.last_exit).map_err(|_| GuardError::Died)
    }

    /// Asks the guard's successor too, if the guard dies before it answers.
    async fn repeatable(&self, request: Request) -> Result<Status, GuardError> {
        match self.call(request.clone(), Default::default()).await {
            Err(GuardError::Died) => self.call(request, Default::default()).await,
            answer => answer,
        }
    }

    async fn call(&self, request: Request, stdio: [Option<File>; 3]) -> Result<Status, GuardError> {
        let (reply, answer) = oneshot::channel();
        let exchange = async {
            self.calls.send(Call { request, stdio, reply }).await.map_err(|_| GuardError::Died)?;
            answer.await.map_err(|_| GuardError::Died)?
        };
        tokio::time::timeout(PATIENCE, exchange).await.map_err(|_| GuardError::Unresponsive)?
    }
}

fn service_in(status: Status) -> Result<Service, GuardError> {
    status.service.ok_or(Refusal::NoService.into())
}

impl fmt::Debug for Guard {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Guard").field(&self.status()).finish()
    }
}
