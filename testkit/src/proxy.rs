//! A TCP relay that misbehaves on command.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{io, thread};

use anyhow::Result;
use dcs_core::memory::Fault;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::time::sleep;

/// How long a server gets to act on a late request before it sees the cancellation behind it.
const GRACE: Duration = Duration::from_millis(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mode {
    Pass,
    BlackHole,
    Refuse,
    LoseReplies,
    HoldRequests,
}

#[derive(Debug, Default)]
struct Counters {
    connections: AtomicU64,
    request_bytes: AtomicU64,
    reply_bytes: AtomicU64,
}

/// Relays a loopback port to a server, on a thread of its own, until it is dropped.
///
/// A fault applies to open and new connections, and lasts until the next one or [`heal`](Self::heal).
/// A connection that lost bytes is closed at that point.
#[derive(Debug)]
pub struct Proxy {
    addr: SocketAddr,
    mode: watch::Sender<Mode>,
    server: watch::Sender<SocketAddr>,
    counters: Arc<Counters>,
}

impl Proxy {
    /// Starts relaying to `server`.
    pub fn start(server: SocketAddr) -> Result<Self> {
        let listener = std::net::TcpListener::bind("127.0.0.1:0")?;
        listener.set_nonblocking(true)?;
        let (mode, modes) = watch::channel(Mode::Pass);
        let (server, servers) = watch::channel(server);
        let proxy = Self { addr: listener.local_addr()?, mode, server, counters: Arc::default() };
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        let serving = serve(listener, servers, modes, proxy.counters.clone());
        thread::spawn(move || runtime.block_on(serving).expect("the proxy cannot accept"));
        Ok(proxy)
    }

    /// Closes every connection, and relays new ones to another server.
    pub fn redirect(&self, server: SocketAddr) {
        self.server.send_replace(server);
    }

    /// The address for clients.
    pub fn addr(&self) -> SocketAddr {
        self.addr
    }

    /// Relays faithfully again, beginning with any held requests.
    pub fn heal(&self) {
        self.mode.send_replace(Mode::Pass);
    }

    /// Swallows everything in both directions, and closes nothing.
    pub fn black_hole(&self) {
        self.mode.send_replace(Mode::BlackHole);
    }

    /// Closes every connection, and each new one as soon as it is counted.
    pub fn refuse(&self) {
        self.mode.send_replace(Mode::Refuse);
    }

    /// Delivers requests and swallows replies.
    pub fn lose_replies(&self) {
        self.mode.send_replace(Mode::LoseReplies);
    }

    /// Keeps requests back until the fault ends, and delivers them even if the client has hung up.
    pub fn hold_requests(&self) {
        self.mode.send_replace(Mode::HoldRequests);
    }

    /// How many connections were accepted.
    pub fn connections(&self) -> u64 {
        self.counters.connections.load(Relaxed)
    }

    /// How many bytes came from clients, delivered or not.
    pub fn request_bytes(&self) -> u64 {
        self.counters.request_bytes.load(Relaxed)
    }

    /// How many bytes came from the server, delivered or not.
    pub fn reply_bytes(&self) -> u64 {
        self.counters.reply_bytes.load(Relaxed)
    }
}

impl dcs_core::conformance::Link for Proxy {
    fn inject(&self, fault: Fault) {
        match fault {
            Fault::BlackHole => self.black_hole(),
            Fault::Refuse => self.refuse(),
            Fault::LoseReplies => self.lose_replies(),
            Fault::DelayWrites => self.hold_requests(),
        }
    }

    fn heal(&self) {
        Proxy::heal(self);
    }
}

async fn serve(
    listener: std::net::TcpListener,
    servers: watch::Receiver<SocketAddr>,
    mut modes: watch::Receiver<Mode>,
    counters: Arc<Counters>,
) -> io::Result<()> {
    let listener = TcpListener::from_std(listener)?;
    loop {
        tokio::select! {
            accepted = listener.accept() => {
                counters.connections.fetch_add(1, Relaxed);
                let link = Link { modes: modes.clone(), counters: counters.clone() };
                let mut servers = servers.clone();
                let relay = link.relay(accepted?.0, *servers.borrow_and_update());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = relay => {}
                        _ = servers.changed() => {}
                    }
                });
            }
            changed = modes.changed() => if changed.is_err() { return Ok(()) },
        }
    }
}

