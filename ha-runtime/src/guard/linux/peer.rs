//! The guard's end of the socket. Nothing here blocks.

use std::io::IoSliceMut;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};

use rustix::io::Errno;
use rustix::net::{self, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendFlags};

use crate::guard::protocol::{self, FrameError, Report, Request};

/// Far more than the answers to all the requests that fit in the socket of a frozen agent.
const MAX_UNSENT: usize = 1 << 20;
const MAX_FILES: usize = 3 * 64;

pub struct Peer {
    stream: UnixStream,
    received: Vec<u8>,
    unsent: Vec<u8>,
    files: Vec<OwnedFd>,
    pub closed: bool,
}

impl Peer {
    /// The next connection, if one waits and is from our own user.
    pub fn accept(listener: &UnixListener) -> Option<Self> {
        let (stream, _) = listener.accept().ok()?;
        let ours = net::sockopt::socket_peercred(&stream).ok()?.uid == rustix::process::geteuid();
        let (received, unsent, files) = Default::default();
        ours.then_some(Self { stream, received, unsent, files, closed: false })
    }

    /// Reads once, so that no peer can keep the guard from its deadline.
    pub fn read(&mut self) {
        let mut bytes = [0; 16 << 10];
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(3))];
        let mut control = RecvAncillaryBuffer::new(&mut space);
        let flags = RecvFlags::DONTWAIT | RecvFlags::CMSG_CLOEXEC;
        match net::recvmsg(&self.stream, &mut [IoSliceMut::new(&mut bytes)], &mut control, flags) {
            Ok(read) if read.bytes > 0 => self.received.extend(&bytes[..read.bytes]),
            Err(Errno::AGAIN | Errno::INTR) => {}
            _ => self.closed = true,
        }
        for message in control.drain() {
            if let RecvAncillaryMessage::ScmRights(files) = message {
                self.files.extend(files);
            }
        }
        self.closed |= self.files.len() > MAX_FILES;
    }

    pub fn next_request(&mut self) -> Result<Option<Request>, FrameError> {
        protocol::decode(&mut self.received)
    }

    /// The descriptors that came with the oldest `Spawn`.
    pub fn take_stdio(&mut self) -> Option<[OwnedFd; 3]> {
        self.files.drain(..self.files.len().min(3)).collect::<Vec<_>>().try_into().ok()
    }

    pub fn send(&mut self, report: &Report) {
        self.unsent.extend(protocol::encode(report).unwrap_or_default());
        self.flush();
    }

    pub fn flush(&mut self) {
        if self.has_unsent() {
            match net::send(&self.stream, &self.unsent, SendFlags::DONTWAIT | SendFlags::NOSIGNAL) {
                Ok(sent) => drop(self.unsent.drain(..sent)),
                Err(Errno::AGAIN | Errno::INTR) => self.closed |= self.unsent.len() > MAX_UNSENT,
                Err(_) => self.closed = true,
            }
        }
    }

    pub fn has_unsent(&self) -> bool {
        !self.unsent.is_empty()
    }
}

impl AsFd for Peer {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.as_fd()
    }
}
