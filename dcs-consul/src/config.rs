//! Connection settings, and the HTTP client that they describe.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use dcs_core::StoreError;
use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderValue};

const DEFAULT_PORT: u16 = 8500;
/// A stock server's `session_ttl_min`.
const STOCK_MIN_SESSION_TTL: Duration = Duration::from_secs(10);

/// How to reach Consul. `Debug` leaves the token out.
///
/// ```
/// let config = dcs_consul::ConsulConfig::new(["https://consul-1:8501", "https://consul-2:8501"])
///     .ca_file("/etc/consul/ca.pem")
///     .token("an ACL token's SecretID")
///     .datacenter("dc1");
/// ```
#[derive(Clone)]
#[must_use]
pub struct ConsulConfig {
    endpoints: Vec<String>,
    token: Option<String>,
    pub(crate) datacenter: Option<String>,
    pub(crate) ca_file: Option<PathBuf>,
    pub(crate) client_cert_files: Option<(PathBuf, PathBuf)>,
    pub(crate) verify: bool,
    pub(crate) checks: Vec<String>,
    pub(crate) min_session_ttl: Duration,
}

impl ConsulConfig {
    /// Agents or servers of one datacenter, tried in this order.
    ///
    /// Each is an `http://` or `https://` URL, or `host[:port]` with 8500 as the default port. The
    /// short form uses TLS if a CA or a client certificate is given.
    pub fn new(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            endpoints: endpoints.into_iter().map(|text| text.as_ref().trim().into()).collect(),
            token: None,
            datacenter: None,
            ca_file: None,
            client_cert_files: None,
            verify: true,
            checks: Vec::new(),
            min_session_ttl: STOCK_MIN_SESSION_TTL,
        }
    }

    /// The ACL token's secret.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(token.into()), ..self }
    }

    /// The datacenter that holds the keys. By default, the agent's own.
    pub fn datacenter(self, datacenter: impl Into<String>) -> Self {
        Self { datacenter: Some(datacenter.into()), ..self }
    }

    /// A PEM file of the CAs to trust, in place of the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// PEM files of a client certificate and its key. They may be one file.
    pub fn client_cert_files(self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { client_cert_files: Some((cert.into(), key.into())), ..self }
    }

    /// With `false`, any server certificate is accepted, so anyone on the path can pose as Consul.
    pub fn verify(self, verify: bool) -> Self {
        Self { verify, ..self }
    }

    /// Health checks whose failure ends this client's sessions. By default there are none.
    pub fn checks(self, ids: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { checks: ids.into_iter().map(Into::into).collect(), ..self }
    }

    /// The servers' `session_ttl_min`, if it is not the stock 10 s.
    ///
    /// A dead member's entry stays for at least twice this long.
    pub fn min_session_ttl(self, min_session_ttl: Duration) -> Self {
        Self { min_session_ttl, ..self }
    }

    pub(crate) fn urls(&self) -> Result<Vec<Url>, StoreError> {
        if self.endpoints.is_empty() {
            return Err(StoreError::InvalidSettings("no Consul endpoint is given".into()));
        }
        let tls = self.ca_file.is_some() || self.client_cert_files.is_some();
        self.endpoints.iter().map(|endpoint| parse_endpoint(endpoint, tls)).collect()
    }

    pub(crate) fn http_client(&self, urls: &[Url]) -> Result<reqwest::Client, StoreError> {
        let builder = reqwest::Client::builder()
            .default_headers(self.headers()?)
            .retry(reqwest::retry::never())
            .redirect(reqwest::redirect::Policy::none())
            .no_proxy()
            .pool_max_idle_per_host(crate::http::MAX_CALLS);
        let secure = urls.iter().any(|url| url.scheme() == "https");
        crate::tls::build_client(builder, self, secure)
    }

    fn headers(&self) -> Result<HeaderMap, StoreError> {
        let mut headers = HeaderMap::new();
        if let Some(token) = &self.token {
            // A token that was read from a file usually ends in a newline.
            let mut value = HeaderValue::from_str(token.trim()).map_err(|_| {
                StoreError::InvalidSettings("the Consul token holds a control character".into())
            })?;
            value.set_sensitive(true);
            headers.insert("x-consul-token", value);
        }
        Ok(headers)
    }
}

