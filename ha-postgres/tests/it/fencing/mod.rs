//! The old primary stops before its lock expires. Replication is asynchronous here, because
//! commits that wait for a standby would hide a fence that failed.

mod faults;
mod guard;
mod harmless;

use std::net::SocketAddr;
use std::thread;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use testkit::PATIENCE;
use testkit::postgres::{Cluster, Load, Member, Options, Store, Writers, http};

use crate::support::{options, report, soon, wait_guarded};

fn asynchronous(ttl: u64) -> Options {
    options().members(2).settings(json!({"ttl": ttl, "synchronous_mode": false}))
}

/// A cluster under inserts and under a procedure that commits in a loop.
struct Scene {
    writers: Writers,
    cluster: Cluster,
    primary: usize,
}

impl Scene {
    fn new(options: Options) -> Self {
        Self::of(Cluster::start(options).unwrap())
    }

    fn of(cluster: Cluster) -> Self {
        let load = Load { procedure: true, ..Load::default() };
        let writers = Writers::start_with(&cluster, load).unwrap();
        let primary = cluster.wait_healthy().unwrap();
        let ready = || {
            let looping = "SELECT 1 / count(*) FROM pg_stat_activity
                           WHERE state = 'active' AND query LIKE 'CALL commit_in_a_loop%'";
            cluster.members[primary].sql(looping)?;
            cluster.members.iter().try_for_each(|member| member.sql("TABLE writes").map(drop))
        };
        soon("the procedure to run", ready);
        wait_guarded(&cluster.members[primary]);
        Self { writers, cluster, primary }
    }

    /// A cluster whose primary an operator started, so that its guard could only adopt it.
    fn adopted(options: Options) -> Self {
        let pg_ctl = options.version.bin_dir().join("pg_ctl");
        let mut cluster = Cluster::prepare(options).unwrap();
        let first = &mut cluster.members[0];
        first.start().unwrap();
        wait_guarded(first);
        assert!(first.process().terminate().unwrap().success());
        let start = first.launch().unwrap().arg(pg_ctl).args(["start", "-D"]).arg(first.data_dir());
        assert!(start.spawn().unwrap().wait(PATIENCE).unwrap().success());
        let postmaster = first.postmaster_pid().unwrap();
        first.start().unwrap();
        wait_guarded(first);
        cluster.members[1].start().unwrap();
        cluster.wait_healthy().unwrap();
        assert_eq!(cluster.members[0].postmaster_pid().unwrap(), postmaster, "it was not adopted");
        Self::of(cluster)
    }

    fn primary(&mut self) -> &mut Member {
        &mut self.cluster.members[self.primary]
    }

    /// The etcd lease behind the lock.
    fn lease(&self) -> Lease {
        let Store::Etcd(etcd) = &self.cluster.store else { unreachable!() };
        let key = etcd.ctl(&["get", "/service/demo/leader", "-w", "json"]).unwrap();
        let id = serde_json::from_str::<Value>(&key).unwrap()["kvs"][0]["lease"].as_i64();
        Lease { etcd: etcd.addr(), id: id.expect("nobody holds the lock") }
    }

    /// Checks that the primary's last commit precedes `expiry`, and that a successor takes writes.
    fn check_fenced_by(&self, expiry: Instant) {
        let first = self.writers.wait_for_write_since(expiry, |write| write.member != self.primary);
        let first = first.unwrap();
        // Time for the old primary to show that it still commits.
        for _ in 0..10 {
            self.writers.wait_for_write(|write| write.member == first.member).unwrap();
        }
        let history = self.writers.history();
        history.check_one_writer().unwrap();
        // A busy client may be late to read an acknowledgement, so the verdict goes by the sending.
        let late = history.since(expiry).last_by(self.primary);
        assert_eq!(late, None, "it took a write after its lock expired at {expiry:?}");
        let last = history.last_by(self.primary).unwrap().acknowledged;
        report("from the last commit to the lock's expiry", expiry - last);
        report("from the expiry to the successor's first commit", first.acknowledged - expiry);
    }

    /// Checks that the cluster becomes whole again, and that there was never a second writer.
    fn check_recovery(self) {
        self.cluster.wait_healthy().unwrap();
        self.writers.wait_for_write(|_| true).unwrap();
        self.writers.stop().check_one_writer().unwrap();
    }
}

struct Lease {
    etcd: SocketAddr,
    id: i64,
}

impl Lease {
    /// The whole seconds that etcd says are left, unless the lease is over.
    fn left(&self) -> Option<Duration> {
        let question = json!({"ID": self.id.to_string()});
        let reply = http::request(self.etcd, "POST", "/v3/lease/timetolive", Some(&question));
        let left = reply.unwrap().ok().unwrap().json().unwrap()["TTL"].as_str()?.parse().ok()?;
        Some(Duration::from_secs(left))
    }

    /// Follows a lease that nobody renews into its last second, and returns when it expires.
    /// That is never later than the truth, and at most one poll earlier.
    fn expiry(&self) -> Instant {
        let (began, mut expiry) = (Instant::now(), None);
        loop {
            let asked_at = Instant::now();
            let Some(left) = self.left() else {
                return expiry.expect("the lease was over already");
            };
            assert!(began.elapsed() < PATIENCE, "the lease is still being renewed");
            expiry = expiry.max(Some(asked_at + left));
            thread::sleep(Duration::from_millis(20));
        }
    }
}
