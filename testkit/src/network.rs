//! Hosts in network namespaces, and partitions between them. It needs root, and every call blocks.
//!
//! The program first moves into a [`Sandbox`], so the machine's own interfaces, routes and rules are
//! never touched, and the kernel removes everything however the program ends.

use std::net::Ipv4Addr;
use std::path::Path;
use std::process::{self, Command};
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::{Host, output, program};

const INSIDE: &str = "TESTKIT_SANDBOX";
const SCRATCH: &str = "/run/scratch";
/// The first process of the sandbox. It stays, so that somebody reaps orphans.
const INIT: &str =
    r#"mount -t tmpfs -o mode=755 sandbox /run && mkdir -m 1777 "$TMPDIR" && "$@"; exit"#;

/// Proof that this process has network, mount, process and IPC namespaces of its own.
#[derive(Debug)]
pub struct Sandbox(());

impl Sandbox {
    /// Runs this program again in new namespaces and exits with its status. Returns only in there.
    pub fn enter() -> Result<Self> {
        ensure!(rustix::process::geteuid().is_root(), "namespaces need root: use sudo");
        if env::var_os(INSIDE).is_some() {
            let links =
                output(Command::new(program("ip")?).args(["-oneline", "link", "show", "up"]))?;
            ensure!(links.is_empty(), "unset {INSIDE}: this is not a new network namespace");
            return Ok(Self(()));
        }
        let mut again = Command::new(program("setpriv")?);
        again.args(["--pdeathsig", "KILL", "--"]).arg(program("unshare")?);
        again.args(["--net", "--mount", "--ipc", "--pid", "--mount-proc", "--kill-child"]);
        again
            .args(["sh", "-c", INIT, "init"])
            .arg(env::current_exe()?)
            .args(env::args_os().skip(1));
        let status = again.env(INSIDE, "1").env("TMPDIR", SCRATCH).status()?;
        process::exit(status.code().unwrap_or(1))
    }

    /// The folder for temporary files. It is in memory, and goes with the sandbox.
    pub fn scratch(&self) -> &Path {
        Path::new(SCRATCH)
    }
}

/// Packets to drop between two hosts, which are given by their indexes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Block {
    /// All, in both directions.
    Between(usize, usize),
    /// All from the first to the second. What the second sends still arrives, unanswered.
    From(usize, usize),
    /// Those of connections that the first opens to the second, which can still call the first.
    Calls(usize, usize),
}

/// A partition in force, for [`Network::heal`].
#[derive(Debug)]
#[must_use]
pub struct Partition {
    table: String,
}

/// Hosts on one bridge in 192.0.2.0/24, with no route out. This process always reaches them all.
#[derive(Debug)]
pub struct Network {
    /// The hosts.
    pub hosts: Vec<Host>,
    partitions: u32,
}

impl Network {
    /// The address from which this process calls the hosts.
    pub const OWN_IP: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 254);

    /// Makes that many hosts. A sandbox has room for one network.
    pub fn new(_: &Sandbox, count: u8) -> Result<Self> {
        ensure!(count < 254, "the range has room for 253 hosts");
        ip("link set lo up")?;
        ip("link add switch up type bridge")?;
        ip(&format!("address add {}/24 dev switch", Self::OWN_IP))?;
        let host = |number| {
            let (name, address) = (format!("host{number}"), Ipv4Addr::new(192, 0, 2, number));
            ip(&format!("netns add {name}"))?;
            ip(&format!("link add {name} up master switch type veth peer name eth0 netns {name}"))?;
            ip(&format!("-netns {name} address add {address}/24 dev eth0"))?;
            ip(&format!("-netns {name} link set eth0 up"))?;
            ip(&format!("-netns {name} link set lo up"))?;
            Ok(Host { ip: address.into(), netns: Some(name) })
        };
        Ok(Self { hosts: (1..=count).map(host).collect::<Result<_>>()?, partitions: 0 })
    }

    /// Begins all the blocks at the same instant. Partitions may overlap.
    pub fn partition(&mut self, blocks: &[Block]) -> Result<Partition> {
        self.partitions += 1;
        let table = format!("table bridge partition{}", self.partitions);
        // Servers listen below this range, and clients get their ports from it.
        let ephemeral = fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range")?;
        let ephemeral = ephemeral.split_whitespace().next().context("no range of ports")?;
        let path = |from: usize, to: usize| {
            format!("ip saddr {} ip daddr {}", self.hosts[from].ip, self.hosts[to].ip)
        };
        let rule = |block: &Block| match *block {
            Block::Between(a, b) => format!("{} drop; {} drop;", path(a, b), path(b, a)),
            Block::From(a, b) => format!("{} drop;", path(a, b)),
            Block::Calls(a, b) => format!("{} tcp dport < {ephemeral} drop;", path(a, b)),
        };
        let rules: String = blocks.iter().map(rule).collect();
        nft(&format!(
            "{table} {{ chain cut {{ type filter hook forward priority 0; {rules} }}; }}"
        ))?;
        Ok(Partition { table })
    }

    /// Destroys a host's connections, as a reboot does. Behind a partition, their other ends stay.
    pub fn forget_connections(&self, host: usize) -> Result<()> {
        output(self.hosts[host].command("ss")?.args(["--kill", "--tcp", "--numeric"])).map(drop)
    }

    /// Ends a partition.
    pub fn heal(&mut self, partition: Partition) -> Result<()> {
        nft(&format!("delete {}", partition.table))
    }
}

fn ip(words: &str) -> Result<()> {
    output(Command::new(program("ip")?).args(words.split(' '))).map(drop)
}

fn nft(script: &str) -> Result<()> {
    output(Command::new(program("nft")?).arg(script)).map(drop)
}
