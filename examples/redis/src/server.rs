//! `redis-server` as a [`Resource`].

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use ha_engine::{Abilities, Condition, Position, Report, Source, StopMode, SyncRule, Timeline};
use ha_runtime::guard::{Guard, ServiceCommand, Signal};
use ha_runtime::{Resource, ResourceError, async_trait};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, InfoDict, RedisResult};
use tokio::time::{sleep, timeout};

/// Redis is read-only only as somebody's replica, and nobody can listen on port 0.
const NOBODY: [&str; 2] = ["127.0.0.1", "0"];
const START_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Redis {
    guard: Guard,
    address: SocketAddr,
    dir: PathBuf,
    client: redis::Client,
}

impl Redis {
    pub fn new(guard: Guard, address: SocketAddr, dir: PathBuf) -> RedisResult<Self> {
        Ok(Self { guard, address, dir, client: redis::Client::open(format!("redis://{address}"))? })
    }

    /// With no timeout, since the engine decides how long a server may be silent.
    async fn connect(&self) -> RedisResult<MultiplexedConnection> {
        let patient =
            AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
        self.client.get_multiplexed_async_connection_with_config(&patient).await
    }

    async fn info(&self) -> Result<InfoDict, ResourceError> {
        let info: InfoDict = redis::cmd("INFO").query_async(&mut self.connect().await?).await?;
        if info.get("process_id") != self.guard.status().service.map(|it| it.process.pid()) {
            return Err(format!("another Redis is listening on {}", self.address).into());
        }
        Ok(info)
    }

    async fn replica_of(&self, master: [&str; 2]) -> Result<(), ResourceError> {
        Ok(redis::cmd("REPLICAOF").arg(&master).exec_async(&mut self.connect().await?).await?)
    }

    async fn await_start(&self) -> Result<(), ResourceError> {
        // Redis gives no sign when it has begun to listen.
        while self.info().await.is_err() {
            if self.guard.status().service.is_none() {
                return Err(format!("it exited; see redis.log in {}", self.dir.display()).into());
            }
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }
}

fn host_and_port(source: &Source) -> Result<[&str; 2], ResourceError> {
    let address = source.conn_url.strip_prefix("redis://").and_then(|it| it.rsplit_once(':'));
    let (host, port) = address.ok_or_else(|| format!("{} is not a Redis", source.name))?;
    Ok([host.trim_matches(['[', ']']), port])
}

fn report(info: &InfoDict) -> Report {
    let text = |key| info.get::<String>(key).unwrap_or_default();
    if text("role") == "master" {
        let position = info.get("master_repl_offset").map(Position);
        let mut report = Report::new(Condition::Primary);
        report.position = position;
        return report;
    }
    let master = text("master_host").parse().ok().zip(info.get("master_port"));
    let master = master.map(|(ip, port)| SocketAddr::new(ip, port)).filter(|it| it.port() != 0);
    let condition = if text("loading") == "1" { Condition::Starting } else { Condition::Standby };
    let mut report = Report::new(condition);
    report.position = info.get("slave_repl_offset").map(Position);
    report.sealed = master.is_none() && report.condition == Condition::Standby;
    report.upstream = master.map(|master| format!("redis://{master}").into());
    report.streaming = text("master_link_status") == "up";
    report
}

#[async_trait]
impl Resource for Redis {
    fn abilities(&self) -> Abilities {
        Abilities::NONE
    }

    async fn probe(&self) -> Report {
        let info = self.info().await;
        match (self.guard.status().service, info) {
            // Never `Empty`: a replica copies its primary by itself, over any data.
            (None, _) => Report::new(Condition::Stopped { was_primary: false }),
            (_, Ok(info)) => report(&info),
            (_, Err(cause)) => Report::new(Condition::Failing { cause: cause.to_string().into() }),
        }
    }

    async fn start_standby(&self, upstream: Option<&Source>) -> Result<(), ResourceError> {
        let command = ServiceCommand::new("redis-server")
            .args(["--bind", &self.address.ip().to_string()])
            .args(["--port", &self.address.port().to_string()])
            .args(["--logfile", "redis.log", "--repl-diskless-sync-delay", "0"])
            .args(["--protected-mode", "no", "--replicaof"])
            .args(upstream.map_or(Ok(NOBODY), host_and_port)?)
            .current_dir(&self.dir);
        self.guard.spawn(command).await?;
        timeout(START_TIMEOUT, self.await_start()).await?
    }

    async fn follow(&self, upstream: &Source) -> Result<(), ResourceError> {
        self.replica_of(host_and_port(upstream)?).await
    }

    async fn detach(&self) -> Result<(), ResourceError> {
        self.replica_of(NOBODY).await
    }

    async fn promote(&self, _: &SyncRule, _: Timeline) -> Result<(), ResourceError> {
        self.replica_of(["NO", "ONE"]).await
    }

    async fn stop(&self, mode: StopMode) -> Result<(), ResourceError> {
        match mode {
            // Redis holds back writes, lets its replicas catch up, and saves.
            StopMode::Clean => self.guard.stop(Signal::Term, Duration::from_secs(60)).await?,
            StopMode::Immediate => self.guard.kill().await?,
        };
        Ok(())
    }
}
