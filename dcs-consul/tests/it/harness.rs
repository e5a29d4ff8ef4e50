//! Gives the conformance suite a server, and an operator's access to it.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use dcs_consul::{Consul, ConsulConfig, ConsulLock};
use dcs_core::conformance::{ClusterHarness, Deletion, Harness, Link};
use dcs_core::{ClusterStore, LeaderLock, StoreError, Ttl};
use testkit::Proxy;
pub use testkit::consul::Consul as Server;

pub async fn client(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> Consul {
    Consul::connect(ConsulConfig::new(endpoints)).await.unwrap()
}

pub struct RealConsul(Arc<Server>);

impl RealConsul {
    /// Checks that run at the same time share a server, as a stock one is slow to start.
    pub fn start() -> Self {
        static RUNNING: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
        let server = running.upgrade().unwrap_or_else(|| Arc::new(Server::start().unwrap()));
        *running = Arc::downgrade(&server);
        Self(server)
    }

    /// Runs off the check's only thread, so that its contenders keep renewing.
    async fn operate(&self, work: impl FnOnce(&Server) -> anyhow::Result<String> + Send + 'static) {
        let server = self.0.clone();
        tokio::task::spawn_blocking(move || work(&server)).await.unwrap().unwrap();
    }
}

#[async_trait]
impl Harness for RealConsul {
    async fn lock(&self, name: &str) -> Result<Arc<dyn LeaderLock>, StoreError> {
        Ok(Arc::new(ConsulLock::connect(self.0.endpoints(), name).await?))
    }

    async fn linked_lock(&self, name: &str) -> Option<(Arc<dyn LeaderLock>, Box<dyn Link>)> {
        let proxy = Proxy::start(self.0.addr()).unwrap();
        let lock = ConsulLock::connect([proxy.addr().to_string()], name).await.unwrap();
        Some((Arc::new(lock), Box::new(proxy)))
    }

    async fn delete(&self, name: &str, what: Deletion) {
        let key = format!("kv/{name}/leader");
        self.operate(move |server| match what {
            Deletion::LeaderKey => server.api("DELETE", &key, ""),
            Deletion::Everything => server.api("DELETE", &format!("{key}?recurse"), ""),
            Deletion::Session => {
                let session = &server.json("GET", &key, "")?[0]["Session"];
                server.api("PUT", &format!("session/destroy/{}", session.as_str().unwrap()), "")
            }
        })
        .await;
    }

    async fn plant_foreign_key(&self, name: &str, holder: &str) {
        let (key, holder) = (format!("kv/{name}/leader"), holder.to_owned());
        self.operate(move |server| {
            let settings = r#"{"TTL":"60s","Behavior":"delete","LockDelay":"1ms","Checks":[]}"#;
            let session = &server.json("PUT", "session/create", settings)?["ID"];
            server.api("PUT", &format!("{key}?acquire={}", session.as_str().unwrap()), &holder)
        })
        .await;
    }

    async fn remove_foreign_key(&self, name: &str) {
        self.delete(name, Deletion::LeaderKey).await;
    }
}

#[async_trait]
impl ClusterHarness for RealConsul {
    async fn cluster(&self, name: &str) -> Result<Arc<dyn ClusterStore>, StoreError> {
        Ok(Arc::new(client(self.0.endpoints()).await.cluster(name)?))
    }

    fn member_lifetime(&self, ttl: Ttl) -> Option<Duration> {
        Some(ttl.duration().max(Duration::from_secs(20)))
    }
}
