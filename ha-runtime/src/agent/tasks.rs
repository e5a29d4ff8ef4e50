//! The tasks that carry out effects beside the loop.

use std::time::Duration;

use dcs_core::machine::{CallId, Reply};
use ha_engine::Input;
use tokio::task::{AbortHandle, JoinError, JoinSet};
use tracing::Instrument;

/// What a task brings back.
pub(super) enum Event {
    Input(Box<Input>),
    Lock { id: CallId, reply: Reply, took: Duration },
}

/// The effects in flight. They end with the loop.
#[derive(Default)]
pub(super) struct Tasks(JoinSet<Event>);

impl Tasks {
    pub fn spawn(&mut self, task: impl Future<Output = Event> + Send + 'static) -> AbortHandle {
        self.0.spawn(task.in_current_span())
    }

    pub fn answer(&mut self, task: impl Future<Output = Input> + Send + 'static) -> AbortHandle {
        self.spawn(async move { Event::Input(Box::new(task.await)) })
    }

    /// Waits for a task to end. Cancel-safe.
    pub async fn next(&mut self) -> Option<Result<Event, JoinError>> {
        self.0.join_next().await
    }

    pub async fn shut_down(&mut self) {
        self.0.shutdown().await;
    }
}

pub(super) async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => std::future::pending().await,
    }
}
