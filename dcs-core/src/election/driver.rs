//! Runs a lock machine against a real lock and the real clock.

use std::future::pending;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use futures_util::{FutureExt, StreamExt};

use crate::machine::{CallId, LockMachine, Reply};
use crate::{Holder, LeaderLock, Mono, Ttl, Watch, clock, drive};

pub(crate) struct Driver {
    pub(crate) machine: LockMachine,
    lock: Arc<dyn LeaderLock>,
    ttl: Ttl,
    call: Option<BoxFuture<'static, (CallId, Reply)>>,
    watch: Option<(u64, Watch)>,
}

impl Driver {
    pub(crate) fn new(lock: Arc<dyn LeaderLock>, holder: Holder, ttl: Ttl) -> Self {
        Self { machine: LockMachine::new(holder, ttl), lock, ttl, call: None, watch: None }
    }

    /// Makes the call that is due and waits for one event, or until `latest`. Cancel-safe.
    pub(crate) async fn step(&mut self, latest: Mono) {
        // A store that always answers at once must not starve other tasks.
        tokio::task::coop::consume_budget().await;
        let now = clock::now();
        if let Some(request) = self.machine.poll(now) {
            let lock = self.lock.clone();
            self.call =
                Some(async move { (request.id, drive::perform(&lock, request).await) }.boxed());
        }
        self.follow_watch_epoch();

        let deadline = self.machine.next_deadline(now).min(latest);
        let reply = or_never(self.call.as_mut());
        let wakeup = or_never(self.watch.as_mut().map(|(_, watch)| watch.next()));
        // Unbiased, so that a flood of either kind cannot hide the other.
        tokio::select! {
            (id, reply) = reply => {
                self.call = None;
                self.machine.handle(clock::now(), id, reply);
            }
            _ = wakeup => self.machine.wake(),
            () = clock::sleep_until(deadline) => {}
        }
    }

    fn follow_watch_epoch(&mut self) {
        let wanted = self.machine.watch_epoch();
        if self.watch.as_ref().map(|(epoch, _)| *epoch) != wanted {
            let lock = self.lock.clone();
            let open = move || {
                let lock = lock.clone();
                async move { lock.watch().await }
            };
            self.watch = wanted.map(|epoch| (epoch, drive::keep_watching(self.ttl, open)));
        }
    }
}

async fn or_never<F: Future>(future: Option<F>) -> F::Output {
    match future {
        Some(future) => future.await,
        None => pending().await,
    }
}
