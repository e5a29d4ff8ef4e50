//! Calls to a member's API.

use std::collections::HashSet;
use std::mem::{Discriminant, discriminant};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::Duration;

use dcs_core::backend::describe;
use ha_engine::Question;
use reqwest::header::HeaderMap;
use reqwest::{Method, StatusCode, Url, redirect};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{ApiError, ClientConfig, ClusterView, Explanation, Handover, server, tls};

/// Far above the document of a cluster of hundreds.
const MAX_REPLY_BYTES: usize = 1 << 20;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Only ends the wait for a frozen member. A live one bounds each request itself.
const PATIENCE: Duration = Duration::from_secs(30);

/// Why a call to a member did not succeed.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClientError {
    /// No connection was made, so the member has not seen the request.
    #[error("cannot reach {url}: {cause}")]
    Unreachable {
        /// The address.
        url: String,
        /// What went wrong.
        cause: String,
    },
    /// No usable reply came. The member may have acted on the request.
    #[error("no usable reply from {url}: {cause}")]
    NoReply {
        /// The address.
        url: String,
        /// What went wrong.
        cause: String,
    },
    /// The member said no.
    #[error("{message} (HTTP {status})")]
    Refused {
        /// The HTTP status.
        status: u16,
        /// Its reason.
        message: String,
    },
}

impl ClientError {
    /// Whether the request was never sent, so that another member can be tried.
    pub fn is_unreachable(&self) -> bool {
        matches!(self, Self::Unreachable { .. })
    }
}

pub(super) struct Reply {
    pub url: Url,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn unusable(&self, cause: impl ToString) -> ClientError {
        ClientError::NoReply { url: self.url.to_string(), cause: cause.to_string() }
    }

    pub fn refusal(&self) -> ClientError {
        ClientError::Refused { status: self.status.as_u16(), message: self.text() }
    }

    fn text(&self) -> String {
        String::from_utf8_lossy(&self.body).trim().chars().take(2000).collect()
    }

    fn success(self) -> Result<Self, ClientError> {
        if self.status.is_success() { Ok(self) } else { Err(self.refusal()) }
    }

    fn json<T: DeserializeOwned>(self) -> Result<T, ClientError> {
        let reply = self.success()?;
        serde_json::from_slice(&reply.body).map_err(|cause| reply.unusable(cause))
    }
}

/// A client for members' APIs. Each call takes the `api_url` that a member announces.
///
/// It keeps connections alive, follows no redirect and uses no proxy.
#[derive(Clone, Debug)]
pub struct Client(Arc<Pools>);

#[derive(Debug)]
struct Pools {
    config: ClientConfig,
    plain: OnceLock<reqwest::Client>,
    secure: OnceLock<reqwest::Client>,
    /// The kinds of question that each peer has failed since it last answered one of that kind.
    failing: Mutex<HashSet<(String, Discriminant<Question>)>>,
}

impl Client {
    /// Reads the certificates, if there are any.
    pub fn new(config: &ClientConfig) -> Result<Self, ApiError> {
        let pools = Pools {
            config: config.clone(),
            plain: OnceLock::new(),
            secure: OnceLock::new(),
            failing: Mutex::default(),
        };
        let client = Self(Arc::new(pools));
        if config.ca_file.is_some() || config.cert_files.is_some() {
            client.pool(true)?;
        }
        Ok(client)
    }

    /// `GET /cluster`.
    pub async fn cluster(&self, api_url: &str) -> Result<ClusterView, ClientError> {
        self.get(endpoint(api_url, "/cluster")?).await?.json()
    }

    /// `GET /explain`: who could be promoted now or, with a `candidate`, by a failover to it.
    pub async fn explain(
        &self,
        api_url: &str,
        candidate: Option<&str>,
        old_primary_is_down: bool,
    ) -> Result<Explanation, ClientError> {
        let mut url = endpoint(api_url, "/explain")?;
        url.query_pairs_mut()
            .extend_pairs(candidate.map(|name| ("candidate", name)))
            .append_pair("old_primary_is_down", &old_primary_is_down.to_string());
        self.get(url).await?.json()
    }

    /// `POST /switchover`. Returns the member's words once it is done or scheduled.
    pub async fn switchover(&self, api_url: &str, to: &Handover) -> Result<String, ClientError> {
        Ok(self.change(Method::POST, api_url, "/switchover", json!(to)).await?.success()?.text())
    }

