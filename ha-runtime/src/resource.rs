//! The one trait that an embedder implements.

use std::path::PathBuf;

use async_trait::async_trait;
use ha_engine::{
    Abilities, Config, Entry, LogEnd, Report, Source, Status, StopMode, SyncRule, Timeline,
};

use crate::Details;

/// Why an action failed, in words for the operator.
pub type ResourceError = Box<dyn std::error::Error + Send + Sync>;

/// A replicated data service on this machine. It carries out and reports; it decides nothing.
///
/// Each action has the contract of the [`Action`](ha_engine::Action) that it serves. One runs at a
/// time. Before [`stop`](Self::stop) the running one's future is dropped, so a child process that it
/// waits for must die with it. Probes and [`tend`](Self::tend) run beside them.
#[async_trait]
pub trait Resource: Send + Sync + 'static {
    /// What this kind of service can do.
    fn abilities(&self) -> Abilities;

    /// The directory that holds the data. A [durable](Abilities::durable) service must name it.
    ///
    /// The agent keeps [one small file](crate::STAMP_FILE) there, by which it knows the data again.
    /// Whatever restores, copies or deletes the data should do the same to that file.
    fn data_dir(&self) -> Option<PathBuf> {
        None
    }

    /// Looks at the service as it is now. A probe that takes too long is dropped, and counts as a
    /// sign that the service is failing.
    async fn probe(&self) -> Report;

    /// With [checksums](Abilities::checksums), finds the entry of the log that holds the last byte
    /// before `end`, whether or not the service runs. `None` if that part of the log is gone.
    async fn find_entry(&self, end: LogEnd) -> Option<Entry> {
        let _ = end;
        None
    }

    /// Returns when a probe may find something new, such as an exit. It must be safe to drop.
    async fn changed(&self) {
        std::future::pending().await
    }

    /// Creates a new cluster's data, and leaves the service stopped.
    async fn bootstrap(&self) -> Result<(), ResourceError> {
        Err("this service has no data to create".into())
    }

    /// Copies the data of `source`, and leaves the service stopped. Only with `discard` may data
    /// that has been in use be deleted.
    async fn clone_from(&self, source: &Source, discard: bool) -> Result<(), ResourceError> {
        let _ = (source, discard);
        Err("this service cannot be cloned".into())
    }

    /// Undoes what the stopped service's log has beyond that of `source`.
    async fn rewind(&self, source: &Source) -> Result<(), ResourceError> {
        let _ = source;
        Err("this service cannot be rewound".into())
    }

    /// Starts read-only, streaming from `upstream` or from nobody.
    async fn start_standby(&self, upstream: Option<&Source>) -> Result<(), ResourceError>;

    /// Starts as the primary on its own timeline: after [`bootstrap`](Self::bootstrap), and when a
    /// [durable](Abilities::durable) service has stopped while its member leads.
    async fn start_primary(&self, sync: &SyncRule) -> Result<(), ResourceError> {
        let _ = sync;
        Err("this service cannot be started as a primary".into())
    }

    /// Makes the standby, which may still be starting, stream from `upstream`.
    async fn follow(&self, upstream: &Source) -> Result<(), ResourceError>;

    /// Makes the running standby stream from nobody, and waits until it knows where its log ends.
    async fn detach(&self) -> Result<(), ResourceError>;

    /// Makes the detached standby accept writes, by `sync`, on a timeline of at least `timeline`.
    async fn promote(&self, sync: &SyncRule, timeline: Timeline) -> Result<(), ResourceError>;

    /// Puts `sync` in force. Only a [synchronous](Abilities::synchronous) service is asked to.
    async fn set_sync(&self, sync: &SyncRule) -> Result<(), ResourceError> {
        let _ = sync;
        Err("this service has no synchronous replication".into())
    }

    /// Stops the service, and returns when nothing of it can write any more.
    async fn stop(&self, mode: StopMode) -> Result<(), ResourceError>;

    /// Refuses a `config` record whose own keys are unusable. The last good one then stays in force.
    fn check_config(&self, config: &Config) -> Result<(), ResourceError> {
        let _ = config;
        Ok(())
    }

    /// What the HTTP API shows of the service, as of the last probe. It must not block.
    fn details(&self) -> Details {
        Details::default()
    }

    /// Hears each new status, before any action that follows from it starts. It must not block.
    fn notice(&self, status: &Status) {
        let _ = status;
    }

    /// Does housekeeping that no decision waits for, after a change of status other than a
    /// renewal, and about once a `ttl` while the store answers. Calls do not overlap.
    async fn tend(&self, status: &Status) {
        let _ = status;
    }
}
