//! An ephemeral node that also goes when its writer falls silent or is dropped.
//!
//! A session lives on pings and is shared, so by itself it would keep the node of a stuck loop or
//! of a dropped handle for as long as the process runs.

use std::sync::Arc;
use std::time::Duration;

use dcs_core::WriteError;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, timeout_at};
use zookeeper_client::{self as zk, MultiWriteError, Stat};

use crate::session::Session;
use crate::tree::Multi;

/// When a task removes its node. Dropping this means now.
type Deadline = watch::Sender<Instant>;

/// The incarnations of one node that this handle has made.
#[derive(Default)]
pub(crate) struct Ephemeral {
    /// The latest that is known to have been created.
    held: Option<(Stat, Deadline)>,
    /// Those whose creation was sent since.
    in_doubt: Vec<Deadline>,
}

impl Ephemeral {
    /// If the node with this `czxid` is ours and on `session`, keeps it for `lifetime` from now.
    pub(crate) fn extend(&self, session: &Session, czxid: i64, lifetime: Duration) -> bool {
        self.held.as_ref().is_some_and(|(stat, deadline)| {
            (stat.czxid, stat.ephemeral_owner) == (czxid, session.id())
                && deadline.send(Instant::now() + lifetime).is_ok()
        })
    }

    /// Commits `multi`, which ends by creating the node at `path`, and keeps that for `lifetime`.
    pub(crate) async fn create(
        &mut self,
        session: &Arc<Session>,
        path: &str,
        multi: Multi,
        lifetime: Duration,
    ) -> Result<Stat, WriteError> {
        let (deadline, lapse) = watch::channel(Instant::now() + lifetime);
        let (report, outcome) = oneshot::channel();
        let multi = Arc::new(multi);
        self.in_doubt.retain(|deadline| !deadline.is_closed());
        self.in_doubt.push(deadline);
        tokio::spawn(look_after(session.clone(), path.into(), multi.clone(), report, lapse));

        let outcome = async { outcome.await.unwrap_or(Err(zk::Error::ClientClosed.into())) };
        let stat = multi.judge(session.call(outcome).await)?;
        self.held = self.in_doubt.pop().map(|deadline| (stat, deadline));
        self.in_doubt.clear();
        Ok(stat)
    }
}

/// Creates the node and later removes it. As a task, it learns of a node whose caller has given up.
async fn look_after(
    session: Arc<Session>,
    path: String,
    multi: Arc<Multi>,
    report: oneshot::Sender<Result<Option<Stat>, MultiWriteError>>,
    lapse: watch::Receiver<Instant>,
) {
    let outcome = multi.send(&session).await;
    drop(multi);
    let _ = report.send(outcome.clone());
    match outcome {
        Ok(Some(stat)) => {
            lapsed(lapse).await;
            // Calls wait for a reconnection, so this does not spin, and it ends with the session.
            while let Err(zk::Error::ConnectionLoss | zk::Error::Custom(_)) =
                remove(&session.client, &path, stat.czxid).await
            {}
        }
        Err(MultiWriteError::OperationFailed { .. }) => {}
        // If there is a node, it goes with the session, which must not close before it is due.
        _ => {
            session.retire();
            lapsed(lapse).await;
        }
    }
}

async fn lapsed(mut lapse: watch::Receiver<Instant>) {
    loop {
        let deadline = *lapse.borrow_and_update();
        if !matches!(timeout_at(deadline, lapse.changed()).await, Ok(Ok(()))) {
            return;
        }
    }
}

async fn remove(client: &zk::Client, path: &str, czxid: i64) -> Result<(), zk::Error> {
    match client.check_stat(path).await? {
        Some(stat) if stat.czxid == czxid => client.delete(path, Some(stat.version)).await,
        _ => Ok(()),
    }
}
