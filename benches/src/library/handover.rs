//! From a leader's decision to let go until a waiting rival is told that it leads.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use dcs_core::{Election, LeaderLock, Ttl};
use dcs_etcd::EtcdLock;
use dcs_kubernetes::{Kubernetes, KubernetesConfig};
use etcd_client::ResignOptions;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube_lease_manager::LeaseManagerBuilder;
use testkit::PATIENCE;
use testkit::etcd::Etcd;
use testkit::kubernetes::{ApiServer, Role};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::harness::host::random_phase;
use crate::harness::{Options, Pace, Plan, Recorder, Row, Side, Target, Unit};

const TTL_SECONDS: u64 = 3;
/// Lets a new contender join the queue.
const SETTLING: Duration = Duration::from_millis(100);

/// Dropping it tells the leader that sent it to let go.
type Reign = oneshot::Sender<()>;

/// Where a contender reports that it leads.
#[derive(Clone)]
struct Throne(mpsc::UnboundedSender<(Instant, Reign)>);

impl Throne {
    async fn reign(&self) {
        let (reign, over) = oneshot::channel();
        let _ = self.0.send((Instant::now(), reign));
        let _ = over.await;
    }
}

pub fn plan(plan: &mut Plan) {
    let row = || Row::new("`Election` handover after release", Unit::Seconds);
    let etcd = plan.row(row().variant("etcd").beside("etcd's campaign").target(Target::Times(0.5)));
    plan.job(&etcd, Side::Ours, Pace::Busy, |options, row| crate::block_on(on_etcd(options, &row)));
    let lease = row().variant("Lease").beside("kube-lease-manager").target(Target::Times(50.0));
    let lease = plan.row(lease);
    plan.job(&lease, Side::Ours, Pace::Busy, |options, row| {
        crate::block_on(on_lease(options, &row))
    });
}

async fn on_etcd(options: &Options, row: &Recorder) -> Result<()> {
    let etcd = Etcd::start()?;
    // Neither side polls for a release, so a short phase is as good as any.
    let rounds = Rounds { count: options.runs * 6, period: Duration::from_millis(100) };
    let ours = |name, throne| {
        let endpoints = etcd.endpoints();
        async move { elect(EtcdLock::connect(endpoints, "ours").await?, name, throne).await }
    };
    row.record(Side::Ours, &rounds.run(ours).await?);
    if !options.ours_only {
        let peer = |name, throne| campaign(etcd.endpoints(), name, throne);
        row.record(Side::Peer, &rounds.run(peer).await?);
    }
    Ok(())
}

async fn on_lease(options: &Options, row: &Recorder) -> Result<()> {
    let server = ApiServer::start()?;
    let namespace = server.namespace(Role::Lease)?;
    let rounds = Rounds { count: options.runs * 2, period: Duration::from_secs(TTL_SECONDS - 1) };
    let ours = |name, throne| {
        let config = KubernetesConfig::from_file(&namespace.kubeconfig);
        async move { elect(Kubernetes::connect(config).await?.lock("ours")?, name, throne).await }
    };
    row.record(Side::Ours, &rounds.run(ours).await?);
    if !options.ours_only {
        let file = Kubeconfig::read_from(&server.admin_kubeconfig)?;
        let peer = |name, throne| manage_lease(file.clone(), name, throne);
        row.record(Side::Peer, &rounds.run(peer).await?);
    }
    Ok(())
}

struct Rounds {
    count: u16,
    /// The release comes at a random time within this.
    period: Duration,
}

impl Rounds {
    /// Keeps three contenders in the race, each with its own client. Each leads once and leaves.
    async fn run<F>(&self, contender: impl Fn(String, Throne) -> F) -> Result<Vec<f64>>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let (throne, mut claims) = mpsc::unbounded_channel();
        let mut contenders = JoinSet::new();
        let join = |number| contender(format!("node-{number}"), Throne(throne.clone()));
        contenders.spawn(join(0));
        let (mut released_at, mut samples, mut joined) = (None::<Instant>, Vec::new(), 1);
        while samples.len() < self.count.into() {
            let claim = timeout(PATIENCE, claims.recv()).await;
            while let Some(ended) = contenders.try_join_next() {
                ended??;
            }
            let (won_at, reign) = claim?.context("nobody contends")?;
            samples.extend(released_at.map(|time| (won_at - time).as_secs_f64()));
            while joined < samples.len() + 3 {
                contenders.spawn(join(joined));
                joined += 1;
            }
            sleep(SETTLING + random_phase(self.period)).await;
            released_at = Some(Instant::now());
            drop(reign);
        }
        Ok(samples)
    }
}

async fn elect(lock: impl LeaderLock + 'static, name: String, throne: Throne) -> Result<()> {
    let election = Election::new(lock, name).with_ttl(Ttl::from_secs(TTL_SECONDS)?);
    Ok(election.lead(|_| throne.reign()).await?)
}

async fn campaign(endpoints: Vec<String>, name: String, throne: Throne) -> Result<()> {
    let mut client = etcd_client::Client::connect(endpoints, None).await?;
    // Longer than any round, which spares the peer its keep-alives.
    let lease = client.lease_grant(600, None).await?.id();
    let key = client.campaign("peer", name, lease).await?.take_leader().context("no key")?;
    throne.reign().await;
    client.resign(Some(ResignOptions::new().with_leader(key))).await?;
    Ok(())
}

async fn manage_lease(file: Kubeconfig, name: String, throne: Throne) -> Result<()> {
    let mut config =
        kube::Config::from_custom_kubeconfig(file, &KubeConfigOptions::default()).await?;
    config.proxy_url = None;
    let builder = LeaseManagerBuilder::new(config.try_into()?, "peer").with_identity(name);
    let manager = builder.with_duration(TTL_SECONDS).with_grace(1).build().await?;
    let (mut leads, task) = manager.watch().await;
    leads.wait_for(|leads| *leads).await?;
    throne.reign().await;
    drop(leads);
    task.await??;
    Ok(())
}
