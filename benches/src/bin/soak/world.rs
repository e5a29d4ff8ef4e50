//! The hosts, and what runs on them.

use std::fs;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::json;
use testkit::network::{Network, Sandbox};
use testkit::postgres::{Cluster, Member, Options, StoreKind};

use crate::evidence::Journal;
use crate::{Args, Mode, StoreName};

/// The members are on the first hosts, and the store's servers on the rest.
pub const MEMBERS: usize = 3;
pub const HOSTS: usize = 6;
/// This member's agent is never ended, so that a leak has the whole run to show.
pub const SURVIVOR: usize = 2;

pub struct World {
    pub cluster: Cluster,
    /// A member that is not part of the cluster, on a store's host.
    pub twin: Member,
    pub ttl: Duration,
    /// When each member's snapshot was taken.
    pub snapshots: [Option<Instant>; MEMBERS],
    pub network: Network,
    pub journal: Journal,
    /// Another fault may make the agents turn one down.
    pub switchovers_done: Arc<AtomicU32>,
}

impl World {
    /// Starts the store, but no member yet.
    pub fn prepare(sandbox: &Sandbox, args: &Args, journal: Journal) -> Result<Self> {
        let network = Network::new(sandbox, HOSTS as u8)?;
        let binary = sandbox.scratch().join("ha-postgres");
        fs::copy(&args.binary, &binary)?;
        let store = match args.store {
            StoreName::Etcd => StoreKind::Etcd,
            StoreName::Consul => StoreKind::Consul,
            StoreName::Zookeeper => StoreKind::ZooKeeper,
            StoreName::Kubernetes => StoreKind::Endpoints,
            StoreName::Configmaps => StoreKind::ConfigMaps,
        };
        let mode = match args.mode {
            Mode::Quorum => json!("quorum"),
            Mode::Sync => json!(true),
            Mode::Async => json!(false),
        };
        // Each promotion begins a new segment, and the files are in memory.
        let initdb = json!([{"encoding": "UTF8"}, {"locale": "C"}, {"wal-segsize": "1"}]);
        let options = Options {
            hosts: network.hosts[..=MEMBERS].into(),
            store_hosts: network.hosts[MEMBERS..].into(),
            store,
            settings: json!({
                "ttl": args.ttl,
                "synchronous_mode": mode,
                "failsafe_mode": !args.no_failsafe,
            }),
            overrides: json!({
                "bootstrap": {"initdb": initdb},
                "restapi": {"allowlist": [Network::OWN_IP]},
            }),
            ..Options::new(binary)
        };
        let mut cluster = Cluster::prepare(options)?;
        Ok(Self {
            twin: cluster.members.pop().context("no spare member")?,
            cluster,
            ttl: Duration::from_secs(args.ttl.into()),
            snapshots: [None; MEMBERS],
            network,
            journal,
            switchovers_done: Arc::default(),
        })
    }
}

pub fn host_name(host: usize) -> String {
    match host.checked_sub(MEMBERS) {
        None => format!("pg-{}", host + 1),
        Some(server) => format!("store-{}", server + 1),
    }
}
