//! Operators' mistakes with data directories, names and the store, and the legitimate ways through.

mod by_hand;
mod names;
mod restores;
mod shown;
mod stores;
mod ways_through;

use anyhow::ensure;
use serde_json::json;
use testkit::Signal;
use testkit::postgres::{Cluster, Member, Options, Writers, signal};

use crate::support::{TTL, soon, throughout};

/// A healthy cluster without synchronous standbys, its clients, and its primary.
fn asynchronous(options: Options) -> (Cluster, Writers, usize) {
    let cluster = Cluster::start(options.settings(json!({"synchronous_mode": false}))).unwrap();
    let writers = Writers::start(&cluster).unwrap();
    cluster
        .members
        .iter()
        .for_each(|member| drop(soon("the table", || member.sql("TABLE writes"))));
    let primary = cluster.primary().unwrap();
    (cluster, writers, primary)
}

/// Waits for `count` more acknowledged rows.
fn write_rows(writers: &Writers, count: usize) {
    let wanted = writers.history().writes.len() + count;
    soon("more rows", || {
        ensure!(writers.history().writes.len() >= wanted, "the writes have stopped");
        Ok(())
    });
}

/// Requires for two `ttl` that a member's server is no primary.
#[track_caller]
fn stays_out(member: &Member) {
    throughout(TTL * 2, || {
        let is_primary = member.sql("SELECT pg_is_in_recovery()").is_ok_and(|it| it == "f");
        ensure!(!is_primary, "{} is a primary", member.name);
        Ok(())
    });
}

/// Writes for a `ttl`, after which the floors in the store are beyond all that came before.
fn outlast_the_floor(writers: &Writers) {
    let since = std::time::Instant::now() + TTL;
    writers.wait_for_write_since(since, |_| true).unwrap();
}

/// Loses the primary of two members with a commit that the standby never gets.
fn diverge(cluster: &mut Cluster, writers: &Writers, old: usize) {
    signal(cluster.members[old].pid_of("walsender").unwrap(), Signal::STOP).unwrap();
    cluster.members[old].sql("SET synchronous_commit = local; CREATE TABLE unshared ()").unwrap();
    cluster.members[old].kill().unwrap();
    writers.wait_for_write(|write| write.member != old).unwrap();
}

fn reinitialize(member: &Member) {
    soon("the order", || member.send("POST", "/reinitialize", json!({"force": true}))?.ok());
}

fn kill_all(cluster: &mut Cluster) {
    cluster.members.iter().for_each(|member| member.signal_all(Signal::STOP));
    cluster.members.iter_mut().for_each(|member| member.kill().unwrap());
}
