//! One member's `Postgres`, with the test in the engine's place.

use std::fs;
use std::ops::Deref;
use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use dcs_core::{Holder, Mono, Nonce, Version as RecordVersion};
use futures_util::FutureExt;
use ha_engine::records::{Cluster, Member, RecordValue, StatusRecord};
use ha_engine::{Condition, Config, Engine, Fields, Report, Setup, Source, SyncRule};
use ha_postgres::postgres::{Postgres, PostgresSettings};
use ha_runtime::guard::{self, Guard, GuardConfig};
use ha_runtime::{Resource, ResourceError};
use serde_json::{Value, json};
use tempfile::TempDir;
use testkit::postgres::{Version, merge, signal};
use testkit::{PATIENCE, Signal, eventually, free_port, output};
use tokio_postgres::{Client, NoTls, SimpleQueryMessage};

/// The test binary's stand-in for `main`: the guard, if it was started as one.
#[test]
fn entry_point() {
    guard::run_if_guard();
    assert_ne!(fs::read_to_string("/proc/thread-self/comm").unwrap(), "ha-guard\n");
}

/// Lets `?` take an action's error.
pub trait Done {
    fn done(self) -> Result<()>;
}

impl Done for Result<(), ResourceError> {
    fn done(self) -> Result<()> {
        self.map_err(|error| anyhow!(error))
    }
}

pub fn rule(acks: usize, standbys: &[&str]) -> SyncRule {
    SyncRule { standbys: standbys.iter().map(|&name| name.into()).collect(), acks }
}

pub struct Node {
    pub name: String,
    pub port: u16,
    pub postgres: Postgres,
    pub guard: Guard,
    pub version: Version,
    /// The `postgresql` and `bootstrap` sections.
    pub local: Value,
    pub dir: TempDir,
}

impl Deref for Node {
    type Target = Postgres;

    fn deref(&self) -> &Postgres {
        &self.postgres
    }
}

/// The user that servers run as, if not our own.
pub fn owner() -> Result<Option<(u32, u32)>> {
    let id = |flag| {
        Ok::<u32, anyhow::Error>(
            output(Command::new("id").args([flag, "postgres"]))?.trim().parse()?,
        )
    };
    (fs::metadata("/proc/self")?.uid() == 0).then(|| Ok((id("-u")?, id("-g")?))).transpose()
}

fn settings(name: &str, local: &Value) -> Result<PostgresSettings> {
    let settings = PostgresSettings::new(name, "demo", &local["postgresql"], &local["bootstrap"])?;
    Ok(owner()?.into_iter().fold(settings, |settings, (uid, gid)| settings.run_as(uid, gid)))
}

