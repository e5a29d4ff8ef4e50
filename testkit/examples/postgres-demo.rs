//! The story that `scripts/postgres-demo` tells. Its argument is the `ha-postgres` binary.

use std::env;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use testkit::postgres::{Cluster, Options, Writers};
use testkit::{PATIENCE, wait_until};

fn main() -> Result<()> {
    let binary = env::args_os().nth(1).context("give the path of ha-postgres")?;
    let began = Instant::now();
    let say = |line: String| println!("{:5.1} s  {line}", began.elapsed().as_secs_f64());

    say("Starting etcd and three members, with the defaults: ttl 10 s and quorum commit.".into());
    let mut cluster = Cluster::start(Options::new(binary))?;
    cluster.wait_synchronous(2)?;
    let old = cluster.primary()?;
    let old_name = cluster.members[old].name.clone();
    say(format!("{old_name} is the primary, and the other two stream from it."));
    show_members(&cluster, old)?;

    let writers = Writers::start(&cluster)?;
    say("Clients now try to insert rows on every member, all the time.".into());
    let written = wait_until("100 rows", PATIENCE, || {
        Some(writers.history().writes.len()).filter(|&rows| rows >= 100).context("too few rows")
    })?;
    let lost_at = Instant::now();
    cluster.members[old].kill()?;
    say(format!("Killed every process of {old_name}, after {written} rows. Its lock must expire."));

    let first = writers.wait_for_write(|write| write.member != old)?;
    let (new, gap) = (first.member, first.acknowledged - lost_at);
    let new_name = cluster.members[new].name.clone();
    say(format!("{new_name} takes writes, {:.1} s after the loss.", gap.as_secs_f64()));

    say(format!("Starting {old_name} again."));
    cluster.members[old].start()?;
    cluster.wait_healthy()?;
    cluster.wait_synchronous(2)?;
    let rewound = cluster.members[old].data_dir().join("backup_label.old").exists();
    let how = if rewound { "was rewound, and" } else { "had not diverged, and" };
    say(format!("{old_name} {how} streams from {new_name}."));
    show_members(&cluster, new)?;

    let history = writers.stop();
    history.check_one_writer()?;
    cluster.check_nothing_lost(&history)?;
    ensure!(history.reigns().len() == 2, "the lead changed more than once");
    let rows = history.writes.len();
    say(format!("All {rows} acknowledged rows are there, and two servers never wrote at once."));
    Ok(())
}

fn show_members(cluster: &Cluster, asked: usize) -> Result<()> {
    let view = cluster.members[asked].get("/cluster")?.ok()?.json()?;
    for member in view["members"].as_array().context("no members")? {
        let [name, role, state] = ["name", "role", "state"].map(|key| member[key].as_str());
        let [name, role, state] = [name, role, state].map(Option::unwrap_or_default);
        println!("{:11}{name:6}{role:16}{state:11}timeline {}", "", member["timeline"]);
    }
    Ok(())
}
