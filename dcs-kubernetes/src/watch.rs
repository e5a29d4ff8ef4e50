//! Watches that wake only for the part of an object that their caller reads.

use std::collections::HashMap;
use std::future::ready;
use std::time::Duration;

use dcs_core::{StoreError, Watch};
use futures_util::StreamExt;
use kube::ResourceExt;
use kube::api::{WatchEvent, WatchParams};

use crate::errors::{ask, store_error};
use crate::object::{Api, Object, list};

/// HTTP/1.1 has no pings, so the only proof that a quiet watch lives is that it ends on time.
const LIFETIME_SECONDS: u32 = 60;

/// Watches the objects that match `selector`, and wakes for nothing that happened before.
pub(crate) async fn from_now<T: PartialEq + Send + 'static>(
    api: &Api,
    selector: &str,
    part: impl Fn(&Object) -> Option<T> + Send + 'static,
) -> Result<Watch, StoreError> {
    let list = list(api, selector).await?;
    let version = list.metadata.resource_version.unwrap_or_default();
    open(api, WatchParams::default().labels(selector), &version, &list.items, part).await
}

/// Yields when `part` of an object differs from what it last was, beginning with `known`.
pub(crate) async fn open<T: PartialEq + Send + 'static>(
    api: &Api,
    params: WatchParams,
    version: &str,
    known: &[Object],
    part: impl Fn(&Object) -> Option<T> + Send + 'static,
) -> Result<Watch, StoreError> {
    let mut parts: HashMap<_, _> =
        known.iter().filter_map(|object| Some((object.name_any(), part(object)?))).collect();
    let params = params.timeout(LIFETIME_SECONDS).disable_bookmarks();
    let events = ask(api, || api.watch(&params, version)).await.map_err(store_error)?;
    let changes = events.map(move |event| {
        let (name, now) = match event.ok()? {
            WatchEvent::Added(object) | WatchEvent::Modified(object) => {
                (object.name_any(), part(&object))
            }
            WatchEvent::Deleted(object) => (object.name_any(), None),
            WatchEvent::Bookmark(_) => return Some(false),
            WatchEvent::Error(_) => return None,
        };
        let changed = parts.remove(&name) != now;
        parts.extend(now.map(|now| (name, now)));
        Some(changed)
    });
    let overdue = tokio::time::sleep(Duration::from_secs(u64::from(LIFETIME_SECONDS) + 5));
    let until_broken = changes.take_while(|change| ready(change.is_some())).take_until(overdue);
    Ok(until_broken.filter_map(|change| ready((change == Some(true)).then_some(()))).boxed())
}
