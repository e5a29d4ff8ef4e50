//! How to start a service.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt;
use std::fs::File;
use std::path::PathBuf;

use super::protocol::Launch;

/// A program for the guard to start, in a session of its own.
///
/// It gets the agent's environment, working directory, standard output and standard error unless
/// told otherwise, and no standard input. It must stay in the foreground: when it exits, the guard
/// kills whatever it leaves behind.
pub struct ServiceCommand {
    program: OsString,
    args: Vec<OsString>,
    env: BTreeMap<OsString, OsString>,
    dir: Option<PathBuf>,
    user: Option<(u32, u32)>,
    stdio: [Option<File>; 3],
}

impl ServiceCommand {
    /// Runs `program`, which is looked up in the command's `PATH` unless it has a slash.
    pub fn new(program: impl Into<OsString>) -> Self {
        // These are systemd's word to the agent alone.
        let private = ["NOTIFY_SOCKET", "WATCHDOG_USEC", "WATCHDOG_PID"].map(OsString::from);
        Self {
            program: program.into(),
            args: Vec::new(),
            env: std::env::vars_os().filter(|(name, _)| !private.contains(name)).collect(),
            dir: None,
            user: None,
            stdio: [None, None, None],
        }
    }

    /// Adds an argument. Anyone on the host can read arguments: put secrets in [`env`](Self::env).
    pub fn arg(self, arg: impl Into<OsString>) -> Self {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(mut self, args: impl IntoIterator<Item = impl Into<OsString>>) -> Self {
        self.args.extend(args.into_iter().map(Into::into));
        self
    }

    /// Sets an environment variable.
    pub fn env(mut self, name: impl Into<OsString>, value: impl Into<OsString>) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Removes an environment variable.
    pub fn env_remove(mut self, name: impl Into<OsString>) -> Self {
        self.env.remove(&name.into());
        self
    }

    /// Removes every environment variable set so far, the agent's included.
    pub fn env_clear(mut self) -> Self {
        self.env.clear();
        self
    }

    /// Sets the working directory.
    pub fn current_dir(mut self, dir: impl Into<PathBuf>) -> Self {
        self.dir = Some(dir.into());
        self
    }

    /// Runs as another user, which takes root. Use this rather than `su` or `setpriv`: a process
    /// that changes its own user loses its parent-death signal.
    pub fn user(mut self, uid: u32, gid: u32) -> Self {
        self.user = Some((uid, gid));
        self
    }

    /// Sets standard input.
    pub fn stdin(mut self, file: File) -> Self {
        self.stdio[0] = Some(file);
        self
    }

    /// Sets standard output.
    pub fn stdout(mut self, file: File) -> Self {
        self.stdio[1] = Some(file);
        self
    }

    /// Sets standard error.
    pub fn stderr(mut self, file: File) -> Self {
        self.stdio[2] = Some(file);
        self
    }

    pub(super) fn into_parts(self) -> (Launch, [Option<File>; 3]) {
        // The guard's own directory is the root, so a relative path would mean something else there.
        let dir = std::path::absolute(self.dir.unwrap_or_else(|| ".".into()));
        let launch = Launch {
            program: self.program,
            args: self.args,
            env: self.env.into_iter().collect(),
            dir: dir.ok().map(PathBuf::into_os_string),
            user: self.user,
        };
        (launch, self.stdio)
    }
}

// Leaves out the environment, which may hold secrets.
impl fmt::Debug for ServiceCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ServiceCommand")
            .field("program", &self.program)
            .field("args", &self.args)
            .finish_non_exhaustive()
    }
}
