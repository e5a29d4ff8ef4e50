//! The client that locks and clusters share.

use std::fmt;

use dcs_core::StoreError;
use dcs_core::layout::KeyPath;
use tokio::time::timeout;

use crate::ensemble::{CONNECT_TIMEOUT, Ensemble};
use crate::link::Route;
use crate::names::checked_path;
use crate::{ZooKeeperCluster, ZooKeeperConfig, ZooKeeperLock};

/// A connection to ZooKeeper. Its clones, locks and clusters share one session for each `ttl`.
#[derive(Clone)]
pub struct ZooKeeper {
    route: Route,
    chroot: String,
}

impl ZooKeeper {
    /// Opens a session on the first server that answers within 8 s, and reads the chroot, if any.
    ///
    /// ZooKeeper takes any digest password. A wrong one shows only as
    /// [`PermissionDenied`](StoreError::PermissionDenied), once a protected node is touched.
    pub async fn connect(config: ZooKeeperConfig) -> Result<Self, StoreError> {
        let ensemble = Ensemble::new(&config)?;
        let (chroot, route) = (ensemble.chroot.clone(), Route::new(ensemble));
        let session = route.session().await?;
        if !chroot.is_empty() {
            let read = timeout(CONNECT_TIMEOUT, session.read(&[&chroot], None)).await;
            read.map_err(|_| StoreError::timed_out())??;
        }
        Ok(Self { route, chroot })
    }

    /// The lock whose nodes are `<path>/leader` and `<path>/leader.lease`.
    pub fn lock(&self, path: &str) -> Result<ZooKeeperLock, StoreError> {
        Ok(ZooKeeperLock::new(self.route.clone(), self.resolve(path)?))
    }

    /// The cluster whose nodes are below `path`. Patroni's is `<namespace>/<scope>`.
    pub fn cluster(&self, path: &str) -> Result<ZooKeeperCluster, StoreError> {
        Ok(ZooKeeperCluster::new(self.route.clone(), self.resolve(path)?))
    }

    fn resolve(&self, path: &str) -> Result<KeyPath, StoreError> {
        KeyPath::new(&format!("{}{}", self.chroot, checked_path(path)?))
    }
}

impl fmt::Debug for ZooKeeper {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ZooKeeper").field("chroot", &self.chroot).finish_non_exhaustive()
    }
}
