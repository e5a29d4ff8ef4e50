//! Gives the conformance suite a server, and an operator's access to it.

use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::time::Duration;

use async_trait::async_trait;
use dcs_core::conformance::{ClusterHarness, Deletion, Harness, Link};
use dcs_core::{ClusterStore, LeaderLock, StoreError};
use dcs_zookeeper::{ZooKeeper, ZooKeeperConfig, ZooKeeperLock};
use testkit::Proxy;
pub use testkit::zookeeper::ZooKeeper as Server;
use zookeeper_client::{Acls, Client, CreateMode, CreateOptions};

pub const PERSISTENT: CreateOptions = CreateMode::Persistent.with_acls(Acls::anyone_all());
pub const EPHEMERAL: CreateOptions = CreateMode::Ephemeral.with_acls(Acls::anyone_all());

pub async fn client(hosts: impl IntoIterator<Item = impl AsRef<str>>) -> ZooKeeper {
    ZooKeeper::connect(ZooKeeperConfig::new(hosts)).await.unwrap()
}

/// A client that is not ours: an operator's, or Patroni's.
pub async fn operator(server: &Server) -> Client {
    let connector = Client::connector().with_session_timeout(Duration::from_secs(40));
    connector.connect(&server.members[0].plain_addr.to_string()).await.unwrap()
}

/// Deletes `others` and the lease record of the lock at `path`, in one step.
pub async fn delete_record(operator: &Client, path: &str, others: &[&str]) {
    let lease = format!("{path}/leader.lease");
    let mut multi = operator.new_multi_writer();
    for child in operator.list_children(&lease).await.unwrap() {
        multi.add_delete(&format!("{lease}/{child}"), None).unwrap();
    }
    others.iter().chain([&&*lease]).for_each(|node| multi.add_delete(node, None).unwrap());
    multi.commit().await.unwrap();
}

pub struct RealZooKeeper {
    operator: Client,
    server: Arc<Server>,
}

impl RealZooKeeper {
    /// Checks that run at the same time share a server, as one is costly to start.
    pub async fn start() -> Self {
        static RUNNING: Mutex<Weak<Server>> = Mutex::new(Weak::new());
        let server = {
            let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
            let server = running.upgrade().unwrap_or_else(|| Arc::new(Server::start().unwrap()));
            *running = Arc::downgrade(&server);
            server
        };
        Self { operator: operator(&server).await, server }
    }
}

#[async_trait]
impl Harness for RealZooKeeper {
    async fn lock(&self, name: &str) -> Result<Arc<dyn LeaderLock>, StoreError> {
        Ok(Arc::new(ZooKeeperLock::connect(self.server.endpoints(), name).await?))
    }

    async fn linked_lock(&self, name: &str) -> Option<(Arc<dyn LeaderLock>, Box<dyn Link>)> {
        let proxy = Proxy::start(self.server.addr()).unwrap();
        let lock = ZooKeeperLock::connect([proxy.addr().to_string()], name).await.unwrap();
        Some((Arc::new(lock), Box::new(proxy)))
    }

    async fn delete(&self, name: &str, what: Deletion) {
        let leader = format!("/{name}/leader");
        match what {
            // Only its owner can end a session. Expiry has a test of its own.
            Deletion::LeaderKey | Deletion::Session => {
                self.operator.delete(&leader, None).await.unwrap();
            }
            Deletion::Everything => {
                let key = self.operator.check_stat(&leader).await.unwrap().map(|_| &*leader);
                delete_record(&self.operator, &format!("/{name}"), key.as_slice()).await;
            }
        }
    }

    async fn plant_foreign_key(&self, name: &str, holder: &str) {
        self.operator.mkdir(&format!("/{name}"), &PERSISTENT).await.unwrap();
        let leader = format!("/{name}/leader");
        self.operator.create(&leader, holder.as_bytes(), &EPHEMERAL).await.unwrap();
    }

    async fn remove_foreign_key(&self, name: &str) {
        self.delete(name, Deletion::LeaderKey).await;
    }
}

#[async_trait]
impl ClusterHarness for RealZooKeeper {
    async fn cluster(&self, name: &str) -> Result<Arc<dyn ClusterStore>, StoreError> {
        Ok(Arc::new(client(self.server.endpoints()).await.cluster(name)?))
    }
}
