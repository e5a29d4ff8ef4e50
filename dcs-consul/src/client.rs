//! The client that locks and clusters share.

use std::sync::Arc;

use dcs_core::StoreError;
use dcs_core::layout::KeyPath;

use crate::http::Api;
use crate::{ConsulCluster, ConsulConfig, ConsulLock};

/// A connection to Consul. Its clones, locks and clusters share one pool of HTTP connections.
#[derive(Clone, Debug)]
pub struct Consul {
    api: Arc<Api>,
}

impl Consul {
    /// Connects, and checks that some endpoint has a leader and knows the token.
    ///
    /// Each endpoint gets 8 s to answer, and a silent one keeps the next waiting for 200 ms.
    pub async fn connect(config: ConsulConfig) -> Result<Self, StoreError> {
        Ok(Self { api: Arc::new(Api::connect(config).await?) })
    }

    /// The lock whose keys are `<path>/leader` and `<path>/leader.lease`.
    pub fn lock(&self, path: &str) -> Result<ConsulLock, StoreError> {
        Ok(ConsulLock::new(self.api.clone(), KeyPath::new(path)?))
    }

    /// The cluster whose keys are below `path`. Patroni's is `<namespace>/<scope>`.
    pub fn cluster(&self, path: &str) -> Result<ConsulCluster, StoreError> {
        Ok(ConsulCluster::new(self.api.clone(), KeyPath::new(path)?))
    }
}
