//! The async parts that every driver of a [`LockMachine`](crate::machine::LockMachine) needs.

use futures_util::{StreamExt, stream};

use crate::machine::{Backoff, Call, Reply, Request};
use crate::{LeaderLock, Mono, StoreError, Ttl, Watch, clock};

/// Makes the call that `request` asks for, and drops it at its `give_up_at`.
pub async fn perform<L: LeaderLock + ?Sized>(lock: &L, request: Request) -> Reply {
    let by = request.give_up_at;
    match request.call {
        Call::Observe => Reply::Observed(within(by, lock.observe()).await),
        Call::Acquire { expected, record } => {
            Reply::Acquired(within(by, lock.acquire(expected.as_ref(), &record)).await)
        }
        Call::Renew { expected, record, renewal } => {
            Reply::Renewed(within(by, lock.renew(&expected, &record, renewal)).await)
        }
        Call::Release { expected, record } => {
            Reply::Released(within(by, lock.release(&expected, &record)).await)
        }
    }
}

/// Drops a call to a store at `deadline`. A read is then unavailable, and a write unknown.
pub async fn within<T, E: From<StoreError>>(
    deadline: Mono,
    call: impl Future<Output = Result<T, E>>,
) -> Result<T, E> {
    tokio::select! {
        biased;
        result = call => result,
        () = clock::sleep_until(deadline) => Err(StoreError::timed_out().into()),
    }
}

/// A watch that never ends: it calls `open` again, with backoff, whenever the last one broke.
///
/// It yields once after each opening, since anything may have changed meanwhile. An opening gets
/// [`Ttl::call_timeout`]. Dropping a `next()` loses nothing, and no task is spawned.
///
/// ```
/// # use std::sync::Arc;
/// # use dcs_core::{LeaderLock, Ttl, Watch, drive};
/// fn wakeups(lock: Arc<dyn LeaderLock>) -> Watch {
///     drive::keep_watching(Ttl::default(), move || {
///         let lock = lock.clone();
///         async move { lock.watch().await }
///     })
/// }
/// ```
pub fn keep_watching<F, Opening>(ttl: Ttl, open: F) -> Watch
where
    F: FnMut() -> Opening + Send + 'static,
    Opening: Future<Output = Result<Watch, StoreError>> + Send + 'static,
{
    let watcher = Watcher { open, ttl, current: None, backoff: Backoff::default(), warned: false };
    let wakeups = stream::unfold(watcher, |mut watcher| async move {
        watcher.next().await;
        Some(((), watcher))
    });
    wakeups.boxed()
}

struct Watcher<F> {
    open: F,
    ttl: Ttl,
    /// The open watch, and since when.
    current: Option<(Watch, Mono)>,
    backoff: Backoff,
    warned: bool,
}

impl<F: FnMut() -> Opening, Opening: Future<Output = Result<Watch, StoreError>>> Watcher<F> {
    async fn next(&mut self) {
        if let Some((watch, opened_at)) = &mut self.current {
            if watch.next().await.is_some() {
                return;
            }
            // A watch that breaks as soon as it is open is no reason to hurry.
            if clock::now() - *opened_at > self.ttl.percent(10) {
                self.backoff.reset();
            }
            self.current = None;
            self.backoff.fail(clock::now(), self.ttl);
        }
        while self.current.is_none() {
            clock::sleep_until(self.backoff.ready_at()).await;
            match within(clock::now() + self.ttl.call_timeout(), (self.open)()).await {
                Ok(watch) => self.current = Some((watch, clock::now())),
                Err(error) => self.failed(&error),
            }
        }
        self.warned = false;
    }

    fn failed(&mut self, error: &StoreError) {
        self.backoff.fail(clock::now(), self.ttl);
        // An outage shows in the reads. A right that only the watch lacks would show nowhere else.
        if !error.is_transient() && !std::mem::replace(&mut self.warned, true) {
            tracing::warn!(%error, "cannot watch the store, so changes are noticed late");
        }
    }
}
