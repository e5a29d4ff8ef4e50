//! Switchover, failover and rejoin in clusters that are less convenient.

use anyhow::{Result, ensure};
use serde_json::json;
use testkit::PATIENCE;
use testkit::postgres::{Cluster, Member};

use super::bed::{Bed, Spec, Timing};
use super::contest;
use super::faults::Loss;
use crate::harness::{Pace, Plan, Side};

/// Four rows fill a page.
const BALLAST: &str =
    "CREATE TABLE ballast AS SELECT repeat('x', 1900) FROM generate_series(1, 1050000)";

type Prepare = fn(Spec) -> Result<Bed>;

const CONDITIONS: [(&str, Prepare); 4] = [
    ("7 members", |spec| spec.members(7).start()),
    ("pgbench", under_pgbench),
    ("`restore_command` of 0.5 s", with_slow_archive),
    ("2 GiB of data", with_ballast),
];

pub fn plan(plan: &mut Plan) {
    for (name, prepare) in CONDITIONS {
        let titles =
            ["Switchover, write gap", "Host loss, write gap", "Diverged primary streams again"];
        let rows = titles.map(|title| plan.row(contest(title).variant(name)));
        for side in Side::BOTH {
            let [_, failover, rejoin] = rows.clone();
            plan.job(&rows[0], side, Pace::Busy, move |options, switchover| {
                let mut bed = prepare(Spec::new(options, side, Timing::Tightest))?;
                for _ in 0..options.runs {
                    switchover.time(side, bed.switch_over()?);
                    let (old, _) = bed.settle()?;
                    let lost = bed.lose_host(old, Loss::Diverging)?;
                    failover.time(side, lost.gap);
                    rejoin.time(side, bed.rejoin(old, lost.first_write.member)?);
                }
                Ok(())
            });
        }
    }
}

fn under_pgbench(spec: Spec) -> Result<Bed> {
    let bed = Spec { pgbench: true, ..spec }.start()?;
    let mut tables =
        bed.pgbench(bed.cluster.primary()?).args(["--initialize", "--scale=4"]).spawn()?;
    ensure!(tables.wait(PATIENCE)?.success(), "pgbench failed: {}", tables.log());
    Ok(bed)
}

/// An archive that takes long to say that it has nothing.
fn with_slow_archive(spec: Spec) -> Result<Bed> {
    let recovery = json!({"restore_command": "sleep 0.5; false"});
    spec.settings(json!({"postgresql": {"recovery_conf": recovery}})).start()
}

fn with_ballast(spec: Spec) -> Result<Bed> {
    let mut cluster = Cluster::prepare(spec.cluster.clone())?;
    let (first, others) = cluster.members.split_first_mut().expect("a member");
    first.start()?;
    super::bed::poll(|| first.get("/primary")?.ok())?;
    first.sql(BALLAST)?;
    // Otherwise the first reader would write it all to the log again, for its hint bits.
    first.sql("VACUUM FREEZE ballast")?;
    first.sql("CHECKPOINT")?;
    others.iter_mut().try_for_each(Member::start)?;
    Ok(Bed { cluster, spec })
}
