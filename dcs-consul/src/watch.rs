//! Blocking queries as a [`Watch`].

use std::sync::Arc;
use std::time::Duration;

use dcs_core::{StoreError, Watch};
use futures_util::stream::{self, StreamExt};
use tokio::sync::{OwnedSemaphorePermit, watch};
use tokio::time::{Instant, sleep_until, timeout};

use crate::http::{Api, MAX_WATCHES};
use crate::kv::{self, Listing};

/// Short, because an agent may keep an abandoned query's connection until the wait is over.
const WAIT: Duration = Duration::from_secs(5);
/// A query that takes this long is lost. Consul adds up to a sixteenth to the wait.
const SILENCE: Duration = Duration::from_secs(8);

/// Wakes when a key that starts with `prefix` and is `relevant` changes.
pub(crate) async fn open(
    api: &Arc<Api>,
    prefix: String,
    relevant: impl Fn(&str) -> bool + Send + Sync + 'static,
) -> Result<Watch, StoreError> {
    let slot = api.watches.clone().try_acquire_owned().map_err(|_| {
        StoreError::Unavailable(format!("this Consul client already has {MAX_WATCHES} watches"))
    })?;
    let listing = kv::list(api, &prefix).await?;
    let mut watcher = Watcher {
        api: api.clone(),
        endpoint: api.current.subscribe(),
        prefix,
        relevant,
        index: 0,
        seen: Vec::new(),
        _slot: slot,
    };
    watcher.take_in(listing);
    let wake_ups = stream::unfold(watcher, async |mut watcher| {
        watcher.changed().await.map(|()| ((), watcher))
    });
    Ok(wake_ups.fuse().boxed())
}

struct Watcher<F> {
    api: Arc<Api>,
    endpoint: watch::Receiver<usize>,
    prefix: String,
    relevant: F,
    index: u64,
    /// Each relevant key, and when it last changed.
    seen: Vec<(String, u64)>,
    _slot: OwnedSemaphorePermit,
}

impl<F: Fn(&str) -> bool> Watcher<F> {
    /// `None` if the watch broke.
    async fn changed(&mut self) -> Option<()> {
        loop {
            let (started, index) = (Instant::now(), self.index);
            let request = Listing::request(&self.prefix)
                .query("index", index)
                .query("wait", format_args!("{}s", WAIT.as_secs()));
            let endpoint = *self.endpoint.borrow_and_update();
            let reply = tokio::select! {
                reply = timeout(SILENCE, self.api.send_to(endpoint, request)) => reply.ok()?.ok()?,
                // The client has given up on this endpoint. The index holds on any other.
                _ = self.endpoint.changed() => continue,
            };
            if self.take_in(Listing::parse(&reply).ok()?) {
                return Some(());
            }
            if self.index == index {
                // A cache in between may answer at once, which must not make this loop spin.
                sleep_until(started + Duration::from_secs(1)).await;
            }
        }
    }

    /// Whether anything relevant has changed.
    fn take_in(&mut self, listing: Listing) -> bool {
        // The index may also fall, after a restore. A query never blocks on zero.
        self.index = listing.index.max(1);
        let entries = listing.entries.into_iter().filter(|entry| (self.relevant)(&entry.key));
        let seen: Vec<_> = entries.map(|entry| (entry.key, entry.modify_index)).collect();
        std::mem::replace(&mut self.seen, seen) != self.seen
    }
}
