//! Prints the figures on each store's page of the manual, from servers that it starts on loopback.

mod locks;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::Result;
use clap::builder::PossibleValuesParser;
use clap::{Parser, Subcommand};
use dcs_core::conformance::measure_takeover;
use dcs_core::{LeaderLock, Ttl};
use testkit::elections::{claim, seize, terms_lost, ttl};
use testkit::outages::{Outage, recovery};
use testkit::{Host, Store, StoreKind};
use tokio::time::{sleep, timeout};

use locks::{NewClients, connect};

const STORES: [(&str, StoreKind); 6] = [
    ("etcd", StoreKind::Etcd),
    ("consul", StoreKind::Consul),
    ("zookeeper", StoreKind::ZooKeeper),
    ("lease", StoreKind::Lease),
    ("endpoints", StoreKind::Endpoints),
    ("configmaps", StoreKind::ConfigMaps),
];

/// Measures the lock on a store with stock settings.
#[derive(Parser)]
struct Args {
    /// The store. The last three are the objects of Kubernetes
    #[arg(value_parser = PossibleValuesParser::new(STORES.map(|(name, _)| name)))]
    store: String,
    #[command(subcommand)]
    what: What,
}

#[derive(Subcommand)]
enum What {
    /// The time until a successor leads, at a ttl of 3 s
    Takeover {
        #[arg(long, default_value_t = 12)]
        rounds: u32,
    },
    /// How long the loss of a server holds up writes
    Recovery,
    /// How many of one client's locks lose their first term
    Many {
        #[arg(long, default_value_t = 1000)]
        locks: u16,
        #[arg(long, default_value = "10")]
        ttl: Ttl,
    },
}

#[tokio::main]
async fn main() -> Result<()> {
    let Args { store, what } = Args::parse();
    let (_, kind) = STORES.into_iter().find(|(name, _)| *name == store).expect("clap checked it");
    match (what, kind) {
        (What::Takeover { rounds }, _) => {
            print!("{}", measure_takeover(&NewClients(start(kind, 1)?), ttl(3), rounds).await);
            Ok(())
        }
        (What::Recovery, StoreKind::Etcd | StoreKind::Consul | StoreKind::ZooKeeper) => {
            first_writes(kind).await
        }
        (What::Recovery, _) => longest_gaps(kind).await,
        (What::Many { locks, ttl }, _) => many(kind, locks, ttl).await,
    }
}

fn start(kind: StoreKind, servers: usize) -> Result<Store> {
    Store::start(kind, &vec![Host::default(); servers])
}

async fn first_writes(kind: StoreKind) -> Result<()> {
    let outages =
        [(Outage::LeaderKilled, 3), (Outage::LeaderFrozen, 3), (Outage::OnlyServerRestarted, 1)];
    for (outage, servers) in outages {
        let (mut store, mut gaps) = (start(kind, servers)?, [Duration::ZERO; 5]);
        for (round, gap) in gaps.iter_mut().enumerate() {
            let victim = outage.victim(&store)?;
            let lock = connect(&store).await?(&format!("probe-{round}"))?;
            *gap = recovery(&lock, || outage.strike(&mut store, victim)).await;
            store.restart(victim)?;
        }
        gaps.sort();
        let [least, _, median, _, most] = gaps;
        println!("{outage:?}: median {median:.2?} ({least:.2?} to {most:.2?}, n={})", gaps.len());
    }
    Ok(())
}

/// An API server goes on sending some requests to a lost etcd member, so one write proves little.
async fn longest_gaps(kind: StoreKind) -> Result<()> {
    let of_etcd = [Outage::FollowerKilled, Outage::LeaderKilled, Outage::LeaderFrozen].map(Some);
    for outage in [None].into_iter().chain(of_etcd) {
        let mut store = start(kind, 3)?;
        let lock = connect(&store).await?("probe")?;
        seize(&lock, "a", 10).await;
        if let Some(outage) = outage {
            let victim = outage.victim(&store)?;
            outage.strike(&mut store, victim);
            print!("etcd's {outage:?}");
        } else if let Store::Kubernetes { server, .. } = &mut store {
            server.process.restart()?;
            print!("API server restarted");
        }
        println!(": {}", probe(&lock).await);
    }
    Ok(())
}

/// Reads and rewrites the lock for 60 s, giving each round a call's time at the default `ttl`.
async fn probe(lock: &dyn LeaderLock) -> String {
    let (start, mut errors) = (Instant::now(), BTreeSet::new());
    let (mut last_write, mut longest_gap, mut last_failure) = (start, Duration::ZERO, None);
    while start.elapsed() < Duration::from_secs(60) {
        let round = async {
            let seen = lock.observe().await?;
            anyhow::Ok(lock.acquire(seen.version.as_ref(), &claim("a", 10)).await?)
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

async fn many(kind: StoreKind, count: u16, ttl: Ttl) -> Result<()> {
    const HOLD: Duration = Duration::from_secs(20);
    let store = start(kind, 1)?;
    let client = connect(&store).await?;
    let locks: Result<Vec<_>, _> = (0..count).map(|i| client(&format!("many-{i}"))).collect();
    let began = Instant::now();
    let lost = terms_lost(locks?, ttl.as_secs(), HOLD.as_secs()).await;
    let won = began.elapsed().saturating_sub(HOLD);
    println!("all {count} led within {won:.1?}, and {HOLD:?} later {lost} had lost that term");
    Ok(())
}
