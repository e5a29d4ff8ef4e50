//! All four backends in one process, where their TLS libraries share one choice of provider.
#![cfg(all(feature = "etcd", feature = "consul", feature = "zookeeper", feature = "kubernetes"))]

use anyhow::{Context, Result};
use dcs_consul::{Consul, ConsulConfig};
use dcs_etcd::{Etcd, EtcdConfig};
use dcs_kubernetes::{Kubernetes, KubernetesConfig};
use dcs_zookeeper::{ZooKeeper, ZooKeeperConfig};
use testkit::elections::seize;
use testkit::etcd::Security;
use testkit::{consul, etcd, kubernetes, zookeeper};

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs etcd, Consul, ZooKeeper and kube-apiserver"]
async fn every_backend_takes_a_lock_over_tls() -> Result<()> {
    let security = Security::Tls;

    let etcd = etcd::Etcd::start_with(etcd::Options { security, ..Default::default() })?;
    let ca = &etcd.certs.as_ref().context("no certificates")?.ca;
    let client = Etcd::connect(EtcdConfig::new(etcd.endpoints()).ca_file(ca)).await?;
    seize(&client.lock("demo")?, "a", 60).await;

    let options = consul::Options { security, dev: true, ..Default::default() };
    let consul = consul::Consul::start_with(options)?;
    let ca = &consul.certs.as_ref().context("no certificates")?.ca;
    let client = Consul::connect(ConsulConfig::new(consul.endpoints()).ca_file(ca)).await?;
    seize(&client.lock("demo")?, "a", 60).await;

    let options = zookeeper::Options { security, ..Default::default() };
    let zookeeper = zookeeper::ZooKeeper::start_with(options)?;
    let ca = &zookeeper.certs.as_ref().context("no certificates")?.ca;
    let client =
        ZooKeeper::connect(ZooKeeperConfig::new(zookeeper.endpoints()).ca_file(ca)).await?;
    seize(&client.lock("demo")?, "a", 60).await;

    // Last, because kube is the one that panics if the others have left the choice open.
    let apiserver = kubernetes::ApiServer::start()?;
    let namespace = apiserver.namespace(kubernetes::Role::Lease)?;
    let config = KubernetesConfig::from_file(&namespace.kubeconfig);
    seize(&Kubernetes::connect(config).await?.lock("demo")?, "a", 60).await;
    Ok(())
}
