//! The loop's side of the guard, the watchdog and the liveness probe.

use std::io;
use std::sync::Arc;

use dcs_core::clock;
use dcs_core::memory::Fault;
use ha_engine::{Standing, SyncMode, Unfit};
use ha_runtime::Fencing;
use ha_runtime::guard::{Guard, GuardConfig, ServiceCommand, Signal};
use ha_runtime::watchdog::{Device, Mode, Watchdog, WatchdogConfig};
use tempfile::TempDir;
use testkit::{PATIENCE, eventually};

use super::fixture::{Cluster, reply};
use super::service::Service;
use crate::guard::fixture::ENTRY;

async fn guard(dir: &TempDir) -> Guard {
    let config = GuardConfig::new(dir.path().join("run"), Signal::Kill);
    Guard::attach(config.program(std::env::current_exe().unwrap(), ENTRY)).await.unwrap()
}

#[tokio::test]
async fn a_wedged_primary_claims_nothing_and_its_guard_stops_the_service() {
    let (cluster, dir) = (Cluster::new(SyncMode::Off), TempDir::new().unwrap());
    let guard = guard(&dir).await;
    let fencing = Fencing::Guard(guard.clone());
    let a = cluster.start_with("a", cluster.service("a"), fencing, |agent| agent).await;
    a.leads().await;
    guard.spawn(ServiceCommand::new("sleep").arg("120")).await.unwrap();
    let layers = &a.json("/explain").await["fencing"];
    assert!(layers["armed"] == true && layers["guard"] == true && layers["watchdog"] == false);
    assert_eq!(a.code("/liveness").await, 200);

    a.service.wedge(true);
    assert!(guard.exited().await.unwrap().unwrap().fenced);
    for path in ["/liveness", "/readiness", "/primary", "/leader", "/health"] {
        assert_eq!(a.code(path).await, 503, "{path}");
    }
    let document = a.json("/patroni").await;
    let standing: Standing = serde_json::from_value(document["standing"].clone()).unwrap();
    assert!(!standing.leads && standing.writable && standing.unfit.is_some());
    assert!(document["role"] != "primary" && document.get("xlog").is_none());

    a.service.wedge(false);
    a.comes_to_answer("/liveness", 200).await;
    let counted = async || {
        let (_, metrics) = reply(a.request(reqwest::Method::GET, "/metrics")).await;
        anyhow::ensure!(metrics.contains(r#"ha_fences_total{name="a",scope="test"} 1"#));
        Ok(())
    };
    eventually("the fence to be counted", PATIENCE, counted).await.unwrap();
    a.agent.shutdown().await.unwrap();
}

#[tokio::test]
async fn an_agent_that_replaces_one_that_left_resumes_the_term() {
    let (mut cluster, dir) = (Cluster::new(SyncMode::Off), TempDir::new().unwrap());
    cluster.settings.ttl = dcs_core::Ttl::default();
    let (guard, service) = (guard(&dir).await, cluster.service("a"));
    let start = || cluster.start_with("a", service.clone(), Fencing::Guard(guard.clone()), |it| it);
    let old = start().await;
    let token = old.leads().await.token;
    old.agent.leave().await;
    assert!(guard.status().lease.is_some_and(|lease| clock::now() < lease.stop_at()));

    let new = start().await;
    assert_eq!(new.leads().await.token, token);
    assert_eq!(service.calls(), ["start primary"]);
    new.agent.shutdown().await.unwrap();
    assert_eq!(guard.status().lease, None);
}

/// Notes what is done to it among the service's calls.
struct StandIn {
    service: Arc<Service>,
    present: bool,
    running: bool,
}

impl Device for StandIn {
    fn probe(&self) -> io::Result<()> {
        if self.present { Ok(()) } else { Err(io::ErrorKind::NotFound.into()) }
    }

    fn start(&mut self, seconds: u64) -> io::Result<u64> {
        self.running = true;
        self.service.record("watchdog started");
        Ok(seconds)
    }

    fn feed(&mut self) -> io::Result<()> {
        self.service.record("watchdog fed");
        Ok(())
    }

    fn stop(&mut self) -> io::Result<()> {
        if std::mem::take(&mut self.running) {
            self.service.record("watchdog stopped");
        }
        Ok(())
    }
}

fn required(service: &Arc<Service>, present: bool) -> Watchdog {
    let mut config = WatchdogConfig::off();
    config.mode = Mode::Required;
    config.safety_margin = -1;
    Watchdog::with_device(config, StandIn { service: service.clone(), present, running: false })
}

#[tokio::test]
async fn the_watchdog_runs_from_before_the_first_write_until_after_the_stop() {
    let mut cluster = Cluster::new(SyncMode::Off);
    cluster.settings.failsafe_mode = false;
    let service = cluster.service("a");
    let watchdog = required(&service, true);
    let a = cluster.start_with("a", service, Fencing::AgentOnly, |it| it.watchdog(watchdog)).await;
    a.leads().await;
    a.renews(2).await;
    a.store.inject(Fault::BlackHole);
    a.until("close the watchdog", |_| a.service.count("watchdog stopped") > 0).await;

    assert!(a.service.count("watchdog fed") > 2);
    let mut calls = a.service.calls();
    calls.retain(|call| !["watchdog fed", "start standby"].contains(call));
    assert_eq!(calls, ["watchdog started", "start primary", "stop", "watchdog stopped"]);
}

#[tokio::test]
async fn a_member_without_its_required_watchdog_does_not_take_a_free_lock() {
    let cluster = Cluster::new(SyncMode::Off);
    let a = cluster.start("a").await;
    a.leads().await;
    let service = cluster.service("b");
    let watchdog = required(&service, false);
    let b = cluster.start_with("b", service, Fencing::AgentOnly, |it| it.watchdog(watchdog)).await;
    b.follows("a").await;
    assert_eq!(b.json("/patroni").await["watchdog_failed"], true);
    a.agent.shutdown().await.unwrap();
    let barred =
        ha_engine::Activity::Ineligible(ha_engine::eligibility::Reason::Unfit(Unfit::NoFencing));
    b.until("stay out", |status| status.activity == barred).await;
    assert!(cluster.services.writers().is_empty());
}
