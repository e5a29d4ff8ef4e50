//! The agent's end of the socket, and starting a guard where none listens.

use std::ffi::OsStr;
use std::fs::{DirBuilder, File, TryLockError};
use std::io::{self, ErrorKind, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::os::unix::net::UnixListener;
use std::path::Path;
use std::process::Stdio;

use dcs_core::Nonce;
use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};
use tokio::io::{AsyncReadExt, Interest};
use tokio::net::UnixStream;

use crate::guard::protocol::{self, FrameError, Report, Request, VERSION};
use crate::guard::{GuardConfig, GuardError, Refusal};

/// The exclusive right to speak to the guard of one runtime directory.
///
/// The lock is on the directory itself, so it cannot be deleted while the socket stays.
pub struct DirectoryLock(File);

impl DirectoryLock {
    pub fn take(dir: &Path) -> Result<Self, GuardError> {
        let unusable = unusable(dir);
        DirBuilder::new().recursive(true).mode(0o700).create(dir).map_err(unusable)?;
        let file = File::open(dir).map_err(unusable)?;
        let metadata = file.metadata().map_err(unusable)?;
        if metadata.uid() != rustix::process::geteuid().as_raw() || metadata.mode() & 0o077 != 0 {
            return Err(GuardError::NotPrivate(dir.into()));
        }
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(GuardError::InUse(dir.into())),
            Err(TryLockError::Error(cause)) => Err(unusable(cause)),
        }
    }
}

impl Drop for DirectoryLock {
    fn drop(&mut self) {
        // Closing is not enough while another thread's child, between fork and exec, has a copy.
        let _ = self.0.unlock();
    }
}

fn unusable(dir: &Path) -> impl Fn(io::Error) -> GuardError + Copy {
    move |cause| GuardError::Directory { path: dir.into(), cause }
}

pub struct Link {
    stream: UnixStream,
    received: Vec<u8>,
}

impl Link {
    /// Greets the running guard, or else a new one, which takes `nonce`.
    pub async fn open(config: &GuardConfig, nonce: Nonce) -> Result<(Self, Report), GuardError> {
        let hello = Request::Hello { nonce, stop_signal: config.stop_signal };
        let socket = config.dir.join("guard.sock");
        let unusable = unusable(&config.dir);
        // A guard that is on its way out may accept the first connection, but not the second.
        for _ in 0..2 {
            match UnixStream::connect(&socket).await {
                Ok(stream) => match Self::greet(stream, &hello, &config.dir).await {
                    Err(GuardError::Died) => {}
                    greeted => return greeted,
                },
                Err(error) if error.kind() == ErrorKind::NotFound => break,
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => break,
                Err(error) => return Err(unusable(error)),
            }
        }
        // Connecting before the guard starts leaves nothing to wait for, on either side.
        let _ = std::fs::remove_file(&socket);
        let listener = UnixListener::bind(&socket).map_err(unusable)?;
        let stream = UnixStream::connect(&socket).await.map_err(unusable)?;
        start_guard(config, listener).map_err(GuardError::Start)?;
        match Self::greet(stream, &hello, &config.dir).await {
            Err(GuardError::Died) => Err(GuardError::NoEntryPoint),
            greeted => greeted,
        }
    }

    async fn greet(
        stream: UnixStream,
        hello: &Request,
        dir: &Path,
    ) -> Result<(Self, Report), GuardError> {
        // Whoever can rename a parent directory could put their own socket in our way.
        if stream.peer_cred().map_err(unusable(dir))?.uid() != rustix::process::geteuid().as_raw() {
            return Err(GuardError::NotPrivate(dir.into()));
        }
        let mut link = Self { stream, received: Vec::new() };
        let report = link.exchange(hello).await?;
        Ok((link, report))
    }

    /// Sends a request and takes the next report.
    pub async fn exchange(&mut self, request: &Request) -> Result<Report, GuardError> {
        self.send(request, Default::default()).await?;
        self.receive().await
    }

    pub async fn send(
        &mut self,
        request: &Request,
        stdio: [Option<File>; 3],
    ) -> Result<(), GuardError> {
        let frame = protocol::encode(request).map_err(|_| GuardError::TooLarge)?;
        let mut files = match request {
            Request::Spawn(_) => with_defaults(stdio)
                .map_err(|error| Refusal::Failed(format!("cannot pass on stdio: {error}")))?,
            _ => Vec::new(),
        };
        let mut rest = &frame[..];
        while !rest.is_empty() {
            let write = || send_with_files(self.stream.as_fd(), rest, &files);
            let sent = self.stream.async_io(Interest::WRITABLE, write).await;
            rest = &rest[sent.map_err(|_| GuardError::Died)?..];
            files.clear();
        }
        Ok(())
    }

    /// Cancel-safe.
    pub async fn receive(&mut self) -> Result<Report, GuardError> {
        loop {
            match protocol::decode(&mut self.received) {
                Ok(Some(report)) => return Ok(report),
                Ok(None) => {}
                Err(FrameError::Version(theirs)) => {
                    return Err(GuardError::Incompatible { theirs, ours: VERSION });
                }
                Err(FrameError::TooLarge | FrameError::Malformed) => {
                    return Err(Refusal::Failed("the guard's answer is unreadable".into()).into());
                }
            }
            if !matches!(self.stream.read_buf(&mut self.received).await, Ok(1..)) {
                return Err(GuardError::Died);
            }
        }
    }
}

fn start_guard(config: &GuardConfig, listener: UnixListener) -> io::Result<()> {
    // This link leads to the running binary even after an upgrade has replaced its file.
    let (program, args) = config.program.clone().unwrap_or(("/proc/self/exe".into(), Vec::new()));
    // The guard writes nothing, because a full pipe or a dead disk would block it.
    let mut guard = tokio::process::Command::new(program)
        .arg0(OsStr::from_bytes(super::NAME.to_bytes()))
        .args(args)
        .stdin(OwnedFd::from(listener))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()?;
    tokio::spawn(async move { guard.wait().await });
    Ok(())
}

fn with_defaults([stdin, stdout, stderr]: [Option<File>; 3]) -> io::Result<Vec<OwnedFd>> {
    let or_ours = |file: Option<File>, ours: BorrowedFd| {
        file.map_or_else(|| ours.try_clone_to_owned(), |file| Ok(file.into()))
    };
    Ok(vec![
        stdin.map_or_else(|| File::open("/dev/null"), Ok)?.into(),
        or_ours(stdout, io::stdout().as_fd())?,
        or_ours(stderr, io::stderr().as_fd())?,
    ])
}

fn send_with_files(socket: BorrowedFd, bytes: &[u8], files: &[OwnedFd]) -> io::Result<usize> {
    let files: Vec<_> = files.iter().map(AsFd::as_fd).collect();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !files.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&files));
    }
    Ok(sendmsg(socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL)?)
}
