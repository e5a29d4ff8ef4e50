//! The session that makes a key go when its process does.

use std::sync::Arc;
use std::time::Duration;

use dcs_core::{StoreError, Ttl};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::json;
use tokio::runtime::Handle;
use tokio::time::{Instant, timeout};

use crate::http::{Api, Request};

/// How long a session is given to be destroyed, before it is left to expire.
const DESTROY_TIMEOUT: Duration = Duration::from_secs(2);

/// Provides a live session for one key. Only its callers renew it, so it ends when they stop.
#[derive(Debug)]
pub(crate) struct SessionKeeper {
    api: Arc<Api>,
    key: String,
    current: Option<Session>,
    /// A session with another TTL, which may hold the key until a write has moved it.
    replaced: Option<Session>,
}

#[derive(Debug)]
struct Session {
    id: String,
    ttl: Duration,
    renewed_at: Instant,
}

#[derive(Deserialize)]
struct Created {
    #[serde(rename = "ID")]
    id: String,
}

impl SessionKeeper {
    pub(crate) fn new(api: Arc<Api>, key: String) -> Self {
        Self { api, key, current: None, replaced: None }
    }

    /// The current session, if it is `id` and outlasts `ttl` without being renewed.
    pub(crate) fn lasting(&self, id: Option<&str>, ttl: Ttl) -> Option<String> {
        let session = self.current.as_ref().filter(|session| Some(&*session.id) == id)?;
        let lasts = session.renewed_at.elapsed() + ttl.duration() <= session.ttl;
        lasts.then(|| session.id.clone())
    }

    /// Renews the session, or opens one if there is none that suits `ttl`, and returns its id.
    pub(crate) async fn renew(&mut self, ttl: Ttl) -> Result<String, StoreError> {
        // Consul waits twice a session's TTL.
        let ttl = (ttl.duration() / 2).max(self.api.config.min_session_ttl);
        let renewed_at = Instant::now();
        if let Some(unsuitable) = self.current.take_if(|session| session.ttl != ttl) {
            self.replaced.get_or_insert(unsuitable);
        }
        if let Some(session) = &mut self.current {
            let request = Request::put(format!("session/renew/{}", session.id), Vec::new());
            let reply = self.api.fetch(request.tolerate(StatusCode::NOT_FOUND)).await?;
            if reply.status == StatusCode::OK {
                session.renewed_at = renewed_at;
                return Ok(session.id.clone());
            }
            self.current = None;
        }
        let settings = json!({
            "Name": self.key,
            "TTL": format!("{}ms", ttl.as_millis()),
            "Behavior": "delete",
            "LockDelay": "0s",
            // Replaces the default, which ends the session whenever gossip suspects its agent.
            "NodeChecks": self.api.config.checks,
        });
        let request = Request::put("session/create".into(), settings.to_string().into());
        let Created { id } = self.api.fetch(request).await?.json()?;
        self.current = Some(Session { id: id.clone(), ttl, renewed_at });
        Ok(id)
    }

    /// Notes that the key is on the current session.
    pub(crate) fn settle(&mut self) {
        Self::destroy_later(&self.api, self.replaced.take());
    }

    /// Destroys the sessions, and with them the key if they hold it.
    pub(crate) async fn close(&mut self) {
        self.settle();
        if let Some(session) = self.current.take() {
            session.destroy(&self.api).await;
        }
    }

    fn destroy_later(api: &Arc<Api>, session: Option<Session>) {
        // Outside a runtime it is left to expire.
        if let (Some(session), Ok(runtime)) = (session, Handle::try_current()) {
            let api = api.clone();
            runtime.spawn(async move { session.destroy(&api).await });
        }
    }
}

impl Drop for SessionKeeper {
    fn drop(&mut self) {
        self.settle();
        Self::destroy_later(&self.api, self.current.take());
    }
}

impl Session {
    /// A failure is no loss: the session expires instead.
    async fn destroy(self, api: &Api) {
        let request = Request::put(format!("session/destroy/{}", self.id), Vec::new());
        let _ = timeout(DESTROY_TIMEOUT, api.send(request)).await;
    }
}