impl fmt::Debug for ConsulConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let endpoints: Vec<_> = self.endpoints.iter().map(|text| without_secrets(text)).collect();
        f.debug_struct("ConsulConfig")
            .field("endpoints", &endpoints)
            .field("token", &self.token.as_ref().map(|_| "<hidden>"))
            .field("datacenter", &self.datacenter)
            .field("ca_file", &self.ca_file)
            .field("client_cert_files", &self.client_cert_files)
            .field("verify", &self.verify)
            .field("checks", &self.checks)
            .field("min_session_ttl", &self.min_session_ttl)
            .finish()
    }
}

/// Cuts off the parts of a URL where people put passwords and tokens.
fn without_secrets(endpoint: &str) -> &str {
    let endpoint = endpoint.rsplit('@').next().unwrap_or_default();
    endpoint.split('?').next().unwrap_or_default()
}

fn parse_endpoint(endpoint: &str, tls: bool) -> Result<Url, StoreError> {
    let invalid = |why: &dyn fmt::Display| {
        let shown = without_secrets(endpoint);
        StoreError::InvalidSettings(format!("Consul endpoint {shown:?}: {why}"))
    };
    if without_secrets(endpoint) != endpoint {
        return Err(invalid(&"it must hold no user and no query; give a token in its own setting"));
    }
    let url = if endpoint.contains("://") {
        Url::parse(endpoint).map_err(|cause| invalid(&cause))?
    } else {
        let scheme = if tls { "https" } else { "http" };
        let mut url = Url::parse(&format!("{scheme}://{endpoint}")).map_err(|e| invalid(&e))?;
        // Under `http`, a written port 80 cannot be told from none.
        let written = Url::parse(&format!("consul://{endpoint}")).map_err(|e| invalid(&e))?.port();
        url.set_port(written.or(Some(DEFAULT_PORT))).map_err(|()| invalid(&"it has no host"))?;
        url
    };
    match url.scheme() {
        "http" if tls => Err(invalid(&"a CA or certificate is given, so it must be https")),
        "http" | "https" => Ok(url),
        _ => Err(invalid(&"give host:port, or an http or https URL")),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn endpoints_get_their_defaults() {
        for (given, tls, url) in [
            ("consul", false, "http://consul:8500/"),
            ("consul:80", false, "http://consul/"),
            ("[::1]", true, "https://[::1]:8500/"),
            ("https://proxy/consul", false, "https://proxy/consul"),
        ] {
            assert_eq!(parse_endpoint(given, tls).unwrap().as_str(), url);
        }
    }

    #[test]
    fn unusable_endpoints_are_refused() {
        for given in ["", "a:b", "a,b:1:2", "unix:///run/consul", "http://plain"] {
            let refusal = parse_endpoint(given, true);
            assert!(matches!(refusal, Err(StoreError::InvalidSettings(_))), "{given}: {refusal:?}");
        }
    }

    #[test]
    fn secrets_are_never_shown() {
        for endpoint in ["http://me:hunter2@consul", "consul?token=hunter2"] {
            let config = ConsulConfig::new([endpoint]).token("hunter2\u{7}");
            let (url, header) = (config.urls().unwrap_err(), config.headers().unwrap_err());
            assert!(!format!("{config:?} {url} {header}").contains("hunter2"));
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_endpoint_is_http_or_refused(text in "(https?://)?[a-c0-9:/@\\[\\].%é ]{0,24}") {
            match parse_endpoint(&text, false) {
                Ok(url) => prop_assert!(url.has_host() && url.scheme().starts_with("http")),
                Err(error) => prop_assert!(matches!(error, StoreError::InvalidSettings(_))),
            }
        }
    }
}
