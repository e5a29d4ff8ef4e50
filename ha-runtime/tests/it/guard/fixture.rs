//! Real agents, guards and services. A service is judged by the times that it writes to a file.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, ensure};
use dcs_core::{Lease, Mono, Ttl, clock};
use ha_runtime::guard::{self, Event, Guard, GuardConfig, ProcessId, ServiceCommand, Signal};
use rustix::process::{Pid, kill_process};
use tempfile::TempDir;
use testkit::{Launch, PATIENCE, Process, eventually};
use tokio::sync::broadcast;

/// Makes this test binary run only [`entry_point`].
pub const ENTRY: [&str; 3] = ["--exact", "guard::fixture::entry_point", "--nocapture"];

/// Like PostgreSQL, it has a forked child and one in a session of its own, and it stops them when
/// it is told to. Every loop ends with the directory, or after some minutes.
const SERVICE: &str = r#"
write() {
    echo "$1" >> started; n=0
    while read -r now _ < /proc/uptime && [ $((n += 1)) -lt 5000 ]; do
        echo "$now" >> writes || exit; sleep 0.05
    done
}
case $1 in
    child) write session ;;
    storm-child) n=0; echo storm >> started
        while [ $((n += 1)) -lt 3000 ] && [ -e writes ]; do
            (sleep 0.3; read -r now _ < /proc/uptime; echo "$now" >> writes) & sleep 0.01
        done ;;
    *)  write fork & fork=$!
        setsid sh service.sh "${1:+$1-}child" & session=$!
        trap 'kill -9 $fork $session; exit 3' TERM
        echo main >> started; wait ;;
esac
"#;

/// The test binary's stand-in for `main`: a guard or an agent if started as one.
#[test]
fn entry_point() {
    guard::run_if_guard();
    match std::env::var_os("GUARD_TEST_AGENT_DIR") {
        Some(dir) => agent(Path::new(&dir)),
        // An ordinary process gets this far, and runs no guard.
        None => assert_ne!(fs::read_to_string("/proc/thread-self/comm").unwrap(), "ha-guard\n"),
    }
}

