//! Clients behind real HAProxy, with the sample configuration.

use std::collections::BTreeSet;
use std::fs;
use std::net::SocketAddr;
use std::time::Instant;

use anyhow::{Result, ensure};
use testkit::postgres::{Cluster, sql};
use testkit::{Launch, free_addr, program};

use crate::support::{protected, quick, report, soon};

/// The sample, with nothing changed but its addresses.
fn sample(cluster: &Cluster, primary: SocketAddr, standbys: SocketAddr) -> String {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../examples/deploy/haproxy/haproxy.cfg");
    let mut text = fs::read_to_string(path).unwrap();
    text = text.replace("*:5000", &primary.to_string()).replace("*:5001", &standbys.to_string());
    for (number, member) in (11..).zip(&cluster.members) {
        let server = format!("{} check port {}", member.sql_addr, member.api_addr.port());
        text = text.replace(&format!("192.0.2.{number}:5432 check port 8008"), &server);
    }
    assert!(!text.contains("192.0.2.") && !text.contains("*:"), "an address is left in {text}");
    text
}

/// Waits until a run of new sessions reaches exactly these members.
fn wait_for_route(cluster: &Cluster, proxy: SocketAddr, members: &[usize]) {
    let port = |&index: &usize| cluster.members[index].sql_addr.port().to_string();
    let wanted: BTreeSet<_> = members.iter().map(port).collect();
    soon("HAProxy's route", || {
        let reached = (0..6).map(|_| sql(proxy, "SHOW port")).collect::<Result<BTreeSet<_>>>()?;
        ensure!(reached == wanted, "it leads to {reached:?}, not to {wanted:?}");
        Ok(())
    });
}

#[test]
#[ignore = "needs PostgreSQL, etcd and HAProxy"]
fn a_client_follows_a_failover() {
    let mut cluster = Cluster::start(quick()).unwrap();
    let old = protected(&cluster);
    let (primary, standbys, dir) = (free_addr(), free_addr(), tempfile::tempdir().unwrap());
    let file = dir.path().join("haproxy.cfg");
    fs::write(&file, sample(&cluster, primary, standbys)).unwrap();
    let haproxy = Launch::new(program("haproxy").unwrap(), dir.path().join("log"));
    let _haproxy = haproxy.args(["-db", "-f"]).arg(&file).spawn().unwrap();
    wait_for_route(&cluster, primary, &[old]);
    wait_for_route(&cluster, standbys, &cluster.others(old));
    sql(primary, "CREATE TABLE notes AS SELECT 'before' AS note").unwrap();

    cluster.members[old].kill().unwrap();
    let lost = Instant::now();
    soon("a write through HAProxy", || sql(primary, "INSERT INTO notes VALUES ('after')"));
    report("from the loss of the host to a write through HAProxy", lost.elapsed());
    let new = cluster.primary().unwrap();
    assert_ne!(new, old);
    let notes = sql(primary, "SELECT DISTINCT note FROM notes ORDER BY 1").unwrap();
    assert_eq!(notes, "after\nbefore");

    cluster.members[old].start().unwrap();
    wait_for_route(&cluster, standbys, &cluster.others(new));
    wait_for_route(&cluster, primary, &[new]);
}