/// One client's connection. An error in any part closes both ends.
struct Link {
    modes: watch::Receiver<Mode>,
    counters: Arc<Counters>,
}

/// Bytes from the client, with when they arrived and in which mode.
type Chunk = (Instant, Mode, Vec<u8>);

impl Link {
    async fn relay(self, mut client: TcpStream, server: SocketAddr) -> io::Result<()> {
        if self.mode() == Mode::Refuse {
            return Ok(());
        }
        let mut server = TcpStream::connect(server).await?;
        client.set_nodelay(true)?;
        server.set_nodelay(true)?;
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        let (queue, queued) = mpsc::unbounded_channel();
        let requests = async {
            tokio::try_join!(self.receive(from_client, queue), self.deliver(queued, to_server))?;
            std::future::pending().await
        };
        tokio::select! {
            ended = requests => ended,
            ended = self.reply(from_server, to_client) => ended,
            () = self.until(|mode| mode == Mode::Refuse) => Ok(()),
        }
    }

    async fn receive(
        &self,
        mut client: ReadHalf<'_>,
        queue: mpsc::UnboundedSender<Chunk>,
    ) -> io::Result<()> {
        while let Some((mode, bytes)) = self.read(&mut client, &self.counters.request_bytes).await {
            if mode == Mode::BlackHole {
                return self.swallow(client, &self.counters.request_bytes).await;
            }
            let _ = queue.send((Instant::now(), mode, bytes));
        }
        Ok(())
    }

    async fn deliver(
        &self,
        mut queued: mpsc::UnboundedReceiver<Chunk>,
        mut server: WriteHalf<'_>,
    ) -> io::Result<()> {
        // When the last chunk arrived, if it was kept back.
        let mut late: Option<Instant> = None;
        while let Some((arrived, mode, bytes)) = queued.recv().await {
            if let Some(previous) = late {
                sleep((arrived - previous).min(GRACE)).await;
            }
            late = (mode == Mode::HoldRequests).then_some(arrived);
            self.until(|mode| mode != Mode::HoldRequests).await;
            server.write_all(&bytes).await?;
        }
        if late.is_some() {
            sleep(GRACE).await;
        }
        self.until(|mode| mode != Mode::BlackHole).await;
        server.shutdown().await
    }

    async fn reply(&self, mut server: ReadHalf<'_>, mut client: WriteHalf<'_>) -> io::Result<()> {
        let loses_replies = |mode| matches!(mode, Mode::BlackHole | Mode::LoseReplies);
        while let Some((mode, bytes)) = self.read(&mut server, &self.counters.reply_bytes).await {
            if loses_replies(mode) {
                return self.swallow(server, &self.counters.reply_bytes).await;
            }
            // The client may be gone while its requests are still to be delivered.
            let _ = client.write_all(&bytes).await;
        }
        self.until(|mode| !loses_replies(mode)).await;
        Ok(())
    }

    /// Discards the rest of a stream, and breaks the connection when the faults that lose bytes end.
    async fn swallow(&self, mut from: ReadHalf<'_>, counter: &AtomicU64) -> io::Result<()> {
        let discard = async {
            while self.read(&mut from, counter).await.is_some() {}
            std::future::pending().await
        };
        tokio::select! {
            () = discard => {}
            () = self.until(|mode| !matches!(mode, Mode::BlackHole | Mode::LoseReplies)) => {}
        }
        Err(io::ErrorKind::ConnectionAborted.into())
    }

    /// The next bytes and the mode that they met, or `None` once the peer has closed.
    async fn read(&self, from: &mut ReadHalf<'_>, counter: &AtomicU64) -> Option<(Mode, Vec<u8>)> {
        let mut bytes = Vec::with_capacity(16 * 1024);
        let count = from.read_buf(&mut bytes).await.ok().filter(|&count| count > 0)?;
        // Taken first, because a test may end the fault as soon as it sees the count.
        let mode = self.mode();
        counter.fetch_add(count as u64, Relaxed);
        Some((mode, bytes))
    }

    fn mode(&self) -> Mode {
        *self.modes.borrow()
    }

    async fn until(&self, wanted: impl Fn(Mode) -> bool) {
        let _ = self.modes.clone().wait_for(|&mode| wanted(mode)).await;
    }
}
