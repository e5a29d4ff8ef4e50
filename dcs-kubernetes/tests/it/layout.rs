//! What lies in the objects, and how other programs' writes read.

use std::time::Duration;

use dcs_core::{ClusterStore, LeaderKey, LeaderLock, RecordName, Renewal, Ttl, WriteError};
use kube::api::Patch;
use serde_json::{Value, json};
use testkit::kubernetes::Role;

use crate::fixture::{Fixture, ROLES, connect, record, released};

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn another_program_under_our_name_is_foreign_and_its_release_is_no_deletion() {
    for role in ROLES {
        let fixture = Fixture::start(role).await;
        let lock = fixture.lock_on(&fixture.client().await, "namesake").unwrap();
        let grant = lock.acquire(None, &record("a", None, 0)).await.unwrap();
        fixture.plant_holder("namesake", "a").await;
        let foreign = LeaderKey::Foreign { name: "a".into(), ttl: Some(Duration::from_secs(600)) };
        assert_eq!(lock.observe().await.unwrap().key, foreign);

        fixture.remove_holder("namesake").await;
        let seen = lock.observe().await.unwrap();
        assert_eq!(seen.key, LeaderKey::Absent);
        let next = lock.acquire(seen.version.as_ref(), &record("b", None, 1)).await.unwrap();
        assert!(next.token > grant.token);
    }
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn subsets_follow_the_leader_in_the_locks_own_write() {
    let fixture = Fixture::start(Role::Endpoints).await;
    fixture.add_pod("routed", "routed-1").await;
    let status = Patch::Merge(json!({"status": {"podIP": "192.0.2.7"}}));
    fixture.pods().patch_status("routed-1", &Default::default(), &status).await.unwrap();
    let mut config = fixture.config("routed");
    config.pod_ip = None;
    config.ports[0].name = Some("postgresql".into());
    let (by_pod, _) = fixture.client().await.cluster(config).unwrap();
    let (by_setting, _) = fixture.cluster("routed").await;

    let first = by_setting.acquire(None, &record("routed-0", None, 0)).await.unwrap();
    let ports = json!([{"port": 5432, "protocol": "TCP"}]);
    let expected = json!([{"addresses": [{"ip": "192.0.2.1"}], "ports": ports}]);
    assert_eq!(fixture.get("routed").await["subsets"], expected);

    let second = by_pod.acquire(Some(&first.version), &record("routed-1", None, 1)).await.unwrap();
    let object = fixture.get("routed").await;
    let (subset, annotations) = (&object["subsets"][0], &object["metadata"]["annotations"]);
    assert_eq!(subset["addresses"][0]["ip"], "192.0.2.7");
    assert_eq!(subset["addresses"][0]["targetRef"]["name"], "routed-1");
    assert_eq!(subset["ports"][0]["name"], "postgresql");
    let native = ["leader", "ttl", "transitions"].map(|key| annotations[key].as_str().unwrap());
    assert_eq!(native, ["routed-1", "10", "1"]);

    fixture.patch("routed", "routed", json!({"subsets": null})).await;
    let renewal = record("routed-1", Some(second.token), 2);
    let version = by_pod.renew(&second.version, &renewal, Renewal::MustWrite).await.unwrap();
    assert_eq!(fixture.get("routed").await["subsets"], object["subsets"]);

    by_pod.release(&version, &released("routed-1", second.token)).await.unwrap();
    let object = fixture.get("routed").await;
    assert!(object["subsets"].is_null() && object["metadata"]["annotations"]["leader"].is_null());
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn our_own_fields_last_until_patroni_rewrites_a_record() {
    let fixture = Fixture::start(Role::ConfigMaps).await;
    let (_, store) = fixture.cluster("extra").await;
    let read = async |name| store.load().await.unwrap().records.remove(&name).unwrap();
    let json = |value: &str| serde_json::from_str::<Value>(value).unwrap();

    let sync = r#"{"leader":"a","quorum":1,"sync_standby":"b,c","token":9}"#;
    let ours = store.write(RecordName::Sync, sync, None).await.unwrap();
    assert_eq!(read(RecordName::Sync).await.value, sync);
    assert_eq!(fixture.get("extra-sync").await["metadata"]["annotations"]["quorum"], "1");
    fixture.annotate("extra", "extra-sync", json!({"sync_standby": "b", "quorum": "0"})).await;
    let theirs = json!({"leader": "a", "quorum": 0, "sync_standby": "b"});
    assert_eq!(json(&read(RecordName::Sync).await.value), theirs);
    fixture.annotate("extra", "extra-sync", json!({"sync_standby": "b,c", "quorum": "1"})).await;
    assert_eq!(store.write(RecordName::Sync, sync, Some(&ours)).await, Err(WriteError::Refused));

    store.write(RecordName::Failover, r#"{"member":"7"}"#, None).await.unwrap();
    fixture.annotate("extra", "extra-failover", json!({"member": "8"})).await;
    assert_eq!(read(RecordName::Failover).await.value, r#"{"member":"8"}"#);
    fixture.annotate("extra", "extra-failover", json!({"member": null})).await;
    assert_eq!(read(RecordName::Failover).await.value, "{}");

    let status = json!({"optime": "83886080", "slots": r#"{"b":1}"#, "retain_slots": r#"["b"]"#});
    fixture.annotate("extra", "extra-leader", status).await;
    let status = json!({"optime": 83886080, "slots": {"b": 1}, "retain_slots": ["b"]});
    assert_eq!(json(&read(RecordName::Status).await.value), status);
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn role_labels_follow_what_a_member_announces() {
    let fixture = Fixture::start(Role::ConfigMaps).await;
    fixture.add_pod("labels", "labels-0").await;
    let mut config = fixture.config("labels");
    config.leader_label_value = "master".into();
    config.tmp_role_label = Some("next".into());
    config.bootstrap_labels.insert("cloning".into(), "yes".into());
    let (_, store) = fixture.client().await.cluster(config).unwrap();
    let labels = async || {
        let mut labels = fixture.pods().get("labels-0").await.unwrap().metadata.labels.unwrap();
        assert_eq!(labels.remove("cluster-name").unwrap(), "labels");
        json!(labels)
    };
    let leader = json!({"role": "master", "next": "primary"});
    let replica = json!({"role": "replica", "next": "replica"});
    for (member, expected) in [
        (json!({"role": "uninitialized", "state": "creating replica"}), json!({"cloning": "yes"})),
        (json!({"role": "replica", "state": "starting"}), json!({})),
        (json!({"role": "replica", "state": "running"}), replica),
        (json!({"role": "primary", "state": "running"}), json!({})),
        (json!({"role": "primary", "leader": true, "withheld": true}), json!({})),
        (json!({"role": "primary", "state": "running", "leader": true}), leader),
    ] {
        store.announce("labels-0", &member.to_string(), Ttl::default()).await.unwrap();
        assert_eq!(labels().await, expected, "{member}");
    }
    store.withdraw("labels-0").await.unwrap();
    assert_eq!(labels().await, json!({}));
}

#[tokio::test]
#[ignore = "needs kube-apiserver"]
async fn endpoints_get_a_service_if_the_role_allows_it() {
    let fixture = Fixture::start(Role::Endpoints).await;
    let namespace = &fixture.namespace().name;
    let admin = connect(&fixture.server().admin_kubeconfig).await.unwrap();
    let (_, store) = admin.in_namespace(namespace).unwrap().cluster(fixture.config("svc")).unwrap();
    store.write(RecordName::Initialize, "", None).await.unwrap();
    store.write(RecordName::Config, "{}", None).await.unwrap();
    let service = fixture.server().get(namespace, "service/svc-config").unwrap();
    assert_eq!(service["spec"]["clusterIP"], "None");
}
