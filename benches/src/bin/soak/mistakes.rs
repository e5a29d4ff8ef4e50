//! Operators' mistakes, and the operator who does what a member then asks for.

use std::thread;
use std::time::Instant;

use anyhow::{Result, bail};
use serde_json::json;
use testkit::postgres::Store;

use crate::faults::{Hit, Remedy};
use crate::plan::Kind;
use crate::world::{World, host_name};

/// Takes a snapshot of each member that has none. The cluster must be whole.
pub fn renew_snapshots(world: &mut World) -> Result<()> {
    for (member, taken) in world.cluster.members.iter().zip(&mut world.snapshots) {
        // An old one mostly needs more WAL than the primary keeps, which tests nothing new.
        if taken.is_none_or(|at| at.elapsed() > world.ttl * 30) {
            member.take_snapshot()?;
            *taken = Some(Instant::now());
        }
    }
    Ok(())
}

/// Lets every snapshot fall below its member's floor. No agent could notice a newer one while the
/// members that know better are silent.
pub fn await_floors(world: &World) {
    let newest = world.snapshots.iter().flatten().max();
    thread::sleep(newest.map_or(world.ttl, |at| world.ttl.saturating_sub(at.elapsed())));
}

pub fn make(world: &mut World, kind: Kind, index: usize) -> Result<Hit> {
    let member = &mut world.cluster.members[index];
    let remedy = match kind {
        Kind::RestoreVolume => {
            member.kill()?;
            member.restore_snapshot()?;
            world.snapshots[index] = None;
            Some(Remedy::StartAgent(index))
        }
        Kind::SwapVolume => {
            member.process().freeze()?;
            member.shell("pg_ctl stop -m immediate")?;
            member.restore_snapshot()?;
            member.process().thaw()?;
            world.snapshots[index] = None;
            None
        }
        Kind::PromoteByHand => {
            member.promote_by_hand()?;
            None
        }
        Kind::WriteUnseen => {
            member.process().terminate()?;
            member.write_unseen()?;
            Some(Remedy::StartAgent(index))
        }
        Kind::Twin => {
            world.twin.configure(json!({"name": member.name}));
            world.twin.start()?;
            Some(Remedy::RemoveTwin)
        }
        Kind::WrongStore => {
            member.configure(json!({"namespace": format!("/wrong-{}/", fastrand::u32(..))}));
            member.start()?;
            Some(Remedy::CorrectStore(index))
        }
        _ => {
            let Store::Etcd(etcd) = &world.cluster.store else { bail!("the store is not etcd") };
            etcd.ctl(&["del", "--prefix", "/"])?;
            return Ok(("of every key".into(), Vec::new()));
        }
    };
    Ok((host_name(index), remedy.into_iter().collect()))
}

/// Reinitializes the members that ask for it, and returns how many did.
pub fn follow_advice(world: &World) -> usize {
    let orders = world.cluster.members.iter().filter_map(|member| {
        let status = member.get("/patroni").ok()?.json().ok()?;
        let advice =
            status["activity"].as_str().filter(|it| it.contains("reinitialize this member"))?;
        member.send("POST", "/reinitialize", json!({})).ok()?.ok().ok()?;
        world.journal.note(format!("   {} is reinitialized, being {advice}", member.name));
        Some(())
    });
    orders.count()
}
