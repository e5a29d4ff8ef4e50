//! The conformance suite on the in-memory store, in both renewal styles.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use dcs_core::conformance::{ClusterHarness, Deletion, Harness};
use dcs_core::layout::KeyPath;
use dcs_core::memory::{MemoryStore, RenewalStyle};
use dcs_core::{ClusterStore, LeaderLock, StoreError, async_trait};

pub struct Stores {
    style: RenewalStyle,
    by_name: Mutex<HashMap<KeyPath, MemoryStore>>,
}

impl Stores {
    pub fn new(style: RenewalStyle) -> Self {
        Self { style, by_name: Mutex::default() }
    }

    pub fn get(&self, name: &str) -> Result<MemoryStore, StoreError> {
        let mut stores = self.by_name.lock().unwrap();
        let store = stores.entry(KeyPath::new(name)?);
        Ok(store.or_insert_with(|| MemoryStore::with_style(self.style)).clone())
    }
}

#[async_trait]
impl Harness for Stores {
    async fn lock(&self, name: &str) -> Result<Arc<dyn LeaderLock>, StoreError> {
        Ok(Arc::new(self.get(name)?.client()))
    }

    async fn delete(&self, name: &str, what: Deletion) {
        match what {
            Deletion::LeaderKey | Deletion::Session => self.get(name).unwrap().delete_leader_key(),
            Deletion::Everything => self.get(name).unwrap().delete_everything(),
        }
    }

    async fn plant_foreign_key(&self, name: &str, holder: &str) {
        self.get(name).unwrap().plant_foreign_key(holder, None);
    }

    async fn remove_foreign_key(&self, name: &str) {
        self.get(name).unwrap().delete_leader_key();
    }
}

#[async_trait]
impl ClusterHarness for Stores {
    async fn cluster(&self, name: &str) -> Result<Arc<dyn ClusterStore>, StoreError> {
        Ok(Arc::new(self.get(name)?.client()))
    }
}

mod written {
    use super::*;
    dcs_core::lock_conformance!(Stores::new(RenewalStyle::Written));
    dcs_core::cluster_conformance!(Stores::new(RenewalStyle::Written));
}

mod kept_alive {
    use super::*;
    dcs_core::lock_conformance!(Stores::new(RenewalStyle::KeptAlive));
    dcs_core::cluster_conformance!(Stores::new(RenewalStyle::KeptAlive));
}

#[tokio::test]
async fn a_measured_takeover_after_a_kill_waits_out_the_ttl() {
    let (stores, ttl) = (Stores::new(RenewalStyle::Written), dcs_core::Ttl::from_secs(3).unwrap());
    let takeover = dcs_core::conformance::measure_takeover(&stores, ttl, 1).await;
    println!("{takeover}");
    assert_eq!(takeover.after_release.len(), 1);
    assert!(takeover.after_kill[0] > ttl.percent(25), "{takeover}");
}
