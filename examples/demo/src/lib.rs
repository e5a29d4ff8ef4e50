//! A toy replicated service that lives in memory, as a [`Resource`].
//!
//! Its log is only a length and a timeline, and replication is instant unless it is stalled.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard};

use ha_engine::{
    Abilities, Condition, Fork, Name, Position, Replica, Report, Source, StopMode, SyncRule,
    Timeline,
};
use ha_runtime::{Resource, ResourceError, async_trait};
use tempfile::TempDir;
use tokio::sync::Notify;

/// Every member's service. Each one's `conn_url` is its name.
#[derive(Clone, Default)]
pub struct Services(Arc<Mutex<BTreeMap<Name, Node>>>);

struct Node {
    report: Report,
    stalled: bool,
    changed: Arc<Notify>,
}

/// One member's service.
#[derive(Clone)]
pub struct Toy {
    name: Name,
    all: Services,
    /// Only the agent's stamp is on disk.
    dir: Arc<TempDir>,
    changed: Arc<Notify>,
}

impl Services {
    /// Adds a service with no data.
    pub fn add(&self, name: &str) -> Toy {
        let changed = Arc::new(Notify::new());
        let node = Node { report: Report::new(Condition::Empty), stalled: false, changed };
        let dir = Arc::new(TempDir::new().expect("a temporary directory"));
        let toy = Toy { name: name.into(), all: self.clone(), dir, changed: node.changed.clone() };
        self.nodes().insert(name.into(), node);
        toy
    }

    /// The services that accept writes now.
    pub fn writers(&self) -> Vec<Name> {
        let nodes = self.nodes();
        let primaries = nodes.iter().filter(|(_, it)| it.report.condition == Condition::Primary);
        primaries.map(|(name, _)| name.clone()).collect()
    }

    fn nodes(&self) -> MutexGuard<'_, BTreeMap<Name, Node>> {
        self.0.lock().expect("no change to a service panics")
    }
}

impl Toy {
    /// Appends to the log, as a client would. Returns whether that was acknowledged.
    pub fn write(&self, bytes: u64) -> bool {
        let accepted = self.change(|report| {
            let end = report.position.as_mut().filter(|_| report.condition == Condition::Primary);
            end.map(|end| end.0 += bytes).is_some()
        });
        let Report { sync, replicas, position, .. } = self.report();
        let has_it =
            |it: &&Replica| sync.standbys.contains(&it.name) && Some(it.flushed) == position;
        accepted && replicas.iter().filter(has_it).count() >= sync.acks
    }

    /// Makes a standby receive nothing, or lets it catch up.
    pub fn stall(&self, stalled: bool) {
        self.all.nodes().entry(self.name.clone()).and_modify(|node| node.stalled = stalled);
        self.change(|_| ());
    }

    /// The service as it is now.
    pub fn report(&self) -> Report {
        self.all.nodes()[&self.name].report.clone()
    }

    /// Changes this service, replicates, and tells each agent whose service is affected.
    pub fn change<T>(&self, change: impl FnOnce(&mut Report) -> T) -> T {
        let mut nodes = self.all.nodes();
        let before: Vec<Report> = nodes.values().map(|node| node.report.clone()).collect();
        let result = change(&mut nodes.get_mut(&self.name).expect("it was added").report);
        replicate(&mut nodes);
        for (node, _) in nodes.values().zip(before).filter(|(node, old)| node.report != *old) {
            node.changed.notify_one();
        }
        result
    }

    fn copy_of(&self, source: &Source) -> Result<(), ResourceError> {
        let theirs = self.all.nodes().get(&source.conn_url).ok_or("no such member")?.report.clone();
        self.change(|report| {
            *report = Report::new(Condition::Stopped { was_primary: false });
            copy_log(&theirs, report);
        });
        Ok(())
    }

    fn run_as(&self, condition: Condition, upstream: Option<&Source>, sync: &SyncRule) {
        self.change(|report| {
            report.upstream = upstream.map(|source| source.conn_url.clone());
            report.sealed = condition != Condition::Primary && upstream.is_none();
            (report.condition, report.sync) = (condition, sync.clone());
        });
    }
}

