//! What `Election` does for its caller, on the in-memory store.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use dcs_core::memory::{Fault, MemoryStore};
use dcs_core::{
    Election, LeaderLock, LeaseRecord, Nonce, StoreError, Term, Ttl, Watch, clock, drive,
};
use futures_util::{FutureExt, StreamExt, stream};
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

fn election(lock: impl LeaderLock + 'static, name: &str, seconds: u64) -> Election {
    Election::new(lock, name).with_ttl(Ttl::from_secs(seconds).unwrap())
}

async fn soon<T>(future: impl Future<Output = T>) -> T {
    timeout(Duration::from_secs(60), future).await.expect("it did not happen")
}

fn record(store: &MemoryStore) -> LeaseRecord {
    store.observe().now_or_never().unwrap().unwrap().record.unwrap()
}

struct OnDrop<F: FnMut()>(F);

impl<F: FnMut()> Drop for OnDrop<F> {
    fn drop(&mut self) {
        self.0();
    }
}

/// Runs work that never stops by itself. It reports its term when it starts and when it is dropped.
struct Stubborn {
    started: mpsc::UnboundedReceiver<Term>,
    dropped: mpsc::UnboundedReceiver<Term>,
    task: JoinHandle<Result<(), StoreError>>,
}

impl Stubborn {
    fn start(election: Election) -> Self {
        let ((starts, started), (drops, dropped)) =
            (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let task = tokio::spawn(async move {
            let work = async |term: Term| {
                let _ = starts.send(term.clone());
                let _report = OnDrop(|| drop(drops.send(term.clone())));
                pending().await
            };
            election.lead(work).await
        });
        Self { started, dropped, task }
    }

    async fn term(&mut self) -> Term {
        soon(self.started.recv()).await.unwrap()
    }
}

#[tokio::test]
async fn finished_work_returns_its_output_and_releases() {
    let store = MemoryStore::new();
    let term = Election::new(store.client(), "a").lead(async |term| term).await.unwrap();
    assert_eq!((record(&store).token, record(&store).released), (Some(term.token()), true));
    assert!(!term.is_held());
}

#[tokio::test]
async fn work_is_told_to_stop_then_dropped_and_the_campaign_goes_on() {
    let client = MemoryStore::new().client();
    let mut a = Stubborn::start(election(client.clone(), "a", 3));
    let first = a.term().await;
    client.inject(Fault::BlackHole);
    soon(first.stopping()).await;
    assert!(!first.is_held() && clock::now() >= first.lease().stop_at());
    soon(a.dropped.recv()).await;
    assert!(clock::now() >= first.lease().kill_at(), "the work was not given its time");

    client.heal();
    assert!(a.term().await.token() > first.token());
    assert!(!first.is_held());
}

#[tokio::test]
async fn work_that_returns_because_it_was_stopped_runs_again() {
    let (store, mut terms) = (MemoryStore::new(), 0);
    let election = election(store.client(), "a", 2);
    let led = election.lead(|term| {
        terms += 1;
        let store = &store;
        async move {
            if terms == 1 {
                store.set_outage(true);
                // After a long stall the work is dropped before it can return.
                let _recovery = OnDrop(|| store.set_outage(false));
                term.stopping().await;
            }
            terms
        }
    });
    assert!(soon(led).await.unwrap() > 1);
}

#[tokio::test]
async fn superseded_work_is_dropped_at_once() {
    let store = MemoryStore::new();
    let mut a = Stubborn::start(election(store.client(), "a", 12));
    let term = a.term().await;
    store.plant_foreign_key("patroni", None);
    soon(a.dropped.recv()).await;
    assert!(!term.is_held() && clock::now() < term.lease().kill_at());
}

#[tokio::test]
async fn shutdown_stops_the_work_before_it_releases() {
    let store = MemoryStore::new();
    let (signal, shutdown) = oneshot::channel();
    let (mut signal, (report, mut reports)) = (Some(signal), mpsc::unbounded_channel());
    let election = election(store.client(), "a", 3);
    let led = election.lead_until(shutdown, |term| {
        signal.take().unwrap().send(()).unwrap();
        let at_drop = OnDrop({
            let (store, report) = (&store, &report);
            move || report.send((term.is_held(), record(store).released)).unwrap()
        });
        async move {
            let _at_drop = at_drop;
            pending::<()>().await;
        }
    });
    assert_eq!(soon(led).await, Ok(None));
    assert_eq!(reports.try_recv(), Ok((false, false)));
    assert!(record(&store).released);
}

#[tokio::test]
async fn shutdown_does_not_wait_for_a_dead_store() {
    let client = MemoryStore::new().client();
    let (election, (signal, mut signals)) = (election(client.clone(), "a", 2), mpsc::channel(1));
    let led = election.lead_until(signals.recv(), async |term| {
        client.inject(Fault::BlackHole);
        signal.send(()).await.unwrap();
        term.stopping().await;
    });
    assert_eq!(soon(led).await, Ok(None));
}

#[tokio::test]
async fn a_resigning_leader_lets_a_rival_in_and_then_returns() {
    let store = MemoryStore::new();
    let mut a = Stubborn::start(election(store.client(), "a", 4));
    let first = a.term().await;
    let mut b = Stubborn::start(election(store.client(), "b", 4));
    first.resign();
    assert!(!first.is_held());
    let second = b.term().await;
    assert!(a.dropped.try_recv().is_ok(), "the successor started before the work was gone");
    b.task.abort();
    assert!(a.term().await.token() > second.token());
}

#[tokio::test]
async fn work_that_panics_releases_the_lock() {
    let store = MemoryStore::new();
    let a = election(store.client(), "a", 600);
    assert!(
        tokio::spawn(async move { a.lead(async |_| panic!("in the work")).await }).await.is_err()
    );
    Stubborn::start(election(store.client(), "b", 600)).term().await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn blocking_work_keeps_its_term_and_learns_of_a_successor() {
    let store = MemoryStore::new();
    let (election, (signal, mut signals)) = (election(store.client(), "a", 6), mpsc::channel(1));
    let block_while = |busy: &dyn Fn() -> bool| {
        while busy() {
            std::thread::sleep(Duration::from_millis(10));
        }
    };
    let led = election.lead_until(signals.recv(), async |term| {
        let first = term.lease();
        block_while(&|| term.is_held() && term.lease() == first);
        assert!(term.is_held(), "blocking held up the renewal");
        store.plant_foreign_key("patroni", None);
        block_while(&|| term.is_held());
        assert!(clock::now() < term.lease().stop_at(), "only the clock ended the term");
        signal.send(()).await.unwrap();
    });
    assert_eq!(soon(led).await, Ok(None));
}

#[tokio::test]
async fn two_calls_on_one_election_exclude_each_other() {
    let (election, inside) = (election(MemoryStore::new(), "a", 600), AtomicU32::new(0));
    let work = async |_| {
        inside.fetch_add(1, Ordering::SeqCst);
        sleep(Duration::from_millis(100)).await;
        inside.fetch_sub(1, Ordering::SeqCst)
    };
    let both = async { tokio::join!(election.lead(&work), election.lead(&work)) };
    assert_eq!(soon(both).await, (Ok(1), Ok(1)));
}

#[tokio::test]
async fn the_same_nonce_resumes_a_term_and_follows_its_renewals() {
    let store = MemoryStore::new();
    let crashed = store.client();
    let first =
        Stubborn::start(election(crashed.clone(), "a", 4).with_nonce(Nonce(7))).term().await;
    crashed.inject(Fault::BlackHole);
    let term = Stubborn::start(election(store.client(), "a", 4).with_nonce(Nonce(7))).term().await;
    assert_eq!(term.token(), first.token());

    let lease = term.lease();
    assert!(soon(term.renewed(lease)).await.unwrap().stop_at() > lease.stop_at());
    term.resign();
    assert_eq!(term.renewed(lease).await, None);
}

#[tokio::test]
async fn an_illegal_name_is_an_error() {
    let led = Election::new(MemoryStore::new(), "a/b").lead(async |_| ()).await;
    assert!(matches!(led, Err(StoreError::IllegalName { .. })));
}

#[tokio::test]
async fn a_permanent_error_of_the_store_is_returned() {
    // A released record so full that the next holder's longer name no longer fits.
    let store = MemoryStore::new();
    Election::new(store.client(), "a").lead(async |_| ()).await.unwrap();
    let mut full = record(&store);
    full.extra.insert("x".into(), "x".repeat(dcs_core::layout::MAX_VALUE_BYTES - 150).into());
    store.release(&store.observe().await.unwrap().version.unwrap(), &full).await.unwrap();
    let led = soon(Election::new(store, "b".repeat(200)).lead(async |_| ())).await;
    assert!(matches!(led, Err(StoreError::TooLarge { .. })), "{led:?}");
}

#[tokio::test]
async fn leaders_follows_each_change_without_campaigning() {
    let store = MemoryStore::new();
    let mut leaders = election(store.client(), "observer", 600).leaders();
    let mut next = async || soon(leaders.next()).await.unwrap().unwrap();
    assert_eq!(next().await, None);
    let mut a = Stubborn::start(election(store.client(), "a", 600));
    let token = Some(a.term().await.token());
    assert_eq!(next().await.map(|it| (it.name, it.token)), Some(("a".into(), token)));
    a.task.abort();
    assert_eq!(next().await, None);
}

#[tokio::test]
async fn a_thousand_elections_take_one_task_each_and_leave_none() {
    let tasks = || Handle::current().metrics().num_alive_tasks();
    let mut all =
        Vec::from_iter((0..1000).map(|_| Stubborn::start(election(MemoryStore::new(), "a", 600))));
    for one in &mut all {
        one.term().await;
    }
    assert_eq!(tasks(), 2 * all.len(), "the caller's task and the campaign's");
    all.iter().for_each(|one| one.task.abort());
    soon(async {
        while tasks() > 0 {
            tokio::task::yield_now().await;
        }
    })
    .await;
}

#[tokio::test]
async fn a_watch_that_hangs_fails_or_breaks_is_reopened_with_backoff() {
    let openings = Arc::new(AtomicU32::new(0));
    let mut watch = drive::keep_watching(Ttl::MIN, {
        let openings = openings.clone();
        move || {
            let opening = openings.fetch_add(1, Ordering::SeqCst);
            async move {
                match opening {
                    0 => pending().await,
                    1 => Err(StoreError::timed_out()),
                    _ => Ok(Box::pin(stream::empty()) as Watch),
                }
            }
        }
    });
    soon(watch.next()).await;
    assert_eq!(openings.load(Ordering::SeqCst), 3);
    let started_at = clock::now();
    assert_eq!(soon(watch.take(6).count()).await, 6);
    assert!(clock::now() - started_at > Duration::from_millis(500), "it did not back off");
}
