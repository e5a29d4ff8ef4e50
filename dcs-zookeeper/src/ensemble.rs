//! Opening a session on whichever server works.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use dcs_core::backend::all_failed;
use dcs_core::{StoreError, Ttl};
use futures_util::stream::{FuturesUnordered, StreamExt};
use tokio::net::TcpStream;
use tokio::time::{Instant, sleep, timeout_at};
use zookeeper_client as zk;

use crate::ZooKeeperConfig;
use crate::config::Server;
use crate::session::Session;
use crate::tls::Tls;

/// How long all servers together get to open one session.
pub(crate) const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);
/// How long a server has to itself, before the next is tried as well.
const HEAD_START: Duration = Duration::from_millis(50);
/// The least time between two attempts on one server.
pub(crate) const PAUSE: Duration = Duration::from_millis(100);

/// The servers, and what a session with them needs.
pub(crate) struct Ensemble {
    pub(crate) chroot: String,
    servers: Vec<Server>,
    tls: Option<Tls>,
    connector: zk::Connector,
    acls: Arc<[zk::Acl]>,
    /// The server to try first.
    preferred: AtomicUsize,
}

impl Ensemble {
    pub(crate) fn new(config: &ZooKeeperConfig) -> Result<Self, StoreError> {
        let (servers, chroot) = config.servers()?;
        config.check_security()?;
        let mut connector = zk::Client::connector().with_fail_eagerly();
        for (scheme, credential) in &config.auth {
            connector = connector.with_auth(scheme, credential.as_bytes());
        }
        let acls = match config.acls.as_slice() {
            [] => zk::Acls::anyone_all().to_vec().into(),
            acls => acls.iter().map(|acl| acl.0.clone()).collect(),
        };
        let tls = Tls::load(config, &servers)?;
        Ok(Self { chroot, servers, tls, connector, acls, preferred: AtomicUsize::new(0) })
    }

    /// Puts a server that has failed last in line.
    pub(crate) fn avoid(&self, server: usize) {
        let next = (server + 1) % self.servers.len();
        let _ = self.preferred.compare_exchange(server, next, Ordering::Relaxed, Ordering::Relaxed);
    }

    /// Opens a session that times out after `ttl`. Fails once every server has.
    pub(crate) async fn open(&self, ttl: Ttl) -> Result<Session, StoreError> {
        let (count, first) = (self.servers.len(), self.preferred.load(Ordering::Relaxed));
        let attempt = async |index: usize, delay: Duration| {
            sleep(delay).await;
            (index, self.connect(&self.servers[index], ttl).await)
        };
        let mut attempts: FuturesUnordered<_> = (0..count)
            .map(|turn| attempt((first + turn) % count, HEAD_START * turn as u32))
            .collect();
        let mut failures = vec![None; count];
        let deadline = Instant::now() + CONNECT_TIMEOUT;
        while let Ok(Some((index, outcome))) = timeout_at(deadline, attempts.next()).await {
            match outcome {
                Ok(client) => {
                    self.preferred.store(index, Ordering::Relaxed);
                    return Ok(Session::new(client, index, self.acls.clone()));
                }
                Err(error) => failures[index] = Some(error),
            }
            if failures.iter().all(Option::is_some) {
                break;
            }
            // While a frozen server keeps us waiting, the others may finish their election.
            attempts.push(attempt(index, PAUSE));
        }
        let silent = |server| {
            StoreError::Unavailable(format!(
                "ZooKeeper at {server}: silent for {CONNECT_TIMEOUT:?}"
            ))
        };
        let outcomes = self.servers.iter().zip(failures);
        Err(all_failed(outcomes.map(|(server, failure)| failure.unwrap_or_else(|| silent(server)))))
    }

    async fn connect(&self, server: &Server, ttl: Ttl) -> Result<zk::Client, StoreError> {
        let connector = self.connector.clone().with_session_timeout(ttl.duration());
        let address = server.to_string();
        let connected = match &self.tls {
            Some(tls) => tls.connect(connector, &address).await,
            None => connector.connect(&address).await,
        };
        match connected {
            Ok(client) => Ok(client),
            Err(zk::Error::AuthFailed) => Err(StoreError::Unauthenticated(format!(
                "ZooKeeper at {server} refused the authentication scheme, or demands another"
            ))),
            Err(_) => Err(self.diagnose(server).await),
        }
    }

    /// The client reports every failure to connect as "no available hosts", so look again.
    async fn diagnose(&self, server: &Server) -> StoreError {
        let stream = match TcpStream::connect((server.host.as_str(), server.port)).await {
            Ok(stream) => stream,
            Err(cause) => {
                return StoreError::Unavailable(format!("ZooKeeper at {server}: {cause}"));
            }
        };
        if let Some(tls) = &self.tls
            && let Err(error) = tls.check(server, stream).await
        {
            return error;
        }
        StoreError::Unavailable(format!(
            "ZooKeeper at {server} takes connections but opens no session: it may have no quorum, \
             be at maxClientCnxns, or expect other TLS settings"
        ))
    }
}
