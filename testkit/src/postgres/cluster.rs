//! Members on a store, and what their servers say of the whole.

use std::collections::HashSet;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;
use tempfile::TempDir;

use super::member::name_of;
use super::{History, Member, Options, Store, Write};
use crate::process::last_lines;
use crate::{PATIENCE, wait_until};

/// Members and their store. Dropping it kills every process and removes every file.
///
/// The ends of the logs are printed if it is dropped by a panic. If `$HA_TEST_LOGS` names a folder,
/// the whole logs are saved there, under the name of the test.
#[derive(Debug)]
pub struct Cluster {
    /// The members, in the order of their hosts.
    pub members: Vec<Member>,
    /// The store.
    pub store: Store,
    _dir: TempDir,
}

impl Cluster {
    /// Starts the store and prepares the members, but starts none.
    pub fn prepare(options: Options) -> Result<Self> {
        Self::prepare_on(Store::start(options.store, &options.store_hosts)?, options)
    }

    /// Prepares the members on a running store, which must not know their scope yet.
    pub fn prepare_on(store: Store, options: Options) -> Result<Self> {
        let dir = tempfile::Builder::new().prefix("pg-").tempdir()?;
        fs::set_permissions(&dir, Permissions::from_mode(0o755))?;
        let names: Vec<_> = (0..options.hosts.len()).map(name_of).collect();
        store.admit(&options.scope, &names)?;
        let member = |(index, name)| Member::new(index, dir.path().join(name), &options, &store);
        let members = names.iter().enumerate().map(member).collect::<Result<_>>()?;
        Ok(Self { members, store, _dir: dir })
    }

    /// [Prepares](Self::prepare) a cluster and [forms](Self::form) it.
    pub fn start(options: Options) -> Result<Self> {
        let mut cluster = Self::prepare(options)?;
        match cluster.form() {
            Ok(_) => Ok(cluster),
            Err(error) => bail!("{error:#}\n{}", cluster.log_tails()),
        }
    }

    /// Starts every member at once, and waits until the cluster is [healthy](Self::wait_healthy).
    pub fn form(&mut self) -> Result<usize> {
        self.members.iter_mut().try_for_each(Member::start)?;
        self.wait_healthy()
    }

    /// The index of every member but one.
    pub fn others(&self, index: usize) -> Vec<usize> {
        (0..self.members.len()).filter(|&other| other != index).collect()
    }

    /// The one member whose server is out of recovery. Each frozen server costs 5 s.
    pub fn primary(&self) -> Result<usize> {
        let is_primary = |&index: &usize| {
            self.members[index].sql("SELECT pg_is_in_recovery()").is_ok_and(|answer| answer == "f")
        };
        match (0..self.members.len()).filter(is_primary).collect::<Vec<_>>()[..] {
            [primary] => Ok(primary),
            ref primaries => bail!("the primaries are {primaries:?}"),
        }
    }

    /// Waits until there is one primary, which its agent announces, and every other member
    /// streams from it. Returns the primary.
    pub fn wait_healthy(&self) -> Result<usize> {
        wait_until("a healthy cluster", PATIENCE, || self.check_healthy())
    }

    /// The same without waiting.
    pub fn check_healthy(&self) -> Result<usize> {
        let primary = self.primary()?;
        self.members[primary].get("/primary")?.ok()?;
        self.others(primary).into_iter().try_for_each(|other| self.streams(other, primary))?;
        Ok(primary)
    }

    /// Fails unless `standby` streams on the timeline of `primary`, and its agent calls it healthy.
    pub fn streams(&self, standby: usize, primary: usize) -> Result<()> {
        let Member { name, .. } = &self.members[standby];
        let state =
            format!("SELECT state FROM pg_stat_replication WHERE application_name='{name}'");
        let state = self.members[primary].sql(&state)?;
        ensure!(state.lines().any(|state| state == "streaming"), "{name} does not stream: {state}");
        // A sender says so before its standby has written anything of a new timeline.
        let timeline = |member: usize| {
            anyhow::Ok(self.members[member].get("/patroni")?.json()?["timeline"].clone())
        };
        let (own, leaders) = (timeline(standby)?, timeline(primary)?);
        ensure!(own == leaders, "{name} is on timeline {own}, not {leaders}");
        self.members[standby].get("/replica")?.ok().map(drop)
    }

    /// Waits until `count` standbys are synchronous, to the primary's server and in the store.
    /// Only then does a failover lose nothing. Returns them.
    pub fn wait_synchronous(&self, count: usize) -> Result<Vec<usize>> {
        wait_until("synchronous standbys", PATIENCE, || {
            let primary = &self.members[self.primary()?];
            let live = "SELECT application_name FROM pg_stat_replication
                        WHERE sync_state IN ('sync', 'quorum')";
            let (live, view) = (primary.sql(live)?, primary.get("/cluster")?.json()?);
            let listed = view["members"].as_array().context("no members")?;
            let is_synchronous = |&index: &usize| {
                let name = &self.members[index].name;
                let role = listed.iter().find(|it| it["name"] == *name).map(|it| &it["role"]);
                live.lines().any(|line| line == name)
                    && role.is_some_and(|role| role == "sync_standby" || role == "quorum_standby")
            };
            let found: Vec<_> = (0..self.members.len()).filter(is_synchronous).collect();
            ensure!(found.len() == count, "the server has {live:?}, and the store {view}");
            Ok(found)
        })
    }

    /// Changes the dynamic settings, through the primary's agent.
    pub fn patch_settings(&self, patch: Value) -> Result<()> {
        self.members[self.primary()?].send("PATCH", "/config", patch)?.ok().map(drop)
    }

    /// The acknowledged writes that a member's server does not have.
    pub fn missing_on(&self, member: usize, history: &History) -> Result<Vec<Write>> {
        let ids = self.members[member].sql("SELECT id FROM writes")?;
        let ids = ids.lines().map(str::parse).collect::<Result<HashSet<u64>, _>>()?;
        Ok(history.writes.iter().filter(|write| !ids.contains(&write.id)).copied().collect())
    }

    /// Fails unless the primary has every acknowledged write.
    pub fn check_nothing_lost(&self, history: &History) -> Result<()> {
        ensure!(!history.writes.is_empty(), "nothing was acknowledged");
        let lost =
            self.missing_on(wait_until("a primary", PATIENCE, || self.primary())?, history)?;
        ensure!(lost.is_empty(), "{} acknowledged rows are lost, first {:?}", lost.len(), lost[0]);
        Ok(())
    }

    fn log_tails(&self) -> String {
        let tail = |member: &Member| {
            let tail = last_lines(&member.log());
            format!("---- end of {}'s log ----\n{tail}\n", member.name)
        };
        self.members.iter().map(tail).collect()
    }
}
