//! Loopback ports that no other test will pick.

use std::net::{Ipv4Addr, SocketAddr, TcpListener, UdpSocket};
use std::ops::Range;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{self, UnixDatagram};
use std::sync::{Mutex, PoisonError};

/// Below Linux's ephemeral range, so that no outgoing connection takes a stopped server's port.
const PORTS: Range<u16> = 10_000..32_000;

/// A port that is free for TCP and UDP, and reserved for this process until it exits.
///
/// # Panics
/// If every port is taken.
pub fn free_port() -> u16 {
    static CLAIMS: Mutex<Vec<UnixDatagram>> = Mutex::new(Vec::new());
    let mut claims = CLAIMS.lock().unwrap_or_else(PoisonError::into_inner);
    // Each process starts elsewhere, so a client left over from one run rarely meets the next.
    let start = std::process::id() as usize * 211 + claims.len();
    let candidates = PORTS.cycle().skip(start % PORTS.len()).take(PORTS.len());
    let (port, claim) = candidates
        .filter_map(|port| Some((port, claim(port)?)))
        .find(|&(port, _)| is_unused(port))
        .expect("no free loopback port");
    claims.push(claim);
    port
}

/// 127.0.0.1 with a [`free_port`].
pub fn free_addr() -> SocketAddr {
    (Ipv4Addr::LOCALHOST, free_port()).into()
}

/// An abstract socket name is a lock between processes that needs no file and no cleaning up.
fn claim(port: u16) -> Option<UnixDatagram> {
    let name = net::SocketAddr::from_abstract_name(format!("testkit-port-{port}")).ok()?;
    UnixDatagram::bind_addr(&name).ok()
}

fn is_unused(port: u16) -> bool {
    let addr = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
    TcpListener::bind(addr).is_ok() && UdpSocket::bind(addr).is_ok()
}
