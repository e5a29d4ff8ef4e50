//! Real Redis servers, judged by what their clients are told.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::{Connection, InfoDict};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use testkit::consul::Consul;
use testkit::etcd::Etcd;
use testkit::kubernetes::{ApiServer, Role};
use testkit::zookeeper::ZooKeeper;
use testkit::{Launch, PATIENCE, Process, Proxy, free_addr, wait_until};

const NAMES: [&str; 3] = ["one", "two", "three"];

/// A write that one member acknowledged. It took effect between the two times.
#[derive(Clone, Copy, Debug)]
struct Ack {
    member: usize,
    sent_at: Instant,
    answered_at: Instant,
}

/// Three members, and a client of each that keeps trying to write.
struct Cluster {
    agents: Vec<Process>,
    servers: Vec<SocketAddr>,
    acks: Arc<Mutex<Vec<Ack>>>,
    done: Arc<AtomicBool>,
    clients: Vec<JoinHandle<()>>,
    dir: TempDir,
}

fn connect(server: SocketAddr) -> Result<Connection> {
    let second = Duration::from_secs(1);
    let connection =
        redis::Client::open(format!("redis://{server}"))?.get_connection_with_timeout(second)?;
    connection.set_read_timeout(Some(second))?;
    Ok(connection)
}

fn keep_writing(member: usize, server: SocketAddr, acks: &Mutex<Vec<Ack>>, done: &AtomicBool) {
    let mut connection = None;
    while !done.load(Relaxed) {
        connection = connection.or_else(|| connect(server).ok()).and_then(|mut connection| {
            let sent_at = Instant::now();
            match redis::cmd("INCR").arg("writes").exec(&mut connection) {
                Ok(()) => {
                    acks.lock().unwrap().push(Ack { member, sent_at, answered_at: Instant::now() })
                }
                Err(error) if error.code() == Some("READONLY") => {}
                Err(_) => return None,
            }
            Some(connection)
        });
        thread::sleep(Duration::from_millis(10));
    }
}

impl Cluster {
    fn start(store: &str, prepare: impl Fn(Launch) -> Launch) -> Result<Self> {
        testkit::program("redis-server")?;
        let (dir, servers) = (TempDir::new()?, NAMES.map(|_| free_addr()).to_vec());
        let agents = NAMES.iter().zip(&servers).map(|(name, server)| {
            let log = dir.path().join(format!("{name}.log"));
            let launch = Launch::new(env!("CARGO_BIN_EXE_example-redis"), log)
                .args(["--store", store, "--name", name, "--ttl", "4"])
                .args(["--listen", &server.to_string(), "--api", &free_addr().to_string()]);
            prepare(launch.arg("--dir").arg(dir.path().join(name))).spawn()
        });
        let agents = agents.collect::<Result<_>>()?;
        let (acks, done) = (Arc::new(Mutex::default()), Arc::new(AtomicBool::new(false)));
        let clients = servers.iter().copied().enumerate().map(|(member, server)| {
            let (acks, done) = (acks.clone(), done.clone());
            thread::spawn(move || keep_writing(member, server, &acks, &done))
        });
        Ok(Self { agents, clients: clients.collect(), servers, acks, done, dir })
    }

    fn on_etcd() -> Result<(Etcd, Self)> {
        let etcd = Etcd::start()?;
        let cluster = Self::start(&format!("etcd://{}", etcd.addr()), |launch| launch)?;
        Ok((etcd, cluster))
    }

    fn log(&self, name: &str) -> Result<String> {
        Ok(std::fs::read_to_string(self.dir.path().join(format!("{name}.log")))?)
    }

    fn info(&self, member: usize) -> Result<InfoDict> {
        Ok(redis::cmd("INFO").query(&mut connect(self.servers[member])?)?)
    }

    fn signal_server(&self, member: usize, signal: Signal) -> Result<()> {
        let pid = self.info(member)?.get("process_id").and_then(Pid::from_raw).context("no pid")?;
        Ok(kill_process(pid, signal)?)
    }

    /// The member that next acknowledges a write, other than `old`.
    fn writer_besides(&self, old: Option<usize>) -> Result<usize> {
        let since = Instant::now();
        wait_until("a member to take writes", PATIENCE, || {
            let acks = self.acks.lock().unwrap();
            let new = acks.iter().rfind(|ack| ack.sent_at > since && Some(ack.member) != old);
            new.map(|ack| ack.member).context("none does")
        })
    }

    /// The primary, once both replicas stream from it.
    fn settled(&self) -> Result<usize> {
        let primary = self.writer_besides(None)?;
        wait_until("both replicas to stream", PATIENCE, || {
            for replica in (0..3).filter(|member| *member != primary) {
                let info = self.info(replica)?;
                ensure!(info.get("master_port") == Some(self.servers[primary].port()));
                ensure!(info.get("master_link_status") == Some("up".to_owned()));
            }
            Ok(primary)
        })
    }

    /// Whether each member's writes all came before the next writer's first.
    fn had_one_writer_at_a_time(&self) -> bool {
        let mut acks = self.acks.lock().unwrap().clone();
        acks.sort_by_key(|ack| ack.sent_at);
        let reigns: Vec<_> = acks.chunk_by(|a, b| a.member == b.member).collect();
        reigns.len() <= 2
            && reigns.windows(2).all(|two| two[0][two[0].len() - 1].sent_at < two[1][0].answered_at)
    }

