//! A failover among three members in one process: real agents, the in-memory store, a toy service.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use dcs_core::Ttl;
use dcs_core::memory::{Fault, MemoryClient, MemoryStore};
use demo::{Services, Toy};
use ha_engine::{Activity, Settings, Status, SyncMode};
use ha_runtime::api::{ApiConfig, Client, ClientConfig};
use ha_runtime::{Agent, AgentConfig, Fencing, Handle};
use tracing::{Instrument, info, info_span};

mod timeline;

const TTL_SECONDS: u64 = 4;

struct Member {
    name: &'static str,
    agent: Handle,
    service: Toy,
    store: MemoryClient,
}

impl Member {
    async fn start(name: &'static str, store: &MemoryStore, services: &Services) -> Result<Self> {
        // Asynchronous, so that lag matters; no failsafe, so that losing the store ends a term.
        let mut settings = Settings::default();
        settings.ttl = Ttl::from_secs(TTL_SECONDS)?;
        settings.synchronous_mode = SyncMode::Off;
        settings.failsafe_mode = false;
        let api = ApiConfig::new("127.0.0.1:0");
        let mut config = AgentConfig::new("demo", name, name, api);
        config.config = settings.into();
        let (store, service) = (store.client(), services.add(name));
        // The service lives in this process, so there is nothing for a guard to stop.
        let agent = Agent::new(
            config,
            store.clone(),
            store.clone(),
            Arc::new(service.clone()),
            Fencing::AgentOnly,
        );
        let agent = agent.start().instrument(info_span!("member", name)).await?;
        Ok(Self { name, agent, service, store })
    }

    async fn until(&self, wanted: impl FnMut(&Status) -> bool) -> Result<()> {
        self.agent.wait_for(wanted).await.map(drop).context("an agent ended")
    }

    async fn leads(&self) -> Result<()> {
        self.until(|status| matches!(status.activity, Activity::Leading(_))).await
    }

    async fn follows(&self, leader: &Self) -> Result<()> {
        self.until(|status| status.activity == Activity::Following(leader.name.into())).await
    }
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    timeline::print_events();
    tokio::time::timeout(Duration::from_secs(60), story()).await.context("the cluster got stuck")?
}

async fn story() -> Result<()> {
    let (store, services) = (MemoryStore::new(), Services::default());
    info!("Three members start, with no data and a ttl of {TTL_SECONDS}s.");
    let mut members = Vec::new();
    for name in ["ant", "bee", "cat"] {
        members.push(Member::start(name, &store, &services).await?);
    }
    members[0].until(|status| status.leader.is_some()).await?;
    let leader = members[0].agent.status().leader.clone();
    members.sort_by_key(|member| Some(member.name) != leader.as_deref());
    let [old, heir, laggard] = &members[..] else { unreachable!("three were started") };
    tokio::try_join!(old.leads(), heir.follows(old), laggard.follows(old))?;

    info!("{} stops receiving, and a client writes 8 MiB to {}.", laggard.name, old.name);
    laggard.service.stall(true);
    ensure!(old.service.write(8 << 20), "the write was refused");
    let written = old.service.report().position;
    let published = |status: &Status| status.cluster.as_ref()?.position();
    for standby in [heir, laggard] {
        standby.until(|status| published(status) == written).await?;
    }
    let explanation =
        Client::new(&ClientConfig::default())?.explain(old.agent.api_url(), None, false).await?;
    for member in explanation.members {
        let could = if member.eligible { "could" } else { "could not" };
        info!("{} {could} take over: {}.", member.name, member.evidence);
    }

    info!("{} is cut off from the store.", old.name);
    old.store.inject(Fault::BlackHole);
    let cut_at = Instant::now();
    old.until(|_| !services.writers().contains(&old.name.into())).await?;
    ensure!(
        services.writers().is_empty(),
        "a successor was promoted before the old primary stopped"
    );
    info!("{} is fenced after {:.1?}, before its lock can expire.", old.name, cut_at.elapsed());
    heir.leads().await?;
    ensure!(heir.service.report().position == written, "the new primary lacks the write");
    ensure!(heir.service.write(1) && !old.service.write(1), "the wrong member takes writes");
    info!("{} takes writes after {:.1?}, and has all 8 MiB.", heir.name, cut_at.elapsed());

    info!("The faults end.");
    old.store.heal();
    laggard.service.stall(false);
    tokio::try_join!(old.follows(heir), laggard.follows(heir))?;
    ensure!(services.writers() == [heir.name.into()], "there is not exactly one primary");
    info!("Done: {} leads, and the others stream from it.", heir.name);
    Ok(())
}
