//! How to reach an etcd cluster.

use std::fmt;
#[cfg(feature = "tls")]
use std::path::PathBuf;
use std::time::Duration;

use dcs_core::StoreError;
use etcd_client::ConnectOptions;
use http::Uri;

/// etcd hangs up on a client that pings more often than every 5 s.
const PING_INTERVAL: Duration = Duration::from_secs(6);
const PING_TIMEOUT: Duration = Duration::from_secs(3);

/// The settings for [`Etcd::connect`](crate::Etcd::connect).
///
/// ```
/// let config = dcs_etcd::EtcdConfig::new(["10.0.0.1:2379", "10.0.0.2:2379", "10.0.0.3:2379"])
///     .credentials("billing", "s3cret");
/// assert!(!format!("{config:?}").contains("s3cret"));
/// ```
#[derive(Clone)]
#[must_use]
pub struct EtcdConfig {
    endpoints: Vec<String>,
    credentials: Option<(String, String)>,
    pub(crate) connect_timeout: Duration,
    #[cfg(feature = "tls")]
    tls: crate::tls::TlsFiles,
}

impl EtcdConfig {
    /// Names the members of one etcd cluster, each as `HOST:PORT` or as an `http` or `https` URL.
    ///
    /// The port defaults to 2379. Without a scheme, TLS is used if a CA or a certificate is set.
    pub fn new(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        Self {
            endpoints: endpoints.into_iter().map(|text| text.as_ref().trim().into()).collect(),
            credentials: None,
            connect_timeout: Duration::from_secs(10),
            #[cfg(feature = "tls")]
            tls: Default::default(),
        }
    }

    /// Logs in with a password. The token that etcd hands out is replaced when it expires.
    pub fn credentials(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { credentials: Some((user.into(), password.into())), ..self }
    }

    /// Trusts the CAs in this PEM file instead of the system's.
    #[cfg(feature = "tls")]
    pub fn ca_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.tls.ca = Some(path.into());
        self
    }

    /// Shows a client certificate. The PEM files are read again for each new connection.
    #[cfg(feature = "tls")]
    pub fn client_cert_files(mut self, cert: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.tls.identity = Some((cert.into(), key.into()));
        self
    }

    /// How long to wait for a member to accept a connection and the credentials. By default 10 s.
    pub fn connect_timeout(self, connect_timeout: Duration) -> Self {
        Self { connect_timeout, ..self }
    }

    pub(crate) fn has_credentials(&self) -> bool {
        self.credentials.is_some()
    }

    /// The endpoints as complete URLs. There is at least one.
    pub(crate) fn urls(&self) -> Result<Vec<String>, StoreError> {
        #[cfg(feature = "tls")]
        let tls = self.tls.is_set();
        #[cfg(not(feature = "tls"))]
        let tls = false;
        if self.endpoints.is_empty() {
            return Err(StoreError::InvalidSettings("no etcd endpoint is given".into()));
        }
        self.endpoints.iter().map(|endpoint| url(endpoint, tls)).collect()
    }

    pub(crate) fn options_for(&self, url: &str) -> Result<ConnectOptions, StoreError> {
        let mut options = ConnectOptions::new()
            .with_connect_timeout(self.connect_timeout)
            // These two end the watches on a member that is frozen, or cut off from the others.
            .with_keep_alive(PING_INTERVAL, PING_TIMEOUT)
            .with_require_leader(true)
            .with_keep_alive_while_idle(false)
            .with_auto_token_refresh(true);
        if let Some((user, password)) = &self.credentials {
            options = options.with_user(user, password);
        }
        match url.starts_with("https:") {
            false => Ok(options),
            #[cfg(feature = "tls")]
            true => Ok(options.with_tls(self.tls.load()?)),
            #[cfg(not(feature = "tls"))]
            true => Err(StoreError::InvalidSettings(format!("{url} needs the feature \"tls\""))),
        }
    }
}

/// Leaves out the password, also one that was typed into an endpoint.
impl fmt::Debug for EtcdConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut fields = f.debug_struct("EtcdConfig");
        fields.field("endpoints", &self.urls());
        fields.field("user", &self.credentials.as_ref().map(|(user, _)| user));
        #[cfg(feature = "tls")]
        fields.field("tls", &self.tls);
        fields.finish_non_exhaustive()
    }
}

fn url(endpoint: &str, tls: bool) -> Result<String, StoreError> {
    if endpoint.contains('@') {
        let problem = "an etcd endpoint contains '@': give the user and password separately";
        return Err(StoreError::InvalidSettings(problem.into()));
    }
    let invalid =
        |problem| StoreError::InvalidSettings(format!("the etcd endpoint {endpoint:?} {problem}"));
    let malformed = || invalid("is not HOST:PORT, http://HOST:PORT or https://HOST:PORT");
    let uri: Uri = endpoint.parse().map_err(|_| malformed())?;
    let scheme = match (uri.scheme_str(), tls) {
        (Some("http"), true) => return Err(invalid("is not https, but TLS files are given")),
        (Some("http") | None, false) => "http",
        (Some("https"), _) | (None, true) => "https",
        _ => return Err(malformed()),
    };
    let bare = matches!(uri.path(), "" | "/") && uri.query().is_none();
    let authority = uri.authority().filter(|it| bare && !it.host().is_empty());
    let authority = authority.ok_or_else(malformed)?;
    let default_port = (authority.as_str() == authority.host()).then_some(2379);
    let port = authority.port_u16().or(default_port).ok_or_else(malformed)?;
    Ok(format!("{scheme}://{}:{port}", authority.host()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn endpoints_are_completed() {
        for (endpoint, tls, expected) in [
            ("etcd-1", false, "http://etcd-1:2379"),
            ("10.0.0.1:4001", true, "https://10.0.0.1:4001"),
            ("http://[::1]:4001/", false, "http://[::1]:4001"),
            ("https://etcd-1", false, "https://etcd-1:2379"),
        ] {
            assert_eq!(url(endpoint, tls).as_deref(), Ok(expected));
        }
    }

    #[test]
    fn unusable_endpoints_are_refused() {
        for endpoint in ["", ":2379", "a:99999", "a:1,b:2", "a b", "ftp://a:1", "http://a:1/v3"] {
            assert!(url(endpoint, false).is_err(), "{endpoint}");
        }
        assert!(url("http://a:1", true).is_err(), "TLS files must not be ignored");
    }

    #[test]
    fn a_password_in_an_endpoint_is_not_repeated() {
        let config = EtcdConfig::new(["http://root:s3cret@a:1"]);
        assert!(!format!("{config:?} {}", config.urls().unwrap_err()).contains("s3cret"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_text_gives_a_stable_url_or_an_error(
            text in r"(https?://)?[a-c0-9:/?#\[\]%é ]{0,12}",
            copies in prop_oneof![9 => Just(1), 1 => Just(10_000)],
        ) {
            match url(&text.repeat(copies), false) {
                Ok(complete) => prop_assert_eq!(url(&complete, false), Ok(complete)),
                Err(error) => prop_assert!(matches!(error, StoreError::InvalidSettings(_))),
            }
        }
    }
}
