//! The verdicts. Those on safety rest on the clients' history alone.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use testkit::postgres::{History, Load, Store, Writers};
use testkit::{PATIENCE, wait_until};

use crate::footprint::Footprints;
use crate::plan::Kind;
use crate::world::{HOSTS, MEMBERS, World, host_name};
use crate::{Args, Mode, mistakes, name_of};

pub struct Judge {
    mode: Mode,
    /// `None` once the run is over, when `history` is final.
    writers: Option<Writers>,
    history: History,
    footprints: Footprints,
    faults: BTreeMap<Kind, u32>,
    /// When the last fault ended, until the cluster is whole again.
    healed: Option<Instant>,
    /// From each healing to the next write, and to a whole cluster.
    recoveries: Vec<Duration>,
    rejoins: Vec<Duration>,
    lost: usize,
    /// How often a member asked to be reinitialized.
    orders: usize,
}

impl Judge {
    pub fn start(world: &World, args: &Args) -> Result<Self> {
        let load = Load {
            pause: Duration::from_millis(40),
            procedure: args.procedure,
            max_rows: 20_000_000,
            max_time: args.span() + PATIENCE * 10,
        };
        let writers = Writers::start_with(&world.cluster, load)?;
        Ok(Self {
            mode: args.mode,
            history: writers.history(),
            writers: Some(writers),
            footprints: Footprints::default(),
            faults: BTreeMap::new(),
            healed: None,
            recoveries: Vec::new(),
            rejoins: Vec::new(),
            lost: 0,
            orders: 0,
        })
    }

    pub fn count(&mut self, kind: Kind) {
        *self.faults.entry(kind).or_default() += 1;
    }

    pub fn faults(&self) -> u32 {
        self.faults.values().sum()
    }

    /// Keeps the clients from a server that an operator makes writable, until the cluster is whole.
    pub fn avoid(&self, member: usize) {
        self.writers.iter().for_each(|writers| writers.avoid(member, true));
    }

    /// The member that acknowledged the last write.
    pub fn last_writer(&mut self) -> usize {
        self.catch_up();
        self.history.writes.last().map_or(0, |write| write.member)
    }

    fn catch_up(&mut self) {
        if let Some(writers) = &self.writers {
            self.history = writers.history();
        }
    }

    /// To be called as soon as every fault has ended.
    pub fn await_write(&mut self, world: &mut World) -> Result<()> {
        let healed = *self.healed.insert(Instant::now());
        let write = self.writers.as_ref().context("the run is over")?.wait_for_write(|_| true);
        self.catch_up();
        self.history.check_one_writer()?;
        check_nobody_crashed(world)?;
        let write = write.context("no recovery")?;
        let time = write.acknowledged - healed;
        self.recoveries.push(time);
        let (name, timeline) = (host_name(write.member), write.timeline);
        world.journal.note(format!("   {name} writes on timeline {timeline} after {time:.1?}"));
        Ok(())
    }

    /// Waits until every member has rejoined, and then looks for every acknowledged row.
    pub fn settle(&mut self, world: &mut World) -> Result<()> {
        let healthy = wait_until("a healthy cluster", PATIENCE, || {
            self.orders += mistakes::follow_advice(world);
            world.cluster.check_healthy()
        });
        let whole = healthy.and_then(|_| match self.mode {
            Mode::Quorum => world.cluster.wait_synchronous(MEMBERS - 1),
            Mode::Sync => world.cluster.wait_synchronous(1),
            Mode::Async => Ok(Vec::new()),
        });
        let time = self.healed.take().map(|healed| healed.elapsed());
        self.catch_up();
        self.history.check_one_writer()?;
        check_nobody_crashed(world)?;
        whole.context("a member has not rejoined")?;
        self.rejoins.extend(time);
        (0..MEMBERS).for_each(|member| self.writers.iter().for_each(|it| it.avoid(member, false)));

        let cluster = &world.cluster;
        let missing = || cluster.missing_on(cluster.primary()?, &self.history);
        let lost = wait_until("the primary's rows", PATIENCE, missing)?;
        self.lost = lost.len();
        if let Some(first) = lost.first().filter(|_| self.mode != Mode::Async) {
            bail!("{} acknowledged rows are lost, first {first:?}", lost.len());
        }
        self.footprints.sample(&cluster.members);
        let (time, rows) = (time.unwrap_or_default(), self.history.writes.len());
        world.journal.note(format!("   whole after {time:.1?}; {rows} rows, {} lost", self.lost));
        Ok(())
    }

    pub fn conclude(&mut self, world: &mut World) -> Result<()> {
        self.settle(world)?;
        self.writers = None;
        // A procedure goes on without its client.
        let end_sessions = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
                            WHERE application_name = 'testkit' AND pid <> pg_backend_pid()";
        // A standby that kept rows of an abandoned timeline would differ.
        wait_until("every member to hold the same rows", PATIENCE, || {
            let members = world.cluster.members.iter();
            members.clone().try_for_each(|member| member.sql(end_sessions).map(drop))?;
            let sums = members.map(|member| member.sql("SELECT count(*), sum(id) FROM writes"));
            let sums = sums.collect::<Result<Vec<_>>>()?;
            ensure!(sums.iter().all(|sum| *sum == sums[0]), "counts and sums are {sums:?}");
            Ok(())
        })?;
        self.footprints.wait_until_flat(&world.cluster.members)
    }

    pub fn summary(&self, world: &World, time: Duration) -> String {
        let kinds = self.faults.iter().map(|(kind, count)| format!("{count} {}", name_of(kind)));
        let (rows, reigns) = (self.history.writes.len(), self.history.reigns().len());
        [
            format!("summary after {time:.0?}"),
            format!("faults: {} ({})", self.faults(), kinds.collect::<Vec<_>>().join(", ")),
            format!("switchovers carried out: {}", world.switchovers_done.load(Relaxed)),
            format!("promotions seen by clients: {}", reigns.saturating_sub(1)),
            format!("members that had to be reinitialized: {}", self.orders),
            format!("rows: {rows} acknowledged, {} lost", self.lost),
            format!("healing to the next write: {}", spread(&self.recoveries)),
            format!("healing to a whole cluster: {}", spread(&self.rejoins)),
            format!("longest write gap: {:.1?}", self.history.longest_gap()),
            format!("oldest agent: {}", self.footprints.oldest_agent()),
        ]
        .join("\n  ")
    }
}

/// With no fault in force, whatever the soak started must be running.
fn check_nobody_crashed(world: &mut World) -> Result<()> {
    for member in &mut world.cluster.members {
        ensure!(member.process().is_running(), "the agent of {} has ended by itself", member.name);
    }
    let store = &mut world.cluster.store;
    for host in MEMBERS..HOSTS {
        let running = store.server(host - MEMBERS).is_running();
        ensure!(running, "{} has ended by itself", host_name(host));
    }
    if let Store::Kubernetes { server, .. } = store
        && !server.process.is_running()
    {
        // It gives up if etcd is away while it starts, and relies on the kubelet for that.
        world.journal.note("   the API server has ended by itself, and is started again");
        server.restart()?;
    }
    Ok(())
}

fn spread(times: &[Duration]) -> String {
    let mut times = times.to_vec();
    times.sort();
    let Some(longest) = times.last() else { return "never".into() };
    format!("median {:.1?}, longest {longest:.1?}, {} times", times[times.len() / 2], times.len())
}
