//! Real ZooKeeper ensembles, from Debian's package. Every call blocks.

use std::fmt::Write as _;
use std::fs;
use std::io::{self, Write as _};
use std::net::{SocketAddr, TcpStream};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;

pub use crate::certs::Security;
use crate::{Certs, Host, Launch, PATIENCE, Process, program, wait_until};

const SERVER_JAR: &str = "/usr/share/java/zookeeper.jar";
/// A logger, and what Netty needs for TLS beyond the jars that the server's own names.
const MORE_JARS: &str = "/usr/share/java/slf4j-simple.jar:/usr/share/java/netty-codec.jar:/usr/share/java/netty-resolver.jar";
/// The timing of the sample configuration that ZooKeeper ships.
const STOCK_TIMING: &str = "tickTime=2000\ninitLimit=10\nsyncLimit=5\n";

/// What to start. By default, one plain server on loopback with stock settings.
///
/// Digest authentication and access lists need no setting: clients bring them.
#[derive(Clone, Debug)]
pub struct Options {
    /// One server runs on each.
    pub hosts: Vec<Host>,
    /// How clients connect.
    pub security: Security,
    /// More lines for every `zoo.cfg`.
    pub settings: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { hosts: vec![Host::default()], security: Security::Plain, settings: Vec::new() }
    }
}

/// One ZooKeeper server.
#[derive(Debug)]
pub struct Member {
    /// Where clients connect.
    pub addr: SocketAddr,
    /// Where they connect without TLS: on a plain server, the same.
    pub plain_addr: SocketAddr,
    /// The server, to freeze, thaw or kill.
    pub process: Process,
}

/// A running ensemble. Dropping it kills the servers and removes their data.
#[derive(Debug)]
pub struct ZooKeeper {
    /// The servers, in the order of their hosts.
    pub members: Vec<Member>,
    /// What the servers show and trust, unless they are [plain](Security::Plain).
    pub certs: Option<Certs>,
    dir: TempDir,
}

impl ZooKeeper {
    /// Starts one server.
    pub fn start() -> Result<Self> {
        Self::start_with(Options::default())
    }

    /// Starts three servers.
    pub fn start_three() -> Result<Self> {
        Self::start_with(Options { hosts: vec![Host::default(); 3], ..Options::default() })
    }

    /// Starts an ensemble and waits until every server is serving.
    pub fn start_with(options: Options) -> Result<Self> {
        ensure!(Path::new(SERVER_JAR).exists(), "ZooKeeper is missing: run scripts/install-tools");
        let dir = tempfile::Builder::new().prefix("zookeeper-").tempdir()?;
        let certs = Certs::for_servers(options.security, &options.hosts)?;
        let count = options.hosts.len();
        let mut shared = format!("{STOCK_TIMING}admin.enableServer=false\n");
        for (id, host) in (1..).zip(&options.hosts).filter(|_| count > 1) {
            writeln!(shared, "server.{id}={}:{}", host.free_addr(), host.free_addr().port())?;
        }
        if let Some(certs) = &certs {
            shared += &tls_settings(certs, options.security, dir.path())?;
        }
        shared.extend(options.settings.iter().flat_map(|line| [line, "\n"]));

        let mut ensemble = Self { members: Vec::new(), certs, dir };
        for host in options.hosts {
            let member = ensemble.launch(host, shared.clone())?;
            ensemble.members.push(member);
        }
        (0..count).try_for_each(|index| ensemble.wait_ready(index))?;
        Ok(ensemble)
    }

    fn launch(&self, host: Host, mut config: String) -> Result<Member> {
        let id = self.members.len() + 1;
        let data = self.dir.path().join(format!("m{id}"));
        fs::create_dir(&data)?;
        fs::write(data.join("myid"), id.to_string())?;
        let plain_addr = host.free_addr();
        let addr = if self.certs.is_some() { host.free_addr() } else { plain_addr };
        writeln!(config, "dataDir={}", data.display())?;
        writeln!(config, "clientPortAddress={}\nclientPort={}", host.ip, plain_addr.port())?;
        if addr != plain_addr {
            writeln!(config, "secureClientPortAddress={}", host.ip)?;
            writeln!(config, "secureClientPort={}", addr.port())?;
        }
        fs::write(data.join("zoo.cfg"), config)?;
        // A small heap and the quick compiler alone, as many servers share a few cores.
        let launch = Launch::new(program("java")?, data.with_extension("log"))
            .on(&host)
            .args(["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1", "-XX:-UsePerfData"])
            .args(["-cp", &format!("{SERVER_JAR}:{MORE_JARS}")])
            .arg("org.apache.zookeeper.server.quorum.QuorumPeerMain")
            .arg(data.join("zoo.cfg"));
        Ok(Member { addr, plain_addr, process: launch.spawn()? })
    }

    /// The first server's client address.
    pub fn addr(&self) -> SocketAddr {
        self.members[0].addr
    }

    /// Every server's client address, as `host:port`.
    pub fn endpoints(&self) -> Vec<String> {
        self.members.iter().map(|member| member.addr.to_string()).collect()
    }

    /// Sends a four-letter command. A stock server answers only `srvr`.
    pub fn command(&self, index: usize, word: &str) -> Result<String> {
        ask(self.members[index].plain_addr, word)
    }

    fn wait_ready(&mut self, index: usize) -> Result<()> {
        let Member { plain_addr, process, .. } = &mut self.members[index];
        process.wait_ready(|| {
            let status = ask(*plain_addr, "srvr")?;
            ensure!(status.contains("Mode: "), "{status}");
            Ok(())
        })
    }

    /// Kills a server if it runs, starts it on its old data, and waits until it is serving.
    pub fn restart(&mut self, index: usize) -> Result<()> {
        self.members[index].process.restart()?;
        self.wait_ready(index)
    }

    /// The index of the leader of three. Each frozen server before it costs some seconds.
    pub fn leader(&self) -> Result<usize> {
        let leads = |&index: &usize| {
            self.command(index, "srvr").is_ok_and(|status| status.contains("Mode: leader"))
        };
        wait_until("a ZooKeeper leader", PATIENCE, || {
            (0..self.members.len()).find(leads).context("no server leads")
        })
    }
}

fn ask(addr: SocketAddr, word: &str) -> Result<String> {
    let limit = Duration::from_secs(3);
    let mut stream = TcpStream::connect_timeout(&addr, limit)?;
    stream.set_read_timeout(Some(limit))?;
    stream.write_all(word.as_bytes())?;
    Ok(io::read_to_string(stream)?)
}

fn tls_settings(certs: &Certs, security: Security, dir: &Path) -> Result<String> {
    let keystore = dir.join("keystore.pem");
    fs::write(&keystore, [fs::read(&certs.server.key)?, fs::read(&certs.server.cert)?].concat())?;
    let client_auth = if security == Security::ClientCerts { "need" } else { "none" };
    Ok(format!(
        "serverCnxnFactory=org.apache.zookeeper.server.NettyServerCnxnFactory\n\
         ssl.keyStore.location={}\nssl.trustStore.location={}\nssl.trustStore.type=PEM\n\
         ssl.clientAuth={client_auth}\n",
        keystore.display(),
        certs.ca.display(),
    ))
}
