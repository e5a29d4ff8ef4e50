//! Child processes that never outlive their test.

use std::ffi::{OsStr, OsString};
use std::fs::{self, File};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{io, thread};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::{PATIENCE, free_port, program, wait_until};

/// Where a server runs. By default, on loopback in the test's own network namespace.
#[derive(Clone, Debug)]
pub struct Host {
    /// The address to listen on.
    pub ip: IpAddr,
    /// A namespace made with `ip netns add`. Entering it needs root.
    pub netns: Option<String>,
}

impl Default for Host {
    fn default() -> Self {
        Self { ip: Ipv4Addr::LOCALHOST.into(), netns: None }
    }
}

impl Host {
    /// This host's address with a [`free_port`].
    pub fn free_addr(&self) -> SocketAddr {
        (self.ip, free_port()).into()
    }

    /// A command that runs the named [`program`] on this host.
    pub fn command(&self, name: &str) -> Result<Command> {
        let Some(netns) = &self.netns else { return Ok(Command::new(program(name)?)) };
        let mut command = Command::new(program("ip")?);
        command.args(["netns", "exec", netns]).arg(program(name)?);
        Ok(command)
    }
}

/// A command line for a [`Process`].
#[derive(Clone, Debug)]
pub struct Launch {
    argv: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    dir: Option<PathBuf>,
    host: Host,
    user: Option<String>,
    log: PathBuf,
}

impl Launch {
    /// Runs `program`, appending both of its output streams to the file `log`.
    pub fn new(program: impl AsRef<OsStr>, log: impl Into<PathBuf>) -> Self {
        let (argv, host) = (vec![program.as_ref().into()], Host::default());
        Self { argv, env: Vec::new(), dir: None, host, user: None, log: log.into() }
    }

    /// Adds an argument.
    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.argv.extend(args.into_iter().map(|arg| arg.as_ref().into()));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.as_ref().into(), value.as_ref().into()));
        self
    }

    /// Sets the working directory.
    pub fn current_dir(self, dir: impl Into<PathBuf>) -> Self {
        Self { dir: Some(dir.into()), ..self }
    }

    /// Runs in the host's network namespace, if it has one.
    pub fn on(self, host: &Host) -> Self {
        Self { host: host.clone(), ..self }
    }

    /// Runs as `user`, and the group of that name, if the test runs as root.
    pub fn instead_of_root(self, user: &str) -> Self {
        Self { user: rustix::process::geteuid().is_root().then(|| user.into()), ..self }
    }

    /// Starts the process.
    pub fn spawn(self) -> Result<Process> {
        Ok(Process { child: self.start()?, launch: self })
    }

    /// Each wrapper replaces itself with the next, so the child's id is the program's.
    fn start(&self) -> Result<Child> {
        // Linux shares the CPU among sessions, and each PostgreSQL process has its own. In the
        // test's session, all other servers together would get the share of one of those.
        let mut command = self.host.command("setsid")?;
        command.arg(program("setpriv")?);
        if let Some(user) = &self.user {
            command.args(["--reuid", user, "--regid", user, "--init-groups"]);
        }
        command.args(["--pdeathsig", "KILL", "--"]).args(&self.argv).envs(self.env.clone());
        if let Some(dir) = &self.dir {
            command.current_dir(dir);
        }
        let log = File::options().create(true).append(true).open(&self.log);
        let log = log.with_context(|| format!("cannot open {}", self.log.display()))?;
        command.stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        spawn_from_lasting_thread(command).with_context(|| format!("cannot start {:?}", self.argv))
    }
}

/// The parent-death signal comes when the spawning *thread* ends, so one thread spawns them all.
fn spawn_from_lasting_thread(command: Command) -> Result<Child> {
    type Job = (Command, mpsc::Sender<io::Result<Child>>);
    static JOBS: LazyLock<mpsc::Sender<Job>> = LazyLock::new(|| {
        let (jobs, queue) = mpsc::channel::<Job>();
        thread::spawn(move || {
            for (mut command, reply) in queue {
                let _ = reply.send(command.spawn());
            }
        });
        jobs
    });
    let (reply, child) = mpsc::channel();
    JOBS.send((command, reply)).map_err(|_| anyhow!("the spawning thread has ended"))?;
    Ok(child.recv()??)
}

/// A child that is killed when this is dropped or the test process dies.
///
/// The end of its log is printed if it is dropped by a panic, so let tests fail by panicking.
#[derive(Debug)]
pub struct Process {
    launch: Launch,
    child: Child,
}

impl Process {
    /// The process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// Whether it has not exited. A frozen process is running.
    pub fn is_running(&mut self) -> bool {
        matches!(self.child.try_wait(), Ok(None))
    }

    /// Sends a signal.
    pub fn signal(&mut self, signal: Signal) -> Result<()> {
        // Once the child is reaped, its id may be another process's.
        ensure!(self.is_running(), "{:?} has exited:\n{}", self.launch.argv[0], self.log_tail());
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Stops it with SIGSTOP.
    pub fn freeze(&mut self) -> Result<()> {
        self.signal(Signal::STOP)
    }

    /// Lets a frozen process go on.
    pub fn thaw(&mut self) -> Result<()> {
        self.signal(Signal::CONT)
    }

    /// Kills it with SIGKILL, if it still runs, and waits until it is gone.
    pub fn kill(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }

    /// Sends SIGTERM and waits for the exit.
    pub fn terminate(&mut self) -> Result<ExitStatus> {
        self.signal(Signal::TERM)?;
        self.wait(PATIENCE)
    }

    /// Waits for the exit.
    pub fn wait(&mut self, limit: Duration) -> Result<ExitStatus> {
        wait_until("a process to exit", limit, || self.child.try_wait()?.context("it still runs"))
    }

    /// Kills it and starts the same command line again.
    pub fn restart(&mut self) -> Result<()> {
        self.kill();
        self.child = self.launch.start()?;
        Ok(())
    }

    /// Calls `probe` until it succeeds. Fails with the log, and at once if the process exits.
    pub fn wait_ready<T>(&mut self, mut probe: impl FnMut() -> Result<T>) -> Result<T> {
        let what = format!("{:?} to be ready", self.launch.argv[0]);
        let outcome = wait_until(&what, PATIENCE, || match self.child.try_wait()? {
            Some(status) => Ok(Err(anyhow!("waited for {what}, but it ended with {status}"))),
            None => probe().map(Ok),
        });
        outcome.flatten().map_err(|error| anyhow!("{error:#}\n{}", self.log_tail()))
    }

    /// Waits until the log holds `text`.
    pub fn wait_for_log(&mut self, text: &str) -> Result<()> {
        let log = self.launch.log.clone();
        let logged = || read(&log).contains(text).then_some(()).context(format!("no {text:?} yet"));
        // A process may log the text and exit between two looks.
        self.wait_ready(logged).or_else(|error| logged().map_err(|_| error))
    }

    /// All that it has written, across restarts.
    pub fn log(&self) -> String {
        read(&self.launch.log)
    }

    fn log_tail(&self) -> String {
        let tail = last_lines(&self.log());
        format!("---- end of {} ----\n{tail}", self.launch.log.display())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
        if thread::panicking() {
            eprintln!("{}", self.log_tail());
        }
    }
}

/// As much of a log as a failure shows.
pub(crate) fn last_lines(log: &str) -> String {
    let lines: Vec<_> = log.lines().collect();
    lines[lines.len().saturating_sub(60)..].join("\n")
}

fn read(log: &Path) -> String {
    String::from_utf8_lossy(&fs::read(log).unwrap_or_default()).into_owned()
}
