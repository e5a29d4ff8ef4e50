//! The way into a running agent, for the embedder and for the HTTP API.

use std::fmt;
use std::sync::Arc;

use dcs_core::ClusterStore;
use ha_engine::{Answer, Command, CommandError, Name, Question, Status, Tags};
use tokio::sync::{Notify, mpsc, oneshot, watch};

use super::pulse::Pulse;
use super::{AgentError, Snapshot};
use crate::Resource;
use crate::api::{ApiConfig, ApiError, Policy, ScheduledRestart};

/// What the loop and the API both use.
pub(crate) struct Shared {
    pub scope: String,
    pub name: Name,
    pub api_url: String,
    pub patroni_version: Option<String>,
    pub cluster: Arc<dyn ClusterStore>,
    pub resource: Arc<dyn Resource>,
    /// The loop's runtime. Every call to the store runs there, so that no connection that a
    /// renewal may reuse depends on the API's thread.
    pub runtime: tokio::runtime::Handle,
    pub policy: watch::Sender<Arc<Policy>>,
    pub scheduled_restart: watch::Sender<Option<ScheduledRestart>>,
    pub reload: Notify,
    pub pulse: Pulse,
}

impl Shared {
    pub fn policy(&self) -> Arc<Policy> {
        self.policy.borrow().clone()
    }
}

pub(super) enum Request {
    Ask(Question, oneshot::Sender<Answer>),
    Command(Command, oneshot::Sender<Result<(), CommandError>>),
    Retag(Tags),
    Leave,
}

/// A running agent. Clones are cheap, and dropping them all does not stop it.
#[derive(Clone)]
pub struct Handle {
    pub(crate) shared: Arc<Shared>,
    pub(crate) snapshots: watch::Receiver<Arc<Snapshot>>,
    pub(super) requests: mpsc::Sender<Request>,
    pub(super) ended: watch::Receiver<bool>,
}

impl Handle {
    /// The address that this member announces for its API.
    pub fn api_url(&self) -> &str {
        &self.shared.api_url
    }

    /// What the member knows now.
    pub fn status(&self) -> Arc<Status> {
        self.snapshots.borrow().status.clone()
    }

    /// Waits for a status that is `wanted`, starting with the present one. `None` if the agent
    /// ends first. A status that is soon replaced may be skipped.
    pub async fn wait_for(&self, mut wanted: impl FnMut(&Status) -> bool) -> Option<Arc<Status>> {
        let mut snapshots = self.snapshots.clone();
        loop {
            // Cloned first, so that a slow `wanted` cannot hold up the loop's next snapshot.
            let status = snapshots.borrow_and_update().status.clone();
            if wanted(&status) {
                return Some(status);
            }
            snapshots.changed().await.ok()?;
        }
    }

    /// Stops the service and starts it again in its role.
    pub async fn restart(&self) -> Result<(), CommandError> {
        self.command(Command::Restart).await
    }

    /// Deletes a standby's data and clones it again. Returns when that has begun.
    ///
    /// `force` interrupts whatever the member is doing; `from_leader` overrides `clonefrom` tags.
    pub async fn reinitialize(&self, force: bool, from_leader: bool) -> Result<(), CommandError> {
        self.command(Command::Reinitialize { force, from_leader }).await
    }

    /// Stops the service, unless the cluster is paused, gives up the lock, and ends the agent.
    pub async fn shutdown(&self) -> Result<(), CommandError> {
        let result = self.command(Command::Shutdown).await;
        if result.is_ok() || self.requests.is_closed() {
            return self.finished().await.map_err(|e| CommandError::Failed(e.to_string().into()));
        }
        result
    }

    /// Ends the agent and leaves the service and the term as they are, for an upgrade.
    ///
    /// The process should then exit. An agent that starts before the lease runs out resumes the
    /// term; otherwise the guard stops a primary, and under
    /// [`Fencing::AgentOnly`](crate::Fencing::AgentOnly) nothing does.
    pub async fn leave(&self) {
        let _ = self.requests.send(Request::Leave).await;
        let _ = self.finished().await;
    }

    /// Waits until the agent has ended and its port is closed.
    pub async fn finished(&self) -> Result<(), AgentError> {
        self.ended.clone().wait_for(|ended| *ended).await.map(drop).map_err(|_| AgentError::Crashed)
    }

    /// Replaces the member's tags.
    pub async fn retag(&self, tags: Tags) {
        let _ = self.requests.send(Request::Retag(tags)).await;
    }

    /// Reads the certificates again, and replaces the credentials, the allowlist and the headers.
    ///
    /// The addresses, and whether TLS is on, stay until the agent restarts. On an error nothing
    /// changes.
    pub fn reconfigure_api(&self, config: ApiConfig) -> Result<(), ApiError> {
        if config.tls.is_some() != self.api_url().starts_with("https:") {
            return Err(ApiError::Invalid("turning TLS on or off takes a restart".into()));
        }
        self.shared.policy.send_replace(Arc::new(Policy::new(&config)?));
        Ok(())
    }

    /// Waits for a `POST /reload`. One that comes while nobody waits is kept for the next call.
    pub async fn reload_requested(&self) {
        self.shared.reload.notified().await;
    }

    pub(crate) fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshots.borrow().clone()
    }

    /// The engine's answer to a peer's question. It may never come.
    pub(crate) async fn ask(&self, question: Question) -> Option<Answer> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(Request::Ask(question, reply)).await.ok()?;
        answer.await.ok()
    }

    async fn command(&self, command: Command) -> Result<(), CommandError> {
        let (reply, result) = oneshot::channel();
        let _ = self.requests.send(Request::Command(command, reply)).await;
        result.await.unwrap_or_else(|_| Err(CommandError::Failed("the agent has ended".into())))
    }
}

impl fmt::Debug for Handle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Handle").field(&self.shared.name).finish()
    }
}
