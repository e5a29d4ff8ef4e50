//! One session, on one server, until that server fails a call.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;
use zookeeper_client::{self as zk, SessionState, StateWatcher};

use crate::unpoisoned;

/// A call that is dropped after this long without any reply was timed out, not just cancelled.
const SILENCE: Duration = Duration::from_millis(200);

/// The session closes when the last reference to it goes.
pub(crate) struct Session {
    pub(crate) client: zk::Client,
    /// The server's index in the ensemble.
    pub(crate) server: usize,
    /// What new nodes get.
    pub(crate) acls: Arc<[zk::Acl]>,
    retired: watch::Sender<bool>,
    last_reply: Mutex<Instant>,
}

impl Session {
    pub(crate) fn new(client: zk::Client, server: usize, acls: Arc<[zk::Acl]>) -> Self {
        let (retired, last_reply) = (watch::Sender::new(false), Mutex::new(Instant::now()));
        tokio::spawn(retire_on_disconnection(client.state_watcher(), retired.clone()));
        Self { client, server, acls, retired, last_reply }
    }

    /// What the session's ephemeral nodes show as their owner.
    pub(crate) fn id(&self) -> i64 {
        self.client.session_id().0
    }

    pub(crate) fn is_usable(&self) -> bool {
        !*self.retired.borrow()
    }

    /// Sends later calls to a new session. This one's nodes stay until they have been moved.
    pub(crate) fn retire(&self) {
        self.retired.send_replace(true);
    }

    /// Returns once the session is not [usable](Self::is_usable).
    pub(crate) async fn broken(&self) {
        let _ = self.retired.subscribe().wait_for(|retired| *retired).await;
    }

    /// Waits for a reply, but not through a reconnection, during which the client queues calls.
    pub(crate) async fn call<T, E: From<zk::Error>>(
        &self,
        reply: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        let _attempt = Attempt { session: self, sent_at: Instant::now() };
        tokio::select! {
            biased;
            reply = reply => {
                *unpoisoned(&self.last_reply) = Instant::now();
                reply
            }
            () = self.broken() => Err(zk::Error::ConnectionLoss.into()),
        }
    }
}

/// Ends when the connection does, so at the latest when the session is closed.
///
/// Nothing else may wait on `state`: its channel (asyncs-sync 0.4.0) corrupts its list of waiters
/// if some are dropped while many are being woken.
async fn retire_on_disconnection(mut state: StateWatcher, retired: watch::Sender<bool>) {
    if state.state() == SessionState::SyncConnected {
        state.changed().await;
    }
    retired.send_replace(true);
}

/// Retires a session whose server has stopped answering. One that is merely behind stays.
struct Attempt<'a> {
    session: &'a Session,
    sent_at: Instant,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        if self.sent_at.max(*unpoisoned(&self.session.last_reply)).elapsed() >= SILENCE {
            self.session.retire();
        }
    }
}
