//! One member: its files, its agent, and every process that the agent starts.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, thread};

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::family::{Family, proc_file};
use super::{Agent, Options, PASSWORD, Store, merge, sql};
use crate::http::{Reply, request};
use crate::{Host, Launch, Process, Proxy, Signal, output, program};

/// One member of a [`Cluster`](super::Cluster). Dropping it kills all its processes.
#[derive(Debug)]
pub struct Member {
    /// `pg-1` for the first.
    pub name: String,
    /// What the next [`start`](Self::start) runs.
    pub agent: Agent,
    /// The content of its file, which each [`start`](Self::start) writes.
    pub config: Value,
    /// Where it runs.
    pub host: Host,
    /// Where PostgreSQL listens.
    pub sql_addr: SocketAddr,
    /// Where the agent listens. No proxy is in the way.
    pub api_addr: SocketAddr,
    /// With [`Options::proxies`], its way to each server of the store.
    pub store_proxies: Vec<Proxy>,
    /// With [`Options::proxies`], every other member's way to its API.
    pub api_proxy: Option<Proxy>,
    /// Its own link to the `ha-postgres` binary.
    pub binary: PathBuf,
    /// Its own folder, which its processes may write to.
    pub dir: PathBuf,
    /// What its agent's environment has beyond the test's.
    pub env: Vec<(String, String)>,
    family: Family,
    process: Option<Process>,
}

impl Member {
    pub(super) fn new(
        index: usize,
        dir: PathBuf,
        options: &Options,
        store: &Store,
    ) -> Result<Self> {
        let host = options.hosts[index].clone();
        let (sql_addr, api_addr) = (host.free_addr(), host.free_addr());
        let mut store_addrs = store.addrs();
        let (mut store_proxies, mut api_proxy) = (Vec::new(), None);
        if options.proxies {
            store_proxies = store_addrs.into_iter().map(Proxy::start).collect::<Result<_>>()?;
            store_addrs = store_proxies.iter().map(Proxy::addr).collect();
            api_proxy = Some(Proxy::start(api_addr)?);
        }
        let (config, kubeconfig) = store.access(index, &store_addrs)?;
        let paths = [("HOME", Some(&dir)), ("RUNTIME_DIRECTORY", Some(&dir))];
        let paths = paths.into_iter().chain([("KUBECONFIG", kubeconfig.as_ref())]);
        let env = paths.filter_map(|(name, path)| Some((name.into(), path?.display().to_string())));
        let mut member = Self {
            name: name_of(index),
            agent: options.agent,
            env: env.collect(),
            family: Family::new(&dir.join("data"))?,
            binary: dir.join("ha-postgres"),
            process: None,
            config,
            host,
            sql_addr,
            api_addr,
            store_proxies,
            api_proxy,
            dir,
        };
        member.configure(member.base_config(options));
        member.configure(options.overrides.clone());
        member.create_files(&options.binary)?;
        Ok(member)
    }

    fn base_config(&self, options: &Options) -> Value {
        let login = |name| json!({"username": name, "password": PASSWORD});
        let api = self.api_proxy.as_ref().map_or(self.api_addr, Proxy::addr);
        json!({
            "scope": options.scope,
            "name": self.name,
            "restapi": {"listen": self.api_addr, "connect_address": api},
            "watchdog": {"mode": "off"},
            "bootstrap": {
                "dcs": options.settings,
                "initdb": [{"encoding": "UTF8"}, {"locale": "C"}],
            },
            "postgresql": {
                "listen": self.sql_addr,
                "connect_address": self.sql_addr,
                "data_dir": self.data_dir(),
                "bin_dir": options.version.bin_dir(),
                "pgpass": self.dir.join("pgpass"),
                "authentication": {"superuser": login("postgres"), "replication": login("replicator")},
                "pg_hba": [
                    "local all all trust",
                    "host all all samenet trust",
                    "host replication all samenet trust",
                ],
                "parameters": {
                    "unix_socket_directories": self.dir,
                    "shared_buffers": "16MB",
                    // Unlike POSIX segments, these go with the data directory.
                    "dynamic_shared_memory_type": "mmap",
                },
            },
        })
    }

    fn create_files(&self, binary: &Path) -> Result<()> {
        fs::create_dir(&self.dir)?;
        if rustix::process::geteuid().is_root() {
            output(Command::new("chown").arg("postgres:").arg(&self.dir))?;
        }
        // A cluster of Patroni members needs no binary.
        if binary.exists() && fs::hard_link(binary, &self.binary).is_err() {
            // Written from this process, a thread that forks meanwhile would keep it busy.
            output(Command::new("install").arg(binary).arg(&self.binary))?;
        }
        Ok(())
    }

