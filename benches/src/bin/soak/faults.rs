//! Carries faults out, and undoes them.

use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use anyhow::{Result, bail};
use fastrand::Rng;
use serde_json::json;
use testkit::network::{Block, Partition};
use testkit::postgres::{Member, Store, http, signal};
use testkit::{Process, Signal};

use crate::plan::{Fault, Kind};
use crate::world::{HOSTS, MEMBERS, SURVIVOR, World, host_name};
use crate::{mistakes, name_of};

/// A fault in force.
pub struct Applied {
    pub kind: Kind,
    number: u32,
    remedies: Vec<Remedy>,
}

pub enum Remedy {
    Thaw { member: usize, pids: Vec<u32> },
    StartAgent(usize),
    ThawStore(Server),
    StartStore(Server),
    Heal(Partition),
    RemoveTwin,
    CorrectStore(usize),
}

#[derive(Clone, Copy)]
pub enum Server {
    Store(usize),
    Api,
}

/// Returns `None` if there is nothing to hit, as when another fault has ended the process.
pub fn apply(
    world: &mut World,
    fault: &Fault,
    primary: usize,
    number: u32,
) -> Result<Option<Applied>> {
    let (member, mut rng) = ((primary + fault.target) % MEMBERS, Rng::with_seed(fault.details));
    let kind = match fault.kind {
        Kind::KillAgent | Kind::StopAgent if member == SURVIVOR => Kind::FreezeAgent,
        Kind::LoseHost if member == SURVIVOR => Kind::FullPartition,
        Kind::RestoreVolume | Kind::WrongStore if member == SURVIVOR => Kind::SwapVolume,
        Kind::WriteUnseen if member == SURVIVOR => Kind::PromoteByHand,
        kind => kind,
    };
    let hit = match kind {
        Kind::KillStore | Kind::FreezeStore | Kind::KillApiserver | Kind::FreezeApiserver => {
            hit_store(&mut world.cluster.store, kind, &mut rng)?
        }
        Kind::FullPartition | Kind::PartialPartition | Kind::OneWayPartition => {
            let blocks = choose_blocks(kind, member, &mut rng);
            Some((describe(&blocks), vec![Remedy::Heal(world.network.partition(&blocks)?)]))
        }
        Kind::Switchover => {
            let candidate = (member != primary).then(|| host_name(member));
            switch_over(world, primary, candidate, number);
            Some((format!("from {}", host_name(primary)), Vec::new()))
        }
        _ if kind.is_mistake() => Some(mistakes::make(world, kind, member)?),
        Kind::LoseHost => Some(lose_host(world, member, rng.bool())?),
        _ => hit_member(&mut world.cluster.members[member], member, kind, &mut rng),
    };
    let Some((what, remedies)) = hit else { return Ok(None) };
    let hold = if remedies.is_empty() { String::new() } else { format!(" for {:.1?}", fault.hold) };
    let primary = host_name(primary);
    world.journal.note(format!("#{number} {} {what}{hold} (primary {primary})", name_of(&kind)));
    Ok(Some(Applied { kind, number, remedies }))
}

/// What was hit, and what undoes it.
pub type Hit = (String, Vec<Remedy>);

fn hit_member(member: &mut Member, index: usize, kind: Kind, rng: &mut Rng) -> Option<Hit> {
    let (agent, guard) = (member.agent_pid().ok(), member.guard_pid().ok());
    let postmaster = member.postmaster_pid().ok();
    let (what, pids) = match kind {
        Kind::KillAgent => (Signal::KILL, vec![agent?]),
        Kind::StopAgent => (Signal::TERM, vec![agent?]),
        Kind::FreezeAgent => (Signal::STOP, vec![agent?]),
        Kind::KillGuard => (Signal::KILL, vec![guard?]),
        Kind::FreezeGuard => (Signal::STOP, vec![guard?]),
        Kind::KillServer => (Signal::KILL, vec![postmaster?]),
        Kind::FreezeServer if rng.bool() => (Signal::STOP, vec![postmaster?]),
        Kind::FreezeServer => {
            let ours = [agent, guard];
            (
                Signal::STOP,
                member.pids().into_iter().filter(|&p| !ours.contains(&Some(p))).collect(),
            )
        }
        Kind::PauseHost => (Signal::STOP, member.pids()),
        _ => (Signal::STOP, vec![agent?, guard?, postmaster?]),
    };
    let pids: Vec<_> = pids.into_iter().filter(|&pid| signal(pid, what).is_ok()).collect();
    let name = match pids.len() {
        0 => return None,
        1 => member.name.clone(),
        count => format!("{} ({count} processes)", member.name),
    };
    let remedy = match kind {
        Kind::KillAgent | Kind::StopAgent => Some(Remedy::StartAgent(index)),
        Kind::KillGuard | Kind::KillServer => None,
        _ => Some(Remedy::Thaw { member: index, pids }),
    };
    Some((name, remedy.into_iter().collect()))
}

fn lose_host(world: &mut World, member: usize, silent: bool) -> Result<Hit> {
    let mut remedies = Vec::new();
    if silent {
        let blocks: Vec<_> = others(member).map(|other| Block::Between(member, other)).collect();
        remedies.push(Remedy::Heal(world.network.partition(&blocks)?));
    }
    world.cluster.members[member].kill()?;
    world.network.forget_connections(member)?;
    remedies.push(Remedy::StartAgent(member));
    Ok((format!("{}{}", host_name(member), if silent { ", silent" } else { "" }), remedies))
}

