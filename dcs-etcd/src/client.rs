//! The client that locks and clusters share.

use std::fmt;
use std::sync::Arc;

use dcs_core::layout::KeyPath;
use dcs_core::{StoreError, Watch};
use etcd_client::{PutOptions, Txn, TxnOp};
use futures_util::{StreamExt, future};

use crate::pool::Pool;
use crate::session::{LeaseId, Outcome};
use crate::{EtcdCluster, EtcdConfig, EtcdLock};

/// A connection to an etcd cluster, shared by its clones and by every lock made from them.
///
/// It talks to one member, and moves to the next after a call that failed or was dropped.
///
/// ```no_run
/// # use dcs_etcd::{Etcd, EtcdConfig};
/// # async fn example() -> Result<(), dcs_core::StoreError> {
/// let etcd = Etcd::connect(EtcdConfig::new(["etcd-1", "etcd-2", "etcd-3"])).await?;
/// let (scheduler, mailer) = (etcd.lock("billing/scheduler")?, etcd.lock("billing/mailer")?);
/// # Ok(())
/// # }
/// ```
#[derive(Clone)]
pub struct Etcd {
    pub(crate) pool: Arc<Pool>,
}

impl Etcd {
    /// Connects, and checks that a member has a quorum and accepts the credentials.
    ///
    /// It does not retry: call it again if the error [is transient](StoreError::is_transient).
    pub async fn connect(config: EtcdConfig) -> Result<Self, StoreError> {
        Ok(Self { pool: Arc::new(Pool::connect(config).await?) })
    }

    /// The lock in the keys `/PATH/leader` and `/PATH/leader.lease`.
    pub fn lock(&self, path: &str) -> Result<EtcdLock, StoreError> {
        Ok(EtcdLock::new(self.clone(), &KeyPath::new(path)?))
    }

    /// The records and members below `/PATH/`. Patroni's path is `NAMESPACE/SCOPE`.
    pub fn cluster(&self, path: &str) -> Result<EtcdCluster, StoreError> {
        Ok(EtcdCluster::new(self.clone(), KeyPath::new(path)?))
    }

    pub(crate) async fn txn(&self, txn: Txn) -> Result<Outcome, StoreError> {
        self.pool.call(|session| async move { session.txn(txn).await }).await
    }

    /// Frees a lease that holds no key. If that fails, it runs out by itself.
    pub(crate) async fn discard(&self, lease: LeaseId) {
        let _ = self.pool.call(|session| async move { session.revoke(lease).await }).await;
    }

    /// Wakes for each change to a `relevant` key that starts with `prefix`.
    pub(crate) async fn watch(
        &self,
        prefix: &str,
        relevant: impl Fn(&[u8]) -> bool + Send + 'static,
    ) -> Result<Watch, StoreError> {
        let opening = self.pool.call_optional(|session| async move {
            if self.pool.config.has_credentials() {
                // The client replaces an expired token for a read, but not for a watch.
                session.txn(Txn::new().and_then([TxnOp::get(prefix, None)])).await?;
            }
            session.watch(prefix).await
        });
        // A watch that fell behind a compaction is cancelled, but its stream stays open.
        let live = opening
            .await?
            .take_while(|reply| future::ready(reply.as_ref().is_ok_and(|reply| !reply.canceled())));
        let wake_ups = live.filter_map(move |reply| {
            let events = reply.iter().flat_map(|reply| reply.events());
            let mut keys = events.filter_map(|event| Some(event.kv()?.key()));
            future::ready(keys.any(&relevant).then_some(()))
        });
        Ok(wake_ups.boxed())
    }
}

impl fmt::Debug for Etcd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Etcd").field(&self.pool.config).finish()
    }
}

/// Writes a key that goes when `lease` does.
pub(crate) fn put_leased(key: &str, value: &str, lease: LeaseId) -> TxnOp {
    TxnOp::put(key, value, Some(PutOptions::new().with_lease(lease.0)))
}
