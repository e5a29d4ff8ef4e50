//! Losing a server, and many locks at once.

use std::future::pending;
use std::time::Duration;

use anyhow::ensure;
use dcs_core::{Election, LeaderLock, Term, Ttl};
use dcs_kubernetes::KubernetesLock;
use testkit::etcd::Etcd;
use testkit::kubernetes::{ApiServer, Role};
use testkit::{Host, PATIENCE, eventually};
use tokio::sync::mpsc::{UnboundedReceiver, unbounded_channel};
use tokio::task::{JoinHandle, block_in_place};
use tokio::time::timeout;

use crate::fixture::{Fixture, connect};

/// Leads for as long as it can, and hands out each of its terms.
struct Contender {
    terms: UnboundedReceiver<Term>,
    task: JoinHandle<()>,
}

impl Contender {
    fn start(lock: KubernetesLock, name: &str, ttl: u64) -> Self {
        let election = Election::new(lock, name).with_ttl(Ttl::from_secs(ttl).unwrap());
        let (started, terms) = unbounded_channel();
        let task = tokio::spawn(async move {
            let work = |term| {
                started.send(term).unwrap();
                pending()
            };
            election.lead(work).await.unwrap()
        });
        Self { terms, task }
    }

    async fn term(&mut self) -> Term {
        timeout(PATIENCE, self.terms.recv()).await.unwrap().unwrap()
    }
}

impl Drop for Contender {
    fn drop(&mut self) {
        self.task.abort();
    }
}

async fn wait_for_renewal(lock: &KubernetesLock) {
    let before = eventually("a read", PATIENCE, async || Ok(lock.observe().await?)).await.unwrap();
    let renewed = async || {
        ensure!(lock.observe().await?.version != before.version);
        Ok(())
    };
    eventually("a renewal", PATIENCE, renewed).await.unwrap();
}

/// The holder keeps its term through `outage`, and a candidate stays in the race.
async fn costs_nothing(mut server: ApiServer, ttl: u64, outage: impl FnOnce(&mut ApiServer)) {
    let kubeconfig = server.namespace(Role::Lease).unwrap().kubeconfig;
    let lock = async || connect(&kubeconfig).await.unwrap().lock("outage").unwrap();
    let (mut holder, witness) = (Contender::start(lock().await, "a", ttl), lock().await);
    let term = holder.term().await;
    let mut candidate = Contender::start(lock().await, "b", 2);

    block_in_place(|| outage(&mut server));
    wait_for_renewal(&witness).await;
    assert!(term.is_held() && candidate.terms.is_empty());
    drop(holder);
    assert!(candidate.term().await.token() > term.token());
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs kube-apiserver"]
async fn a_restart_of_the_api_server_costs_nothing() {
    costs_nothing(ApiServer::start().unwrap(), 90, |server| server.restart().unwrap()).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs kube-apiserver"]
async fn a_starting_api_server_is_unavailable_although_it_forbids_everything() {
    let mut server = ApiServer::start().unwrap();
    let client = connect(&server.namespace(Role::Lease).unwrap().kubeconfig).await.unwrap();
    let lock = client.lock("starting").unwrap();
    server.process.restart().unwrap();
    // The roles are missing for some tens of milliseconds, which a longer pause would miss.
    let reads = async {
        while let Err(error) = lock.observe().await {
            assert!(error.is_transient(), "{error}");
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    timeout(PATIENCE, reads).await.unwrap();
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs kube-apiserver"]
async fn losing_the_leader_of_three_etcd_members_costs_nothing() {
    let server = ApiServer::start_on(Host::default(), Etcd::start_three().unwrap()).unwrap();
    costs_nothing(server, 30, |server| {
        let leader = server.etcd.leader().unwrap();
        server.etcd.members[leader].process.kill();
    })
    .await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs kube-apiserver"]
async fn five_hundred_locks_share_one_client() {
    let fixture = Fixture::start(Role::Lease).await;
    let client = fixture.client().await;
    let lock = |index| client.lock(&format!("many-{index}")).unwrap();
    let mut held = Vec::new();
    for index in 0..500 {
        let mut contender = Contender::start(lock(index), "a", 60);
        held.push((contender.term().await, contender));
    }
    wait_for_renewal(&lock(499)).await;
    assert!(held.iter().all(|(term, _)| term.is_held()));
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn dropping_the_handles_ends_every_task() {
    let fixture = Fixture::start(Role::Lease).await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let lock = fixture.client().await.lock("dropped").unwrap();
    let watch = lock.watch().await.unwrap();
    Election::new(lock, "a").lead(async |_| ()).await.unwrap();
    assert!(tasks() > before);
    drop(watch);
    let ended = async || {
        ensure!(tasks() == before, "{} tasks are left", tasks() - before);
        Ok(())
    };
    // Shorter than the life of a watch or an idle connection.
    eventually("the tasks to end", Duration::from_secs(30), ended).await.unwrap();
}