fn hit_store(store: &mut Store, kind: Kind, rng: &mut Rng) -> Result<Option<Hit>> {
    let index = rng.usize(..HOSTS - MEMBERS);
    let (server, name) = match kind {
        Kind::KillStore | Kind::FreezeStore => (Server::Store(index), host_name(MEMBERS + index)),
        _ => (Server::Api, host_name(MEMBERS)),
    };
    let process = server.process(store)?;
    if !process.is_running() {
        return Ok(None);
    }
    let remedy = if matches!(kind, Kind::KillStore | Kind::KillApiserver) {
        process.kill();
        Remedy::StartStore(server)
    } else {
        process.freeze()?;
        Remedy::ThawStore(server)
    };
    Ok(Some((name, vec![remedy])))
}

impl Server {
    fn process(self, store: &mut Store) -> Result<&mut Process> {
        match (self, store) {
            (Self::Store(index), store) => Ok(store.server(index)),
            (Self::Api, Store::Kubernetes { server, .. }) => Ok(&mut server.process),
            (Self::Api, _) => bail!("only Kubernetes has an API server"),
        }
    }
}

fn others(host: usize) -> impl Iterator<Item = usize> {
    (0..HOSTS).filter(move |&other| other != host)
}

fn choose_blocks(kind: Kind, member: usize, rng: &mut Rng) -> Vec<Block> {
    let mut far: Vec<_> = others(member).collect();
    rng.shuffle(&mut far);
    if kind == Kind::FullPartition {
        let mut near = far.split_off(far.len() - [0, 0, 1, 2][rng.usize(..4)]);
        near.push(member);
        return near.iter().flat_map(|&a| far.iter().map(move |&b| Block::Between(a, b))).collect();
    }
    let peer = (member + rng.usize(1..MEMBERS)) % MEMBERS;
    match rng.usize(..5) {
        0 => far.retain(|&host| host >= MEMBERS),
        1 => far.retain(|&host| host < MEMBERS),
        // Failsafe cannot help, yet one standby still streams.
        2 => far.retain(|&host| host >= MEMBERS || host == peer),
        3 if kind == Kind::OneWayPartition => {}
        _ => far.truncate(rng.usize(1..far.len())),
    }
    let (outwards, whole) = (rng.bool(), rng.bool());
    // A store never calls a member.
    let outwards = outwards || (!whole && far.iter().all(|&host| host >= MEMBERS));
    let block = |other| {
        let (from, to) = if outwards { (member, other) } else { (other, member) };
        match kind {
            Kind::PartialPartition => Block::Between(member, other),
            _ if whole => Block::From(from, to),
            _ => Block::Calls(from, to),
        }
    };
    far.into_iter().map(block).collect()
}

fn describe(blocks: &[Block]) -> String {
    let ends = |block: &Block| match *block {
        Block::Between(a, b) => (a, "<-/->", b),
        Block::From(a, b) => (a, "-/->", b),
        Block::Calls(a, b) => (a, "cannot call", b),
    };
    let names = |end: fn((usize, &str, usize)) -> usize| {
        let hosts = (0..HOSTS).filter(|&host| blocks.iter().any(|block| end(ends(block)) == host));
        hosts.map(host_name).collect::<Vec<_>>().join(",")
    };
    format!("{} {} {}", names(|ends| ends.0), ends(&blocks[0]).1, names(|ends| ends.2))
}

/// Does not wait for the reply, so that another fault can strike in the middle.
fn switch_over(world: &mut World, primary: usize, candidate: Option<String>, number: u32) {
    let (api, journal) = (world.cluster.members[primary].api_addr, world.journal.clone());
    let body = json!({"leader": host_name(primary), "candidate": candidate});
    let done = world.switchovers_done.clone();
    thread::spawn(move || {
        let reply = http::request(api, "POST", "/switchover", Some(&body));
        if reply.as_ref().is_ok_and(|reply| reply.status == 200) {
            done.fetch_add(1, Relaxed);
        }
        journal.note(match reply {
            Ok(reply) => format!("#{number} answered {}: {}", reply.status, reply.body.trim()),
            Err(error) => format!("#{number} not answered: {error:#}"),
        });
    });
}

impl Applied {
    /// Waits for nothing that another fault could hold up.
    pub fn heal(self, world: &mut World) -> Result<()> {
        if !self.remedies.is_empty() {
            world.journal.note(format!("#{} ends", self.number));
        }
        self.remedies.into_iter().try_for_each(|remedy| remedy.apply(world))
    }
}

impl Remedy {
    fn apply(self, world: &mut World) -> Result<()> {
        let (members, store) = (&mut world.cluster.members, &mut world.cluster.store);
        match self {
            Self::Thaw { member, pids } => {
                for pid in members[member].pids().into_iter().filter(|pid| pids.contains(pid)) {
                    // Fencing may end it at any moment.
                    let _ = signal(pid, Signal::CONT);
                }
                Ok(())
            }
            // Like a supervisor, this kills an agent that is still shutting down.
            Self::StartAgent(member) => members[member].start(),
            Self::ThawStore(server) => {
                let process = server.process(store)?;
                if process.is_running() { process.thaw() } else { Ok(()) }
            }
            Self::StartStore(server) => server.process(store)?.restart(),
            Self::RemoveTwin => world.twin.kill(),
            Self::CorrectStore(member) => {
                members[member].configure(json!({"namespace": null}));
                members[member].start()
            }
            Self::Heal(partition) => world.network.heal(partition),
        }
    }
}
