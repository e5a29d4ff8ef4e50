//! The deployment sample, as far as an API server alone can judge it.

use dcs_core::LeaderLock;
use serde_json::json;
use testkit::kubernetes::{Role, deploy_dir};

use crate::fixture::{Fixture, record};

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn the_api_server_accepts_the_sample_under_the_restricted_pod_standard() {
    let fixture = Fixture::start(Role::Endpoints).await;
    let kubectl = |args: &[&str]| fixture.server().kubectl("sample", args).unwrap();
    kubectl(&["create", "namespace", "sample"]);
    kubectl(&["label", "namespace", "sample", "pod-security.kubernetes.io/enforce=restricted"]);
    kubectl(&["apply", "--validate=strict", "-k", deploy_dir().to_str().unwrap()]);

    // No controller runs, so make the pod that one would.
    let mut set = fixture.server().get("sample", "statefulset/orders").unwrap();
    let mut pod = set["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"]) = (json!("v1"), json!("Pod"));
    pod["metadata"]["name"] = json!("orders-0");
    let claim = json!({"name": "data", "persistentVolumeClaim": {"claimName": "data-orders-0"}});
    pod["spec"]["volumes"].as_array_mut().unwrap().push(claim);
    fixture.server().create("sample", &pod).unwrap();
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn the_lease_role_can_be_confined_to_one_name() {
    let fixture = Fixture::start(Role::Lease).await;
    let (server, namespace) = (fixture.server(), fixture.server().namespace(Role::Lease).unwrap());
    let confine = json!([{"op": "add", "path": "/rules/0/resourceNames", "value": ["mine"]}]);
    let args = ["patch", "role/leader-election", "--type=json", "-p", &confine.to_string()];
    server.kubectl(&namespace.name, &args).unwrap();
    let client = crate::fixture::connect(&namespace.kubeconfig).await.unwrap();
    let (mine, other) = (client.lock("mine").unwrap(), client.lock("other").unwrap());
    let confined = async || {
        anyhow::ensure!(other.observe().await.is_err());
        Ok(())
    };
    testkit::eventually("the role to change", testkit::PATIENCE, confined).await.unwrap();
    let _watch = mine.watch().await.unwrap();
    let grant = mine.acquire(None, &record("a", None, 0)).await.unwrap();
    assert_eq!(mine.observe().await.unwrap().version, Some(grant.version));
}
