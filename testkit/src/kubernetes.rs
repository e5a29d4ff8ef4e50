//! A real kube-apiserver on a real etcd, with no controllers or kubelet. Every call blocks.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::etcd::Etcd;
use crate::{Certs, Host, Launch, PATIENCE, Process, output, program, wait_until};

const ADMIN_TOKEN: &str = "admin-token";

/// One of the roles in `examples/deploy/kubernetes/rbac`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    /// For locks on Leases.
    Lease,
    /// For clusters on Endpoints.
    Endpoints,
    /// For clusters on ConfigMaps.
    ConfigMaps,
}

impl Role {
    /// The manifest, the service account that it binds, and a resource that it grants.
    fn shipped(self) -> (PathBuf, &'static str, &'static str) {
        let (file, account, resource) = match self {
            Self::Lease => ("lease.yaml", "leader-election", "leases"),
            Self::Endpoints => ("endpoints.yaml", "ha-postgres", "endpoints"),
            Self::ConfigMaps => ("configmaps.yaml", "ha-postgres", "configmaps"),
        };
        (deploy_dir().join("rbac").join(file), account, resource)
    }
}

/// The folder of the Kubernetes deployment sample.
pub fn deploy_dir() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/deploy/kubernetes")
}

/// A fresh namespace, and a service account in it that is bound to one [`Role`] and nothing else.
#[derive(Clone, Debug)]
pub struct Namespace {
    /// Its name.
    pub name: String,
    /// The account's bearer token.
    pub token: String,
    /// A kubeconfig for the account, which any user can read. Its context is named `test`.
    pub kubeconfig: PathBuf,
}

/// A running API server. Dropping it kills it and its etcd.
#[derive(Debug)]
pub struct ApiServer {
    /// Where clients connect.
    pub addr: SocketAddr,
    /// The server, to freeze, thaw or kill.
    pub process: Process,
    /// Its storage.
    pub etcd: Etcd,
    /// What it shows. The certificate is also valid for a [`Proxy`](crate::Proxy) on loopback.
    pub certs: Certs,
    /// A kubeconfig that may do anything.
    pub admin_kubeconfig: PathBuf,
    host: Host,
    serial: AtomicU32,
    dir: TempDir,
}

impl ApiServer {
    /// Starts on loopback, with one etcd member.
    pub fn start() -> Result<Self> {
        Self::start_on(Host::default(), Etcd::start()?)
    }

