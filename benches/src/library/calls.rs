//! Each call of the two traits, on one server of each store.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dcs_core::{RecordName, Renewal, Ttl};
use futures_util::StreamExt;
use testkit::elections::claim;
use testkit::postgres::Store;
use testkit::{Host, PATIENCE};
use tokio::time::{sleep, timeout};

use crate::harness::{Pace, Plan, Row, Side, Unit};
use crate::stores::{Client, STORES};

const NAME: &str = "calls";
const MEMBER: &str = "calls-a";
const CALLS: [&str; 14] = [
    "Connect",
    "`observe`",
    "`acquire`",
    "`renew`",
    "`renew`, written",
    "`release`",
    "Open a watch on the lock",
    "From `release` to a watcher's wake-up",
    "`load`",
    "`write`",
    "`delete`",
    "`announce`, changed",
    "`announce`, unchanged",
    "`withdraw`",
];

#[derive(Default)]
struct Stopwatch(BTreeMap<&'static str, Vec<f64>>);

impl Stopwatch {
    async fn time<T>(&mut self, name: &'static str, call: impl Future<Output = T>) -> T {
        let start = Instant::now();
        let output = call.await;
        self.note(name, start.elapsed());
        output
    }

    fn note(&mut self, name: &'static str, took: Duration) {
        self.0.entry(name).or_default().push(took.as_secs_f64());
    }
}

pub fn plan(plan: &mut Plan) {
    for (kind, store_name) in STORES {
        let rows = CALLS.map(|call| plan.row(Row::new(call, Unit::Seconds).variant(store_name)));
        plan.job(&rows[0].clone(), Side::Ours, Pace::Busy, move |options, _| {
            let store = Store::start(kind, &[Host::default()])?;
            if let Store::Kubernetes { server, namespace, .. } = &store {
                server.add_pods(&namespace.name, &[MEMBER], &[("cluster-name", NAME)])?;
            }
            let Stopwatch(samples) = crate::block_on(measure(&store, options.runs * 10))?;
            rows.iter().zip(CALLS).for_each(|(row, call)| row.record(Side::Ours, &samples[call]));
            Ok(())
        });
    }
}

async fn measure(store: &Store, rounds: u16) -> Result<Stopwatch> {
    let mut watch = Stopwatch::default();
    let client = Client::connect(store, NAME).await?;
    for round in 0..rounds {
        let watcher = watch.time("Connect", Client::connect(store, NAME)).await?;
        one_term(&mut watch, &client, &watcher).await?;
        one_record(&mut watch, &client, round).await?;
    }
    Ok(watch)
}

async fn one_term(watch: &mut Stopwatch, holder: &Client, watcher: &Client) -> Result<()> {
    let (lock, record) = (&holder.lock, claim("a", Ttl::default().as_secs()));
    let free = lock.observe().await?.version;
    let grant = watch.time("`acquire`", lock.acquire(free.as_ref(), &record)).await?;
    let next = |counter| {
        let mut next = record.clone().with_token(grant.token);
        next.counter = counter;
        next
    };
    watch.time("`observe`", lock.observe()).await?;
    let (first, second, last) = (next(1), next(2), next(3).into_released());
    let renewal = lock.renew(&grant.version, &first, Renewal::MayBeSilent);
    let version = watch.time("`renew`", renewal).await?;
    let renewal = lock.renew(&version, &second, Renewal::MustWrite);
    let version = watch.time("`renew`, written", renewal).await?;

    let mut wake_ups = watch.time("Open a watch on the lock", watcher.lock.watch()).await?;
    // A new watch may wake for no reason.
    wake_ups.by_ref().take_until(sleep(Duration::from_millis(20))).count().await;
    let start = Instant::now();
    let woken = async { timeout(PATIENCE, wake_ups.next()).await.ok()?.map(|()| start.elapsed()) };
    let (released, woken) =
        tokio::join!(watch.time("`release`", lock.release(&version, &last)), woken);
    released?;
    watch.note("From `release` to a watcher's wake-up", woken.context("the watch did not wake")?);
    Ok(())
}

async fn one_record(watch: &mut Stopwatch, client: &Client, round: u16) -> Result<()> {
    let (cluster, name) = (&client.cluster, RecordName::Sync);
    let version = watch.time("`write`", cluster.write(name, r#"{"leader":"a"}"#, None)).await?;
    for call in ["`announce`, changed", "`announce`, unchanged"] {
        let entry = format!(r#"{{"state":"running","xlog_location":{round}}}"#);
        watch.time(call, cluster.announce(MEMBER, &entry, Ttl::default())).await?;
    }
    watch.time("`load`", cluster.load()).await?;
    watch.time("`delete`", cluster.delete(name, &version)).await?;
    Ok(watch.time("`withdraw`", cluster.withdraw(MEMBER)).await?)
}