fn copy_log(from: &Report, to: &mut Report) {
    (to.timeline, to.position, to.history) = (from.timeline, from.position, from.history.clone());
    (to.identity, to.can_rewind) = (from.identity.clone(), true);
}

fn replicate(nodes: &mut BTreeMap<Name, Node>) {
    let sources: BTreeMap<Name, Report> =
        nodes.iter().map(|(name, node)| (name.clone(), node.report.clone())).collect();
    let mut replicas = BTreeMap::<Name, Vec<Replica>>::new();
    for (name, Node { report, stalled, .. }) in nodes.iter_mut() {
        let source = report.upstream.as_ref().and_then(|upstream| sources.get_key_value(upstream));
        let source = source.filter(|(_, source)| can_stream(report, source));
        report.streaming = source.is_some();
        let Some((upstream, source)) = source else { continue };
        if !*stalled {
            copy_log(source, report);
        }
        let replica = Replica::new(name.clone(), report.position.unwrap_or_default());
        replicas.entry(upstream.clone()).or_default().push(replica);
    }
    for (name, node) in nodes {
        node.report.replicas = replicas.remove(name).unwrap_or_default();
    }
}

/// Whether both run, and the standby's log is a beginning of the source's.
fn can_stream(standby: &Report, source: &Report) -> bool {
    let fork = source.history.iter().find(|fork| fork.ended == standby.timeline);
    let shared =
        if source.timeline == standby.timeline { source.position } else { fork.map(|it| it.at) };
    standby.condition == Condition::Standby
        && matches!(source.condition, Condition::Primary | Condition::Standby)
        && standby.position <= shared
}

#[async_trait]
impl Resource for Toy {
    fn abilities(&self) -> Abilities {
        Abilities::NONE.synchronous().durable()
    }

    fn data_dir(&self) -> Option<PathBuf> {
        Some(self.dir.path().into())
    }

    async fn probe(&self) -> Report {
        self.report()
    }

    async fn changed(&self) {
        self.changed.notified().await;
    }

    async fn bootstrap(&self) -> Result<(), ResourceError> {
        self.change(|report| {
            *report = Report::new(Condition::Stopped { was_primary: true });
            report.identity = Some(format!("made by {}", self.name).into());
            (report.timeline, report.position, report.can_rewind) =
                (Timeline(1), Some(Position(1)), true);
        });
        Ok(())
    }

    async fn clone_from(&self, source: &Source, _discard: bool) -> Result<(), ResourceError> {
        self.copy_of(source)
    }

    async fn rewind(&self, source: &Source) -> Result<(), ResourceError> {
        self.copy_of(source)
    }

    async fn start_standby(&self, upstream: Option<&Source>) -> Result<(), ResourceError> {
        self.run_as(Condition::Standby, upstream, &SyncRule::default());
        Ok(())
    }

    async fn start_primary(&self, sync: &SyncRule) -> Result<(), ResourceError> {
        self.run_as(Condition::Primary, None, sync);
        Ok(())
    }

    async fn follow(&self, upstream: &Source) -> Result<(), ResourceError> {
        self.start_standby(Some(upstream)).await
    }

    async fn detach(&self) -> Result<(), ResourceError> {
        self.start_standby(None).await
    }

    async fn promote(&self, sync: &SyncRule, timeline: Timeline) -> Result<(), ResourceError> {
        self.change(|report| {
            let fork = Fork { ended: report.timeline, at: report.position.unwrap_or_default() };
            report.history = report.history.iter().copied().chain([fork]).collect();
            report.timeline = timeline;
        });
        self.start_primary(sync).await
    }

    async fn set_sync(&self, sync: &SyncRule) -> Result<(), ResourceError> {
        self.change(|report| report.sync = sync.clone());
        Ok(())
    }

    async fn stop(&self, _mode: StopMode) -> Result<(), ResourceError> {
        let was_primary = match self.report().condition {
            Condition::Empty | Condition::Stopped { .. } => return Ok(()),
            running => running == Condition::Primary,
        };
        self.run_as(Condition::Stopped { was_primary }, None, &SyncRule::default());
        Ok(())
    }
}