impl Node {
    /// A member without data. `$DIR` in `patch` is its own directory.
    pub async fn new(version: Version, name: &str, patch: Value) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("resource-").tempdir()?;
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755))?;
        owner()?.map_or(Ok(()), |(uid, gid)| chown(&dir, Some(uid), Some(gid)))?;
        let (port, path) = (free_port(), dir.path().display().to_string());
        let mut local = json!({
            "postgresql": {
                "listen": format!("127.0.0.1:{port}"),
                "data_dir": format!("{path}/data"),
                "pgpass": format!("{path}/pgpass"),
                "bin_dir": version.bin_dir(),
                "use_pg_rewind": true,
                "parameters": {
                    "unix_socket_directories": path,
                    "shared_buffers": "16MB",
                    "logging_collector": true,
                    "log_directory": path,
                    "log_filename": "server.log",
                },
            },
            "bootstrap": {"initdb": [{"wal-segsize": 1}], "pg_hba": ["# initdb's own rules trust loopback"]},
        });
        merge(&mut local, serde_json::from_str(&patch.to_string().replace("$DIR", &path))?);
        let entry =
            module_path!().split_once("::").context("no crate")?.1.to_owned() + "::entry_point";
        let config = GuardConfig::new(dir.path().join("run"), guard::Signal::Quit);
        let guard = Guard::attach(config.program("/proc/self/exe", ["--exact", &entry])).await?;
        let postgres = Postgres::new(settings(name, &local)?, guard.clone());
        Ok(Self { name: name.into(), port, postgres, guard, version, local, dir })
    }

    pub async fn primary(version: Version, patch: Value) -> Result<Self> {
        let node = Self::new(version, "a", patch).await?;
        node.bootstrap().await.done()?;
        node.start_primary(&SyncRule::default()).await.done()?;
        Ok(node)
    }

    /// A new member that streams from this one.
    pub async fn standby(&self, name: &str, patch: Value) -> Result<Self> {
        let node = Self::new(self.version, name, patch).await?;
        self.tell(json!({}), &[name], &Fields::new())?;
        self.until("a slot", |report| {
            report.status_fields["slots"].as_object().is_some_and(|slots| slots.len() > 1)
        })
        .await?;
        Resource::clone_from(&node.postgres, &self.source(), false).await.done()?;
        node.start_standby(Some(&self.source())).await.done()?;
        node.until("streaming", |report| report.streaming).await?;
        Ok(node)
    }

    pub fn source(&self) -> Source {
        Source::new(&*self.name, format!("postgres://127.0.0.1:{}/postgres", self.port))
    }

    pub fn path(&self, relative: &str) -> PathBuf {
        self.dir.path().join(relative)
    }

    /// A new `Postgres` that remembers nothing, as after a restart of the agent.
    pub async fn restart_agent(&mut self) -> Result<()> {
        self.postgres = Postgres::new(settings(&self.name, &self.local)?, self.guard.clone());
        let is_alone = async || self.check_sole_agent().await.done();
        eventually("the old one's tasks to end", PATIENCE, is_alone).await
    }

    pub fn reload_with(&mut self, patch: Value) -> Result<()> {
        merge(&mut self.local, patch);
        self.postgres.reload(settings(&self.name, &self.local)?);
        Ok(())
    }

    /// Gives it a status: the `config` record's keys, the other members, and the leader's fields.
    pub fn tell(&self, config: Value, peers: &[&str], published: &Fields) -> Result<()> {
        let config = Config::for_new_cluster(serde_json::from_value(config)?)?;
        self.check_config(&config).done()?;
        let members =
            peers.iter().map(|&name| (name.into(), Ok(Arc::new(Member::default())))).collect();
        let mut cluster = Cluster::default();
        cluster.members = members;
        let mut record = StatusRecord::default();
        record.other = Arc::new(published.clone());
        cluster.set(RecordValue::Status(record.into()), RecordVersion::new(1));
        let holder = Holder::new(&*self.name, Nonce(1));
        let setup = Setup::new(holder, "", "", self.abilities(), 1);
        let mut status = Engine::new(Mono::ZERO, setup).status();
        (status.config, status.cluster) = (config.into(), Some(cluster.into()));
        self.notice(&status);
        self.tend(&status).now_or_never().context("tending must not wait")?;
        Ok(())
    }

    pub async fn until(&self, what: &str, holds: impl Fn(&Report) -> bool) -> Result<Report> {
        eventually(what, PATIENCE, async || {
            let report = self.probe().await;
            ensure!(holds(&report), "{} says {report:?}", self.name);
            Ok(report)
        })
        .await
    }

    pub async fn until_stopped(&self) -> Result<Report> {
        self.until("the exit", |report| matches!(report.condition, Condition::Stopped { .. })).await
    }

    /// Waits for a query's answer, which may take its time to appear.
    pub async fn sees(&self, query: &str, expected: &str) -> Result<()> {
        eventually(query, PATIENCE, async || {
            self.probe().await;
            let found = self.sql(query).await?;
            ensure!(found == expected, "{} has {found:?}, not {expected:?}", self.name);
            Ok(())
        })
        .await
    }

    pub async fn connect(&self, login: &str) -> Result<Client> {
        let conninfo =
            format!("host=127.0.0.1 port={} user=postgres dbname=postgres {login}", self.port);
        let (client, connection) = tokio_postgres::connect(&conninfo, NoTls).await?;
        tokio::spawn(connection);
        Ok(client)
    }

    /// The first column of every row, joined by commas.
    pub async fn sql(&self, statements: &str) -> Result<String> {
        let messages = self.connect("").await?.simple_query(statements).await?;
        let cell = |message: &SimpleQueryMessage| match message {
            SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or_default().to_owned()),
            _ => None,
        };
        Ok(messages.iter().filter_map(cell).collect::<Vec<_>>().join(","))
    }

    /// Starts a commit, and returns once it is waiting for standbys. Fails if it is acknowledged.
    pub async fn waiting_commit(&self) -> Result<tokio::task::JoinHandle<bool>> {
        let client = self.connect("application_name=writer").await?;
        let commit =
            tokio::spawn(
                async move { client.batch_execute("INSERT INTO t VALUES (0)").await.is_ok() },
            );
        let waits = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'writer' AND wait_event = 'SyncRep'";
        let outcome = async || {
            ensure!(commit.is_finished() || !self.sql(waits).await?.is_empty());
            Ok(())
        };
        eventually("the commit", PATIENCE, outcome).await?;
        ensure!(!commit.is_finished(), "the commit did not wait");
        Ok(commit)
    }

    pub async fn pid_of(&self, backend_type: &str) -> Result<u32> {
        Ok(self
            .sql(&format!("SELECT pid FROM pg_stat_activity WHERE backend_type = '{backend_type}'"))
            .await?
            .parse()?)
    }

    /// How many data directories it has moved aside.
    pub fn moved_aside(&self) -> Result<usize> {
        let names = fs::read_dir(self.dir.path())?.flatten().map(|entry| entry.file_name());
        Ok(names.filter(|name| name.to_string_lossy().starts_with("data.old-")).count())
    }

    pub fn postmaster(&self) -> Result<u32> {
        Ok(self.guard.status().service.context("not running")?.process.pid())
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let guard = self.guard.clone();
        let runtime = tokio::runtime::Handle::current();
        let stop = async {
            if let Some(service) = guard.status().service {
                let _ = signal(service.process.pid(), Signal::CONT);
            }
            guard.stop(guard::Signal::Quit, std::time::Duration::from_secs(1)).await
        };
        let _ = tokio::task::block_in_place(|| runtime.block_on(stop));
        // Shown only if the test fails.
        let log = fs::read_to_string(self.path("server.log")).unwrap_or_default();
        let lines: Vec<_> = log.lines().collect();
        println!("--- {}\n{}", self.name, lines[lines.len().saturating_sub(25)..].join("\n"));
    }
}
