//! Prints the figures in `docs/kubernetes.md`, from servers that it starts on loopback.

#[allow(dead_code)]
#[path = "../tests/it/fixture.rs"]
mod fixture;
#[path = "../tests/it/harness.rs"]
mod harness;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dcs_core::conformance::measure_takeover;
use dcs_core::{Election, LeaderLock, Ttl};
use fixture::{Fixture, ROLES, connect, record};
use testkit::Host;
use testkit::etcd::Etcd;
use testkit::kubernetes::{ApiServer, Role};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

#[tokio::main]
async fn main() {
    match std::env::args().nth(1).as_deref() {
        Some("takeover") => takeover().await,
        Some("recovery") => recovery().await,
        Some("many") => many().await,
        _ => eprintln!("say what to measure: takeover, recovery or many"),
    }
}

async fn takeover() {
    for role in ROLES {
        let (fixture, ttl) = (Fixture::start(role).await, Ttl::from_secs(3).unwrap());
        println!("{role:?}\n{}", measure_takeover(&fixture, ttl, 8).await);
    }
}

async fn recovery() {
    type Fault = fn(&mut ApiServer, usize);
    let faults: [(&str, Fault); 4] = [
        ("API server restarted", |server, _| server.process.restart().unwrap()),
        ("etcd follower killed", |server, leader| {
            server.etcd.members[(leader + 1) % 3].process.kill();
        }),
        ("etcd leader killed", |server, leader| server.etcd.members[leader].process.kill()),
        ("etcd leader frozen", |server, leader| {
            server.etcd.members[leader].process.freeze().unwrap();
        }),
    ];
    for (name, fault) in faults {
        let mut server =
            ApiServer::start_on(Host::default(), Etcd::start_three().unwrap()).unwrap();
        let kubeconfig = server.namespace(Role::Lease).unwrap().kubeconfig;
        let lock = connect(&kubeconfig).await.unwrap().lock("probe").unwrap();
        lock.acquire(None, &record("a", None, 0)).await.unwrap();
        let leader = server.etcd.leader().unwrap();
        fault(&mut server, leader);
        println!("{name}: {}", probe(&lock).await);
    }
}

/// Reads and rewrites the lock for 60 s, giving each round a call's time at the default `ttl`.
async fn probe(lock: &impl LeaderLock) -> String {
    let (start, mut errors) = (Instant::now(), BTreeSet::new());
    let (mut last_write, mut longest_gap, mut last_failure) = (start, Duration::ZERO, None);
    while start.elapsed() < Duration::from_secs(60) {
        let round = async {
            let seen = lock.observe().await?;
            anyhow::Ok(lock.acquire(seen.version.as_ref(), &record("a", None, 0)).await?)
        };
        let outcome = timeout(Ttl::default().call_timeout(), round).await;
        longest_gap = longest_gap.max(last_write.elapsed());
        match outcome.unwrap_or_else(|late| Err(late.into())) {
            Ok(_) => last_write = Instant::now(),
            Err(error) => {
                errors.insert(error.to_string());
                last_failure = Some(start.elapsed());
            }
        }
        sleep(Duration::from_millis(20)).await;
    }
    format!("longest gap {longest_gap:.2?}, last failure at {last_failure:.2?}, {errors:#?}")
}

/// Starts 1,000 elections at once, at the default `ttl`, and counts their terms for 30 s.
async fn many() {
    static TERMS: AtomicUsize = AtomicUsize::new(0);
    static ENDED: AtomicUsize = AtomicUsize::new(0);
    let fixture = Fixture::start(Role::Lease).await;
    let (client, mut elections) = (fixture.client().await, JoinSet::new());
    for index in 0..1_000 {
        let election = Election::new(client.lock(&format!("many-{index}")).unwrap(), "a");
        elections.spawn(async move {
            let work = async |term: dcs_core::Term| {
                TERMS.fetch_add(1, Ordering::Relaxed);
                term.stopping().await;
                ENDED.fetch_add(1, Ordering::Relaxed);
            };
            election.lead(work).await.unwrap();
        });
    }
    for seconds in (2..=30).step_by(2) {
        sleep(Duration::from_secs(2)).await;
        println!("after {seconds} s: {TERMS:?} terms began, {ENDED:?} ended");
    }
}
