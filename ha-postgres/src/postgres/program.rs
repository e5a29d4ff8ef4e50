//! Runs PostgreSQL's tools and the user's scripts.

use std::collections::VecDeque;
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::unix::pipe;
use tokio::process::{Child, Command};

use super::error::{Error, Result};
use super::files::{Owner, blocking};
use super::settings::Login;

const WRITING_TO: &str = "HA_POSTGRES_WRITING_TO";
const LINES_KEPT: usize = 100;
const LINES_IN_ERROR: usize = 6;
const LONGEST_LINE: u64 = 4096;
const PROGRESS_EVERY: Duration = Duration::from_secs(5);

pub struct Program {
    name: String,
    command: Command,
    input: Option<String>,
    is_logged: bool,
}

/// Kills a program and its children if the action that waits for it is dropped.
struct Group(Option<Pid>);

impl Drop for Group {
    fn drop(&mut self) {
        if let Some(leader) = self.0 {
            let _ = kill_process_group(leader, Signal::KILL);
        }
    }
}

/// The agent's own environment variables, some of which hold passwords.
pub fn private_variables() -> impl Iterator<Item = OsString> {
    let prefixes = ["PATRONI_", "NOTIFY_SOCKET", "WATCHDOG_"];
    let names = std::env::vars_os().map(|(name, _)| name);
    names.filter(move |name| {
        prefixes.iter().any(|prefix| name.to_string_lossy().starts_with(prefix))
    })
}

/// Kills the programs that are still filling `data_dir`, and says whether there were any.
pub fn kill_writers(data_dir: &Path) -> bool {
    let tag = [WRITING_TO.as_bytes(), b"=", data_dir.as_os_str().as_encoded_bytes()].concat();
    let writers = std::fs::read_dir("/proc").into_iter().flatten().flatten().filter_map(|entry| {
        let pid = Pid::from_raw(entry.file_name().to_str()?.parse().ok()?)?;
        let environment = std::fs::read(entry.path().join("environ")).ok()?;
        environment.split(|byte| *byte == 0).any(|variable| variable == tag).then_some(pid)
    });
    writers.filter(|&pid| kill_process(pid, Signal::KILL).is_ok()).count() > 0
}

fn group_of(child: &Child) -> Option<Pid> {
    Pid::from_raw(child.id()?.try_into().ok()?)
}

impl Program {
    fn new(name: &str, program: impl AsRef<OsStr>, owner: Owner) -> Self {
        let mut command = Command::new(program);
        command.process_group(0);
        for name in private_variables() {
            command.env_remove(name);
        }
        if let Owner(Some((uid, gid))) = owner {
            command.uid(uid).gid(gid).current_dir("/");
        }
        Self { name: name.to_owned(), command, input: None, is_logged: false }
    }

    /// One of PostgreSQL's own programs.
    pub fn tool(path: PathBuf, owner: Owner) -> Self {
        Self::new(&path.file_name().unwrap_or_default().to_string_lossy(), &path, owner)
    }

    /// A user's command. What it prints is logged under `name`; its arguments are not.
    pub fn script(name: &str, words: &[String], owner: Owner) -> Self {
        let program = words.first().map_or("", String::as_str);
        Self::new(name, program, owner).args(words.iter().skip(1)).logged()
    }

