//! A cluster of either agent, in a known state.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde_json::{Value, json};
use testkit::postgres::{self, Agent, Cluster, Member, StoreKind};
use testkit::{Launch, PATIENCE, Process};

use crate::harness::host::random_phase;
use crate::harness::{Options, Side};

/// Lets the last change die down.
const CALM: Duration = Duration::from_millis(500);

/// Which timing an agent runs with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timing {
    Defaults,
    /// The least `ttl` that its makers support.
    Tightest,
}

/// What to start.
#[derive(Clone, Debug)]
pub struct Spec {
    pub side: Side,
    pub cluster: postgres::Options,
    /// Between two attempts of a writer, which limits how exact a gap is.
    pub write_pause: Duration,
    /// Whether pgbench loads the primary during each fault.
    pub pgbench: bool,
}

impl Spec {
    /// Three members on one etcd server.
    pub fn new(options: &Options, side: Side, timing: Timing) -> Self {
        let (agent, settings) = match (side, timing) {
            (Side::Ours, Timing::Defaults) => (Agent::HaPostgres, json!({})),
            (Side::Ours, Timing::Tightest) => (Agent::HaPostgres, json!({"ttl": 3})),
            (Side::Peer, Timing::Defaults) => (Agent::Patroni, json!({})),
            (Side::Peer, Timing::Tightest) => {
                (Agent::Patroni, json!({"ttl": 20, "loop_wait": 1, "retry_timeout": 3}))
            }
        };
        let cluster = postgres::Options { agent, ..postgres::Options::new(&options.agent) };
        let spec = Self { side, cluster, write_pause: Duration::from_millis(5), pgbench: false };
        // Without it, a Patroni member that has diverged never returns.
        spec.settings(settings).settings(json!({"postgresql": {"use_pg_rewind": true}}))
    }

    /// Our defaults, or Patroni with the short loop that serves it best in most cases.
    pub fn against_tightest(options: &Options, side: Side) -> Self {
        Self::new(
            options,
            side,
            if side == Side::Ours { Timing::Defaults } else { Timing::Tightest },
        )
    }

    pub fn settings(self, settings: Value) -> Self {
        Self { cluster: self.cluster.settings(settings), ..self }
    }

    pub fn members(self, count: usize) -> Self {
        Self { cluster: self.cluster.members(count), ..self }
    }

    pub fn store(mut self, store: StoreKind) -> Self {
        self.cluster.store = store;
        self
    }

    /// For gaps of many seconds, which need no finer measure and share the machine.
    pub fn light_writes(self) -> Self {
        Self { write_pause: Duration::from_millis(20), ..self }
    }

    pub fn start(self) -> Result<Bed> {
        Ok(Bed { cluster: Cluster::start(self.cluster.clone())?, spec: self })
    }

    fn seconds(&self, setting: &str, default: u64) -> Duration {
        Duration::from_secs(self.cluster.settings[setting].as_u64().unwrap_or(default))
    }

    pub fn ttl(&self) -> Duration {
        self.seconds("ttl", if self.side == Side::Ours { 10 } else { 30 })
    }

    /// The time between two renewals of the lock.
    fn period(&self) -> Duration {
        if self.side == Side::Ours { self.ttl() / 4 } else { self.seconds("loop_wait", 10) }
    }

    fn synchronous_standbys(&self) -> usize {
        match (&self.cluster.settings["synchronous_mode"], self.side) {
            (Value::Bool(false), _) | (Value::Null, Side::Peer) => 0,
            (Value::Bool(true), _) => 1,
            _ => self.cluster.hosts.len() - 1,
        }
    }
}

#[derive(Debug)]
pub struct Bed {
    pub cluster: Cluster,
    pub spec: Spec,
}

impl Bed {
    /// Waits until the cluster is [whole](Self::whole), and then for a random phase of its loops.
    pub fn settle(&self) -> Result<(usize, usize)> {
        self.calm().inspect(|_| sleep(random_phase(self.spec.period())))
    }

    /// Looks twice, since an agent may answer a request before it has begun to carry it out.
    pub fn calm(&self) -> Result<(usize, usize)> {
        self.whole()?;
        sleep(CALM);
        self.whole()
    }

    /// Waits until every standby streams. Returns the primary and a standby that may succeed it.
    pub fn whole(&self) -> Result<(usize, usize)> {
        let primary = self.cluster.wait_healthy()?;
        let standbys = match self.spec.synchronous_standbys() {
            0 => self.cluster.others(primary),
            count => self.cluster.wait_synchronous(count)?,
        };
        Ok((primary, fastrand::choice(standbys).context("there is no standby")?))
    }

    /// A command line of pgbench for one member's server.
    pub fn pgbench(&self, member: usize) -> Launch {
        let Member { sql_addr, dir, .. } = &self.cluster.members[member];
        Launch::new(self.spec.cluster.version.bin_dir().join("pgbench"), dir.join("pgbench.log"))
            .args(["--host", &sql_addr.ip().to_string(), "--port", &sql_addr.port().to_string()])
            .args(["--username", "postgres"])
            .env("PGDATABASE", "postgres")
    }

    /// Starts pgbench if the cluster is to have it. It ends with the server's sessions, or when dropped.
    pub fn load(&self, member: usize) -> Result<Option<Process>> {
        let start = || {
            let clients = self.pgbench(member).args(["--no-vacuum", "--client=4", "--time=60"]);
            clients.spawn().inspect(|_| sleep(Duration::from_secs(2)))
        };
        self.spec.pgbench.then(start).transpose()
    }
}

/// Like `wait_until`, but at a steady pace, for a wait that is being timed.
pub fn poll<T>(mut probe: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match probe() {
            Err(_) if start.elapsed() < PATIENCE => sleep(Duration::from_millis(20)),
            outcome => return outcome,
        }
    }
}
