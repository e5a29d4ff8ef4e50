//! A cluster whose members each have a thread, a runtime and a log, as if they were processes.

use std::io::{Read, Seek};
use std::sync::Arc;

use anyhow::ensure;
use dcs_core::Ttl;
use dcs_core::memory::{MemoryClient, MemoryStore};
use demo::Services;
use ha_engine::records::value_of;
use ha_engine::{Activity, Settings, Status, SyncMode};
use ha_runtime::api::ApiConfig;
use ha_runtime::{Agent, AgentConfig, Fencing, Handle};
use reqwest::{Method, RequestBuilder, Url};
use serde_json::Value;
use tempfile::NamedTempFile;
use testkit::{PATIENCE, eventually};
use tokio::sync::oneshot;

use super::service::Service;

pub struct Cluster {
    pub store: MemoryStore,
    pub services: Services,
    pub settings: Settings,
    pub api: ApiConfig,
}

pub struct Member {
    pub name: &'static str,
    pub agent: Handle,
    pub service: Arc<Service>,
    pub store: MemoryClient,
    log: NamedTempFile,
    _alive: oneshot::Sender<()>,
}

impl Cluster {
    pub fn new(synchronous_mode: SyncMode) -> Self {
        let ttl = Ttl::from_secs(4).unwrap();
        let mut settings = Settings::default();
        (settings.ttl, settings.synchronous_mode) = (ttl, synchronous_mode);
        Self {
            store: MemoryStore::new(),
            services: Services::default(),
            settings,
            api: ApiConfig::new("127.0.0.1:0"),
        }
    }

    pub fn service(&self, name: &str) -> Arc<Service> {
        Arc::new(Service::new(self.services.add(name)))
    }

    pub async fn start(&self, name: &'static str) -> Member {
        self.start_with(name, self.service(name), Fencing::AgentOnly, |agent| agent).await
    }

    pub async fn start_with(
        &self,
        name: &'static str,
        service: Arc<Service>,
        fencing: Fencing,
        equip: impl FnOnce(Agent) -> Agent,
    ) -> Member {
        let mut config = AgentConfig::new("test", name, name, self.api.clone());
        config.config = self.settings.clone().into();
        let (store, log) = (self.store.client(), NamedTempFile::new().unwrap());
        let agent =
            equip(Agent::new(config, store.clone(), store.clone(), service.clone(), fencing));
        let logger = tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).finish();
        let ((started, handle), (_alive, dropped)) = (oneshot::channel(), oneshot::channel());
        std::thread::spawn(move || {
            let _logging = tracing::subscriber::set_default(logger);
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build();
            runtime.unwrap().block_on(async {
                started.send(agent.start().await.unwrap()).unwrap();
                let _ = dropped.await;
            });
        });
        Member { name, agent: handle.await.unwrap(), service, store, log, _alive }
    }

    /// A leader `a`, and standbys `b` and `c` that are fit to take over.
    pub async fn three(&self) -> [Member; 3] {
        let a = self.start("a").await;
        a.leads().await;
        let members = [a, self.start("b").await, self.start("c").await];
        let voters = if self.settings.synchronous_mode == SyncMode::Quorum { 2 } else { 0 };
        for member in &members {
            let settled = |status: &Status| {
                let cluster = status.cluster.as_ref()?;
                let streams = |name| cluster.member(name)?.replication_state.as_ref();
                Some(
                    streams("b").and(streams("c")).is_some()
                        && value_of(&cluster.sync)?.voters.len() >= voters
                        && value_of(&cluster.failsafe)?.len() == 3
                        && (member.name == "a" || status.standing.unfit.is_none()),
                )
            };
            member.until("settle", |status| settled(status) == Some(true)).await;
        }
        members
    }
}

impl Member {
    pub async fn until(&self, what: &str, wanted: impl FnMut(&Status) -> bool) -> Arc<Status> {
        let status = tokio::time::timeout(PATIENCE, self.agent.wait_for(wanted)).await;
        status.ok().flatten().unwrap_or_else(|| panic!("{} did not {what}", self.name))
    }

    pub async fn leads(&self) -> Arc<Status> {
        let serving = |status: &Status| {
            status.member.leader && matches!(status.activity, Activity::Leading(_))
        };
        self.until("lead", serving).await
    }

    pub async fn follows(&self, leader: &str) {
        self.until("follow", |status| status.activity == Activity::Following(leader.into())).await;
    }

    /// Waits until the leader has renewed its lease `times` more.
    pub async fn renews(&self, times: usize) {
        for _ in 0..times {
            let last = self.agent.status().lease;
            self.until("renew", |status| status.lease.is_some() && status.lease != last).await;
        }
    }

    pub fn url(&self, path: &str) -> Url {
        Url::parse(self.agent.api_url()).unwrap().join(path).unwrap()
    }

    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        http().build().unwrap().request(method, self.url(path))
    }

    pub async fn code(&self, path: &str) -> u16 {
        reply(self.request(Method::GET, path)).await.0
    }

    pub async fn comes_to_answer(&self, path: &str, code: u16) {
        let probe = async || {
            ensure!(self.code(path).await == code);
            Ok(())
        };
        eventually(&format!("{code} from {}{path}", self.name), PATIENCE, probe).await.unwrap();
    }

    pub async fn json(&self, path: &str) -> Value {
        serde_json::from_str(&reply(self.request(Method::GET, path)).await.1).unwrap()
    }

    /// Sends a body with no `Content-Type`, as Patroni does.
    pub async fn send(&self, method: Method, path: &str, body: Value) -> (u16, String) {
        reply(self.request(method, path).body(body.to_string())).await
    }

    pub async fn post(&self, path: &str, body: Value) -> (u16, String) {
        self.send(Method::POST, path, body).await
    }

    pub fn log(&self) -> String {
        let (mut file, mut text) = (self.log.as_file(), String::new());
        file.rewind().and_then(|()| file.read_to_string(&mut text)).unwrap();
        text
    }
}

impl Drop for Member {
    fn drop(&mut self) {
        self.service.wedge(false);
        if std::thread::panicking() {
            println!("--- {}\n{}", self.name, self.log());
        }
    }
}

pub fn http() -> reqwest::ClientBuilder {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(PATIENCE)
}

pub async fn reply(request: RequestBuilder) -> (u16, String) {
    let response = request.send().await.unwrap();
    (response.status().as_u16(), response.text().await.unwrap())
}

#[track_caller]
pub fn assert_says((code, text): (u16, String), expected: u16, words: &str) {
    assert!(code == expected && text.contains(words), "{code} {text}");
}
