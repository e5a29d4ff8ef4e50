//! systemd's notify protocol.

use std::ffi::{OsStr, OsString};
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Duration;

use dcs_core::clock;

/// Reports to the service manager, if there is one. No call blocks.
#[derive(Debug, Default)]
pub struct Systemd {
    socket: Option<OsString>,
    timeout: Option<Duration>,
    next_ping: AtomicU64,
}

impl Systemd {
    /// Reads `NOTIFY_SOCKET`, `WATCHDOG_USEC` and `WATCHDOG_PID`.
    pub fn from_env() -> Self {
        let number = |name| std::env::var(name).ok()?.parse::<u64>().ok();
        let for_us = number("WATCHDOG_PID").is_none_or(|pid| pid == u64::from(std::process::id()));
        let timeout = number("WATCHDOG_USEC").filter(|&micros| for_us && micros > 0);
        std::env::var_os("NOTIFY_SOCKET").map_or_else(Self::default, |socket| {
            Self::new(socket, timeout.map(Duration::from_micros))
        })
    }

    /// Reports to `socket`, a path or an abstract name after `@`, whose watchdog has `timeout`.
    pub fn new(socket: impl Into<OsString>, timeout: Option<Duration>) -> Self {
        Self { socket: Some(socket.into()), timeout, next_ping: AtomicU64::new(0) }
    }

    /// Start-up is over.
    pub fn ready(&self) {
        self.notify("READY=1");
    }

    /// Shutdown has begun.
    pub fn stopping(&self) {
        self.notify("STOPPING=1");
    }

    /// The loop has made progress. Call it on every turn: it sends only as often as is useful.
    pub fn progress(&self) {
        let now = clock::now();
        if let Some(interval) = self.interval()
            && now.as_nanos() >= self.next_ping.load(Relaxed)
            && self.notify("WATCHDOG=1")
        {
            self.next_ping.store((now + interval / 2).as_nanos(), Relaxed);
        }
    }

    /// The longest that the loop may go between calls of [`progress`](Self::progress). `None`
    /// if systemd's watchdog is off.
    pub fn interval(&self) -> Option<Duration> {
        self.timeout.map(|timeout| timeout / 3)
    }

    fn notify(&self, state: &str) -> bool {
        let Some(socket) = &self.socket else { return false };
        send(socket, state)
            .inspect_err(|error| tracing::warn!(%error, state, "cannot notify systemd"))
            .is_ok()
    }
}

#[cfg(target_os = "linux")]
fn send(socket: &OsStr, state: &str) -> io::Result<()> {
    use std::os::linux::net::SocketAddrExt;
    use std::os::unix::net::{SocketAddr, UnixDatagram};

    let address = match socket.as_encoded_bytes() {
        [b'@', name @ ..] => SocketAddr::from_abstract_name(name)?,
        _ => SocketAddr::from_pathname(socket)?,
    };
    let sender = UnixDatagram::unbound()?;
    sender.set_nonblocking(true)?;
    sender.send_to_addr(state.as_bytes(), &address).map(drop)
}

#[cfg(not(target_os = "linux"))]
fn send(_socket: &OsStr, _state: &str) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
