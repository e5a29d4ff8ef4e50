//! Real etcd clusters. Every call blocks.

use std::net::{SocketAddr, TcpStream};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

pub use crate::certs::Security;
use crate::{Certs, Host, Launch, PATIENCE, Process, output, program, wait_until};

/// The password of `root` after [`Etcd::enable_auth`].
pub const ROOT_PASSWORD: &str = "root-secret";

/// What to start. By default, one plain member on loopback with stock settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// One member runs on each.
    pub hosts: Vec<Host>,
    /// How clients connect.
    pub security: Security,
    /// More flags for every member.
    pub flags: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        Self { hosts: vec![Host::default()], security: Security::Plain, flags: Vec::new() }
    }
}

/// One etcd server.
#[derive(Debug)]
pub struct Member {
    /// Where clients connect.
    pub addr: SocketAddr,
    /// The server, to freeze, thaw or kill.
    pub process: Process,
    host: Host,
}

/// A running cluster. Dropping it kills the servers and removes their data.
#[derive(Debug)]
pub struct Etcd {
    /// The servers, in the order of their hosts.
    pub members: Vec<Member>,
    /// What the servers show and trust, unless they are [plain](Security::Plain).
    pub certs: Option<Certs>,
    auth: bool,
    dir: TempDir,
}

impl Etcd {
    /// Starts one member.
    pub fn start() -> Result<Self> {
        Self::start_with(Options::default())
    }

    /// Starts three members.
    pub fn start_three() -> Result<Self> {
        Self::start_with(Options { hosts: vec![Host::default(); 3], ..Options::default() })
    }