    /// `POST /failover`, which accepts the loss of whatever the candidate lacks.
    pub async fn failover(&self, api_url: &str, to: &Handover) -> Result<String, ClientError> {
        Ok(self.change(Method::POST, api_url, "/failover", json!(to)).await?.success()?.text())
    }

    /// `DELETE /switchover`.
    pub async fn cancel_switchover(&self, api_url: &str) -> Result<String, ClientError> {
        Ok(self.change(Method::DELETE, api_url, "/switchover", json!({})).await?.success()?.text())
    }

    /// `PATCH /config`. Returns the whole new record.
    pub async fn patch_config(&self, api_url: &str, patch: &Value) -> Result<Value, ClientError> {
        self.change(Method::PATCH, api_url, "/config", patch.clone()).await?.json()
    }

    /// Logs that a peer gives no answer, once until it gives one.
    pub(super) fn report(&self, peer: &str, question: &Question, error: Option<&ClientError>) {
        let mut failing = self.0.failing.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (peer.to_owned(), discriminant(question));
        match error {
            None => drop(failing.remove(&key)),
            Some(error) if failing.insert(key) => tracing::warn!("{peer} gives no answer: {error}"),
            Some(_) => {}
        }
    }

    pub(super) async fn get(&self, url: Url) -> Result<Reply, ClientError> {
        let request = self.request(Method::GET, &url)?.timeout(PATIENCE);
        exchange(request, url).await
    }

    pub(super) async fn change(
        &self,
        method: Method,
        api_url: &str,
        path: &str,
        body: Value,
    ) -> Result<Reply, ClientError> {
        let url = endpoint(api_url, path)?;
        let mut request = self.request(method, &url)?.json(&body);
        if let Some(auth) = &self.0.config.auth {
            request = request.basic_auth(&auth.user, Some(&auth.password));
        }
        exchange(request, url).await
    }

    fn request(&self, method: Method, url: &Url) -> Result<reqwest::RequestBuilder, ClientError> {
        let pool = self.pool(url.scheme() == "https").map_err(|cause| unreachable(url, &cause))?;
        Ok(pool.request(method, url.clone()))
    }

    /// Made on first use, since the system's authorities are slow to load and may be missing.
    fn pool(&self, secure: bool) -> Result<&reqwest::Client, ApiError> {
        let slot = if secure { &self.0.secure } else { &self.0.plain };
        if let Some(pool) = slot.get() {
            return Ok(pool);
        }
        let builder = reqwest::Client::builder()
            .tls_backend_rustls()
            .no_proxy()
            .redirect(redirect::Policy::none())
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(server::HEADER_TIMEOUT / 2)
            .pool_max_idle_per_host(2);
        let builder =
            if secure { tls::secure(builder, &self.0.config)? } else { builder.tls_certs_only([]) };
        let pool = builder.build().map_err(|cause| ApiError::Invalid(describe(&cause)))?;
        Ok(slot.get_or_init(|| pool))
    }
}

pub(super) fn parse(api_url: &str) -> Result<Url, ClientError> {
    Url::parse(api_url).map_err(|cause| unreachable(&api_url, &cause))
}

pub(super) fn endpoint(api_url: &str, path: &str) -> Result<Url, ClientError> {
    parse(api_url)?.join(path).map_err(|cause| unreachable(&api_url, &cause))
}

fn unreachable(url: &impl ToString, cause: &(dyn std::error::Error + 'static)) -> ClientError {
    ClientError::Unreachable { url: url.to_string(), cause: describe(cause) }
}

async fn exchange(request: reqwest::RequestBuilder, url: Url) -> Result<Reply, ClientError> {
    let no_reply = |cause| ClientError::NoReply { url: url.to_string(), cause };
    let failed = |error: reqwest::Error| match error.without_url() {
        error if error.is_connect() || error.is_builder() => unreachable(&url, &error),
        error => no_reply(describe(&error)),
    };
    let mut response = request.send().await.map_err(failed)?;
    let mut body = Vec::new();
    while let Some(chunk) = response.chunk().await.map_err(failed)? {
        if body.len() + chunk.len() > MAX_REPLY_BYTES {
            return Err(no_reply(format!("it is longer than {MAX_REPLY_BYTES} bytes")));
        }
        body.extend_from_slice(&chunk);
    }
    let headers = std::mem::take(response.headers_mut());
    Ok(Reply { status: response.status(), headers, body, url })
}
