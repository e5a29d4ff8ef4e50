//! Who may make changes.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use axum::http::{HeaderMap, HeaderName, HeaderValue, StatusCode, header};
use base64::prelude::{BASE64_STANDARD, Engine};
use dcs_core::{Mono, clock};
use futures_util::future::join_all;
use ipnet::IpNet;
use subtle::ConstantTimeEq;
use tokio_rustls::TlsAcceptor;

use super::routes::{Refusal, refuse};
use super::{ApiConfig, ApiError, Client, VerifyClient, tls};
use crate::Handle;

/// The part of an [`ApiConfig`] that can be replaced while the API runs.
pub(crate) struct Policy {
    /// For the engine's questions.
    pub loop_client: Client,
    /// For the API's own. Its connections live on the API's thread, out of the loop's way.
    pub(super) api_client: Client,
    pub(super) tls: Option<TlsAcceptor>,
    pub(super) extra_headers: HeaderMap,
    /// `user:password`.
    secret: Option<String>,
    needs_certificate: bool,
    networks: Vec<IpNet>,
    hosts: BTreeSet<String>,
    include_members: bool,
}

/// Who is calling.
#[derive(Clone, Copy)]
pub(super) struct Caller {
    pub address: IpAddr,
    /// It has presented a certificate from the configured authority.
    pub certified: bool,
}

/// Whether a caller who may make changes has also proved who it is.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Trust {
    Address,
    Credentials,
}

impl Policy {
    pub fn new(config: &ApiConfig) -> Result<Self, ApiError> {
        let (mut networks, mut hosts) = (Vec::new(), BTreeSet::new());
        for entry in config.allowlist.iter().map(|entry| entry.trim()) {
            let is_name = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
            match entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
                Ok(network) => networks.push(network),
                Err(_) if entry.chars().all(is_name) && entry.contains(char::is_alphabetic) => {
                    hosts.insert(entry.to_owned());
                }
                Err(_) => {
                    let cause =
                        format!("{entry:?} in the allowlist is no address, network or host");
                    return Err(ApiError::Invalid(cause));
                }
            }
        }
        let header = |(name, value): &(String, String)| {
            let pair = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            pair.ok_or_else(|| ApiError::Invalid(format!("{name:?} cannot be sent as a header")))
        };
        let verify = config.tls.as_ref().map(|tls| tls.verify_client).unwrap_or_default();
        Ok(Self {
            tls: config.tls.as_ref().map(tls::acceptor).transpose()?,
            loop_client: Client::new(&config.client_config())?,
            api_client: Client::new(&config.client_config())?,
            extra_headers: config.extra_headers.iter().map(header).collect::<Result<_, _>>()?,
            secret: config.auth.as_ref().map(|auth| format!("{}:{}", auth.user, auth.password)),
            needs_certificate: verify != VerifyClient::None,
            networks,
            hosts,
            include_members: config.allowlist_include_members,
        })
    }

    fn trust(&self) -> Trust {
        if self.secret.is_some() || self.needs_certificate {
            Trust::Credentials
        } else {
            Trust::Address
        }
    }

    fn has_allowlist(&self) -> bool {
        self.include_members || !self.networks.is_empty() || !self.hosts.is_empty()
    }

    fn allows(&self, address: IpAddr, is_member: bool, members_question: bool) -> bool {
        if !self.has_allowlist() {
            return self.trust() == Trust::Credentials || address.is_loopback() || is_member;
        }
        self.networks.iter().any(|network| network.contains(&address))
            || (is_member && (self.include_members || members_question))
    }

    fn check_credentials(&self, caller: Caller, headers: &HeaderMap) -> Result<(), Refusal> {
        // A browser sends what it has been given to any page that asks.
        let from_browser = match self.trust() {
            Trust::Address => {
                headers.contains_key(header::ORIGIN) || headers.contains_key("sec-fetch-site")
            }
            Trust::Credentials => {
                headers.get("sec-fetch-site").is_some_and(|site| site == "cross-site")
            }
        };
        if from_browser {
            return refuse(StatusCode::FORBIDDEN, "changes are not taken from a web page");
        }
        if self.needs_certificate && !caller.certified {
            return refuse(StatusCode::FORBIDDEN, "a change needs a client certificate");
        }
        let Some(secret) = &self.secret else { return Ok(()) };
        let given = headers.get(header::AUTHORIZATION).and_then(|value| {
            let (scheme, encoded) = value.to_str().ok()?.split_once(' ')?;
            BASE64_STANDARD
                .decode(encoded.trim())
                .ok()
                .filter(|_| scheme.eq_ignore_ascii_case("basic"))
        });
        if given.is_some_and(|given| given.ct_eq(secret.as_bytes()).into()) {
            return Ok(());
        }
        refuse(StatusCode::UNAUTHORIZED, "a change needs the right user and password")
    }
}

