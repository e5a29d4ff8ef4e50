//! The faults, each with the time that it costs a client.

use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use serde_json::json;
use testkit::postgres::{Load, Store, Write, Writers, signal};
use testkit::{PATIENCE, Signal, wait_until};

use super::bed::Bed;
use crate::harness::Side;
use crate::harness::host::random_phase;

/// How a lost host treats its peers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Loss {
    /// Its processes are killed, so connections are reset and refused.
    Refusing,
    /// They are frozen, so nothing is ever answered.
    Silent,
    /// Like `Refusing`, just after a commit that no standby received.
    Diverging,
}

/// What a client saw of a failover.
#[derive(Clone, Copy, Debug)]
pub struct Failover {
    pub gap: Duration,
    pub first_write: Write,
}

impl Bed {
    /// Writes through `fault` until `recovery` returns, and gives the longest gap in all that time.
    fn gap_of<T>(
        &mut self,
        fault: impl FnOnce(&mut Self) -> Result<()>,
        recovery: impl FnOnce(&Self, &Writers, Instant) -> Result<T>,
    ) -> Result<(Duration, T)> {
        let load = Load { pause: self.spec.write_pause, ..Load::default() };
        let writers = Writers::start_with(&self.cluster, load)?;
        let start = Instant::now();
        fault(self)?;
        let outcome = recovery(self, &writers, start)?;
        // Commits that are stalled at this moment belong to the gap.
        writers.wait_for_write(|_| true)?;
        let history = writers.stop();
        history.check_one_writer()?;
        Ok((history.longest_gap(), outcome))
    }

    /// Leaves the old primary dead.
    pub fn lose_host(&mut self, primary: usize, loss: Loss) -> Result<Failover> {
        let _load = self.load(primary)?;
        let fault = |bed: &mut Self| match loss {
            Loss::Refusing => bed.cluster.members[primary].kill(),
            Loss::Diverging => bed.diverge(primary),
            Loss::Silent => {
                bed.cluster.members[primary].signal_all(Signal::STOP);
                Ok(())
            }
        };
        let (gap, first_write) = self.gap_of(fault, |_, writers, start| {
            writers.wait_for_write_since(start, |write| write.member != primary)
        })?;
        self.cluster.members[primary].kill()?;
        Ok(Failover { gap, first_write })
    }

    pub fn switch_over(&mut self) -> Result<Duration> {
        let (primary, successor) = self.settle()?;
        let _load = self.load(primary)?;
        let request = |bed: &mut Self| {
            let [leader, candidate] = [primary, successor].map(|index| &bed.cluster.members[index]);
            let body = json!({"leader": leader.name, "candidate": candidate.name});
            leader.send("POST", "/switchover", body)?.ok().map(drop)
        };
        let (gap, _) = self.gap_of(request, |bed, writers, start| {
            writers.wait_for_write_since(start, |write| write.member == successor)?;
            bed.cluster.wait_healthy()
        })?;
        Ok(gap)
    }

    pub fn kill_postmaster(&mut self) -> Result<Duration> {
        let (primary, _) = self.settle()?;
        let server = &self.cluster.members[primary];
        let (postmaster, started) = (server.postmaster_pid()?, server.sql(STARTED)?);
        let (gap, ()) = self.gap_of(
            |_| signal(postmaster, Signal::KILL),
            |bed, writers, start| {
                // A session may outlive the postmaster by a statement.
                writers.wait_for_write_since(start + Duration::from_millis(50), |_| true)?;
                let now = bed.cluster.members[bed.cluster.wait_healthy()?].sql(STARTED)?;
                ensure!(now != started, "the server did not restart");
                Ok(())
            },
        )?;
        Ok(gap)
    }

    /// Commits a table that no standby receives, and kills the primary's host.
    pub fn diverge(&mut self, primary: usize) -> Result<()> {
        let member = &mut self.cluster.members[primary];
        for sender in member.sql("SELECT pid FROM pg_stat_replication")?.lines() {
            signal(sender.parse()?, Signal::STOP)?;
        }
        member.sql("SET synchronous_commit = local; CREATE TABLE diverged AS SELECT 1")?;
        member.kill()
    }

    /// Waits for a new primary. Patroni is spared its `ttl`, which only costs the benchmark time.
    pub fn await_successor(&self) -> Result<usize> {
        if let (Side::Peer, Store::Etcd(etcd)) = (self.spec.side, &self.cluster.store) {
            etcd.ctl(&["del", &format!("/service/{}/leader", self.spec.cluster.scope)])?;
        }
        wait_until("a new primary", PATIENCE, || {
            let primary = self.cluster.primary()?;
            self.cluster.members[primary].get("/primary")?.ok().map(|_| primary)
        })
    }

    /// From starting a [diverged](Self::diverge) member's agent until it streams from `primary`.
    pub fn rejoin(&mut self, member: usize, primary: usize) -> Result<Duration> {
        // By then the new primary has made its first checkpoint, and has said so.
        sleep(Duration::from_secs(1) + random_phase(Duration::from_secs(1)));
        let _load = self.load(primary)?;
        let start = Instant::now();
        self.cluster.members[member].start()?;
        let member = &self.cluster.members[member];
        self.cluster.members[primary].sql(&await_streaming(&member.name))?;
        let took = start.elapsed();
        let rewound = wait_until("a standby that serves readers", PATIENCE, || {
            member.sql("SELECT to_regclass('diverged') IS NULL")
        })?;
        ensure!(rewound == "t", "{} streams, but keeps what it alone had", member.name);
        Ok(took)
    }
}

const STARTED: &str = "SELECT pg_postmaster_start_time()";

/// Waits inside the server, since a new session for each look would slow down what is timed.
fn await_streaming(name: &str) -> String {
    format!(
        "DO $$ BEGIN
            WHILE NOT EXISTS (SELECT FROM pg_stat_replication
                              WHERE application_name = '{name}' AND state = 'streaming') LOOP
                PERFORM pg_sleep(0.005), pg_stat_clear_snapshot();
                COMMIT;
            END LOOP;
        END $$"
    )
}