    fn fails_over(
        &mut self,
        fault: impl FnOnce(&mut Self, usize) -> Result<()>,
        repair: impl FnOnce(&mut Process) -> Result<()>,
    ) -> Result<()> {
        let old = self.settled()?;
        let mut client = connect(self.servers[old])?;
        redis::cmd("SET").arg(&["kept", "yes"]).exec(&mut client)?;
        assert_eq!(redis::cmd("WAIT").arg(&[2, 0]).query::<u8>(&mut client)?, 2);

        let faulted_at = Instant::now();
        fault(self, old)?;
        let new = self.writer_besides(Some(old))?;
        println!("a successor took writes after {:.2?}", faulted_at.elapsed());
        repair(&mut self.agents[old])?;
        assert_eq!(self.settled()?, new);
        assert!(self.had_one_writer_at_a_time());
        for server in &self.servers {
            assert_eq!(
                redis::cmd("GET").arg("kept").query::<String>(&mut connect(*server)?)?,
                "yes"
            );
        }
        Ok(())
    }

    fn survives_a_crash(&mut self) -> Result<()> {
        self.fails_over(|cluster, old| cluster.signal_server(old, Signal::KILL), |_| Ok(()))
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        self.done.store(true, Relaxed);
        self.clients.drain(..).for_each(|client| drop(client.join()));
        // A replica outlives an agent that is killed.
        for agent in &mut self.agents {
            let _ = agent.thaw().and_then(|()| agent.terminate());
        }
    }
}

#[test]
#[ignore = "needs etcd and redis-server"]
fn a_killed_primary_is_replaced() {
    let (_etcd, mut cluster) = Cluster::on_etcd().unwrap();
    cluster.survives_a_crash().unwrap();
}

#[test]
#[ignore = "needs etcd and redis-server"]
fn a_frozen_primary_is_replaced() {
    let (_etcd, mut cluster) = Cluster::on_etcd().unwrap();
    cluster
        .fails_over(|cluster, old| cluster.signal_server(old, Signal::STOP), |_| Ok(()))
        .unwrap();
}

#[test]
#[ignore = "needs etcd and redis-server"]
fn the_primary_of_a_frozen_agent_is_fenced() {
    let (_etcd, mut cluster) = Cluster::on_etcd().unwrap();
    cluster.fails_over(|cluster, old| cluster.agents[old].freeze(), Process::thaw).unwrap();
}

#[test]
#[ignore = "needs etcd and redis-server"]
fn the_primary_of_a_killed_agent_is_fenced() {
    let (_etcd, mut cluster) = Cluster::on_etcd().unwrap();
    cluster
        .fails_over(|cluster, old| cluster.agents[old].signal(Signal::KILL), Process::restart)
        .unwrap();
}

#[test]
#[ignore = "needs etcd and redis-server"]
fn members_that_start_while_the_store_is_down_wait_for_it() {
    let etcd = Etcd::start().unwrap();
    let proxy = Proxy::start(etcd.addr()).unwrap();
    proxy.refuse();
    let cluster = Cluster::start(&format!("etcd://{}", proxy.addr()), |launch| launch).unwrap();
    for name in NAMES {
        let waits = || {
            ensure!(cluster.log(name)?.contains("will keep trying"));
            Ok(())
        };
        wait_until("a failed attempt", PATIENCE, waits).unwrap();
    }
    assert!(cluster.acks.lock().unwrap().is_empty());
    proxy.heal();
    cluster.settled().unwrap();
    assert!(cluster.had_one_writer_at_a_time());
}

#[test]
#[ignore = "needs etcd and redis-server"]
fn members_that_the_store_refuses_exit_and_leave_no_server() {
    let mut etcd = Etcd::start().unwrap();
    etcd.enable_auth().unwrap();
    let mut cluster = Cluster::start(&format!("etcd://{}", etcd.addr()), |launch| launch).unwrap();
    for (member, name) in NAMES.into_iter().enumerate() {
        assert_eq!(cluster.agents[member].wait(PATIENCE).unwrap().code(), Some(1));
        let log = cluster.log(name).unwrap();
        assert!(log.contains("Error: the store rejected the credentials"), "{log}");
        assert!(cluster.info(member).is_err());
    }
    assert!(cluster.acks.lock().unwrap().is_empty());
}

#[test]
#[ignore = "needs etcd and redis-server"]
fn the_judge_sees_a_second_writer() {
    let (_etcd, mut cluster) = Cluster::on_etcd().unwrap();
    let primary = cluster.settled().unwrap();
    let rogue = (primary + 1) % 3;
    cluster.agents[rogue].freeze().unwrap();
    let mut client = connect(cluster.servers[rogue]).unwrap();
    redis::cmd("REPLICAOF").arg(&["NO", "ONE"]).exec(&mut client).unwrap();
    cluster.writer_besides(Some(primary)).unwrap();
    cluster.writer_besides(Some(rogue)).unwrap();
    assert!(!cluster.had_one_writer_at_a_time());
}

#[test]
#[ignore = "needs consul and redis-server"]
fn fails_over_on_consul() {
    let consul = Consul::start_dev().unwrap();
    let store = format!("consul://{}", consul.addr());
    Cluster::start(&store, |launch| launch).unwrap().survives_a_crash().unwrap();
}

#[test]
#[ignore = "needs ZooKeeper and redis-server"]
fn fails_over_on_zookeeper() {
    let zookeeper = ZooKeeper::start().unwrap();
    let store = format!("zookeeper://{}", zookeeper.addr());
    Cluster::start(&store, |launch| launch).unwrap().survives_a_crash().unwrap();
}

#[test]
#[ignore = "needs kube-apiserver and redis-server"]
fn fails_over_on_kubernetes() {
    let server = ApiServer::start().unwrap();
    let namespace = server.namespace(Role::ConfigMaps).unwrap();
    server.add_pods(&namespace.name, &NAMES, &[("cluster-name", "redis")]).unwrap();
    let with_access = |launch: Launch| launch.env("KUBECONFIG", &namespace.kubeconfig);
    Cluster::start("kubernetes://", with_access).unwrap().survives_a_crash().unwrap();
}
