//! The faults and the supervision that other tests rely on.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;

use anyhow::Context;
use testkit::{Launch, PATIENCE, Proxy, wait_until};

/// A proxy, and the client's and the server's end of one connection through it.
fn link() -> (Proxy, TcpStream, TcpStream) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let proxy = Proxy::start(listener.local_addr().unwrap()).unwrap();
    let client = TcpStream::connect(proxy.addr()).unwrap();
    (proxy, client, listener.accept().unwrap().0)
}

fn counted(count: impl Fn() -> u64, bytes: u64) {
    wait_until("the bytes", PATIENCE, || (count() == bytes).then_some(()).context("too few"))
        .unwrap();
}

fn rest(mut stream: TcpStream) -> String {
    let mut text = String::new();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.read_to_string(&mut text).unwrap();
    text
}

#[test]
fn a_held_request_arrives_after_its_client_hung_up() {
    let (proxy, mut client, server) = link();
    proxy.hold_requests();
    client.write_all(b"late").unwrap();
    drop(client);
    counted(|| proxy.request_bytes(), 4);
    server.set_nonblocking(true).unwrap();
    assert!(server.peek(&mut [0]).is_err());
    server.set_nonblocking(false).unwrap();
    proxy.heal();
    assert_eq!(rest(server), "late");
}

#[test]
fn a_lost_reply_never_arrives_although_its_request_did() {
    let (proxy, mut client, mut server) = link();
    proxy.lose_replies();
    client.write_all(b"?").unwrap();
    server.read_exact(&mut [0]).unwrap();
    server.write_all(b"!").unwrap();
    counted(|| proxy.reply_bytes(), 1);
    proxy.heal();
    assert_eq!(rest(client), "");
}

#[test]
fn a_process_outlives_the_thread_that_started_it_but_not_its_handle() {
    let dir = tempfile::tempdir().unwrap();
    let launch = Launch::new("sh", dir.path().join("log")).args(["-c", "echo up; exec sleep 600"]);
    let starter = std::thread::spawn(move || {
        let mut process = launch.spawn().unwrap();
        process.wait_for_log("up").unwrap();
        process
    });
    let mut process = starter.join().unwrap();
    assert!(process.wait(std::time::Duration::from_millis(300)).is_err());
    let entry = format!("/proc/{}", process.pid());
    drop(process);
    assert!(!Path::new(&entry).exists());
}