    /// Starts on `host`, which must reach every member of a plain `etcd`.
    pub fn start_on(host: Host, etcd: Etcd) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("kubernetes-").tempdir()?;
        fs::set_permissions(&dir, fs::Permissions::from_mode(0o755))?;
        let tokens = dir.path().join("tokens.csv");
        fs::write(&tokens, format!("{ADMIN_TOKEN},admin,1,system:masters\n"))?;
        let (certs, addr) = (Certs::for_hosts(std::slice::from_ref(&host))?, host.free_addr());
        let (signer, ip) = (certs.issue("service-accounts", &[])?, host.ip.to_string());
        let files = [
            ("--tls-cert-file", &certs.server.cert),
            ("--tls-private-key-file", &certs.server.key),
            ("--service-account-key-file", &signer.cert),
            ("--service-account-signing-key-file", &signer.key),
            ("--token-auth-file", &tokens),
        ];
        let launch = Launch::new(program("kube-apiserver")?, dir.path().join("apiserver.log"))
            .on(&host)
            .args(["--etcd-servers", &etcd.endpoints().join(",")])
            .args(["--bind-address", &ip, "--advertise-address", &ip])
            .args(["--secure-port", &addr.port().to_string()])
            .args(["--service-account-issuer", &format!("https://{addr}")])
            .args(["--service-cluster-ip-range", "127.77.0.0/24"])
            .args(["--authorization-mode", "RBAC", "--endpoint-reconciler-type", "none"])
            // No controller creates the default service account that this plugin would demand.
            .args(["--disable-admission-plugins", "ServiceAccount"]);
        let launch = files.into_iter().fold(launch, |all, (flag, file)| all.arg(flag).arg(file));
        let (process, admin_kubeconfig) = (launch.spawn()?, PathBuf::new());
        let serial = AtomicU32::new(0);
        let mut server = Self { addr, process, etcd, certs, admin_kubeconfig, host, serial, dir };
        server.admin_kubeconfig = server.kubeconfig(addr, "default", ADMIN_TOKEN)?;
        server.wait_ready()?;
        Ok(server)
    }

    /// Kills the server if it runs, starts it again and waits until it is ready.
    pub fn restart(&mut self) -> Result<()> {
        self.process.restart()?;
        self.wait_ready()
    }

    fn wait_ready(&mut self) -> Result<()> {
        let mut ready = self.kubectl_command()?;
        ready.args(["get", "--raw", "/readyz"]);
        self.process.wait_ready(|| {
            if self.host.netns.is_none() {
                TcpStream::connect(self.addr)?;
            }
            output(&mut ready).map(drop)
        })
    }

    /// Creates a namespace with the shipped manifest of `role`, and waits until that is in force.
    pub fn namespace(&self, role: Role) -> Result<Namespace> {
        let (manifest, account, resource) = role.shipped();
        let name = format!("test-{}", self.serial.fetch_add(1, Ordering::Relaxed));
        let namespace =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        let mut create = self.kubectl_command()?;
        create.args(["create", "--validate=false", "-n", &name]);
        output(create.arg("-f").arg(self.write_file(&namespace)?).arg("-f").arg(manifest))?;
        let token = self.kubectl(&name, &["create", "token", account, "--duration", "24h"])?;
        let token = token.trim().to_owned();
        wait_until("the role to take effect", PATIENCE, || {
            self.kubectl(&name, &["--token", &token, "auth", "can-i", "create", resource])
        })?;
        Ok(Namespace { kubeconfig: self.kubeconfig(self.addr, &name, &token)?, name, token })
    }

    /// Writes a kubeconfig, for instance one that goes through a proxy at `addr`.
    pub fn kubeconfig(&self, addr: SocketAddr, namespace: &str, token: &str) -> Result<PathBuf> {
        let cluster =
            json!({"server": format!("https://{addr}"), "certificate-authority": self.certs.ca});
        let context = json!({"cluster": "test", "user": "test", "namespace": namespace});
        self.write_file(&json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
        }))
    }

    /// Creates pods, which nothing runs and which have no address.
    pub fn add_pods(&self, namespace: &str, names: &[&str], labels: &[(&str, &str)]) -> Result<()> {
        let labels: Value = labels.iter().copied().collect();
        let pod = |name: &&str| {
            json!({
                "apiVersion": "v1",
                "kind": "Pod",
                "metadata": {"name": name, "labels": labels},
                "spec": {"containers": [{"name": "member", "image": "never-pulled"}]},
            })
        };
        let items: Value = names.iter().map(pod).collect();
        self.create(namespace, &json!({"apiVersion": "v1", "kind": "List", "items": items}))
    }

    /// Creates the object, or the `List` of objects.
    pub fn create(&self, namespace: &str, object: &Value) -> Result<()> {
        let mut create = self.kubectl_command()?;
        create.args(["create", "--validate=false", "-n", namespace, "-f"]);
        output(create.arg(self.write_file(object)?)).map(drop)
    }

    /// Reads an object such as `endpoints/demo`.
    pub fn get(&self, namespace: &str, object: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.kubectl(namespace, &["get", object, "-o", "json"])?)?)
    }

    /// Runs `kubectl` as the administrator and returns its output.
    pub fn kubectl(&self, namespace: &str, args: &[&str]) -> Result<String> {
        output(self.kubectl_command()?.args(["-n", namespace]).args(args))
    }

    fn kubectl_command(&self) -> Result<Command> {
        let mut command = self.host.command("kubectl")?;
        command.arg("--kubeconfig").arg(&self.admin_kubeconfig);
        command.arg("--cache-dir").arg(self.dir.path().join("cache"));
        command.env("no_proxy", "*").env("NO_PROXY", "*");
        Ok(command)
    }

    /// Starts a kube-scheduler with no listener, which campaigns for the Lease `name` as client-go does.
    pub fn scheduler(&self, namespace: &str, name: &str, lease_seconds: u64) -> Result<Process> {
        Launch::new(program("kube-scheduler")?, self.new_path("log"))
            .on(&self.host)
            .args(["--secure-port", "0", "--bind-address", "127.0.0.1", "--kubeconfig"])
            .arg(&self.admin_kubeconfig)
            .args(["--leader-elect-resource-namespace", namespace])
            .args(["--leader-elect-resource-name", name])
            .args(["--leader-elect-lease-duration", &format!("{lease_seconds}s")])
            .args(["--leader-elect-renew-deadline", &format!("{}ms", lease_seconds * 750)])
            .args(["--leader-elect-retry-period", "250ms"])
            .spawn()
    }

    fn write_file(&self, json: &Value) -> Result<PathBuf> {
        let path = self.new_path("json");
        fs::write(&path, json.to_string())?;
        Ok(path)
    }

    fn new_path(&self, extension: &str) -> PathBuf {
        self.dir.path().join(format!("{}.{extension}", self.serial.fetch_add(1, Ordering::Relaxed)))
    }
}
