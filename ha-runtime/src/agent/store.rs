//! Carries out the engine's calls to the store, and keeps its watches open.

use std::sync::Arc;

use dcs_core::drive::{self, within};
use dcs_core::machine::Request;
use dcs_core::{LeaderLock, Mono, RecordName, StoreError, Ttl, Version, Watch, clock};
use futures_util::StreamExt;
use ha_engine::records::{Cluster, Member, MemberRole, RecordValue};
use ha_engine::{Engine, Id, Input};
use serde_json::json;
use tokio::task::AbortHandle;

use super::tasks::{Event, Tasks, or_never};
use super::{Shared, VERSION, VERSION_FIELD, check_config};

pub(super) struct Store {
    shared: Arc<Shared>,
    lock: Arc<dyn LeaderLock>,
    lock_call: Option<AbortHandle>,
    lock_watch: Option<(u64, Watch)>,
    cluster_watch: Option<(u64, Watch)>,
    /// The last `config` record that was checked, and the result.
    checked: Option<(Version, Result<(), String>)>,
}

impl Store {
    pub fn new(shared: Arc<Shared>, lock: Arc<dyn LeaderLock>) -> Self {
        Self { shared, lock, lock_call: None, lock_watch: None, cluster_watch: None, checked: None }
    }

    pub fn call_lock(&mut self, tasks: &mut Tasks, request: Request) {
        let lock = self.lock.clone();
        let call = tasks.spawn(async move {
            let (id, sent_at) = (request.id, clock::now());
            let reply = drive::perform(&lock, request).await;
            Event::Lock { id, reply, took: clock::now() - sent_at }
        });
        if let Some(replaced) = self.lock_call.replace(call) {
            replaced.abort();
        }
    }

    pub fn load(&self, tasks: &mut Tasks, id: Id, by: Mono) {
        let store = self.shared.cluster.clone();
        tasks.answer(async move {
            let result = within(by, store.load()).await.map(|read| Cluster::decode(&read));
            Input::Loaded { id, result, wall_clock: jiff::Timestamp::now() }
        });
    }

    /// Marks a `config` record as malformed if the service cannot use it.
    pub fn vet(&mut self, cluster: &mut Cluster) {
        let Some(stored) = &mut cluster.config else { return };
        let Ok(config) = &stored.value else { return };
        if self.checked.as_ref().is_none_or(|(version, _)| *version != stored.version) {
            let result = check_config(&*self.shared.resource, config);
            self.checked = Some((stored.version.clone(), result));
        }
        if let Some((_, Err(cause))) = &self.checked {
            let key = RecordName::Config.to_string();
            stored.value = Err(StoreError::Malformed { key, cause: cause.clone() });
        }
    }

    pub fn write(
        &self,
        tasks: &mut Tasks,
        id: Id,
        by: Mono,
        value: RecordValue,
        expected: Option<Version>,
    ) {
        let store = self.shared.cluster.clone();
        tasks.answer(async move {
            let text = value.encode();
            let write = store.write(value.name(), &text, expected.as_ref());
            Input::Written(id, within(by, write).await)
        });
    }

    pub fn announce(
        &self,
        by: Mono,
        member: &Member,
        ttl: Ttl,
    ) -> impl Future<Output = Result<(), StoreError>> + use<> {
        let mut member = member.clone();
        let fields = Arc::make_mut(&mut member.other);
        fields.insert(VERSION_FIELD.into(), json!(VERSION));
        if let Some(version) = &self.shared.patroni_version {
            fields.insert("version".into(), json!(version));
            if let Some(position) = member.position.filter(|_| member.role == MemberRole::Replica) {
                fields.entry("receive_lsn").or_insert(json!(position));
            }
        }
        let (shared, text) = (self.shared.clone(), member.encode());
        async move { within(by, shared.cluster.announce(&shared.name, &text, ttl)).await }
    }

    /// Opens, replaces or closes the watches, as the engine wants.
    pub fn follow_watches(&mut self, engine: &Engine, ttl: Ttl) {
        let epoch = |watch: &Option<(u64, Watch)>| watch.as_ref().map(|(epoch, _)| *epoch);
        if epoch(&self.lock_watch) != engine.lock_watch() {
            let lock = self.lock.clone();
            let open = move || {
                let lock = lock.clone();
                async move { lock.watch().await }
            };
            self.lock_watch = engine.lock_watch().map(|n| (n, drive::keep_watching(ttl, open)));
        }
        if epoch(&self.cluster_watch) != Some(engine.cluster_watch()) {
            let store = self.shared.cluster.clone();
            let open = move || {
                let store = store.clone();
                async move { store.watch().await }
            };
            self.cluster_watch = Some((engine.cluster_watch(), drive::keep_watching(ttl, open)));
        }
    }

    /// Waits for either watch. Cancel-safe.
    pub async fn woken(&mut self) -> Input {
        let lock = self.lock_watch.as_mut().map(|(_, watch)| watch.next());
        let cluster = self.cluster_watch.as_mut().map(|(_, watch)| watch.next());
        tokio::select! {
            _ = or_never(lock) => Input::LockChanged,
            _ = or_never(cluster) => Input::ClusterChanged,
        }
    }

    /// Leaves the leader key and the member's entry to expire: some backends remove them at once
    /// when their handles are dropped.
    pub fn abandon(&self) {
        std::mem::forget((self.lock.clone(), self.shared.cluster.clone()));
    }
}
