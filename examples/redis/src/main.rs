//! Automatic failover for a Redis primary and its replicas. The README has its limits.

mod server;

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use clap::Parser;
use dcs_consul::{Consul, ConsulConfig};
use dcs_core::{ClusterStore, LeaderLock, StoreError, Ttl};
use dcs_etcd::{Etcd, EtcdConfig};
use dcs_kubernetes::{ClusterConfig, Kubernetes, KubernetesConfig};
use dcs_zookeeper::{ZooKeeper, ZooKeeperConfig};
use ha_engine::{Settings, SyncMode};
use ha_runtime::api::ApiConfig;
use ha_runtime::guard::{self, Guard, GuardConfig, Signal};
use ha_runtime::{Agent, AgentConfig, Fencing, PendingStore};
use tokio::signal::unix::{SignalKind, signal};

/// Runs redis-server as one member of a cluster with automatic failover.
#[derive(Parser)]
struct Args {
    /// etcd://, consul:// or zookeeper:// and HOST:PORT[,HOST:PORT...], or kubernetes://
    #[arg(long)]
    store: String,
    /// The cluster's name
    #[arg(long, default_value = "redis")]
    scope: String,
    /// This member's name; on Kubernetes, its pod's
    #[arg(long)]
    name: String,
    /// The IP:PORT for Redis, which the other members must be able to reach
    #[arg(long)]
    listen: SocketAddr,
    /// The HOST:PORT for the HTTP API, likewise
    #[arg(long)]
    api: String,
    /// A directory for this member's data and its guard
    #[arg(long)]
    dir: PathBuf,
    /// Seconds that the lock outlives its last renewal, in a new cluster
    #[arg(long, default_value = "10")]
    ttl: Ttl,
}

fn main() -> Result<()> {
    guard::run_if_guard();
    tracing_subscriber::fmt().with_writer(std::io::stderr).init();
    run(Args::parse())
}

#[tokio::main(flavor = "current_thread")]
async fn run(args: Args) -> Result<()> {
    let (mut terminate, mut interrupt) =
        (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let (url, scope) = (args.store.clone(), args.scope.clone());
    let store = PendingStore::connect(args.store, move || connect(url.clone(), scope.clone()));
    // On any other signal Redis goes on for a while.
    let guard = Guard::attach(GuardConfig::new(args.dir.join("guard"), Signal::Kill)).await?;
    let redis = server::Redis::new(guard.clone(), args.listen, args.dir.canonicalize()?)?;

    let mut settings = Settings::default();
    settings.ttl = args.ttl;
    settings.synchronous_mode = SyncMode::Off;
    let (conn_url, api) = (format!("redis://{}", args.listen), ApiConfig::new(args.api));
    let mut config = AgentConfig::new(args.scope, args.name, conn_url, api);
    config.config = settings.into();
    let (redis, fencing) = (Arc::new(redis), Fencing::Guard(guard));
    let agent = Agent::new(config, store.clone(), store.clone(), redis, fencing).start().await?;
    let outcome = tokio::select! {
        ended = agent.finished() => return Ok(ended?),
        error = store.refused() => Err(error.into()),
        _ = terminate.recv() => Ok(()),
        _ = interrupt.recv() => Ok(()),
    };
    agent.shutdown().await?;
    outcome
}

type Store = (Box<dyn LeaderLock>, Box<dyn ClusterStore>);

async fn connect(url: String, scope: String) -> Result<Store, StoreError> {
    let (kind, hosts) = url.split_once("://").unwrap_or_default();
    let (hosts, path) = (hosts.split(','), &format!("service/{scope}"));
    Ok(match kind {
        "etcd" => {
            let etcd = Etcd::connect(EtcdConfig::new(hosts)).await?;
            (Box::new(etcd.lock(path)?), Box::new(etcd.cluster(path)?))
        }
        "consul" => {
            let consul = Consul::connect(ConsulConfig::new(hosts)).await?;
            (Box::new(consul.lock(path)?), Box::new(consul.cluster(path)?))
        }
        "zookeeper" => {
            let zookeeper = ZooKeeper::connect(ZooKeeperConfig::new(hosts)).await?;
            (Box::new(zookeeper.lock(path)?), Box::new(zookeeper.cluster(path)?))
        }
        "kubernetes" => {
            let kubernetes = Kubernetes::connect(KubernetesConfig::default()).await?;
            let (lock, cluster) = kubernetes.cluster(ClusterConfig::new(scope))?;
            (Box::new(lock), Box::new(cluster))
        }
        _ => {
            let rule = "--store must start with etcd://, consul://, zookeeper:// or kubernetes://";
            return Err(StoreError::InvalidSettings(rule.into()));
        }
    })
}
