//! Real client-go and real Patroni, on the objects that we write.

use std::process::Command;
use std::time::Duration;

use anyhow::ensure;
use dcs_core::{ClusterStore, Election, LeaderKey, LeaderLock, RecordName, Ttl, WriteError};
use serde_json::{Value, json};
use testkit::kubernetes::Role;
use testkit::{PATIENCE, eventually, output, program};
use tokio::time::{Instant, sleep, timeout};

use crate::fixture::{Fixture, record};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs kube-apiserver and kube-scheduler"]
async fn kube_scheduler_and_an_election_take_turns() {
    const TTL: Duration = Duration::from_secs(8);
    let fixture = Fixture::start(Role::Lease).await;
    let lock = fixture.client().await.lock("scheduler").unwrap();
    let ttl = Ttl::from_secs(TTL.as_secs()).unwrap();
    let election = Election::new(lock.clone(), "ours").with_ttl(ttl);
    let start = || fixture.server().scheduler(&fixture.namespace().name, "scheduler", 8).unwrap();
    let scheduler_leads = async || {
        let seen = eventually("the scheduler to lead", PATIENCE, async || {
            let seen = lock.observe().await?;
            ensure!(matches!(seen.key, LeaderKey::Foreign { ttl: Some(TTL), .. }), "{seen:?}");
            Ok(seen)
        });
        seen.await.unwrap()
    };

    // It waits for as long as we renew, and takes over when we release.
    let first = election.lead(async |term| {
        let mut scheduler = start();
        tokio::task::block_in_place(|| scheduler.wait_for_log("cquire leader lease")).unwrap();
        sleep(TTL * 3 / 2).await;
        assert!(term.is_held() && !scheduler.log().contains("acquired lease"));
        (term.token(), scheduler)
    });
    let (first, mut scheduler) = timeout(PATIENCE, first).await.unwrap().unwrap();
    scheduler_leads().await;

    // We wait for as long as it renews, and a whole lease after its last renewal.
    let mut second = Box::pin(election.lead(async |term| (term.token(), Instant::now())));
    assert!(timeout(TTL * 3 / 2, &mut second).await.is_err());
    let before_renewal = Instant::now();
    let version = scheduler_leads().await.version;
    while scheduler_leads().await.version == version {
        sleep(Duration::from_millis(50)).await;
    }
    scheduler.kill();
    let (second, led_at) = timeout(PATIENCE, second).await.unwrap().unwrap();
    assert!(second > first && led_at >= before_renewal + TTL);
}

#[tokio::test]
#[ignore = "needs kube-apiserver and Patroni"]
async fn patronictl_reads_and_edits_our_cluster() {
    for role in [Role::Endpoints, Role::ConfigMaps] {
        let fixture = Fixture::start(role).await;
        let (lock, store) = fixture.cluster("ctl").await;
        lock.acquire(None, &record("ctl-0", None, 0)).await.unwrap();
        for (name, role) in [("ctl-0", "primary"), ("ctl-1", "replica")] {
            fixture.add_pod("ctl", name).await;
            let member = json!({
                "conn_url": "postgres://127.0.0.1:1/postgres", "role": role, "state": "running",
            });
            store.announce(name, &member.to_string(), Ttl::default()).await.unwrap();
        }
        let config = store.write(RecordName::Config, r#"{"synchronous_mode":true}"#, None).await;
        let sync = r#"{"leader":"ctl-0","sync_standby":"ctl-1","quorum":0,"token":1}"#;
        store.write(RecordName::Sync, sync, None).await.unwrap();
        let failover = r#"{"leader":"ctl-0","scheduled_at":"2099-01-01T10:00:00+00:00"}"#;
        store.write(RecordName::Failover, failover, None).await.unwrap();
        let history = store.write(RecordName::History, "[]", None).await.unwrap();

        let file = tempfile::NamedTempFile::new().unwrap();
        let kubernetes = json!({
            "namespace": fixture.namespace().name,
            "context": "test",
            "labels": {},
            "use_endpoints": role == Role::Endpoints,
        });
        std::fs::write(&file, json!({"scope": "ctl", "kubernetes": kubernetes}).to_string())
            .unwrap();
        let patronictl = |args: &[&str]| {
            let mut command = Command::new(program("patronictl").unwrap());
            command.env_clear().env("KUBECONFIG", &fixture.namespace().kubeconfig);
            output(command.arg("-c").arg(file.path()).args(args)).unwrap()
        };

        let list = patronictl(&["list"]);
        let shows = |a, b| list.lines().any(|line| line.contains(a) && line.contains(b));
        assert!(shows("ctl-0", "Leader") && shows("ctl-1", "Sync Standby"), "{list}");
        assert!(shows("Switchover scheduled", "2099-01-01T10:00:00"), "{list}");

        patronictl(&["edit-config", "--force", "--quiet", "--set", "ttl=25"]);
        let records = store.load().await.unwrap().records;
        let edited: Value = serde_json::from_str(&records[&RecordName::Config].value).unwrap();
        assert_eq!(edited, json!({"synchronous_mode": true, "ttl": 25}));
        assert_eq!(records[&RecordName::History].version, history);
        let late = store.write(RecordName::Config, "{}", Some(&config.unwrap())).await;
        assert_eq!(late, Err(WriteError::Refused));
    }
}
