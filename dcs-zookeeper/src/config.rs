//! Connection settings.

use std::fmt;
use std::net::Ipv6Addr;
use std::path::PathBuf;

use dcs_core::StoreError;

use crate::Acl;
use crate::names::checked_path;

const DEFAULT_PORT: u16 = 2181;

/// How to reach ZooKeeper. `Debug` leaves credentials out.
///
/// ```
/// use dcs_zookeeper::{Acl, ZooKeeperConfig};
///
/// let config = ZooKeeperConfig::new(["zk-1:2281,zk-2:2281,zk-3:2281/billing"])
///     .ca_file("/etc/zookeeper/ca.pem")
///     .auth("digest", "billing:a password")
///     .acl(Acl::creator());
/// ```
#[derive(Clone)]
#[must_use]
pub struct ZooKeeperConfig {
    hosts: Vec<String>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) client_cert_files: Option<(PathBuf, PathBuf)>,
    pub(crate) auth: Vec<(String, String)>,
    pub(crate) acls: Vec<Acl>,
}

/// One server's address.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Server {
    pub(crate) host: String,
    pub(crate) port: u16,
}

impl ZooKeeperConfig {
    /// The servers of one ensemble, tried in this order.
    ///
    /// Each is `host[:port]`, with 2181 as the default port, or a list of those with commas. A
    /// trailing `/path` is a chroot, below which all paths lie.
    pub fn new(hosts: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            hosts: hosts.into_iter().map(|text| text.as_ref().into()).collect(),
            ca_file: None,
            client_cert_files: None,
            auth: Vec::new(),
            acls: Vec::new(),
        }
    }

    /// Turns TLS on, trusting the CAs in this PEM file.
    ///
    /// Connecting then makes aws-lc-rs the process's rustls provider, unless it already has one.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// PEM files of a client certificate and its key. They need a [`ca_file`](Self::ca_file).
    pub fn client_cert_files(self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { client_cert_files: Some((cert.into(), key.into())), ..self }
    }

    /// Adds an identity, such as `user:password` in the scheme `digest`.
    pub fn auth(mut self, scheme: impl Into<String>, credential: impl Into<String>) -> Self {
        self.auth.push((scheme.into(), credential.into()));
        self
    }

    /// Adds an entry to the access list of new nodes. With none, they are open to everyone.
    pub fn acl(mut self, acl: Acl) -> Self {
        self.acls.push(acl);
        self
    }

    /// The servers, and the chroot or else an empty string.
    pub(crate) fn servers(&self) -> Result<(Vec<Server>, String), StoreError> {
        let (mut servers, mut chroot) = (Vec::new(), String::new());
        for entry in self.hosts.iter().flat_map(|list| list.split(',')).map(str::trim) {
            let (address, path) = entry.split_once('/').unwrap_or((entry, ""));
            servers.push(Server::parse(address).ok_or_else(|| {
                invalid(format!("ZooKeeper server {entry:?}: give host, host:port or [IPv6]:port"))
            })?);
            if !path.is_empty() {
                let path = checked_path(path)?.to_string();
                if !chroot.is_empty() && chroot != path {
                    return Err(invalid(format!("there are two chroots, {chroot} and {path}")));
                }
                chroot = path;
            }
        }
        if servers.is_empty() {
            return Err(invalid("no ZooKeeper server is given".into()));
        }
        Ok((servers, chroot))
    }

    /// Refuses settings that a server would only answer with a closed connection, or not at all.
    pub(crate) fn check_security(&self) -> Result<(), StoreError> {
        if self.client_cert_files.is_some() && self.ca_file.is_none() {
            return Err(invalid("a client certificate needs TLS: give a CA file too".into()));
        }
        let flaw = self.auth.iter().find_map(|(scheme, credential)| match scheme.as_str() {
            "sasl" => Some("SASL is not supported: use digest or a client certificate"),
            "digest" if !credential.contains(':') => Some("a digest credential is user:password"),
            _ => None,
        });
        flaw.map_or(Ok(()), |flaw| Err(invalid(flaw.into())))
    }
}

impl fmt::Debug for ZooKeeperConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let schemes: Vec<_> = self.auth.iter().map(|(scheme, _)| scheme).collect();
        f.debug_struct("ZooKeeperConfig")
            .field("hosts", &self.hosts)
            .field("ca_file", &self.ca_file)
            .field("client_cert_files", &self.client_cert_files)
            .field("auth", &schemes)
            .field("acls", &self.acls)
            .finish()
    }
}

impl Server {
    fn parse(address: &str) -> Option<Self> {
        let (host, port) = match address.rsplit_once(':') {
            Some((host, port)) if !address.ends_with(']') => (host, port.parse().ok()?),
            _ => (address, DEFAULT_PORT),
        };
        let is_name = |c: char| c.is_ascii_alphanumeric() || "-_.".contains(c);
        let host = match host.strip_prefix('[') {
            Some(rest) => rest.strip_suffix(']').filter(|ip| ip.parse::<Ipv6Addr>().is_ok())?,
            None => Some(host).filter(|host| !host.is_empty() && host.chars().all(is_name))?,
        };
        (port != 0).then(|| Self { host: host.into(), port })
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

fn invalid(why: String) -> StoreError {
    StoreError::InvalidSettings(why)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_connect_string_gives_servers_and_a_chroot() {
        let (servers, chroot) = ZooKeeperConfig::new(["a, [::1]", "c:7/x/y/"]).servers().unwrap();
        let shown: Vec<_> = servers.iter().map(Server::to_string).collect();
        assert_eq!(shown, ["a:2181", "[::1]:2181", "c:7"]);
        assert_eq!(chroot, "/x/y");
    }

    #[test]
    fn unusable_hosts_are_refused() {
        for hosts in ["", "a,", "a:0", "a:b", "::1", "zk://a", "a/x,b/y", "a/x/../y"] {
            assert!(ZooKeeperConfig::new([hosts]).servers().is_err(), "{hosts}");
        }
    }

    #[test]
    fn secrets_are_never_shown() {
        let acl = Acl::new("digest", "me:hunter2", ["all"]).unwrap();
        let config = ZooKeeperConfig::new(["a"]).auth("digest", "hunter2").acl(acl);
        let refusal = config.check_security().unwrap_err();
        assert!(!format!("{config:?} {refusal}").contains("hunter2"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn an_accepted_server_reads_back(hosts in "[a-c0-9:/,\\[\\].é ]{0,12}", times in 1..300usize) {
            for hosts in [hosts.repeat(times), hosts] {
                for server in ZooKeeperConfig::new([hosts]).servers().unwrap_or_default().0 {
                    prop_assert_eq!(Server::parse(&server.to_string()), Some(server));
                }
            }
        }
    }
}
