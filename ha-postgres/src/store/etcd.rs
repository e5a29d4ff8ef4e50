//! The `etcd3` section.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use dcs_core::StoreError;
use dcs_etcd::{Etcd, EtcdConfig};
use serde::Deserialize;

use super::{Backend, Store, endpoint};
use crate::config::{Document, Invalid, certificate};

#[derive(Deserialize)]
struct Keys {
    proxy: Option<String>,
    url: Option<String>,
    hosts: Option<Vec<String>>,
    host: Option<String>,
    port: Option<u16>,
    protocol: Option<String>,
    username: Option<String>,
    password: Option<String>,
    cacert: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
}

struct Settings {
    endpoints: Vec<String>,
    config: EtcdConfig,
}

pub(super) fn read(document: &Document) -> Result<Arc<dyn Backend>, Invalid> {
    let keys: Keys = document.section("etcd3")?;
    let url = keys.proxy.or(keys.url).map(|url| vec![url]);
    let hosts = url.or(keys.hosts).or(keys.host.map(|host| vec![host]));
    let hosts = hosts.filter(|it| !it.is_empty()).ok_or(Invalid::missing("etcd3.hosts"))?;
    let implied = if keys.cacert.is_some() || keys.cert.is_some() { "https" } else { "http" };
    let (scheme, port) = (keys.protocol.as_deref().unwrap_or(implied), keys.port.unwrap_or(2379));
    let endpoints: Vec<_> = hosts.iter().map(|host| endpoint(host, scheme, port)).collect();
    let mut config = EtcdConfig::new(&endpoints);
    match (keys.username, keys.password) {
        (Some(user), Some(password)) => config = config.credentials(user, password),
        (Some(_), None) => return Err(Invalid::missing("etcd3.password")),
        (None, Some(_)) => return Err(Invalid::missing("etcd3.username")),
        (None, None) => {}
    }
    if let Some(ca) = keys.cacert {
        config = config.ca_file(ca);
    }
    if let Some((cert, key)) = certificate(keys.cert, keys.key, "etcd3.key")? {
        config = config.client_cert_files(cert, key);
    }
    Ok(Arc::new(Settings { endpoints, config }))
}

#[async_trait]
impl Backend for Settings {
    fn describe(&self) -> String {
        format!("etcd at {}", self.endpoints.join(", "))
    }

    async fn connect(&self, path: &str) -> Result<Store, StoreError> {
        let etcd = Etcd::connect(self.config.clone()).await?;
        Ok(Store { lock: Arc::new(etcd.lock(path)?), cluster: Arc::new(etcd.cluster(path)?) })
    }
}