/// Applies the policy, and keeps the addresses of the hosts that it names.
pub(super) struct Gate {
    agent: Handle,
    /// The last addresses found. They outlast a failure of DNS, which may come with the store's.
    addresses: Mutex<BTreeMap<String, Vec<IpAddr>>>,
    resolved_at: tokio::sync::Mutex<Mono>,
}

impl Gate {
    pub fn new(agent: Handle) -> Self {
        Self { agent, addresses: Mutex::default(), resolved_at: Default::default() }
    }

    /// Decides whether a change is taken. A member's question is one that members may always ask.
    pub async fn admit(
        &self,
        caller: Caller,
        headers: &HeaderMap,
        members_question: bool,
    ) -> Result<Trust, Refusal> {
        let policy = self.agent.shared.policy();
        if !self.allows(&policy, caller.address, members_question) {
            self.resolve(Duration::from_secs(1)).await;
        }
        if !self.allows(&policy, caller.address, members_question) {
            let remedy = if policy.has_allowlist() {
                "it is not on the allowlist"
            } else {
                "with no credentials configured, only loopback and members' addresses may"
            };
            let address = caller.address;
            return refuse(
                StatusCode::FORBIDDEN,
                format!("{address} may make no change: {remedy}"),
            );
        }
        policy.check_credentials(caller, headers).map(|()| policy.trust())
    }

    /// Whether the address is loopback, a member's or that of a host on the allowlist.
    pub fn knows(&self, address: IpAddr) -> bool {
        address.is_loopback() || self.addresses().values().any(|all| all.contains(&address))
    }

    /// Looks up each member's host as soon as it is known.
    pub async fn follow_members(&self) {
        let mut known = BTreeMap::new();
        while let Some(status) = self.agent.wait_for(|status| status.peers != known).await {
            known = status.peers.clone();
            self.resolve(Duration::ZERO).await;
        }
    }

    fn allows(&self, policy: &Policy, address: IpAddr, members_question: bool) -> bool {
        let among = |hosts: &BTreeSet<String>| {
            let addresses = self.addresses();
            let has = |host| addresses.get(host).is_some_and(|all| all.contains(&address));
            hosts.iter().any(|host| host.parse() == Ok(address) || has(host))
        };
        let is_member = among(&self.member_hosts());
        among(&policy.hosts) || policy.allows(address, is_member, members_question)
    }

    fn member_hosts(&self) -> BTreeSet<String> {
        let status = self.agent.status();
        let urls = status.peers.values().map(|url| &**url).chain([self.agent.api_url()]);
        let host =
            |url| Some(reqwest::Url::parse(url).ok()?.host_str()?.trim_matches(['[', ']']).into());
        urls.filter_map(host).collect()
    }

    /// Looks up every host, unless that was done within `max_age`.
    async fn resolve(&self, max_age: Duration) {
        let mut resolved_at = self.resolved_at.lock().await;
        if clock::now() < *resolved_at + max_age {
            return;
        }
        let hosts = &self.member_hosts() | &self.agent.shared.policy().hosts;
        self.addresses().retain(|host, _| hosts.contains(host));
        join_all(hosts.into_iter().map(|host| self.look_up(host))).await;
        *resolved_at = clock::now();
    }

    async fn look_up(&self, host: String) {
        let lookup = tokio::net::lookup_host((host.clone(), 0));
        if let Ok(Ok(found)) = tokio::time::timeout(Duration::from_secs(2), lookup).await {
            self.addresses().insert(host, found.map(|at| at.ip().to_canonical()).collect());
        }
    }

    fn addresses(&self) -> MutexGuard<'_, BTreeMap<String, Vec<IpAddr>>> {
        self.addresses.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Credentials;

    const STRANGER: IpAddr = IpAddr::V4(std::net::Ipv4Addr::new(192, 0, 2, 1));

    #[test]
    fn without_credentials_only_loopback_and_members_make_changes() {
        let config = ApiConfig::new("127.0.0.1:0");
        let open = Policy::new(&config).unwrap();
        assert!(!open.allows(STRANGER, false, false) && !open.allows(STRANGER, false, true));
        assert!(open.allows(STRANGER, true, false));
        assert!(open.allows("::1".parse().unwrap(), false, false));

        let auth = Some(Credentials::new("user", "password"));
        assert!(Policy::new(&ApiConfig { auth, ..config }).unwrap().allows(STRANGER, false, false));
    }

    #[test]
    fn an_allowlist_never_keeps_members_from_voting() {
        let allowlist = vec!["198.51.100.0/24".into()];
        let policy =
            Policy::new(&ApiConfig { allowlist, ..ApiConfig::new("127.0.0.1:0") }).unwrap();
        assert!(policy.allows(STRANGER, true, true));
        assert!(!policy.allows(STRANGER, true, false) && !policy.allows(STRANGER, false, true));
    }
}
