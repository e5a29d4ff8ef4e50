//! Running elections while etcd itself fails.

use std::time::{Duration, Instant};

use dcs_core::{Election, LeaderLock, Term};
use dcs_etcd::Etcd;
use futures_util::StreamExt;
use testkit::{PATIENCE, Process, Proxy};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio::time::{sleep, timeout};

use crate::support::*;

/// Campaigns until it is dropped, and reports each term that it wins.
struct Contender {
    terms: mpsc::UnboundedReceiver<Term>,
    task: JoinHandle<()>,
}

impl Contender {
    fn start(etcd: &Etcd, path: &str, name: &str, seconds: u64) -> Self {
        let election = Election::new(etcd.lock(path).unwrap(), name).with_ttl(ttl(seconds));
        let (won, terms) = mpsc::unbounded_channel();
        let work = move |term: Term| {
            let _ = won.send(term.clone());
            async move { term.stopping().await }
        };
        Self { terms, task: tokio::spawn(async move { election.lead(work).await.unwrap() }) }
    }

    async fn wins(&mut self) -> Term {
        timeout(PATIENCE, self.terms.recv()).await.expect("no term began").unwrap()
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.task.abort();
    }
}

/// A term that lasts a whole `ttl` from now has been renewed since.
async fn lasts(term: &Term, seconds: u64) {
    let ended = timeout(Duration::from_secs(seconds), term.stopping()).await;
    assert!(ended.is_err() && term.is_held(), "the term has ended");
}

#[derive(PartialEq)]
enum Victim {
    Follower,
    Leader,
}

fn freeze(process: &mut Process) {
    process.freeze().unwrap();
}

/// `endpoints` gives the holder's order of members, counted from the victim.
async fn survives(victim: Victim, fail: fn(&mut Process), endpoints: [usize; 3], seconds: u64) {
    let mut server = Server::start_three().unwrap();
    let victim = (server.leader().unwrap() + usize::from(victim == Victim::Follower)) % 3;
    let proxies = endpoints.map(|i| Proxy::start(server.members[(victim + i) % 3].addr).unwrap());
    let mut holder = Contender::start(&client_through(&proxies).await, PATH, "a", seconds);
    let term = holder.wins().await;
    let mut rival = Contender::start(&client(&server).await, PATH, "b", seconds);

    fail(&mut server.members[victim].process);
    lasts(&term, seconds + 2).await;
    assert!(rival.terms.is_empty());

    drop(holder);
    assert!(rival.wins().await.token() > term.token());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_3_s_lock_survives_a_frozen_follower() {
    survives(Victim::Follower, freeze, [0, 1, 2], 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_3_s_lock_survives_a_killed_follower() {
    survives(Victim::Follower, Process::kill, [0, 1, 2], 3).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_10_s_lock_survives_a_frozen_leader() {
    survives(Victim::Leader, freeze, [0, 1, 2], 10).await;
}

/// The worst order: a follower that forwards to the frozen leader, and then that leader.
#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_10_s_lock_survives_a_frozen_leader_behind_a_follower() {
    survives(Victim::Leader, freeze, [2, 0, 1], 10).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_10_s_lock_survives_a_killed_leader() {
    survives(Victim::Leader, Process::kill, [0, 1, 2], 10).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_restart_costs_nothing_and_an_idle_holder_adds_no_revision() {
    let mut server = Server::start().unwrap();
    let mut holder = Contender::start(&client(&server).await, PATH, "a", 15);
    let term = holder.wins().await;
    let rival = Contender::start(&client(&server).await, PATH, "b", 15);
    lasts(&term, 15).await;
    assert_eq!(server.revision().unwrap(), term.token().0);

    server.restart(0).unwrap();
    lasts(&term, 15).await;
    assert!(rival.terms.is_empty());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_watcher_follows_changes_after_its_history_was_compacted() {
    let server = Server::start().unwrap();
    let proxy = [Proxy::start(server.addr()).unwrap()];
    let lock = client(&server).await.lock(PATH).unwrap();
    // With this ttl, no routine read comes to the watch's aid.
    let watcher = client_through(&proxy).await.lock(PATH).unwrap();
    let mut leaders = Election::new(watcher, "watcher").with_ttl(ttl(LONG)).leaders();
    let mut shows = async |name: &str| {
        while leaders.next().await.unwrap().unwrap().is_none_or(|leader| &*leader.name != name) {}
    };
    seize(&lock, "a", LONG).await;
    timeout(PATIENCE, shows("a")).await.unwrap();

    proxy[0].refuse();
    seize(&lock, "b", LONG).await;
    seize(&lock, "c", LONG).await;
    server.compact().unwrap();
    proxy[0].heal();
    timeout(PATIENCE, shows("c")).await.unwrap();
    seize(&lock, "d", LONG).await;
    timeout(PATIENCE, shows("d")).await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn an_outage_causes_no_busy_loop_and_a_dropped_client_hangs_up() {
    let server = Server::start().unwrap();
    let proxy = [Proxy::start(server.addr()).unwrap()];
    let etcd = client_through(&proxy).await;
    let mut holder = Contender::start(&etcd, PATH, "a", 3);
    let first = holder.wins().await;

    proxy[0].refuse();
    let start = Instant::now();
    first.stopping().await;
    sleep(Duration::from_secs(3)).await;
    let rate = proxy[0].connections() / start.elapsed().as_secs();
    assert!(rate < 30, "{rate} connections a second");
    proxy[0].heal();
    assert!(holder.wins().await.token() > first.token());

    drop((holder, etcd));
    let runtime = tokio::runtime::Handle::current().metrics();
    let idle = testkit::eventually("every task to end", PATIENCE, async || {
        anyhow::ensure!(runtime.num_alive_tasks() == 0);
        Ok(())
    });
    idle.await.unwrap();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd"]
async fn a_thousand_locks_share_one_connection() {
    let server = Server::start().unwrap();
    let proxy = [Proxy::start(server.addr()).unwrap()];
    let etcd = client_through(&proxy).await;
    let paths: Vec<_> = (0..1000).map(|i| format!("locks/{i}")).collect();
    // A call gets 16% of the ttl, and here waits behind thousands of others.
    let seconds = 60;
    let mut holders: Vec<_> =
        paths.iter().map(|path| Contender::start(&etcd, path, "a", seconds)).collect();
    let mut terms = Vec::new();
    for holder in &mut holders {
        terms.push(holder.wins().await);
    }
    lasts(&terms[999], seconds * 3 / 4).await;
    assert!(terms.iter().all(Term::is_held));
    assert_eq!(proxy[0].connections(), 1);
    let last = etcd.lock(&paths[999]).unwrap().observe().await.unwrap();
    assert_eq!(last.record.unwrap().token, Some(terms[999].token()));
}
