//! One postmaster, from its start or adoption to its exit.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Instant;

use ha_engine::{Fields, Position};
use ha_runtime::guard::{ProcessId, Signal};

use super::address::Address;
use super::conf::Plan;
use super::connection::{Connection, knock};
use super::error::{At, Error, Result};
use super::log_end::{Tail, TailKey};
use super::look::Look;
use super::observation::Facts;
use super::postmaster::{self, Phase, PidFile};
use super::records::Record;
use super::server::Server;
use super::wal::Lineage;

/// Whether commits really wait by `synchronous_standby_names`. They do only once the checkpointer has
/// noticed that it is not empty, which `SHOW` does not tell.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Enforcement {
    Proven,
    /// The server was adopted with its setting.
    #[default]
    Assumed,
    Unproven,
}

#[derive(Default)]
pub struct State {
    /// Unknown for an adopted server until it answers.
    pub plan: Option<Plan>,
    /// Rises whenever the plan changes, so that a look that overlaps a change proves nothing.
    pub epoch: u64,
    /// Every process has been told that there is no upstream and no archive.
    pub cut_off: bool,
    pub sealed_at: Option<Position>,
    pub enforcement: Enforcement,
    /// The latest timeline with any log on the disk.
    pub latest: Option<Lineage>,
    pub tail: Option<(TailKey, Tail)>,
    /// The last record on the disk when the server was first found starting.
    pub started_with: Option<Option<Record>>,
    /// The slots that the agent has made or taken over, once that list has been read.
    pub own_slots: Option<BTreeSet<String>>,
    /// The probe's last look.
    pub seen: Option<Arc<Look>>,
    /// The parameters that wait for a restart, and the configuration's load time when that was so.
    pub pending_restart: (Fields, String),
    /// Each [`PidFile::memory`] that was seen since the server last took connections.
    pub recoveries: BTreeSet<String>,
    pub postmaster_trouble: Option<String>,
    pub disk_trouble: Option<String>,
    /// When the shutdown checkpoint was seen written, with the postmaster still there.
    pub shut_down_at: Option<Instant>,
}

impl State {
    pub fn note_proof(&mut self) {
        (self.enforcement, self.epoch) = (Enforcement::Proven, self.epoch + 1);
    }
}

/// Each is a connection that is kept open, so that a failover waits for no login.
#[derive(Clone, Copy)]
pub enum Line {
    Probe,
    Actions,
}

pub struct Run {
    pub process: ProcessId,
    pub address: OnceLock<Address>,
    pub facts: OnceLock<Facts>,
    lines: [tokio::sync::Mutex<Option<Arc<Connection>>>; 2],
    state: Mutex<State>,
}

impl Run {
    pub fn new(process: ProcessId, state: State) -> Arc<Self> {
        let (address, facts, lines) = Default::default();
        Arc::new(Self { process, address, facts, lines, state: Mutex::new(state) })
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn signal_child(&self, pid: i32, signal: rustix::process::Signal) {
        postmaster::signal_child(self.process, pid, signal);
    }
}

impl Server {
    /// The postmaster that is already known, if it still runs.
    pub fn known_run(&self) -> Option<Arc<Run>> {
        let process = self.guard.status().service?.process;
        self.memory().run.clone().filter(|run| run.process == process)
    }

    /// The running postmaster, which is handed to the guard if something else started it.
    pub async fn find_run(&self) -> Result<Option<Arc<Run>>> {
        if let Some(run) = self.known_run() {
            return Ok(Some(run));
        }
        let _launching = self.launching.lock().await;
        if let Some(run) = self.known_run() {
            return Ok(Some(run));
        }
        self.memory().run = None;
        let context = self.context();
        let find = move || {
            postmaster::find(&context.settings.data_dir, &context.options.program("postgres"))
        };
        let service = match self.guard.status().service {
            Some(service) => service,
            None => match self.on_disk(find).await? {
                Some(process) => {
                    let service = self.guard.adopt(process).await?;
                    tracing::info!("adopted the running PostgreSQL, process {}", process.pid());
                    service
                }
                None => return Ok(None),
            },
        };
        Ok(Some(self.memory().run.insert(Run::new(service.process, State::default())).clone()))
    }

    pub async fn running(&self) -> Result<Arc<Run>> {
        self.find_run().await?.ok_or(Error::NotRunning)
    }

    pub fn check_alive(&self, run: &Run) -> Result<()> {
        let status = self.guard.status();
        let is_alive = status.service.is_some_and(|service| service.process == run.process);
        is_alive.then_some(()).ok_or(Error::Exited(status.last_exit))
    }

    /// Reads the pid file, and from it where the server listens.
    pub async fn phase(&self, run: &Run) -> Result<Phase> {
        let context = self.context();
        let data_dir = context.settings.data_dir.clone();
        let file = self.on_disk(move || PidFile::read(&data_dir)).await?;
        let Some(file) = file.filter(|file| file.pid == run.process.pid()) else {
            return Ok(Phase::Starting);
        };
        if file.phase != Phase::Starting {
            run.address.get_or_init(|| file.address(&context.settings));
        }
        Ok(file.phase)
    }

    /// A new connection, for a statement that may take long.
    pub async fn connect(&self, run: &Run) -> Result<Connection> {
        if self.phase(run).await? != Phase::Ready {
            return Err(Error::NotReady);
        }
        let address = run.address.get().ok_or(Error::NotReady)?;
        Connection::local(address, &self.context().settings.superuser).await
    }

    pub async fn line(&self, run: &Run, line: Line) -> Result<Arc<Connection>> {
        let mut kept = run.lines[line as usize].lock().await;
        match &*kept {
            Some(connection) if !connection.is_closed() => Ok(connection.clone()),
            _ => Ok(kept.insert(Arc::new(self.connect(run).await?)).clone()),
        }
    }

    /// Returns once the postmaster has read its files and signalled every child to do the same, which
    /// it does before it accepts another connection.
    pub async fn reload_files(&self, run: &Run) -> Result<()> {
        self.guard.signal(Signal::Hup).await?;
        let Some(address) = run.address.get() else { return Ok(()) };
        let knocked = tokio::time::timeout(self.context().ttl(), knock(address)).await;
        knocked.map_err(|_| Error::TimedOut("the postmaster to reload"))?.at(address.host.as_ref())
    }
}
