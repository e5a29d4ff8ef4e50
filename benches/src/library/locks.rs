//! Many locks on one etcd client, in a process of their own so that it can be weighed.

use std::future::pending;
use std::time::Duration;

use anyhow::{Result, ensure};
use dcs_core::{Election, Term};
use dcs_etcd::EtcdConfig;
use testkit::etcd::Etcd;
use testkit::{Launch, PATIENCE, Process, wait_until};

use crate::harness::{Pace, Plan, Row, Side, Target, Unit, host};

const FEW: u16 = 100;
const MANY: u16 = 1000;
const WON: &str = "won\n";
const LOST: &str = "lost\n";

/// Each run is two windows of a minute.
pub fn plan(plan: &mut Plan) {
    let row = |variant, unit| Row::new("1,000 locks in one process", unit).variant(variant);
    let linear = |row: Row| row.beside("100 locks, times 10").target(Target::Times(1.0));
    let lost = plan.row(row("terms lost each minute", Unit::Count).target(Target::Each(0.0)));
    let cpu = plan.row(linear(row("CPU", Unit::Cores)));
    let memory = plan.row(linear(row("PSS", Unit::Bytes)));
    plan.job(&lost, Side::Ours, Pace::Waits, move |options, lost| {
        let etcd = Etcd::start()?;
        let dir = tempfile::tempdir()?;
        let start = |count: u16| -> Result<Process> {
            let process = Launch::new(std::env::current_exe()?, dir.path().join(count.to_string()))
                .args(["--hold-locks", &count.to_string(), "--etcd", &etcd.addr().to_string()])
                .spawn()?;
            wait_until("every lock to be held", PATIENCE, || {
                let log = process.log();
                let held = log.matches(WON).count() - log.matches(LOST).count();
                ensure!(held == usize::from(count), "{held} of {count} are held");
                Ok(())
            })?;
            Ok(process)
        };
        let (many, few, scale) = (start(MANY)?, start(FEW)?, f64::from(MANY / FEW));
        let mut known_losses = 0;
        for _ in 0..options.runs * 2 {
            let shares = host::cpu_shares([&[many.pid()], &[few.pid()]], Duration::from_secs(60))?;
            cpu.record(Side::Ours, &[shares[0]]);
            cpu.record(Side::Peer, &[shares[1] * scale]);
            memory.record(Side::Ours, &[host::pss(many.pid())?]);
            memory.record(Side::Peer, &[host::pss(few.pid())? * scale]);
            let losses = many.log().matches(LOST).count();
            lost.record(Side::Ours, &[(losses - known_losses) as f64]);
            known_losses = losses;
        }
        Ok(())
    });
}

/// Holds `count` locks at the default `ttl` until it is killed, and prints each win and loss.
pub async fn hold(count: u16, endpoint: &str) -> Result<()> {
    let etcd = dcs_etcd::Etcd::connect(EtcdConfig::new([endpoint])).await?;
    for number in 0..count {
        let election = Election::new(etcd.lock(&format!("of-{count}/{number}"))?, "holder");
        let work = async |term: Term| {
            print!("{WON}");
            term.stopping().await;
            print!("{LOST}");
        };
        tokio::spawn(async move { election.lead(work).await.expect("the election failed") });
    }
    pending().await
}
