//! Elections to run against a failing store, for the tests and measurements of any backend.
//!
//! These panic when they fail, and need a runtime with several threads if a server is driven meanwhile.

use std::time::{Duration, Instant};

use dcs_core::{Election, Grant, Holder, LeaderLock, LeaseRecord, Nonce, Term, Ttl};
use tokio::runtime::Handle;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::{PATIENCE, Proxy, eventually};

/// A `ttl` of `seconds`.
pub fn ttl(seconds: u64) -> Ttl {
    Ttl::from_secs(seconds).expect("a valid ttl")
}

/// The record that starts a term of a new process.
pub fn claim(name: &str, seconds: u64) -> LeaseRecord {
    LeaseRecord::new(Holder::new(name, Nonce::random()), ttl(seconds))
}

/// Takes the lock whatever its state, and returns the record for the writes that follow.
pub async fn seize(lock: &dyn LeaderLock, name: &str, seconds: u64) -> (Grant, LeaseRecord) {
    let (seen, record) = (lock.observe().await.expect("observing"), claim(name, seconds));
    let grant = lock.acquire(seen.version.as_ref(), &record).await.expect("acquiring");
    let mut record = record.with_token(grant.token);
    record.counter = 1;
    (grant, record)
}

/// Campaigns until it is dropped, and reports each term that it wins.
#[derive(Debug)]
pub struct Contender {
    terms: mpsc::UnboundedReceiver<Term>,
    task: JoinHandle<()>,
}

impl Contender {
    /// Starts campaigning with a `ttl` of `seconds`.
    pub fn start(lock: impl LeaderLock + 'static, name: &str, seconds: u64) -> Self {
        let election = Election::new(lock, name).with_ttl(ttl(seconds));
        let (won, terms) = mpsc::unbounded_channel();
        let work = move |term: Term| {
            let _ = won.send(term.clone());
            async move { term.stopping().await }
        };
        let campaign = async move { election.lead(work).await.expect("the election failed") };
        Self { terms, task: tokio::spawn(campaign) }
    }

    /// Waits for its next term.
    pub async fn wins(&mut self) -> Term {
        let term = timeout(PATIENCE, self.terms.recv()).await;
        term.expect("no term began").expect("the election has ended")
    }

    /// Whether a term has begun that [`wins`](Self::wins) has not returned.
    pub fn has_won(&self) -> bool {
        !self.terms.is_empty()
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// Whether the term runs for `seconds` more. If that is its `ttl`, it has been renewed since.
pub async fn lasts(term: &Term, seconds: u64) -> bool {
    timeout(Duration::from_secs(seconds), term.stopping()).await.is_err() && term.is_held()
}

/// Sees a holder keep its term through `fault`, and then hand over to a rival.
pub async fn keeps_its_term<L: LeaderLock + 'static>(
    [holder, rival]: [L; 2],
    seconds: u64,
    fault: impl FnOnce(),
) {
    let mut holder = Contender::start(holder, "a", seconds);
    let term = holder.wins().await;
    let mut rival = Contender::start(rival, "b", seconds);
    let failed_at = Instant::now();
    fault();
    let left = (seconds + 1).saturating_sub(failed_at.elapsed().as_secs());
    assert!(lasts(&term, left).await, "the fault cost the term");
    assert!(!rival.has_won(), "there were two holders");
    drop(holder);
    assert!(rival.wins().await.token() > term.token());
}

/// Sees a lock behind `proxy` pace itself through an outage, lead again, and leave no task.
pub async fn sits_out_an_outage(lock: impl LeaderLock + 'static, proxy: &Proxy) {
    let mut holder = Contender::start(lock, "a", 3);
    let first = holder.wins().await;
    proxy.refuse();
    let start = Instant::now();
    first.stopping().await;
    sleep(Duration::from_secs(3)).await;
    let rate = proxy.connections() / start.elapsed().as_secs();
    assert!(rate < 30, "{rate} connections a second");
    proxy.heal();
    assert!(holder.wins().await.token() > first.token());

    drop(holder);
    let runtime = Handle::current().metrics();
    let idle = async || {
        anyhow::ensure!(runtime.num_alive_tasks() == 0);
        Ok(())
    };
    eventually("every task to end", PATIENCE, idle).await.unwrap();
}

/// Holds all `locks` at once, and returns how many terms ended within `hold` seconds.
pub async fn terms_lost<L: LeaderLock + 'static>(
    locks: impl IntoIterator<Item = L>,
    seconds: u64,
    hold: u64,
) -> usize {
    let start = |lock| Contender::start(lock, "a", seconds);
    let mut holders: Vec<_> = locks.into_iter().map(start).collect();
    let mut terms = Vec::new();
    for holder in &mut holders {
        terms.push(holder.wins().await);
    }
    sleep(Duration::from_secs(hold)).await;
    terms.iter().filter(|term| !term.is_held()).count()
}
