//! One API server for all the tests that run at a time, and a namespace for each role.

use std::path::Path;
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};

use dcs_core::{Holder, LeaseRecord, Nonce, StoreError, Token, Ttl};
use dcs_kubernetes::{
    ClusterConfig, Kubernetes, KubernetesCluster, KubernetesConfig, KubernetesLock,
};
use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::{ConfigMap, Endpoints, Pod};
use kube::api::{ApiResource, DynamicObject, Patch, PatchParams};
use kube::config::Kubeconfig;
use serde_json::{Value, json};
use testkit::Proxy;
use testkit::kubernetes::{ApiServer, Namespace, Role};

pub const ROLES: [Role; 3] = [Role::Lease, Role::Endpoints, Role::ConfigMaps];
/// From a range for documentation: Endpoints refuse loopback, and nothing dials it.
pub const POD_IP: &str = "192.0.2.1";

pub struct Shared {
    server: ApiServer,
    namespaces: [OnceLock<Namespace>; 3],
}

pub struct Fixture {
    pub role: Role,
    pub admin: kube::Client,
    pub shared: Arc<Shared>,
}

impl Fixture {
    pub async fn start(role: Role) -> Self {
        static RUNNING: Mutex<Weak<Shared>> = Mutex::new(Weak::new());
        let shared = {
            let mut running = RUNNING.lock().unwrap_or_else(PoisonError::into_inner);
            let shared = running.upgrade().unwrap_or_else(|| {
                let server = ApiServer::start().unwrap();
                Arc::new(Shared { server, namespaces: Default::default() })
            });
            *running = Arc::downgrade(&shared);
            shared
        };
        let admin = kube_config(&shared.server.admin_kubeconfig).await.try_into().unwrap();
        Self { role, admin, shared }
    }

    pub fn server(&self) -> &ApiServer {
        &self.shared.server
    }

    pub fn namespace(&self) -> &Namespace {
        let namespace = &self.shared.namespaces[self.role as usize];
        namespace.get_or_init(|| self.server().namespace(self.role).unwrap())
    }

    /// A new client with its own connections.
    pub async fn client(&self) -> Kubernetes {
        connect(&self.namespace().kubeconfig).await.unwrap()
    }

    pub async fn proxied_client(&self) -> (Kubernetes, Proxy) {
        let (proxy, namespace) = (Proxy::start(self.server().addr).unwrap(), self.namespace());
        let kubeconfig = self.server().kubeconfig(proxy.addr(), &namespace.name, &namespace.token);
        (connect(&kubeconfig.unwrap()).await.unwrap(), proxy)
    }

    pub fn config(&self, scope: &str) -> ClusterConfig {
        let mut config = ClusterConfig::new(scope);
        config.use_endpoints = self.role == Role::Endpoints;
        config.pod_ip = POD_IP.parse().ok();
        config
    }

    pub async fn cluster(&self, scope: &str) -> (KubernetesLock, KubernetesCluster) {
        self.client().await.cluster(self.config(scope)).unwrap()
    }

    pub fn lock_on(&self, client: &Kubernetes, name: &str) -> Result<KubernetesLock, StoreError> {
        match self.role {
            Role::Lease => client.lock(name),
            _ => Ok(client.cluster(self.config(name))?.0),
        }
    }

    pub fn lock_object(&self, name: &str) -> String {
        if self.role == Role::ConfigMaps { format!("{name}-leader") } else { name.into() }
    }

    fn resource(&self) -> ApiResource {
        match self.role {
            Role::Lease => ApiResource::erase::<Lease>(&()),
            Role::Endpoints => ApiResource::erase::<Endpoints>(&()),
            Role::ConfigMaps => ApiResource::erase::<ConfigMap>(&()),
        }
    }

    /// The administrator's view of this role's kind of object.
    pub fn objects(&self) -> kube::Api<DynamicObject> {
        kube::Api::namespaced_with(self.admin.clone(), &self.namespace().name, &self.resource())
    }

    pub fn pods(&self) -> kube::Api<Pod> {
        kube::Api::namespaced(self.admin.clone(), &self.namespace().name)
    }

    pub async fn get(&self, object: &str) -> Value {
        serde_json::to_value(self.objects().get(object).await.unwrap()).unwrap()
    }

    /// Changes an object as another program would, and creates it for the cluster `scope` if need be.
    pub async fn patch(&self, scope: &str, object: &str, patch: Value) {
        if self.objects().get_opt(object).await.unwrap().is_none() {
            let mut empty = DynamicObject::new(object, &self.resource());
            empty.metadata.labels = Some([("cluster-name".into(), scope.into())].into());
            self.objects().create(&Default::default(), &empty).await.unwrap();
        }
        self.objects().patch(object, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn annotate(&self, scope: &str, object: &str, annotations: Value) {
        self.patch(scope, object, json!({"metadata": {"annotations": annotations}})).await;
    }

    /// Takes the lock for ten minutes, as client-go or Patroni would.
    pub async fn plant_holder(&self, name: &str, holder: &str) {
        let now = format!("{:.6}", k8s_openapi::jiff::Timestamp::now());
        let spec = json!({"holderIdentity": holder, "renewTime": now, "leaseDurationSeconds": 600});
        self.set_native(name, spec, json!({"leader": holder, "renewTime": now, "ttl": "600"}))
            .await;
    }

    pub async fn remove_holder(&self, name: &str) {
        self.set_native(name, json!({"holderIdentity": ""}), json!({"leader": null})).await;
    }

    async fn set_native(&self, name: &str, spec: Value, annotations: Value) {
        match self.role {
            Role::Lease => self.patch(name, name, json!({"spec": spec})).await,
            _ => self.annotate(name, &self.lock_object(name), annotations).await,
        }
    }

    pub async fn add_pod(&self, scope: &str, name: &str) {
        let pod = json!({
            "metadata": {"name": name, "labels": {"cluster-name": scope}},
            "spec": {"containers": [{"name": "member", "image": "never-pulled"}]},
        });
        let pod = serde_json::from_value(pod).unwrap();
        self.pods().create(&Default::default(), &pod).await.unwrap();
    }
}

pub async fn connect(kubeconfig: &Path) -> Result<Kubernetes, StoreError> {
    Kubernetes::connect(KubernetesConfig::from_file(kubeconfig)).await
}

pub async fn kube_config(kubeconfig: &Path) -> kube::Config {
    let file = Kubeconfig::read_from(kubeconfig).unwrap();
    kube::Config::from_custom_kubeconfig(file, &Default::default()).await.unwrap()
}

pub fn record(holder: &str, token: Option<Token>, counter: u64) -> LeaseRecord {
    let holder = Holder::new(holder, Nonce(1));
    let mut record = LeaseRecord::new(holder, Ttl::default());
    (record.token, record.counter) = (token, counter);
    record
}

pub fn released(holder: &str, token: Token) -> LeaseRecord {
    record(holder, Some(token), u64::MAX).into_released()
}