    /// Starts a cluster and waits until every member serves reads.
    pub fn start_with(options: Options) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("etcd-").tempdir()?;
        let certs = Certs::for_servers(options.security, &options.hosts)?;
        let peers: Vec<_> = options.hosts.iter().map(Host::free_addr).collect();
        let mut etcd = Self { members: Vec::new(), certs, auth: false, dir };
        for index in 0..peers.len() {
            let member = etcd.launch(&options, &peers, index)?;
            etcd.members.push(member);
        }
        (0..peers.len()).try_for_each(|index| etcd.wait_ready(index))?;
        Ok(etcd)
    }

    fn launch(&self, options: &Options, peers: &[SocketAddr], index: usize) -> Result<Member> {
        let (dir, host) = (self.dir.path(), options.hosts[index].clone());
        let addr = host.free_addr();
        let (url, peer_url) = (self.url(addr), format!("http://{}", peers[index]));
        let cluster: Vec<_> =
            peers.iter().enumerate().map(|(i, peer)| format!("m{i}=http://{peer}")).collect();
        let mut launch = Launch::new(program("etcd")?, dir.join(format!("m{index}.log")))
            .on(&host)
            .args(["--name", &format!("m{index}"), "--initial-cluster", &cluster.join(",")])
            .args(["--listen-client-urls", &url, "--advertise-client-urls", &url])
            .args(["--listen-peer-urls", &peer_url, "--initial-advertise-peer-urls", &peer_url])
            .arg("--data-dir")
            .arg(dir.join(format!("m{index}")))
            .args(&options.flags);
        if let Some(Certs { ca, server, .. }) = &self.certs {
            launch = launch.arg("--cert-file").arg(&server.cert).arg("--key-file").arg(&server.key);
            if options.security == Security::ClientCerts {
                launch = launch.args(["--client-cert-auth", "--trusted-ca-file"]).arg(ca);
            }
        }
        Ok(Member { addr, process: launch.spawn()?, host })
    }

    fn url(&self, addr: SocketAddr) -> String {
        format!("{}://{addr}", if self.certs.is_some() { "https" } else { "http" })
    }

    /// The first member's client address.
    pub fn addr(&self) -> SocketAddr {
        self.members[0].addr
    }

    /// Every member's client URL.
    pub fn endpoints(&self) -> Vec<String> {
        self.members.iter().map(|member| self.url(member.addr)).collect()
    }

    /// Runs `etcdctl` against the first member, as `root` if need be, and returns its output.
    pub fn ctl(&self, args: &[&str]) -> Result<String> {
        self.ctl_on(0, args)
    }

    /// Runs `etcdctl` against one member.
    fn ctl_on(&self, index: usize, args: &[&str]) -> Result<String> {
        output(self.etcdctl(index)?.args(args))
    }

    fn etcdctl(&self, index: usize) -> Result<std::process::Command> {
        let member = &self.members[index];
        let mut command = member.host.command("etcdctl")?;
        command.args(["--endpoints", &self.url(member.addr), "--dial-timeout", "5s"]);
        command.env("ETCDCTL_API", "3").env("no_proxy", "*").env("NO_PROXY", "*");
        if let Some(Certs { ca, client, .. }) = &self.certs {
            command.arg("--cacert").arg(ca);
            command.arg("--cert").arg(&client.cert).arg("--key").arg(&client.key);
        }
        if self.auth {
            command.env("ETCDCTL_USER", format!("root:{ROOT_PASSWORD}"));
        }
        Ok(command)
    }

    fn wait_ready(&mut self, index: usize) -> Result<()> {
        let mut read = self.etcdctl(index)?;
        read.args(["get", "ready"]);
        let Member { addr, process, host } = &mut self.members[index];
        process.wait_ready(|| {
            // etcdctl pauses for a second after a refused connection.
            if host.netns.is_none() {
                TcpStream::connect(*addr)?;
            }
            output(&mut read).map(drop)
        })
    }

    /// Kills a member if it runs, starts it on its old data, and waits until it serves reads.
    pub fn restart(&mut self, index: usize) -> Result<()> {
        self.members[index].process.restart()?;
        self.wait_ready(index)
    }

    /// The index of the Raft leader. Each frozen or dead member before it costs some seconds.
    pub fn leader(&self) -> Result<usize> {
        let leads = |index: &usize| {
            self.json(*index, &["endpoint", "status"]).is_ok_and(|reply| {
                let status = &reply[0]["Status"];
                status["leader"] == status["header"]["member_id"]
            })
        };
        wait_until("an etcd leader", PATIENCE, || {
            (0..self.members.len()).find(leads).context("no member leads")
        })
    }

    /// Has the Raft leader hand over to the next member.
    pub fn move_leader(&self) -> Result<()> {
        let leader = self.leader()?;
        let next = self.json((leader + 1) % self.members.len(), &["endpoint", "status"])?;
        let id = next[0]["Status"]["header"]["member_id"].as_u64().context("no member id")?;
        self.ctl_on(leader, &["move-leader", &format!("{id:x}")]).map(drop)
    }

    /// The store's current revision.
    pub fn revision(&self) -> Result<u64> {
        self.json(0, &["get", "any"])?["header"]["revision"].as_u64().context("no revision")
    }

    /// Discards all history before the current revision.
    pub fn compact(&self) -> Result<()> {
        self.ctl(&["compact", "--physical", &self.revision()?.to_string()]).map(drop)
    }

    /// Demands passwords from now on. `root` has [`ROOT_PASSWORD`].
    pub fn enable_auth(&mut self) -> Result<()> {
        self.ctl(&["user", "add", &format!("root:{ROOT_PASSWORD}")])?;
        self.ctl(&["role", "add", "root"])?;
        self.ctl(&["user", "grant-role", "root", "root"])?;
        self.ctl(&["auth", "enable"])?;
        self.auth = true;
        Ok(())
    }

    /// Adds a user who may read and write the keys that start with `prefix`, and no others.
    pub fn add_user(&self, name: &str, password: &str, prefix: &str) -> Result<()> {
        self.ctl(&["user", "add", &format!("{name}:{password}")])?;
        self.ctl(&["role", "add", name])?;
        self.ctl(&["role", "grant-permission", name, "--prefix", "readwrite", prefix])?;
        self.ctl(&["user", "grant-role", name, name]).map(drop)
    }

    fn json(&self, index: usize, args: &[&str]) -> Result<Value> {
        Ok(serde_json::from_str(&output(self.etcdctl(index)?.args(args).args(["-w", "json"]))?)?)
    }
}