/// Starts the service unless it runs, and renews for ever.
#[tokio::main(flavor = "current_thread")]
async fn agent(dir: &Path) {
    let guard = Guard::attach(config(dir)).await.unwrap();
    guard.arm(distant_lease()).await.unwrap();
    if guard.status().service.is_none() {
        guard.spawn(service(dir)).await.unwrap();
    }
    started(dir).await;
    let status = guard.status();
    let (guard_pid, service) = (status.guard_pid.unwrap(), status.service.unwrap());
    println!("\nattached {} {guard_pid} {}", guard.nonce(), service.process.pid());
    loop {
        let lease = lease_fencing_in(Duration::from_secs(4));
        println!("expires {}", lease.expires_at().as_nanos());
        guard.arm(lease).await.unwrap();
        println!("armed");
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
}

pub fn config(dir: &Path) -> GuardConfig {
    GuardConfig::new(dir.join("run"), Signal::Term).program("/proc/self/exe", ENTRY)
}

fn service(dir: &Path) -> ServiceCommand {
    let null = || File::create("/dev/null").unwrap();
    ServiceCommand::new("sh").arg("service.sh").current_dir(dir).stdout(null()).stderr(null())
}

async fn started(dir: &Path) {
    let all_three = async || {
        ensure!(fs::read_to_string(dir.join("started"))?.lines().count() >= 3);
        Ok(())
    };
    eventually("the service to start", PATIENCE, all_three).await.unwrap();
}

pub fn distant_lease() -> Lease {
    Lease { renewed_at: clock::now(), ttl: Ttl::from_secs(3600).unwrap() }
}

/// An old lease with a long `ttl`: soon over, yet with 3.6 s from the fence to the expiry.
pub fn lease_fencing_in(wait: Duration) -> Lease {
    let fresh = Lease { renewed_at: clock::now(), ttl: Ttl::from_secs(20).unwrap() };
    let age = fresh.fence_at() - (fresh.renewed_at + wait);
    Lease { renewed_at: Mono::ZERO + (fresh.renewed_at - (Mono::ZERO + age)), ..fresh }
}

pub fn send(pid: u32, signal: testkit::Signal) {
    kill_process(Pid::from_raw(pid as i32).unwrap(), signal).unwrap();
}

pub async fn gone(pid: u32) {
    let ended = async || ProcessId::of(pid).err().context("it still runs");
    eventually("a process to end", PATIENCE, ended).await.unwrap();
}

pub async fn next(events: &mut broadcast::Receiver<Event>) -> Event {
    tokio::time::timeout(PATIENCE, events.recv()).await.unwrap().unwrap()
}

/// One member's directory, with the service's script and its writes.
pub struct Member(TempDir);

pub struct Agent {
    pub process: Process,
    pub nonce: String,
    pub guard: u32,
    pub service: u32,
}

impl Agent {
    /// The expiry of the last lease that it may have handed over.
    pub fn expiry(&self) -> Mono {
        let log = self.process.log();
        let last = log.lines().rev().find_map(|line| line.strip_prefix("expires "));
        Mono::from_nanos(last.unwrap().parse().unwrap())
    }
}

/// A service that the guard did not start.
pub struct Stranger(Child);

impl Stranger {
    pub fn id(&self) -> ProcessId {
        ProcessId::of(self.0.id()).unwrap()
    }
}

impl Drop for Stranger {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Member {
    pub fn new() -> Self {
        let dir = tempfile::tempdir().unwrap();
        fs::write(dir.path().join("service.sh"), SERVICE).unwrap();
        fs::write(dir.path().join("writes"), "").unwrap();
        Self(dir)
    }

    pub fn dir(&self) -> &Path {
        self.0.path()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir().join(name)
    }

    pub async fn attach(&self) -> Guard {
        Guard::attach(config(self.dir())).await.unwrap()
    }

    pub fn service(&self) -> ServiceCommand {
        service(self.dir())
    }

    /// A guard with a running service of its own, and that service's pid.
    pub async fn spawned(&self) -> (Guard, u32) {
        let guard = self.attach().await;
        let service = guard.spawn(self.service()).await.unwrap();
        self.started().await;
        (guard, service.process.pid())
    }

    pub async fn started(&self) {
        started(self.dir()).await;
    }

    pub async fn stranger(&self, args: &[&str]) -> Stranger {
        let mut command = Command::new("sh");
        command.arg("service.sh").args(args).current_dir(self.dir());
        let stranger =
            Stranger(command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap());
        self.started().await;
        stranger
    }

    /// An agent in a process of its own, once its guard is armed.
    pub fn agent(&self, log: &str) -> Agent {
        let launch = Launch::new(std::env::current_exe().unwrap(), self.path(log)).args(ENTRY);
        let mut process = launch.env("GUARD_TEST_AGENT_DIR", self.dir()).spawn().unwrap();
        process.wait_for_log("armed").unwrap();
        let log = process.log();
        let line = log.lines().find_map(|line| line.strip_prefix("attached ")).unwrap();
        let [nonce, guard, service] = line.split(' ').collect::<Vec<_>>()[..] else { panic!() };
        let (guard, service) = (guard.parse().unwrap(), service.parse().unwrap());
        Agent { process, nonce: nonce.into(), guard, service }
    }

    fn last_write(&self) -> Mono {
        let writes = fs::read_to_string(self.path("writes")).unwrap();
        let times = writes.lines().filter_map(|line| line.parse().ok());
        Mono::ZERO + Duration::from_secs_f64(times.fold(0.0, f64::max))
    }

    pub async fn assert_writes_after(&self, time: Mono) {
        let wrote = async || (self.last_write() > time).then_some(()).context("none yet");
        eventually("a later write", PATIENCE, wrote).await.unwrap();
    }

    /// Watches for long enough that a surviving writer would show.
    pub async fn assert_silent_from(&self, time: Mono) {
        clock::sleep_until(time + Duration::from_secs(1)).await;
        let last = self.last_write();
        assert!(last > Mono::ZERO, "the service never wrote");
        assert!(last <= time, "the service wrote {:?} too late", last - time);
    }
}