    /// [Merges](merge) into [`config`](Self::config), for instance `{"tags": {"nosync": true}}`.
    pub fn configure(&mut self, overrides: Value) {
        merge(&mut self.config, overrides);
    }

    /// Writes [`config`](Self::config) as JSON, which is YAML too, and returns the file's path.
    pub fn write_config(&self) -> Result<PathBuf> {
        let path = self.dir.join("patroni.yml");
        fs::write(&path, format!("{:#}\n", self.config))?;
        Ok(path)
    }

    /// PostgreSQL's data directory.
    pub fn data_dir(&self) -> PathBuf {
        self.dir.join("data")
    }

    /// Starts the [`agent`](Self::agent) without waiting for it. One that runs is killed first,
    /// and PostgreSQL is left alone.
    pub fn start(&mut self) -> Result<()> {
        self.process = None;
        let agent = match self.agent {
            Agent::HaPostgres => self.binary.clone(),
            Agent::Patroni => program("patroni")?,
        };
        self.process = Some(self.launch()?.arg(agent).arg(self.write_config()?).spawn()?);
        Ok(())
    }

    /// A command line, still without its program, for a process that counts as this member's.
    pub fn launch(&self) -> Result<Launch> {
        let launch = self.family.launch(&self.dir.join("log"))?.current_dir(&self.dir);
        let launch = launch.on(&self.host).instead_of_root("postgres");
        let launch = launch.env("no_proxy", "*").env("NO_PROXY", "*");
        Ok(self.env.iter().fold(launch, |launch, (name, value)| launch.env(name, value)))
    }

    /// The agent alone, to freeze, kill or terminate.
    ///
    /// # Panics
    /// If it was never started.
    pub fn process(&mut self) -> &mut Process {
        self.process.as_mut().expect("the member was never started")
    }

    /// Kills every process of the member at once, as if its host were lost.
    pub fn kill(&mut self) -> Result<()> {
        self.family.kill()?;
        self.process.as_mut().map(Process::kill);
        Ok(())
    }

    /// Sends a signal to every process of the member.
    pub fn signal_all(&self, signal: Signal) {
        self.family.signal(signal);
    }

    /// All its live processes.
    pub fn pids(&self) -> Vec<u32> {
        self.family.pids()
    }

    /// The live process whose command line, as `ps` shows it, holds `text`.
    pub fn pid_of(&self, text: &str) -> Result<u32> {
        let found = self.pids().into_iter().find(|&pid| proc_file(pid, "cmdline").contains(text));
        found.with_context(|| format!("{} has no process like {text:?}", self.name))
    }

    /// The live agent.
    pub fn agent_pid(&self) -> Result<u32> {
        let pid = self.process.as_ref().map(Process::pid).filter(|&pid| self.family.has(pid));
        pid.with_context(|| format!("{} has no agent", self.name))
    }

    /// The live guard.
    pub fn guard_pid(&self) -> Result<u32> {
        self.pid_of("ha-guard\0")
    }

    /// The live postmaster.
    pub fn postmaster_pid(&self) -> Result<u32> {
        self.family.postmaster().with_context(|| format!("{} has no postmaster", self.name))
    }

    /// All that its agents and servers have written.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir.join("log")).unwrap_or_default()).into()
    }

    /// Runs [`sql`] on its server.
    pub fn sql(&self, statements: &str) -> Result<String> {
        sql(self.sql_addr, statements)
    }

    /// Asks its agent.
    pub fn get(&self, path: &str) -> Result<Reply> {
        request(self.api_addr, "GET", path, None)
    }

    /// Sends its agent a request with a body.
    pub fn send(&self, method: &str, path: &str, body: Value) -> Result<Reply> {
        request(self.api_addr, method, path, Some(&body))
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        let Some(logs) = env::var_os("HA_TEST_LOGS").map(PathBuf::from) else { return };
        let folder = logs.join(thread::current().name().unwrap_or("cluster").replace("::", "."));
        let save = |()| fs::write(folder.join(&self.name), self.log());
        if let Err(error) = fs::create_dir_all(&folder).and_then(save) {
            eprintln!("cannot save a log in {}: {error}", folder.display());
        }
    }
}

pub(super) fn name_of(index: usize) -> String {
    format!("pg-{}", index + 1)
}
