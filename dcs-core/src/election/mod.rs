//! Runs a future only while this process holds a lock.

mod campaign;
pub(crate) mod driver;
mod term;

use std::fmt;
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::Poll;

use futures_util::future::{FusedFuture, FutureExt};
use futures_util::stream::BoxStream;
use tracing::info_span;

pub use term::Term;

use crate::layout::check_member_name;
use crate::machine::LockState;
use crate::{Holder, LeaderLock, Mono, Nonce, StoreError, Token, Ttl, clock};
use campaign::Campaign;
use driver::Driver;

/// One contender for a lock. It does nothing until [`lead`](Self::lead) is called.
///
/// See the [crate's documentation](crate) for an example.
#[derive(Clone)]
pub struct Election {
    lock: Arc<dyn LeaderLock>,
    name: Arc<str>,
    ttl: Ttl,
    nonce: Option<Nonce>,
}

/// The holder of a lock, as the store shows it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Leader {
    /// Its name.
    pub name: Arc<str>,
    /// Its term's token, unless it is a program that has none.
    pub token: Option<Token>,
}

impl Election {
    /// A contender that others see as `name`. Two with one name still never both lead.
    pub fn new(lock: impl LeaderLock + 'static, name: impl AsRef<str>) -> Self {
        Self { lock: Arc::new(lock), name: name.as_ref().into(), ttl: Ttl::default(), nonce: None }
    }

    /// Sets how long the lock outlives its last renewal. Every other timing derives from it.
    #[must_use]
    pub fn with_ttl(self, ttl: Ttl) -> Self {
        Self { ttl, ..self }
    }

    /// Resumes the term that an earlier process held under this name and `nonce`, if it lasts.
    ///
    /// Only for a nonce that something else keeps exclusive, such as a guard's file lock: two
    /// campaigns that share a name and a nonce both lead.
    #[must_use]
    pub fn with_nonce(self, nonce: Nonce) -> Self {
        Self { nonce: Some(nonce), ..self }
    }

    /// Campaigns, and runs `work` in each term that it wins.
    ///
    /// When a term ends, its work is [told to stop](Term::stopping) and then dropped, before anyone
    /// else can lead. What it returns after the term's end is discarded, and the campaign goes on.
    /// When it returns within its term, the lock is released and its output is returned.
    ///
    /// Dropping this future drops the work, and then releases the lock in the background.
    ///
    /// # Errors
    ///
    /// An illegal name, or an error of the store that waiting cannot cure, such as a missing
    /// permission. Neither ends a running term. An unavailable store is logged and waited for.
    pub async fn lead<Work: Future>(
        &self,
        work: impl FnMut(Term) -> Work,
    ) -> Result<Work::Output, StoreError> {
        let output = self.lead_until(pending::<()>(), work).await?;
        Ok(output.expect("a shutdown that never comes cannot end the campaign"))
    }

    /// Like [`lead`](Self::lead), but when `shutdown` completes it stops the work, releases the
    /// lock and returns `None`. A store that does not answer is given half a `ttl`.
    pub async fn lead_until<Work: Future>(
        &self,
        shutdown: impl Future,
        mut work: impl FnMut(Term) -> Work,
    ) -> Result<Option<Work::Output>, StoreError> {
        check_member_name(&self.name)?;
        let span = info_span!("election", name = &*self.name);
        // Declared before the work, so that it is dropped after it.
        let mut campaign = Campaign::start(self.driver(self.nonce), self.ttl, span);
        let mut shutdown = pin!(shutdown.map(drop).fuse());
        let outcome = loop {
            let term = tokio::select! {
                biased;
                () = &mut shutdown => break Ok(None),
                term = campaign.next_term() => term,
            };
            let term = match term {
                Ok(term) => EndOnDrop(term),
                Err(error) => break Err(error),
            };
            let output = match term.0.is_held() {
                true => serve(&term.0, work(term.0.clone()), shutdown.as_mut()).await,
                false => None,
            };
            if output.is_some() || shutdown.is_terminated() {
                break Ok(output);
            }
            campaign.finish(term.0.clone());
        };
        campaign.close().await;
        outcome
    }

    /// Follows who leads, without campaigning: the leader now, and then each change.
    ///
    /// `None` means that nobody does, or that the store cannot be read. An error that waiting
    /// cannot cure is yielded once. Use it to route or to display, never to decide who may write.
    pub fn leaders(&self) -> BoxStream<'static, Result<Option<Leader>, StoreError>> {
        let start = (self.driver(None), None);
        Box::pin(futures_util::stream::unfold(start, |(mut driver, last)| async move {
            loop {
                driver.step(Mono::NEVER).await;
                let machine = &driver.machine;
                let latest = match (machine.state(clock::now()), machine.error()) {
                    (LockState::Held { name, token }, _) => {
                        Ok(Some(Leader { name: name.clone(), token }))
                    }
                    (_, Some(error)) if !error.is_transient() => Err(error.clone()),
                    (LockState::Unknown, None) => continue,
                    _ => Ok(None),
                };
                if last.as_ref() != Some(&latest) {
                    return Some((latest.clone(), (driver, Some(latest))));
                }
            }
        }))
    }

    /// A fresh nonce each time makes even two calls on one `Election` exclude each other.
    fn driver(&self, nonce: Option<Nonce>) -> Driver {
        let holder = Holder { name: self.name.clone(), nonce: nonce.unwrap_or_else(Nonce::random) };
        Driver::new(self.lock.clone(), holder, self.ttl)
    }
}

impl fmt::Debug for Election {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("Election");
        fields.field("name", &self.name).field("ttl", &self.ttl).finish_non_exhaustive()
    }
}

/// Tells every handle that the term is over, however its work went away.
struct EndOnDrop(Term);

impl Drop for EndOnDrop {
    fn drop(&mut self) {
        self.0.kill();
    }
}

/// Runs one term's work until it is gone. Returns its output if it finished within the term.
async fn serve<Work: Future>(
    term: &Term,
    work: Work,
    mut shutdown: Pin<&mut impl FusedFuture>,
) -> Option<Work::Output> {
    let (mut work, mut overdue) = (pin!(work), pin!(term.overdue()));
    poll_fn(|context| {
        if !shutdown.is_terminated() && shutdown.as_mut().poll(context).is_ready() {
            term.resign();
        }
        // After a pause, the work may be woken before the timer is. The clock decides.
        if term.is_overdue() || overdue.as_mut().poll(context).is_ready() {
            return Poll::Ready(None);
        }
        work.as_mut().poll(context).map(|output| term.is_held().then_some(output))
    })
    .await
}
