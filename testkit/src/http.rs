//! HTTP requests to a test's own servers, each on a new connection. Every call blocks.

use std::fs;
use std::net::SocketAddr;
use std::sync::LazyLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::Value;
use ureq::Agent;
use ureq::http::Request;
use ureq::tls::{Certificate, ClientCert, PrivateKey, TlsConfig};

use crate::{Certs, PATIENCE};

const BRIEF: Duration = Duration::from_secs(5);
/// Each connection clears two of these, which at the default size shows in a timed request.
const BUFFER_BYTES: usize = 16 * 1024;

/// A server's answer.
#[derive(Clone, Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The body.
    pub body: String,
}

impl Reply {
    /// Fails unless the status is one of success.
    pub fn ok(self) -> Result<Self> {
        ensure!((200..300).contains(&self.status), "status {}: {}", self.status, self.body);
        Ok(self)
    }

    /// The body, whatever the status.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.body).with_context(|| format!("not JSON: {}", self.body))
    }
}

/// Makes one request. A `GET` has 5 s to be answered, any other [`PATIENCE`].
pub fn request(addr: SocketAddr, method: &str, path: &str, body: Option<&Value>) -> Result<Reply> {
    static PLAIN: LazyLock<Client> = LazyLock::new(Client::plain);
    let body = body.map(Value::to_string).unwrap_or_default();
    PLAIN.send(method, &format!("http://{addr}{path}"), &[], &body)
}

/// For requests that need TLS or headers.
#[derive(Clone, Debug)]
pub(crate) struct Client(Agent);

impl Client {
    pub(crate) fn plain() -> Self {
        Self::with(TlsConfig::default())
    }

    /// Trusts the CA of `certs`, and shows their client certificate.
    pub(crate) fn secure(Certs { ca, client, .. }: &Certs) -> Result<Self> {
        let [ca, cert] = [
            Certificate::from_pem(&fs::read(ca)?)?,
            Certificate::from_pem(&fs::read(&client.cert)?)?,
        ];
        let key = PrivateKey::from_pem(&fs::read(&client.key)?)?;
        let tls = TlsConfig::builder()
            .unversioned_rustls_crypto_provider(
                rustls::crypto::aws_lc_rs::default_provider().into(),
            )
            .root_certs([ca].into())
            .client_cert(Some(ClientCert::new_with_certs(&[cert], key)));
        Ok(Self::with(tls.build()))
    }

    fn with(tls: TlsConfig) -> Self {
        // No overall timeout, for which each request would start a thread to resolve the address.
        let config = Agent::config_builder()
            .tls_config(tls)
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .max_idle_connections(0)
            .input_buffer_size(BUFFER_BYTES)
            .output_buffer_size(BUFFER_BYTES)
            .timeout_connect(Some(BRIEF))
            .timeout_recv_body(Some(BRIEF));
        Self(config.build().into())
    }

    pub(crate) fn send(
        &self,
        method: &str,
        url: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<Reply> {
        let exchange = || -> Result<Reply> {
            let head = Request::builder().method(method).uri(url).header("Connection", "close");
            let head = headers.iter().fold(head, |head, &(name, value)| head.header(name, value));
            let limit = if method == "GET" { BRIEF } else { PATIENCE };
            let request = self.0.configure_request(head.body(body)?);
            let mut reply = self.0.run(request.timeout_recv_response(Some(limit)).build())?;
            Ok(Reply { status: reply.status().as_u16(), body: reply.body_mut().read_to_string()? })
        };
        exchange().with_context(|| format!("{method} {url}"))
    }
}
