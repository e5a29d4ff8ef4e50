//! Requests to one endpoint at a time, and the move to the next.

use std::sync::Arc;
use std::time::Duration;

use dcs_core::backend::first_to_answer;
use dcs_core::{StoreError, WriteError};
use reqwest::{Method, StatusCode, Url};
use serde::de::DeserializeOwned;
use tokio::sync::{Semaphore, watch};
use tokio::time::timeout;

use crate::{ConsulConfig, errors};

// A stock agent serves 200 connections from one address. Calls and watches together stay below.
pub(crate) const MAX_CALLS: usize = 32;
pub(crate) const MAX_WATCHES: usize = 128;

/// Longer than the 7 s for which Consul holds a request while it has no leader.
const CONNECT_TIMEOUT: Duration = Duration::from_secs(8);

/// One call of the HTTP API.
pub(crate) struct Request {
    method: Method,
    /// Below `/v1/`, not yet percent-encoded.
    path: String,
    query: Vec<(&'static str, String)>,
    body: Vec<u8>,
    /// A status besides 200 that is an answer rather than a failure.
    tolerated: Option<StatusCode>,
}

impl Request {
    /// A read that the Raft leader answers only after confirming that it still leads.
    pub(crate) fn get(path: String) -> Self {
        let query = vec![("consistent", String::new())];
        Self { method: Method::GET, path, query, body: Vec::new(), tolerated: None }
    }

    pub(crate) fn put(path: String, body: Vec<u8>) -> Self {
        Self { method: Method::PUT, path, query: Vec::new(), body, tolerated: None }
    }

    pub(crate) fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    pub(crate) fn tolerate(self, status: StatusCode) -> Self {
        Self { tolerated: Some(status), ..self }
    }
}

/// A 200, or the tolerated status.
pub(crate) struct Reply {
    pub(crate) status: StatusCode,
    /// `X-Consul-Index`, which every read carries.
    pub(crate) index: Option<u64>,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    pub(crate) fn json<T: DeserializeOwned>(&self) -> Result<T, StoreError> {
        serde_json::from_slice(&self.body).map_err(errors::unreadable)
    }
}

/// What all handles of one client share.
#[derive(Debug)]
pub(crate) struct Api {
    pub(crate) config: ConsulConfig,
    pub(crate) watches: Arc<Semaphore>,
    /// The index of the endpoint in use.
    pub(crate) current: watch::Sender<usize>,
    endpoints: Vec<Url>,
    client: reqwest::Client,
    calls: Semaphore,
}

impl Api {
    /// Settles on the first endpoint that has a leader and accepts the token.
    pub(crate) async fn connect(config: ConsulConfig) -> Result<Self, StoreError> {
        let endpoints = config.urls()?;
        let api = Self {
            client: config.http_client(&endpoints)?,
            endpoints,
            config,
            watches: Arc::new(Semaphore::new(MAX_WATCHES)),
            current: watch::Sender::new(0),
            calls: Semaphore::new(MAX_CALLS),
        };
        let healthy = first_to_answer(api.endpoints.len(), |index| api.probe(index)).await?;
        api.current.send_replace(healthy);
        Ok(api)
    }

    async fn probe(&self, index: usize) -> Result<usize, StoreError> {
        // This needs a leader and a known token, but no permission.
        let request = Request::get("session/info/00000000-0000-0000-0000-000000000000".into());
        let reply = timeout(CONNECT_TIMEOUT, self.send_to(index, request)).await.map_err(|_| {
            let endpoint = &self.endpoints[index];
            StoreError::Unavailable(format!("Consul at {endpoint}: silent for {CONNECT_TIMEOUT:?}"))
        })?;
        reply.map_err(errors::cause)?.json::<Option<Vec<serde_json::Value>>>()?;
        Ok(index)
    }

    /// Sends a request once. If it fails or is dropped, the next goes to another endpoint.
    pub(crate) async fn send(&self, request: Request) -> Result<Reply, WriteError> {
        let _permit = self.calls.acquire().await;
        let index = *self.current.borrow();
        let mut attempt = Attempt { api: self, index, answered: false };
        let reply = self.send_to(index, request).await;
        attempt.answered = reply.is_ok();
        reply
    }

    /// Sends a request whose outcome matters only if it succeeds.
    pub(crate) async fn fetch(&self, request: Request) -> Result<Reply, StoreError> {
        self.send(request).await.map_err(errors::cause)
    }

    pub(crate) async fn send_to(
        &self,
        index: usize,
        request: Request,
    ) -> Result<Reply, WriteError> {
        let endpoint = &self.endpoints[index];
        let mut url = endpoint.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(request.path.split('/'));
        }
        let datacenter = self.config.datacenter.iter().map(|name| ("dc", name.clone()));
        for (name, value) in request.query.into_iter().chain(datacenter) {
            url.query_pairs_mut().append_pair(name, &value);
        }

        let sent = request.body.len();
        let lost = |error| errors::from_transport(endpoint, error);
        let call = self.client.request(request.method, url.clone()).body(request.body);
        let response = call.send().await.map_err(lost)?;
        let status = response.status();
        let header = response.headers().get("x-consul-index");
        let index = header.and_then(|value| value.to_str().ok()?.parse().ok());
        let body = Vec::from(response.bytes().await.map_err(lost)?);
        if status == StatusCode::OK || Some(status) == request.tolerated {
            Ok(Reply { status, index, body })
        } else {
            Err(errors::from_status(&url, status, &body, sent).into())
        }
    }
}

/// Moves the client on unless its request was answered, also when the caller drops it.
struct Attempt<'a> {
    api: &'a Api,
    index: usize,
    answered: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let next = (self.index + 1) % self.api.endpoints.len();
        self.api.current.send_if_modified(|current| {
            // Many calls fail together, and only the first of them may move the client.
            let moves = !self.answered && *current == self.index && next != self.index;
            if moves {
                *current = next;
            }
            moves
        });
    }
}
