//! Real elections whose work is watched from outside.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::task::JoinHandle;

use super::support::{connect, eventually, fresh_name, ttl};
use super::{Harness, Link};
use crate::memory::{Fault, Faulty};
use crate::{Election, LeaderLock, Mono, Nonce, Token, clock};

/// An unbroken stretch in which one contender's work ran under one token.
#[derive(Clone, Copy, Debug)]
pub(super) struct Run {
    pub(super) actor: Nonce,
    pub(super) token: Token,
    pub(super) first: Mono,
    pub(super) last: Mono,
}

/// Whose work ran, in order. Work that overlaps shows as a token that fails to rise.
#[derive(Clone, Default)]
pub(super) struct Journal(Arc<Mutex<Vec<Run>>>);

impl Journal {
    fn runs(&self) -> MutexGuard<'_, Vec<Run>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Work that ignores every request to stop, and so runs until it is dropped.
    pub(super) async fn work(self, actor: Nonce, token: Token) {
        loop {
            self.tick(actor, token);
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }

    fn tick(&self, actor: Nonce, token: Token) {
        let (mut runs, now) = (self.runs(), clock::now());
        match runs.last_mut() {
            Some(run) if (run.actor, run.token) == (actor, token) => run.last = now,
            _ => runs.push(Run { actor, token, first: now, last: now }),
        }
    }

    /// The latest run. Panics if there were ever two holders.
    pub(super) fn latest(&self) -> Option<Run> {
        let runs = self.runs();
        if let Some(pair) = runs.windows(2).find(|pair| pair[0].token >= pair[1].token) {
            panic!("two holders, or a token that did not rise: {pair:#?}");
        }
        runs.last().copied()
    }
}

/// One lock and the journal of its contenders.
pub(super) struct Stage<'a> {
    pub(super) harness: &'a dyn Harness,
    pub(super) name: String,
    pub(super) journal: Journal,
}

/// A running election. Dropping it is a clean shutdown.
pub(super) struct Contender {
    pub(super) actor: Nonce,
    pub(super) client: Faulty<Arc<dyn LeaderLock>>,
    task: JoinHandle<()>,
}

impl<'a> Stage<'a> {
    pub(super) fn new(harness: &'a dyn Harness) -> Self {
        Self { harness, name: fresh_name(), journal: Journal::default() }
    }

    pub(super) async fn client(&self) -> Faulty<Arc<dyn LeaderLock>> {
        Faulty::new(connect(self.harness, &self.name).await)
    }

    pub(super) fn start(
        &self,
        client: Faulty<Arc<dyn LeaderLock>>,
        name: &str,
        seconds: u64,
    ) -> Contender {
        let election = Election::new(client.clone(), name).with_ttl(ttl(seconds));
        let (actor, journal) = (Nonce::random(), self.journal.clone());
        let task = tokio::spawn(async move {
            let led = election.lead(|term| journal.clone().work(actor, term.token())).await;
            led.expect("the election failed");
        });
        Contender { actor, client, task }
    }

    /// Starts a contender and waits until it leads.
    pub(super) async fn holder(&self, name: &str, seconds: u64) -> Contender {
        let holder = self.start(self.client().await, name, seconds);
        self.led_by(&holder).await;
        holder
    }

    /// The same, behind the harness's own link if it has one.
    pub(super) async fn linked_holder(&self, seconds: u64) -> (Contender, Box<dyn Link>) {
        let (lock, link) = match self.harness.linked_lock(&self.name).await {
            Some(linked) => linked,
            None => {
                let client = self.client().await;
                (Arc::new(client.clone()) as _, Box::new(client) as _)
            }
        };
        let holder = self.start(Faulty::new(lock), "a", seconds);
        self.led_by(&holder).await;
        (holder, link)
    }

    /// Starts a contender and waits until it has seen the lock.
    pub(super) async fn rival(&self, name: &str, seconds: u64) -> Contender {
        let rival = self.start(self.client().await, name, seconds);
        // The second read follows the opening of its watch.
        eventually("the rival has read the lock", async || rival.client.observations() >= 2).await;
        rival
    }

    /// Waits until work runs that satisfies `wanted`.
    pub(super) async fn running(&self, what: &str, wanted: impl Fn(&Run) -> bool) -> Run {
        let (since, mut found) = (clock::now(), None);
        let look = async || {
            found = self.journal.latest().filter(|run| run.last > since && wanted(run));
            found.is_some()
        };
        eventually(what, look).await;
        found.expect("it was just found")
    }

    pub(super) async fn led_by(&self, contender: &Contender) -> Run {
        self.running("the contender leads", |run| run.actor == contender.actor).await
    }

    /// Waits until another's work has run for long enough that an overlap would show.
    pub(super) async fn succeeded(&self, holder: Nonce) -> Run {
        let settled = |run: &Run| run.last - run.first > Duration::from_millis(200);
        self.running("a successor leads", |run| run.actor != holder && settled(run)).await
    }
}

impl Contender {
    /// Cuts it off. Its work goes on for as long as its own clock allows.
    pub(super) fn cut_off(&self) {
        self.client.inject(Fault::BlackHole);
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.task.abort();
    }
}