    pub fn arg(self, arg: impl AsRef<OsStr>) -> Self {
        self.args([arg])
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn data_dir(self, dir: &Path) -> Self {
        self.arg("-D").arg(dir)
    }

    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn current_dir(mut self, dir: &Path) -> Self {
        self.command.current_dir(dir);
        self
    }

    /// Lets [`kill_writers`] find it and its children, should they outlive the agent.
    pub fn writing_to(self, data_dir: &Path) -> Self {
        self.env(WRITING_TO, data_dir)
    }

    /// For a program whose output is read.
    pub fn untranslated(self) -> Self {
        self.env("LC_ALL", "C")
    }

    pub fn password_of(self, login: &Login) -> Self {
        login.password.iter().fold(self, |program, password| program.env("PGPASSWORD", &password.0))
    }

    pub fn input(self, text: String) -> Self {
        Self { input: Some(text), ..self }
    }

    /// Logs its output as it comes, and its progress every few seconds.
    pub fn logged(self) -> Self {
        Self { is_logged: true, ..self }
    }

    /// Starts it with the agent's own output. It outlives the agent, unless `superseded` ends first.
    pub async fn start(self, superseded: impl Future + Send + 'static) -> Result<()> {
        let Self { name, mut command, .. } = self;
        let program = PathBuf::from(command.as_std().get_program());
        let child = blocking(move || command.stdin(Stdio::null()).spawn()).await;
        let mut child = child.map_err(|cause| Error::Launch { program, cause })?;
        tokio::spawn(async move {
            let leader = group_of(&child);
            tokio::select! {
                status = child.wait() => match status {
                    Ok(status) if !status.success() => tracing::warn!("{name} failed ({status})"),
                    _ => {}
                },
                _ = superseded => drop(Group(leader)),
            }
        });
        Ok(())
    }

    /// Runs it to its end, and returns the last of its output.
    pub async fn run(self) -> Result<String> {
        self.run_with(|_| {}).await
    }

    /// As [`run`](Self::run), showing each line to `watch`.
    pub async fn run_with(self, mut watch: impl FnMut(&str)) -> Result<String> {
        let Self { name, mut command, input, is_logged } = self;
        let program = PathBuf::from(command.as_std().get_program());
        let failed = |cause| Error::Launch { program: program.clone(), cause };
        let (reader, writer) = std::io::pipe().map_err(failed)?;
        command.stdin(if input.is_some() { Stdio::piped() } else { Stdio::null() });
        command.stdout(writer.try_clone().map_err(failed)?).stderr(writer);
        // Starting waits for the program to be read from its disk.
        let (mut group, mut child) = blocking(move || {
            let child = command.spawn()?;
            Ok((Group(group_of(&child)), child))
        })
        .await
        .map_err(failed)?;
        if let (Some(mut stdin), Some(text)) = (child.stdin.take(), input) {
            tokio::spawn(async move { stdin.write_all(text.as_bytes()).await });
        }
        let mut output =
            BufReader::new(pipe::Receiver::from_owned_fd(reader.into()).map_err(failed)?);

        let mut kept = VecDeque::new();
        let mut last_progress: Option<Instant> = None;
        let status = {
            let mut reading = std::pin::pin!(async {
                let mut bytes = Vec::new();
                while let Ok(1..) =
                    (&mut output).take(LONGEST_LINE).read_until(b'\n', &mut bytes).await
                {
                    let line =
                        String::from_utf8_lossy(&std::mem::take(&mut bytes)).trim().to_owned();
                    watch(&line);
                    let is_progress = line.contains(" kB (");
                    if line.is_empty()
                        || is_progress
                            && last_progress.is_some_and(|at| at.elapsed() < PROGRESS_EVERY)
                    {
                        continue;
                    }
                    if is_logged {
                        tracing::info!("{name}: {}", line.trim_start_matches(&format!("{name}: ")));
                    }
                    if is_progress {
                        last_progress = Some(Instant::now());
                    } else {
                        kept.push_back(line);
                        kept.drain(..kept.len().saturating_sub(LINES_KEPT));
                    }
                }
            });
            let status = tokio::select! {
                () = &mut reading => child.wait().await,
                status = child.wait() => {
                    group.0 = None;
                    // A daemon that it started may keep the pipe open for ever.
                    let _ = tokio::time::timeout(Duration::from_millis(200), reading).await;
                    status
                }
            };
            group.0 = None;
            status.map_err(failed)?
        };
        let kept = Vec::from(kept);
        if !status.success() {
            let output = kept[kept.len().saturating_sub(LINES_IN_ERROR)..].join("; ");
            return Err(Error::Program { name, status, output });
        }
        Ok(kept.join("\n"))
    }
}
