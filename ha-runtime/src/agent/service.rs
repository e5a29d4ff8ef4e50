//! Calls the [`Resource`], on tasks of their own, and survives its panics.

use std::any::Any;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::time::Duration;

use dcs_core::backend::describe;
use futures_util::FutureExt;
use ha_engine::budget::FencingOrder;
use ha_engine::{Action, Condition, Config, Id, Input, LogEnd, Report, Stamp, Status};
use tokio::sync::{Mutex, Notify, watch};
use tokio::task::AbortHandle;

use super::stamp_file::StampFile;
use super::tasks::Tasks;
use crate::{Details, Resource, ResourceError};

pub(super) struct Service {
    resource: Arc<dyn Resource>,
    stamp_file: Option<StampFile>,
    probe: Option<AbortHandle>,
    action: Option<AbortHandle>,
    /// Held by an action until its future is gone.
    turn: Arc<Mutex<()>>,
    changed: Arc<Notify>,
    untended: watch::Sender<Option<Arc<Status>>>,
}

impl Service {
    pub fn new(resource: Arc<dyn Resource>) -> Self {
        Self {
            stamp_file: resource.data_dir().map(|dir| StampFile::in_dir(&dir)),
            resource,
            probe: None,
            action: None,
            turn: Arc::default(),
            changed: Arc::default(),
            untended: watch::Sender::new(None),
        }
    }

    /// Starts the tasks that listen for changes and do the housekeeping.
    pub fn start(&self, tasks: &mut Tasks) {
        let (resource, changed) = (self.resource.clone(), self.changed.clone());
        tasks.spawn(async move {
            loop {
                if let Err(cause) = caught(async { resource.changed().await }).await {
                    tracing::error!(%cause, "cannot listen for changes of the service");
                    tokio::time::sleep(Duration::from_secs(1)).await;
                }
                changed.notify_one();
                tokio::task::yield_now().await;
            }
        });
        let (resource, mut untended) = (self.resource.clone(), self.untended.subscribe());
        tasks.spawn(async move {
            while untended.changed().await.is_ok() {
                let Some(status) = untended.borrow_and_update().clone() else { continue };
                if let Err(cause) = caught(async { resource.tend(&status).await }).await {
                    tracing::error!(%cause, "housekeeping failed");
                }
            }
            std::future::pending().await
        });
    }

    pub async fn changed(&self) {
        self.changed.notified().await;
    }

    pub fn probe(&mut self, tasks: &mut Tasks, id: Id) {
        let (resource, stamp_file) = (self.resource.clone(), self.stamp_file.clone());
        let probe = tasks.answer(async move {
            let failing = |cause: String| Report::new(Condition::Failing { cause: cause.into() });
            let mut report = caught(async { resource.probe().await }).await.unwrap_or_else(failing);
            // A failing service may have a hung disk, and the cause should get through.
            let has_stamp =
                !matches!(report.condition, Condition::Empty | Condition::Failing { .. });
            if let Some(file) = stamp_file.filter(|_| has_stamp) {
                report.stamp = file.read().await;
            }
            Input::Probed(id, report)
        });
        if let Some(earlier) = self.probe.replace(probe) {
            earlier.abort();
        }
    }

    pub fn stamp(&self, tasks: &mut Tasks, id: Id, stamp: Arc<Stamp>) {
        if let Some(file) = self.stamp_file.clone() {
            tasks.answer(async move { Input::Stamped(id, file.write(stamp).await) });
        }
    }

    pub fn find_entry(&self, tasks: &mut Tasks, id: Id, end: LogEnd) {
        let resource = self.resource.clone();
        tasks.answer(async move {
            Input::FoundEntry(
                id,
                caught(async { resource.find_entry(end).await }).await.ok().flatten(),
            )
        });
    }

    pub fn act(&mut self, tasks: &mut Tasks, id: Id, action: Action) {
        if let Some(interrupted) = self.action.take() {
            interrupted.abort();
        }
        let (resource, turn) = (self.resource.clone(), self.turn.clone());
        self.action = Some(tasks.answer(async move {
            let _turn = turn.lock().await;
            tracing::debug!(?action, "acting on the service");
            let result = caught(perform(&*resource, &action)).await;
            let result = result.and_then(|done| done.map_err(|error| describe(&*error)));
            Input::Acted(id, result.map_err(Into::into))
        }));
    }

    pub fn notice(&self, status: &Status) {
        if let Err(cause) = caught_now(|| self.resource.notice(status)) {
            tracing::error!(%cause, "the service was not told of a new status");
        }
    }

    pub fn tend(&self, status: Arc<Status>) {
        self.untended.send_replace(Some(status));
    }

    pub fn details(&self) -> Details {
        caught_now(|| self.resource.details()).unwrap_or_default()
    }
}

/// Whether `config` can be fenced in order, and the service can use it.
pub(crate) fn check_config(resource: &dyn Resource, config: &Config) -> Result<(), String> {
    FencingOrder::of(config.settings().ttl).check().map_err(|cause| cause.to_string())?;
    caught_now(|| resource.check_config(config))?.map_err(|error| describe(&*error))
}

async fn perform(resource: &dyn Resource, action: &Action) -> Result<(), ResourceError> {
    match action {
        Action::Bootstrap => resource.bootstrap().await,
        Action::Clone { source, discard } => resource.clone_from(source, *discard).await,
        Action::Rewind { source } => resource.rewind(source).await,
        Action::StartStandby { upstream } => resource.start_standby(upstream.as_ref()).await,
        Action::StartPrimary { sync } => resource.start_primary(sync).await,
        Action::Follow { upstream } => resource.follow(upstream).await,
        Action::Detach => resource.detach().await,
        Action::Promote { sync, timeline } => resource.promote(sync, *timeline).await,
        Action::SetSync(sync) => resource.set_sync(sync).await,
        Action::Stop(mode) => resource.stop(*mode).await,
    }
}

async fn caught<T>(call: impl Future<Output = T>) -> Result<T, String> {
    AssertUnwindSafe(call).catch_unwind().await.map_err(panic_message)
}

fn caught_now<T>(call: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(call)).map_err(panic_message)
}

fn panic_message(payload: Box<dyn Any + Send>) -> String {
    let text = payload.downcast_ref::<String>().map(String::as_str);
    let text = text.or(payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
    format!("the service's adapter panicked: {text}")
}
