//! A persistent ZooKeeper watch as a [`Watch`].

use std::future::ready;
use std::sync::Arc;

use dcs_core::{StoreError, Watch};
use futures_util::stream::{self, StreamExt};
use zookeeper_client::{AddWatchMode, EventType};

use crate::errors;
use crate::session::Session;

/// One multi raises several events, and one wake-up serves them all.
const MERGED_EVENTS: usize = 64;

/// Wakes when a node that is below `path` and `relevant` changes.
pub(crate) async fn open(
    session: Arc<Session>,
    path: &str,
    relevant: impl Fn(&str) -> bool + Send + 'static,
) -> Result<Watch, StoreError> {
    let watcher = session.call(session.client.watch(path, AddWatchMode::PersistentRecursive)).await;
    let watcher = watcher.map_err(|error| errors::from_call(path, error))?;
    let paths = stream::unfold((session, watcher), async |(session, mut watcher)| {
        let event = tokio::select! {
            biased;
            () = session.broken() => return None,
            event = watcher.changed() => event,
        };
        // Changes during a reconnection are never reported, so the watch must end at one.
        (event.event_type != EventType::Session).then_some((event.path, (session, watcher)))
    });
    let changes = paths.filter(move |path| ready(relevant(path)));
    Ok(changes.ready_chunks(MERGED_EVENTS).map(drop).boxed())
}
