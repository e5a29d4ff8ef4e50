//! What the tests share.

use std::time::Duration;

use dcs_core::Watch;
use dcs_etcd::{Etcd, EtcdConfig};
use futures_util::StreamExt;
use testkit::{PATIENCE, Proxy};
use tokio::time::timeout;

pub use testkit::elections::{claim, seize, ttl};
pub use testkit::etcd::Etcd as Server;

pub const PATH: &str = "service/demo";
pub const LEADER_KEY: &str = "/service/demo/leader";
/// Outlasts any test, so that nothing expires by accident.
pub const LONG: u64 = 600;

pub fn config(endpoints: impl IntoIterator<Item = impl AsRef<str>>) -> EtcdConfig {
    EtcdConfig::new(endpoints).connect_timeout(PATIENCE)
}

pub async fn client(server: &Server) -> Etcd {
    Etcd::connect(config(server.endpoints())).await.unwrap()
}

/// A client whose endpoints are `proxies`, and that starts with the first.
pub async fn client_through(proxies: &[Proxy]) -> Etcd {
    proxies[1..].iter().for_each(Proxy::refuse);
    let etcd = Etcd::connect(config(proxies.iter().map(|proxy| proxy.addr().to_string()))).await;
    proxies.iter().for_each(Proxy::heal);
    etcd.unwrap()
}

pub async fn wakes(watch: &mut Watch) {
    assert_eq!(timeout(PATIENCE, watch.next()).await, Ok(Some(())));
}

pub async fn stays_quiet(watch: &mut Watch) {
    let woke = timeout(Duration::from_millis(500), watch.next()).await;
    assert!(woke.is_err(), "the watch yielded {woke:?}");
}

pub async fn ends(watch: Watch) {
    timeout(PATIENCE, watch.count()).await.expect("the watch stays open");
}

/// Grants a lease as another program would, and returns its id.
pub fn grant(server: &Server) -> String {
    let granted = server.ctl(&["lease", "grant", &LONG.to_string()]).unwrap();
    granted.split(' ').nth(1).unwrap().into()
}
