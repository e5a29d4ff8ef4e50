//! The agent's own connections to PostgreSQL.

use std::io;
use std::ops::Deref;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio::sync::OnceCell;
use tokio::task::JoinSet;
use tokio_postgres::config::{ChannelBinding, SslMode};
use tokio_postgres::{Client, Config, Statement};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::address::Address;
use super::error::{Error, Result};
use super::files::blocking;
use super::settings::Login;
use super::tls;

/// Overrides what a database's or role's own settings could do to the agent's sessions.
const SESSION: &str = "-c search_path=pg_catalog -c statement_timeout=0 -c lock_timeout=0 \
    -c idle_session_timeout=0 -c default_transaction_read_only=off -c synchronous_commit=local \
    -c default_transaction_isolation=read\\ committed -c datestyle=ISO -c jit=off \
    -c log_statement=none -c log_min_duration_statement=-1";
const SUPERUSER_ONLY: &str = " -c log_statement";

const PEER_PATIENCE: Duration = Duration::from_secs(10);

/// A session that closes when this is dropped, even in the middle of a query.
pub struct Connection {
    client: Client,
    /// The probe's query, once prepared.
    pub observation: OnceCell<Statement>,
    _socket: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Deref for Connection {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Connection {
    pub async fn local(address: &Address, superuser: &Login) -> Result<Self> {
        Self::open(address, superuser, true).await
    }

    pub async fn to_peer(address: &Address, login: &Login) -> Result<Self> {
        let opened = tokio::time::timeout(PEER_PATIENCE, Self::open(address, login, false)).await;
        opened.map_err(|_| Error::TimedOut("a connection to the other member's PostgreSQL"))?
    }

    async fn open(address: &Address, login: &Login, is_local: bool) -> Result<Self> {
        let mut config = Config::new();
        config.host(&address.host).port(address.port).dbname(&address.database);
        config.user(&login.username).application_name("ha-postgres");
        config.options(if is_local {
            SESSION
        } else {
            SESSION.split(SUPERUSER_ONLY).next().unwrap_or_default()
        });
        config
            .keepalives_idle(PEER_PATIENCE)
            .keepalives_interval(PEER_PATIENCE / 5)
            .tcp_user_timeout(PEER_PATIENCE * 3);
        if let Some(password) = &login.password {
            config.password(&password.0);
        }
        let mode = match login.sslmode.as_str() {
            _ if address.is_socket() => SslMode::Disable,
            "disable" => SslMode::Disable,
            "allow" | "prefer" => SslMode::Prefer,
            _ => SslMode::Require,
        };
        config.channel_binding(match login.channel_binding.as_deref() {
            Some("require") if !address.is_socket() => ChannelBinding::Require,
            Some("disable") => ChannelBinding::Disable,
            _ => ChannelBinding::Prefer,
        });
        let login = login.clone();
        let tls =
            MakeRustlsConnect::new(blocking(move || tls::client_config(&login, is_local)).await?);
        let (client, socket) = match config.ssl_mode(mode).connect(tls.clone()).await {
            // As libpq does, for a server whose TLS is unusable or whose rules want none.
            Err(error) if mode == SslMode::Prefer && may_be_due_to_tls(&error) => {
                config.ssl_mode(SslMode::Disable).connect(tls).await.map_err(|_| error)?
            }
            connected => connected?,
        };
        let mut task = JoinSet::new();
        task.spawn(socket);
        Ok(Self { client, observation: OnceCell::new(), _socket: task })
    }
}

fn may_be_due_to_tls(error: &tokio_postgres::Error) -> bool {
    let is_unmatched =
        error.code() == Some(&tokio_postgres::error::SqlState::INVALID_AUTHORIZATION_SPECIFICATION);
    is_unmatched || error.to_string().contains("TLS")
}

/// Returns once the postmaster has accepted a new connection. That costs it a fork, but no login,
/// no connection slot and no line in its log.
pub async fn knock(address: &Address) -> io::Result<()> {
    async fn hang_up(mut socket: impl AsyncRead + AsyncWrite + Unpin) -> io::Result<()> {
        socket.shutdown().await?;
        socket.read(&mut [0]).await.map(drop)
    }
    let Address { host, port, .. } = address;
    if address.is_socket() {
        hang_up(UnixStream::connect(format!("{host}/.s.PGSQL.{port}")).await?).await
    } else {
        hang_up(TcpStream::connect((host.as_str(), *port)).await?).await
    }
}
