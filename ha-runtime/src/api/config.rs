//! The settings of the HTTP API and of calls to it.

use std::fmt;
use std::net::{IpAddr, TcpListener};
use std::path::PathBuf;

use axum::http::uri::Authority;

use super::Policy;

/// How a member serves its API, and calls those of the others.
///
/// With neither `auth` nor client certificates, changes are taken only from loopback and members'
/// addresses (or from the allowlist, if there is one), never from a browser, and in `config` only
/// to top-level scalars.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ApiConfig {
    /// `host:port` to listen on. `*` is every IPv4 address, and port 0 is any free one.
    pub listen: String,
    /// `host:port` at which the others reach it, if that is not `listen`.
    pub connect_address: Option<String>,
    /// Serves HTTPS.
    pub tls: Option<ServerTls>,
    /// What a change must present by Basic authentication. Reads need nothing.
    pub auth: Option<Credentials>,
    /// The addresses, networks and host names that changes may come from.
    pub allowlist: Vec<String>,
    /// Adds the members' addresses to the allowlist.
    pub allowlist_include_members: bool,
    /// Headers for every reply.
    pub extra_headers: Vec<(String, String)>,
    /// How it calls other members. See [`client_config`](Self::client_config).
    pub client: ClientConfig,
}

/// The server's side of TLS. All files are PEM.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ServerTls {
    /// The certificate, followed by its chain.
    pub cert_file: PathBuf,
    /// Its key, unencrypted.
    pub key_file: PathBuf,
    /// The authorities that clients' certificates must come from.
    pub ca_file: Option<PathBuf>,
    /// Who must present a certificate.
    pub verify_client: VerifyClient,
}

impl ServerTls {
    /// Serves with this certificate chain and key, and asks clients for no certificate.
    pub fn new(cert_file: impl Into<PathBuf>, key_file: impl Into<PathBuf>) -> Self {
        let (cert_file, key_file) = (cert_file.into(), key_file.into());
        Self { cert_file, key_file, ca_file: None, verify_client: VerifyClient::None }
    }
}

/// Which requests need a client certificate.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum VerifyClient {
    /// None.
    #[default]
    None,
    /// Changes do, and reads do not.
    Optional,
    /// All.
    Required,
}

/// How to call a member's API.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct ClientConfig {
    /// Sent with changes.
    pub auth: Option<Credentials>,
    /// The authorities that servers' certificates must come from, instead of the system's.
    pub ca_file: Option<PathBuf>,
    /// A client certificate and its key.
    pub cert_files: Option<(PathBuf, PathBuf)>,
    /// Accepts any server's certificate.
    pub insecure: bool,
}

/// A user and a password.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    pub(super) user: String,
    pub(super) password: String,
}

impl Credentials {
    /// Credentials for Basic authentication.
    pub fn new(user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { user: user.into(), password: password.into() }
    }
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("user", &self.user).finish_non_exhaustive()
    }
}

/// Why the API cannot be served or called.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ApiError {
    /// A setting cannot work.
    #[error("invalid API settings: {0}")]
    Invalid(String),
    /// A certificate or key cannot be used.
    #[error("cannot use {file} for TLS: {cause}")]
    Tls {
        /// The file.
        file: PathBuf,
        /// What is wrong with it.
        cause: String,
    },
    /// The address cannot be listened on.
    #[error("cannot serve the API on {address}: {cause}")]
    Listen {
        /// The address.
        address: String,
        /// What the system said.
        cause: std::io::Error,
    },
}

impl ApiConfig {
    /// Plain HTTP on `listen`, with no credentials.
    pub fn new(listen: impl Into<String>) -> Self {
        Self {
            listen: listen.into(),
            connect_address: None,
            tls: None,
            auth: None,
            allowlist: Vec::new(),
            allowlist_include_members: false,
            extra_headers: Vec::new(),
            client: ClientConfig::default(),
        }
    }

    /// Checks every setting and reads every file, without listening.
    pub fn check(&self) -> Result<(), ApiError> {
        self.announced()?;
        Policy::new(self).map(drop)
    }

    /// [`client`](Self::client), with the server's own credentials and authorities where it has
    /// none, and the server's certificate if clients must present one.
    pub fn client_config(&self) -> ClientConfig {
        let (client, tls) = (self.client.clone(), self.tls.as_ref());
        let verifying = tls.filter(|tls| tls.verify_client != VerifyClient::None);
        let own = verifying.map(|tls| (tls.cert_file.clone(), tls.key_file.clone()));
        ClientConfig {
            auth: client.auth.or(self.auth.clone()),
            ca_file: client.ca_file.or(tls.and_then(|tls| tls.ca_file.clone())),
            cert_files: client.cert_files.or(own),
            insecure: client.insecure,
        }
    }

    /// Opens the port, and returns it with the `api_url` to announce.
    pub(crate) async fn bind(&self) -> Result<(TcpListener, String), ApiError> {
        let (host, port) = self.announced()?;
        let (listen_host, listen_port) = split("listen", &self.listen)?;
        let failed = |cause| ApiError::Listen { address: self.listen.clone(), cause };
        let listener = tokio::net::TcpListener::bind(format!("{listen_host}:{listen_port}")).await;
        let listener = listener.and_then(tokio::net::TcpListener::into_std).map_err(failed)?;
        let port = if port == 0 { listener.local_addr().map_err(failed)?.port() } else { port };
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        Ok((listener, format!("{scheme}://{host}:{port}/patroni")))
    }

    fn announced(&self) -> Result<(String, u16), ApiError> {
        let listen = split("listen", &self.listen)?;
        let given = self.connect_address.as_ref().map(|address| split("connect_address", address));
        let (host, port) = given.transpose()?.unwrap_or(listen);
        if host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            return Err(ApiError::Invalid(format!(
                "other members cannot call {host}:{port}; set connect_address to this host's address"
            )));
        }
        Ok((host, port))
    }
}

fn split(key: &str, address: &str) -> Result<(String, u16), ApiError> {
    let parts = address.trim().rsplit_once(':').and_then(|(host, port)| {
        let host = match host {
            "" | "*" => "0.0.0.0".into(),
            bare if bare.parse::<std::net::Ipv6Addr>().is_ok() => format!("[{bare}]"),
            host => host.to_owned(),
        };
        let only_a_host = host.parse::<Authority>().ok()?.host() == host;
        only_a_host.then_some((host, port.parse().ok()?))
    });
    parts.ok_or_else(|| ApiError::Invalid(format!("{key} is {address:?}, but must be host:port")))
}
