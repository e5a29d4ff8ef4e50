//! Which session a call goes to.
//!
//! A session's timeout is fixed when it opens, and is what a dead process's nodes outlive it by. So
//! a client has one [`Link`] for each `ttl` in use, and each link has one session at a time.
//!
//! The ZooKeeper client cannot be told to leave a server that answers pings but no calls, and its
//! own reconnection backs off for seconds. A link therefore fails over by opening a new session.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, Weak};

use dcs_core::{StoreError, Ttl};
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use tokio::task::JoinSet;
use tokio::time::Instant;

use crate::ensemble::{Ensemble, PAUSE};
use crate::session::Session;
use crate::unpoisoned;

/// A session, or when and why none could be opened.
type Opening = Shared<BoxFuture<'static, Result<Arc<Session>, (Instant, StoreError)>>>;

/// A handle's way to the servers: the link for the `ttl` that it last used.
pub(crate) struct Route {
    links: Arc<Mutex<HashMap<Ttl, Weak<Link>>>>,
    current: Mutex<Arc<Link>>,
}

struct Link {
    ensemble: Arc<Ensemble>,
    ttl: Ttl,
    opening: Mutex<Option<Opening>>,
}

impl Route {
    pub(crate) fn new(ensemble: Ensemble) -> Self {
        let link = Link::new(Arc::new(ensemble), Ttl::default());
        let links = HashMap::from([(link.ttl, Arc::downgrade(&link))]);
        Self { links: Arc::new(Mutex::new(links)), current: Mutex::new(link) }
    }

    /// A usable session.
    pub(crate) async fn session(&self) -> Result<Arc<Session>, StoreError> {
        let opening = unpoisoned(&self.current).opening();
        opening.await.map_err(|(_, error)| error)
    }

    /// A usable session that times out after `ttl`, or as near as the server allows.
    pub(crate) async fn session_for(&self, ttl: Ttl) -> Result<Arc<Session>, StoreError> {
        self.follow(ttl);
        self.session().await
    }

    fn follow(&self, ttl: Ttl) {
        let mut current = unpoisoned(&self.current);
        if current.ttl != ttl {
            let mut links = unpoisoned(&self.links);
            links.retain(|_, link| link.strong_count() > 0);
            let open = links.get(&ttl).and_then(Weak::upgrade);
            *current = open.unwrap_or_else(|| Link::new(current.ensemble.clone(), ttl));
            links.insert(ttl, Arc::downgrade(&current));
        }
    }
}

impl Clone for Route {
    fn clone(&self) -> Self {
        Self { links: self.links.clone(), current: Mutex::new(unpoisoned(&self.current).clone()) }
    }
}

impl Link {
    fn new(ensemble: Arc<Ensemble>, ttl: Ttl) -> Arc<Self> {
        Arc::new(Self { ensemble, ttl, opening: Mutex::new(None) })
    }

    fn opening(&self) -> Opening {
        let mut opening = unpoisoned(&self.opening);
        match opening.clone().and_then(FutureExt::now_or_never) {
            Some(Ok(session)) if !session.is_usable() => {
                self.ensemble.avoid(session.server);
                *opening = None;
            }
            Some(Err((failed_at, _))) if failed_at.elapsed() >= PAUSE => *opening = None,
            _ => {}
        }
        opening.get_or_insert_with(|| self.open()).clone()
    }

    /// Runs as a task, so that a handshake may outlast the call that began it, but not the link.
    fn open(&self) -> Opening {
        let (ensemble, ttl) = (self.ensemble.clone(), self.ttl);
        let mut task = JoinSet::new();
        task.spawn(async move {
            ensemble.open(ttl).await.map(Arc::new).map_err(|error| (Instant::now(), error))
        });
        let outcome = async move {
            task.join_next().await.and_then(Result::ok).unwrap_or_else(|| {
                Err((Instant::now(), StoreError::Unavailable("connecting was cut short".into())))
            })
        };
        outcome.boxed().shared()
    }
}
