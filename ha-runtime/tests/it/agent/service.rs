//! The toy service, with ways to make it misbehave.

use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Condvar, Mutex};
use std::time::Duration;

use demo::Toy;
use ha_engine::{Abilities, Config, Report, Source, Status, StopMode, SyncRule, Timeline};
use ha_runtime::{Details, Gauge, Resource, ResourceError, async_trait};
use serde_json::json;

pub struct Service {
    pub toy: Toy,
    pub clone_hangs: AtomicBool,
    pub next_start_panics: AtomicBool,
    calls: Mutex<Vec<&'static str>>,
    wedged: (Mutex<bool>, Condvar),
}

struct SlowToEnd<'a>(&'a Service);

impl Drop for SlowToEnd<'_> {
    fn drop(&mut self) {
        std::thread::sleep(Duration::from_millis(100));
        self.0.record("clone dropped");
    }
}

impl Service {
    pub fn new(toy: Toy) -> Self {
        Self {
            toy,
            clone_hangs: AtomicBool::new(false),
            next_start_panics: AtomicBool::new(false),
            calls: Mutex::default(),
            wedged: Default::default(),
        }
    }

    /// Blocks the agent's loop at its next change of status, or lets it go on.
    pub fn wedge(&self, wedged: bool) {
        *self.wedged.0.lock().unwrap() = wedged;
        self.wedged.1.notify_all();
    }

    pub fn record(&self, call: &'static str) {
        self.calls.lock().unwrap().push(call);
    }

    pub fn calls(&self) -> Vec<&'static str> {
        self.calls.lock().unwrap().clone()
    }

    pub fn count(&self, call: &str) -> usize {
        self.calls().iter().filter(|made| **made == call).count()
    }
}

#[async_trait]
impl Resource for Service {
    fn abilities(&self) -> Abilities {
        self.toy.abilities()
    }

    fn data_dir(&self) -> Option<std::path::PathBuf> {
        self.toy.data_dir()
    }

    async fn probe(&self) -> Report {
        self.toy.probe().await
    }

    async fn changed(&self) {
        self.toy.changed().await;
    }

    async fn bootstrap(&self) -> Result<(), ResourceError> {
        self.toy.bootstrap().await
    }

    async fn clone_from(&self, source: &Source, discard: bool) -> Result<(), ResourceError> {
        self.record(if discard { "clone anew" } else { "clone" });
        if self.clone_hangs.load(SeqCst) {
            let _child = SlowToEnd(self);
            std::future::pending::<()>().await;
        }
        self.toy.clone_from(source, discard).await
    }

    async fn rewind(&self, source: &Source) -> Result<(), ResourceError> {
        self.toy.rewind(source).await
    }

    async fn start_standby(&self, upstream: Option<&Source>) -> Result<(), ResourceError> {
        assert!(!self.next_start_panics.swap(false, SeqCst), "a bug in the adapter");
        self.record("start standby");
        self.toy.start_standby(upstream).await
    }

    async fn start_primary(&self, sync: &SyncRule) -> Result<(), ResourceError> {
        self.record("start primary");
        self.toy.start_primary(sync).await
    }

    async fn follow(&self, upstream: &Source) -> Result<(), ResourceError> {
        self.toy.follow(upstream).await
    }

    async fn detach(&self) -> Result<(), ResourceError> {
        self.record("detach");
        self.toy.detach().await
    }

    async fn promote(&self, sync: &SyncRule, timeline: Timeline) -> Result<(), ResourceError> {
        self.toy.promote(sync, timeline).await
    }

    async fn set_sync(&self, sync: &SyncRule) -> Result<(), ResourceError> {
        self.toy.set_sync(sync).await
    }

    async fn stop(&self, mode: StopMode) -> Result<(), ResourceError> {
        self.record("stop");
        self.toy.stop(mode).await
    }

    fn check_config(&self, config: &Config) -> Result<(), ResourceError> {
        match config.document().get("colour") {
            Some(colour) if colour != "green" => Err("colour must be green".into()),
            _ => Ok(()),
        }
    }

    fn details(&self) -> Details {
        let mut details = Details::default();
        details.kind = "toy";
        details.version = Some("2.10".into());
        details.fields = [("server_version".to_owned(), json!(210))].into_iter().collect();
        details.gauges = vec![Gauge::new("toy_wheels", "How many it has.", 4.0)];
        details
    }

    fn notice(&self, _: &Status) {
        drop(self.wedged.1.wait_while(self.wedged.0.lock().unwrap(), |wedged| *wedged));
    }
}
