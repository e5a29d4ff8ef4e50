//! The `consul` section.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use dcs_consul::{Consul, ConsulConfig};
use dcs_core::StoreError;
use serde::Deserialize;

use super::{Backend, Store, endpoint};
use crate::config::{Document, Invalid, certificate};

#[derive(Deserialize)]
struct Keys {
    url: Option<String>,
    host: Option<String>,
    port: Option<u16>,
    scheme: Option<String>,
    token: Option<String>,
    dc: Option<String>,
    verify: Option<bool>,
    cacert: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    #[serde(default)]
    checks: Vec<String>,
}

struct Settings {
    url: String,
    config: ConsulConfig,
}

pub(super) fn read(document: &Document) -> Result<Arc<dyn Backend>, Invalid> {
    let keys: Keys = document.section("consul")?;
    let host = keys.url.or(keys.host).unwrap_or("127.0.0.1".into());
    let implied = if keys.cacert.is_some() || keys.cert.is_some() { "https" } else { "http" };
    let url = endpoint(&host, keys.scheme.as_deref().unwrap_or(implied), keys.port.unwrap_or(8500));
    let mut config =
        ConsulConfig::new([&url]).verify(keys.verify.unwrap_or(true)).checks(keys.checks);
    if let Some(token) = keys.token {
        config = config.token(token);
    }
    if let Some(datacenter) = keys.dc {
        config = config.datacenter(datacenter);
    }
    if let Some(ca) = keys.cacert {
        config = config.ca_file(ca);
    }
    if let Some((cert, key)) = certificate(keys.cert, keys.key, "consul.key")? {
        config = config.client_cert_files(cert, key);
    }
    Ok(Arc::new(Settings { url, config }))
}

#[async_trait]
impl Backend for Settings {
    fn describe(&self) -> String {
        format!("Consul at {}", self.url)
    }

    async fn connect(&self, path: &str) -> Result<Store, StoreError> {
        let consul = Consul::connect(self.config.clone()).await?;
        Ok(Store { lock: Arc::new(consul.lock(path)?), cluster: Arc::new(consul.cluster(path)?) })
    }
}
