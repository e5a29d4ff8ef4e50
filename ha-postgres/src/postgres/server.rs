//! What the probe, the actions and the background tasks share.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use ha_engine::records::{Member, MemberState};
use ha_engine::{Config, Fields, Name, Report, Settings, Status};
use ha_runtime::guard::Guard;
use tokio::sync::{Notify, Semaphore, oneshot};

use super::context::Context;
use super::control::Control;
use super::files::blocking;
use super::run::Run;
use super::settings::{PostgresSettings, parameters};
use super::slots::Retention;
use super::vetting::Vetted;

/// How many threads a hung disk can take from probes and checks.
const DISK_THREADS: usize = 4;

pub struct Memory {
    pub context: Arc<Context>,
    pub status: Option<Arc<Status>>,
    pub run: Option<Arc<Run>>,
    /// What to report while an action has the data in a state that means nothing to others.
    pub pinned: Option<Report>,
    /// `pg_control`, and what `pg_controldata` made of it.
    pub control: Option<(Vec<u8>, Control)>,
    /// The unfinished data is this process's own work, and so is known to be worthless.
    pub owns_leftovers: bool,
    /// The last rewind failed for want of its source, which is no reason to give up the data.
    pub is_refused_by_source: bool,
    /// How many files from its time as a primary the agent has yet to archive.
    pub unarchived: usize,
    /// The names that commits have waited for, by which standbys are recognised.
    pub waited_for: BTreeSet<Name>,
    pub retention: Retention,
    /// Ends the callback that is running.
    pub callback: Option<oneshot::Sender<()>>,
}

pub struct Server {
    pub guard: Guard,
    memory: Mutex<Memory>,
    /// Held from before a postmaster is started or adopted until its [`Run`] is known.
    pub launching: tokio::sync::Mutex<()>,
    /// Held while the configuration files are written.
    pub configuring: Arc<tokio::sync::Mutex<Vetted>>,
    /// The data directory, held open and locked against other agents.
    data_dir_lock: Arc<Mutex<Option<File>>>,
    disk_threads: Arc<Semaphore>,
    /// A probe may find something new.
    pub changed: Notify,
    /// Replication is about to change.
    pub expecting: Notify,
    pub upkeep: Notify,
    pub checkpoint_due: Notify,
    pub archiving_due: Notify,
}

impl Server {
    pub fn new(settings: PostgresSettings, guard: Guard) -> Self {
        warn_of_cluster_wide_parameters(&settings);
        let context = Context::new(settings, Arc::new(Settings::default().into()), 0);
        let memory = Memory {
            context: Arc::new(context.expect("the local section was checked when it was read")),
            status: None,
            run: None,
            pinned: None,
            control: None,
            owns_leftovers: false,
            unarchived: 0,
            is_refused_by_source: false,
            waited_for: BTreeSet::new(),
            retention: Retention::default(),
            callback: None,
        };
        Self {
            guard,
            memory: Mutex::new(memory),
            launching: Default::default(),
            configuring: Default::default(),
            data_dir_lock: Arc::default(),
            disk_threads: Arc::new(Semaphore::new(DISK_THREADS)),
            changed: Notify::new(),
            expecting: Notify::new(),
            upkeep: Notify::new(),
            checkpoint_due: Notify::new(),
            archiving_due: Notify::new(),
        }
    }

    pub fn memory(&self) -> MutexGuard<'_, Memory> {
        self.memory.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn context(&self) -> Arc<Context> {
        self.memory().context.clone()
    }

    pub fn status(&self) -> Option<Arc<Status>> {
        self.memory().status.clone()
    }

    pub fn reload(&self, settings: PostgresSettings) {
        warn_of_cluster_wide_parameters(&settings);
        let old = self.context();
        let PostgresSettings { name, scope, data_dir, config_dir, owner, .. } =
            old.settings.clone();
        if (&settings.data_dir, &settings.config_dir) != (&data_dir, &config_dir) {
            tracing::warn!(
                "postgresql.data_dir and config_dir change only when the agent restarts"
            );
        }
        let settings = PostgresSettings { name, scope, data_dir, config_dir, owner, ..settings };
        self.set_context(settings, old.config.clone(), old.reloads + 1);
    }

    pub fn notice(&self, status: &Status) {
        let old = self.memory().status.replace(Arc::new(status.clone()));
        let context = self.context();
        if old.as_ref().is_none_or(|old| {
            !Arc::ptr_eq(&old.config, &status.config) && old.config != status.config
        }) {
            self.set_context(context.settings.clone(), status.config.clone(), context.reloads);
        }
        if old.is_none_or(|old| !member_states(&old).eq(member_states(status))) {
            self.upkeep.notify_one();
            self.expecting.notify_one();
        }
    }

    fn set_context(&self, settings: PostgresSettings, config: Arc<Config>, reloads: u64) {
        match Context::new(settings, config, reloads) {
            Ok(context) => self.memory().context = Arc::new(context),
            Err(error) => tracing::error!("keeping PostgreSQL's last good settings: {error}"),
        }
        self.upkeep.notify_one();
    }

    /// The other live members.
    pub fn peers(&self) -> BTreeMap<Name, Arc<Member>> {
        let (status, context) = (self.status(), self.context());
        let members =
            status.iter().flat_map(|status| &status.cluster).flat_map(|cluster| &cluster.members);
        let others = members.filter(|(name, _)| ***name != context.settings.name);
        others.map(|(name, member)| (name.clone(), member.clone().unwrap_or_default())).collect()
    }

    /// File operations for what runs again and again, and so must not pile up behind a hung disk.
    pub async fn on_disk<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> T {
        let permit = self.disk_threads.clone().acquire_owned().await;
        blocking(move || (work(), permit).0).await
    }

    /// Locks whatever directory is at the data's path now, which a restore may have replaced.
    pub async fn lock_data_dir(&self) -> super::error::Result<()> {
        let (data, lock) = (self.context().data(), self.data_dir_lock.clone());
        self.on_disk(move || data.lock(&mut lock.lock().unwrap_or_else(PoisonError::into_inner)))
            .await?;
        Ok(())
    }

    /// Makes probes say `report` until the result is dropped.
    pub fn pin(&self, report: Report) -> Pin<'_> {
        Pin { server: self, outer: self.memory().pinned.replace(report) }
    }
}

pub struct Pin<'a> {
    server: &'a Server,
    outer: Option<Report>,
}

impl Drop for Pin<'_> {
    fn drop(&mut self) {
        self.server.memory().pinned = self.outer.take();
    }
}

fn member_states(status: &Status) -> impl Iterator<Item = (&Name, Option<(&MemberState, bool)>)> {
    status.cluster.iter().flat_map(|cluster| &cluster.members).map(|(name, member)| {
        (
            name,
            member.as_ref().ok().map(|member| (&member.state, member.replication_state.is_some())),
        )
    })
}

fn warn_of_cluster_wide_parameters(settings: &PostgresSettings) {
    let local = settings.section.0["parameters"].as_object().into_iter().flat_map(Fields::keys);
    for name in local.filter(|name| parameters::is_cluster_wide(name)) {
        tracing::warn!(
            "ignoring the local postgresql.parameters.{name}: set it in the cluster's config"
        );
    }
}
