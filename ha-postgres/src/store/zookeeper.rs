//! The `zookeeper` section.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use dcs_core::StoreError;
use dcs_zookeeper::{Acl, ZooKeeper, ZooKeeperConfig};
use serde::Deserialize;

use super::{Backend, Store};
use crate::config::{Document, Invalid, certificate};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Keys {
    hosts: Vec<String>,
    use_ssl: bool,
    cacert: Option<PathBuf>,
    cert: Option<PathBuf>,
    key: Option<PathBuf>,
    auth_data: BTreeMap<String, String>,
    set_acls: BTreeMap<String, Vec<String>>,
}

struct Settings {
    hosts: Vec<String>,
    config: ZooKeeperConfig,
}

pub(super) fn read(document: &Document) -> Result<Arc<dyn Backend>, Invalid> {
    let keys: Keys = document.section("zookeeper")?;
    if keys.hosts.is_empty() {
        return Err(Invalid::missing("zookeeper.hosts"));
    }
    let mut config = ZooKeeperConfig::new(&keys.hosts);
    if keys.use_ssl {
        let no_ca = Invalid::new("zookeeper.use_ssl", "it needs cacert, the authorities to trust");
        config = config.ca_file(keys.cacert.ok_or(no_ca)?);
        if let Some((cert, key)) = certificate(keys.cert, keys.key, "zookeeper.key")? {
            config = config.client_cert_files(cert, key);
        }
    }
    for (scheme, credential) in keys.auth_data {
        config = config.auth(scheme, credential);
    }
    for (principal, permissions) in keys.set_acls {
        let acl = Acl::new("x509", &principal, permissions);
        config = config.acl(acl.map_err(|cause| Invalid::new("zookeeper.set_acls", cause))?);
    }
    Ok(Arc::new(Settings { hosts: keys.hosts, config }))
}

#[async_trait]
impl Backend for Settings {
    fn describe(&self) -> String {
        format!("ZooKeeper at {}", self.hosts.join(", "))
    }

    async fn connect(&self, path: &str) -> Result<Store, StoreError> {
        let client = ZooKeeper::connect(self.config.clone()).await?;
        Ok(Store { lock: Arc::new(client.lock(path)?), cluster: Arc::new(client.cluster(path)?) })
    }
}
