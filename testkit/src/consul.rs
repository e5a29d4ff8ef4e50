//! Real Consul servers. Every call blocks.

use std::fs;
use std::net::SocketAddr;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;

pub use crate::certs::Security;
use crate::http::{Client, Reply};
use crate::{Certs, Host, Launch, PATIENCE, Process, free_port, program, wait_until};

/// The token that may do anything, where [`Options::acls`] is set.
const MANAGEMENT_TOKEN: &str = "6f1d0c52-7a0e-4c57-9d3b-2f4e8a1b5c60";

/// What to start. By default, one plain server on loopback with stock settings.
#[derive(Clone, Debug)]
pub struct Options {
    /// One server runs on each.
    pub hosts: Vec<Host>,
    /// How clients connect.
    pub security: Security,
    /// Denies whatever no token allows.
    pub acls: bool,
    /// Consul's `-dev`: one server that is ready in a moment, and loses its data at a restart.
    pub dev: bool,
    /// More flags for every server.
    pub flags: Vec<String>,
}

impl Default for Options {
    fn default() -> Self {
        let (hosts, security) = (vec![Host::default()], Security::Plain);
        Self { hosts, security, acls: false, dev: false, flags: Vec::new() }
    }
}

/// One Consul server.
#[derive(Debug)]
pub struct Member {
    /// Where clients connect.
    pub addr: SocketAddr,
    /// The server, to freeze, thaw or kill.
    pub process: Process,
}

/// A running datacenter, `dc1`. Dropping it kills the servers and removes their data.
#[derive(Debug)]
pub struct Consul {
    /// The servers, in the order of their hosts. Their node names are `m0`, `m1` and so on.
    pub members: Vec<Member>,
    /// What the servers show and trust, unless they are [plain](Security::Plain).
    pub certs: Option<Certs>,
    http: Client,
    dir: TempDir,
}

impl Consul {
    /// Starts one server. With stock timing it takes 5 to 10 s to elect itself.
    pub fn start() -> Result<Self> {
        Self::start_with(Options::default())
    }

    /// Starts one server in [development mode](Options::dev).
    pub fn start_dev() -> Result<Self> {
        Self::start_with(Options { dev: true, ..Options::default() })
    }

    /// Starts three servers.
    pub fn start_three() -> Result<Self> {
        Self::start_with(Options { hosts: vec![Host::default(); 3], ..Options::default() })
    }

    /// Starts a datacenter and waits until every server can open sessions.
    pub fn start_with(options: Options) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("consul-").tempdir()?;
        let certs = Certs::for_servers(options.security, &options.hosts)?;
        let gossip: Vec<_> = options.hosts.iter().map(Host::free_addr).collect();
        let http = certs.as_ref().map_or_else(|| Ok(Client::plain()), Client::secure)?;
        let mut consul = Self { members: Vec::new(), certs, http, dir };
        for index in 0..gossip.len() {
            let member = consul.launch(&options, &gossip, index)?;
            consul.members.push(member);
        }
        (0..gossip.len()).try_for_each(|index| consul.wait_ready(index))?;
        Ok(consul)
    }

    fn launch(&self, options: &Options, gossip: &[SocketAddr], index: usize) -> Result<Member> {
        let (base, host) = (self.dir.path().join(format!("m{index}")), &options.hosts[index]);
        let addr = host.free_addr();
        let mut config = json!({
            "node_name": format!("m{index}"),
            "bind_addr": host.ip,
            "client_addr": host.ip,
            "disable_update_check": true,
            "log_level": "info",
            "ports": {
                "http": -1, "dns": -1, "grpc": -1, "serf_wan": -1,
                "server": free_port(), "serf_lan": gossip[index].port(),
            },
        });
        config["ports"][self.scheme()] = addr.port().into();
        if !options.dev {
            config["data_dir"] = json!(base);
            config["bootstrap_expect"] = gossip.len().into();
            config["retry_join"] = json!(gossip);
            config["retry_interval"] = "1s".into();
        }
        if let Some(Certs { ca, server, .. }) = &self.certs {
            config["ca_file"] = json!(ca);
            config["cert_file"] = json!(server.cert);
            config["key_file"] = json!(server.key);
            config["verify_incoming_https"] = (options.security == Security::ClientCerts).into();
        }
        if options.acls {
            let tokens = json!({ "master": MANAGEMENT_TOKEN, "agent": MANAGEMENT_TOKEN });
            config["acl"] = json!({ "enabled": true, "default_policy": "deny", "tokens": tokens });
        }
        let file = base.with_extension("json");
        fs::write(&file, config.to_string())?;
        let launch = Launch::new(program("consul")?, base.with_extension("log"))
            .on(host)
            .args(["agent", if options.dev { "-dev" } else { "-server" }, "-config-file"])
            .arg(file)
            .args(&options.flags);
        Ok(Member { addr, process: launch.spawn()? })
    }

    fn scheme(&self) -> &'static str {
        if self.certs.is_some() { "https" } else { "http" }
    }

    /// The first server's client address.
    pub fn addr(&self) -> SocketAddr {
        self.members[0].addr
    }

    /// Every server's client URL.
    pub fn endpoints(&self) -> Vec<String> {
        self.members.iter().map(|member| format!("{}://{}", self.scheme(), member.addr)).collect()
    }

    /// Calls `/v1/<path>` on the first server with the management token, and returns the body.
    pub fn api(&self, method: &str, path: &str, body: &str) -> Result<String> {
        Ok(call(&self.http, &self.endpoints()[0], method, path, body)?.body)
    }

    /// The same, for a reply in JSON.
    pub fn json(&self, method: &str, path: &str, body: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.api(method, path, body)?)?)
    }

    fn wait_ready(&mut self, index: usize) -> Result<()> {
        let (url, path) = (&self.endpoints()[index], format!("health/node/m{index}?consistent"));
        self.members[index].process.wait_ready(|| {
            let checks = call(&self.http, url, "GET", &path, "")?;
            // A session needs its node to be in the catalog.
            ensure!(checks.body.contains("passing"), "the node is not registered yet");
            Ok(())
        })
    }

    /// Kills a server if it runs, starts it on its old data, and waits until it serves reads.
    pub fn restart(&mut self, index: usize) -> Result<()> {
        self.members[index].process.restart()?;
        self.wait_ready(index)
    }

    /// The index of the Raft leader. Each frozen server before it costs some seconds.
    pub fn leader(&self) -> Result<usize> {
        let leads = |url: &String| {
            let agent = call(&self.http, url, "GET", "agent/self", "").and_then(|it| it.json());
            agent.is_ok_and(|agent| agent["Stats"]["consul"]["leader"] == "true")
        };
        wait_until("a Consul leader", PATIENCE, || {
            self.endpoints().iter().position(leads).context("no server leads")
        })
    }

    /// Returns the secret of a new token whose policy has this `name` and these `rules`, in HCL.
    pub fn add_token(&self, name: &str, rules: &str) -> Result<String> {
        let policy = json!({ "Name": name, "Rules": rules });
        let policy = self.json("PUT", "acl/policy", &policy.to_string())?;
        let token = json!({ "Policies": [{ "ID": policy["ID"] }] });
        let token = self.json("PUT", "acl/token", &token.to_string())?;
        Ok(token["SecretID"].as_str().context("the token has no secret")?.into())
    }
}

fn call(http: &Client, server: &str, method: &str, path: &str, body: &str) -> Result<Reply> {
    let token = [("X-Consul-Token", MANAGEMENT_TOKEN)];
    http.send(method, &format!("{server}/v1/{path}"), &token, body)?.ok()
}
