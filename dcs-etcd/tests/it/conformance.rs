//! The suite that every backend passes, with faults injected into the TCP connection.

use std::sync::Arc;

use async_trait::async_trait;
use dcs_core::conformance::{ClusterHarness, Deletion, Harness, Link};
use dcs_core::{ClusterStore, LeaderLock, StoreError};
use testkit::Proxy;

use crate::support::*;

struct RealEtcd(Arc<Server>);

impl RealEtcd {
    fn start() -> Self {
        Self(Arc::new(Server::start().unwrap()))
    }

    /// Runs off the check's only thread, so that its contenders keep renewing.
    async fn operate(&self, work: impl FnOnce(&Server) -> anyhow::Result<String> + Send + 'static) {
        let server = self.0.clone();
        tokio::task::spawn_blocking(move || work(&server)).await.unwrap().unwrap();
    }
}

#[async_trait]
impl Harness for RealEtcd {
    async fn lock(&self, name: &str) -> Result<Arc<dyn LeaderLock>, StoreError> {
        Ok(Arc::new(client(&self.0).await.lock(name)?))
    }

    async fn linked_lock(&self, name: &str) -> Option<(Arc<dyn LeaderLock>, Box<dyn Link>)> {
        let proxy = Proxy::start(self.0.addr()).unwrap();
        let lock = client_through(std::slice::from_ref(&proxy)).await.lock(name).unwrap();
        Some((Arc::new(lock), Box::new(proxy)))
    }

    async fn delete(&self, name: &str, what: Deletion) {
        let key = format!("/{name}/leader");
        self.operate(move |server| match what {
            Deletion::LeaderKey => server.ctl(&["del", &key]),
            Deletion::Everything => server.ctl(&["del", "--prefix", &key]),
            Deletion::Session => {
                let fields = server.ctl(&["get", "--write-out=fields", &key])?;
                let lease = fields.lines().find_map(|line| line.strip_prefix("\"Lease\" : "));
                server.ctl(&["lease", "revoke", &format!("{:x}", lease.unwrap().parse::<i64>()?)])
            }
        })
        .await;
    }

    async fn plant_foreign_key(&self, name: &str, holder: &str) {
        let (key, holder) = (format!("/{name}/leader"), holder.to_owned());
        self.operate(move |server| server.ctl(&["put", "--lease", &grant(server), &key, &holder]))
            .await;
    }

    async fn remove_foreign_key(&self, name: &str) {
        self.delete(name, Deletion::LeaderKey).await;
    }
}

#[async_trait]
impl ClusterHarness for RealEtcd {
    async fn cluster(&self, name: &str) -> Result<Arc<dyn ClusterStore>, StoreError> {
        Ok(Arc::new(client(&self.0).await.cluster(name)?))
    }
}

mod lock {
    dcs_core::lock_conformance!(
        #[ignore = "needs etcd"]
        super::RealEtcd::start()
    );
}

mod cluster {
    dcs_core::cluster_conformance!(
        #[ignore = "needs etcd"]
        super::RealEtcd::start()
    );
}
