//! The store that the configuration chooses.

#[cfg(feature = "consul")]
mod consul;
#[cfg(feature = "etcd")]
mod etcd;
#[cfg(feature = "kubernetes")]
mod kubernetes;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::Arc;

use async_trait::async_trait;
use dcs_core::layout::KeyPath;
use dcs_core::{ClusterStore, LeaderLock, StoreError};
use ha_runtime::PendingStore;

use crate::config::{Document, Invalid, STORES};

/// One cluster's lock and records.
pub struct Store {
    pub lock: Arc<dyn LeaderLock>,
    pub cluster: Arc<dyn ClusterStore>,
}

/// One kind of store's settings.
#[async_trait]
trait Backend: Send + Sync {
    /// Its name and address, for messages.
    fn describe(&self) -> String;

    /// Makes one attempt. `path` is the namespace and the scope.
    async fn connect(&self, path: &str) -> Result<Store, StoreError>;
}

/// How to reach one cluster's store.
#[derive(Clone)]
pub struct StoreConfig {
    backend: Arc<dyn Backend>,
    path: KeyPath,
}

impl StoreConfig {
    pub fn read(document: &Document, scope: &str) -> Result<Self, Invalid> {
        let given: Vec<_> = STORES.into_iter().filter(|it| !document.value(it).is_null()).collect();
        let backend: Result<Arc<dyn Backend>, _> = match given[..] {
            #[cfg(feature = "etcd")]
            ["etcd3"] => etcd::read(document),
            #[cfg(feature = "consul")]
            ["consul"] => consul::read(document),
            #[cfg(feature = "zookeeper")]
            ["zookeeper"] => zookeeper::read(document),
            #[cfg(feature = "kubernetes")]
            ["kubernetes"] => kubernetes::read(document, scope),
            [store] => Err(Invalid::new(store, "this program was built without that store")),
            [] => Err(Invalid::new("", format!("name a store: one of {}", STORES.join(", ")))),
            [first, second, ..] => {
                Err(Invalid::new(second, format!("{first} is set too; keep only one store")))
            }
        };
        let namespace = document.value("namespace").as_str().unwrap_or("service");
        let path = KeyPath::new(format!("{}/{scope}", namespace.trim_matches('/')).as_str());
        KeyPath::new(scope).map_err(|cause| Invalid::new("scope", cause))?;
        Ok(Self {
            backend: backend?,
            path: path.map_err(|cause| Invalid::new("namespace", cause))?,
        })
    }

    pub fn describe(&self) -> String {
        self.backend.describe()
    }

    /// Makes one attempt.
    pub async fn connect(&self) -> Result<Store, StoreError> {
        self.backend.connect(self.path.as_str()).await
    }

    /// Keeps trying in the background.
    pub fn pending(self) -> PendingStore {
        PendingStore::connect(self.describe(), move || {
            let config = self.clone();
            async move { config.connect().await.map(|store| (store.lock, store.cluster)) }
        })
    }
}

/// `host` as a URL, with the scheme and the port that other keys give, unless it has its own.
#[cfg(any(feature = "etcd", feature = "consul"))]
fn endpoint(host: &str, scheme: &str, port: u16) -> String {
    match host.rsplit_once(':') {
        _ if host.contains("://") => host.into(),
        _ if host.parse::<std::net::Ipv6Addr>().is_ok() => format!("{scheme}://[{host}]:{port}"),
        Some((_, last)) if !last.ends_with(']') => format!("{scheme}://{host}"),
        _ => format!("{scheme}://{host}:{port}"),
    }
}
