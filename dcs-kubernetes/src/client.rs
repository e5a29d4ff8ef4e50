//! The connection that all locks and clusters share.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use dcs_core::StoreError;
use dcs_core::backend::describe;
use kube::config::{KubeConfigOptions, Kubeconfig};
use kube::{Client, Config};

use crate::errors::store_error;
use crate::native::Native;
use crate::object::{Api, Kind, Slot};
use crate::{ClusterConfig, KubernetesCluster, KubernetesLock, names, transport};

const FIRST_ANSWER: Duration = Duration::from_secs(10);

/// Where to find the API server.
///
/// By default: the files in `$KUBECONFIG` if that is set, else `~/.kube/config`, else the pod's own
/// service account.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct KubernetesConfig {
    /// A kubeconfig file to use instead.
    pub kubeconfig: Option<PathBuf>,
    /// A context of the kubeconfig, instead of its current one.
    pub context: Option<String>,
    /// A namespace, instead of the context's or the pod's.
    pub namespace: Option<String>,
}

impl KubernetesConfig {
    /// The current context of the file `kubeconfig`.
    pub fn from_file(kubeconfig: impl Into<PathBuf>) -> Self {
        Self { kubeconfig: Some(kubeconfig.into()), ..Self::default() }
    }

    async fn load(&self) -> Result<Config, StoreError> {
        let options = KubeConfigOptions { context: self.context.clone(), ..Default::default() };
        // Inference would pass over a broken kubeconfig and reach the pod's cluster instead.
        let named = std::env::var_os("KUBECONFIG").is_some_and(|paths| !paths.is_empty());
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None if named || self.context.is_some() => Kubeconfig::read(),
            None => return Config::infer().await.map_err(unusable),
        };
        Config::from_custom_kubeconfig(file.map_err(unusable)?, &options).await.map_err(unusable)
    }
}

fn unusable(error: impl std::error::Error + 'static) -> StoreError {
    StoreError::InvalidSettings(format!("no usable kubeconfig: {}", describe(&error)))
}

/// A client for one namespace. Clones share its connections.
#[derive(Clone)]
pub struct Kubernetes {
    client: Client,
    namespace: String,
}

impl Kubernetes {
    /// Connects, and fails unless the API server answers within 10 s and accepts the credentials.
    pub async fn connect(config: KubernetesConfig) -> Result<Self, StoreError> {
        let mut settings = config.load().await?;
        if let Some(namespace) = config.namespace {
            settings.default_namespace = namespace;
        }
        let url = settings.cluster_url.clone();
        let client = transport::client(settings).map_err(store_error)?;
        Self::from_client(client).await.map_err(|error| match error {
            StoreError::Unavailable(cause) => StoreError::Unavailable(format!("{url}: {cause}")),
            other => other,
        })
    }

    /// The same with your own client, in its default namespace.
    ///
    /// A client that retries requests is safe, but spends a call's time on one server.
    pub async fn from_client(client: Client) -> Result<Self, StoreError> {
        let namespace = client.default_namespace().to_owned();
        names::check_dns_label(&namespace)?;
        match first_answer(async { Ok(client.apiserver_version().await) }).await? {
            // A cluster may hide its version from an account that can do all we need.
            Err(kube::Error::Api(status)) if status.code == 403 => {}
            answer => drop(answer.map_err(store_error)?),
        }
        Ok(Self { client, namespace })
    }

    /// The same connection, for another namespace.
    pub fn in_namespace(&self, namespace: impl Into<String>) -> Result<Self, StoreError> {
        let namespace = namespace.into();
        names::check_dns_label(&namespace)?;
        Ok(Self { client: self.client.clone(), namespace })
    }

    /// The namespace of every object that this client touches.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// The lock on the Lease `name`, which must be a lowercase DNS name such as `billing-scheduler`.
    pub fn lock(&self, name: &str) -> Result<KubernetesLock, StoreError> {
        names::check_dns_name(name)?;
        let slot = Slot::new(self.api(Kind::Lease), Kind::Lease, name.into(), Default::default());
        Ok(KubernetesLock::new(Arc::new(slot), Native::Spec, None))
    }

    /// The lock and the store of a cluster in Patroni's layout.
    pub fn cluster(
        &self,
        config: ClusterConfig,
    ) -> Result<(KubernetesLock, KubernetesCluster), StoreError> {
        config.check()?;
        let cluster = KubernetesCluster::new(self, config);
        Ok((cluster.lock(), cluster))
    }

    pub(crate) fn api(&self, kind: Kind) -> Api {
        Api::namespaced_with(self.client.clone(), &self.namespace, &kind.resource())
    }
}

impl fmt::Debug for Kubernetes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Kubernetes").field("namespace", &self.namespace).finish_non_exhaustive()
    }
}

/// Bounds a call that is made while connecting, when no lock machine does so yet.
pub(crate) async fn first_answer<T>(
    call: impl Future<Output = Result<T, StoreError>>,
) -> Result<T, StoreError> {
    let late = |_| StoreError::Unavailable(format!("no answer within {FIRST_ANSWER:?}"));
    tokio::time::timeout(FIRST_ANSWER, call).await.map_err(late)?
}
