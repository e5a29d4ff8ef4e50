//! The conformance suite fails on backends with typical flaws.

use std::sync::Arc;

use dcs_core::conformance::{self, Deletion, Harness, checks};
use dcs_core::memory::{MemoryStore, RenewalStyle};
use dcs_core::{
    Grant, LeaderKey, LeaderLock, LeaseRecord, Observation, Renewal, StoreError, Token, Ttl,
    Version, Watch, WriteError, async_trait,
};

use crate::memory::Stores;

#[derive(Clone, Copy, PartialEq)]
enum Flaw {
    AcquireIgnoresVersion,
    KeepAliveProvesNothing,
    MissingKeyMeansReleased,
    TokenIsAlwaysOne,
    RecordsItsOwnTtl,
    OverstatesIdleTime,
    WatchEndsAtOnce,
}

struct Flawed<T>(T, Flaw);

#[async_trait]
impl LeaderLock for Flawed<MemoryStore> {
    async fn observe(&self) -> Result<Observation, StoreError> {
        let mut seen = self.0.observe().await?;
        match (self.1, &mut seen.key, &mut seen.record) {
            (Flaw::MissingKeyMeansReleased, LeaderKey::Absent, Some(record)) => {
                record.released = true
            }
            (Flaw::OverstatesIdleTime, LeaderKey::KeptAlive { idle }, _) => {
                *idle += Ttl::MIN.duration()
            }
            (Flaw::RecordsItsOwnTtl, _, Some(record)) => record.ttl = Ttl::MIN,
            _ => {}
        }
        Ok(seen)
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        match self.1 {
            Flaw::WatchEndsAtOnce => Ok(Box::pin(futures_util::stream::empty())),
            _ => self.0.watch().await,
        }
    }

    async fn acquire(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError> {
        match self.1 {
            Flaw::AcquireIgnoresVersion => {
                self.0.acquire(self.0.observe().await?.version.as_ref(), record).await
            }
            Flaw::TokenIsAlwaysOne => {
                self.0.acquire(expected, &record.clone().with_token(Token(1))).await
            }
            _ => self.0.acquire(expected, record).await,
        }
    }

    async fn renew(
        &self,
        expected: &Version,
        record: &LeaseRecord,
        renewal: Renewal,
    ) -> Result<Version, WriteError> {
        match (self.1, renewal) {
            (Flaw::KeepAliveProvesNothing, Renewal::MayBeSilent) => Ok(expected.clone()),
            _ => self.0.renew(expected, record, renewal).await,
        }
    }

    async fn release(&self, expected: &Version, record: &LeaseRecord) -> Result<(), WriteError> {
        self.0.release(expected, record).await
    }
}

#[async_trait]
impl Harness for Flawed<Stores> {
    async fn lock(&self, name: &str) -> Result<Arc<dyn LeaderLock>, StoreError> {
        Ok(Arc::new(Flawed(self.0.get(name)?, self.1)))
    }

    async fn delete(&self, name: &str, what: Deletion) {
        self.0.delete(name, what).await;
    }

    async fn plant_foreign_key(&self, name: &str, holder: &str) {
        self.0.plant_foreign_key(name, holder).await;
    }

    async fn remove_foreign_key(&self, name: &str) {
        self.0.remove_foreign_key(name).await;
    }
}

macro_rules! caught {
    ($($flaw:ident fails $check:ident with $message:literal;)*) => {$(
        #[test]
        #[should_panic(expected = $message)]
        fn $check() {
            conformance::run(checks::$check(&Flawed(Stores::new(RenewalStyle::KeptAlive), Flaw::$flaw)));
        }
    )*};
}

caught! {
    AcquireIgnoresVersion fails one_of_twenty_contenders_wins with "exactly one winner";
    KeepAliveProvesNothing fails a_deposed_holder_is_refused with "stale silent renew";
    MissingKeyMeansReleased fails a_deleted_key_frees_nothing with "two holders";
    TokenIsAlwaysOne fails tokens_rise_across_deletions with "did not rise";
    RecordsItsOwnTtl fails the_holders_ttl_decides with "two holders";
    OverstatesIdleTime fails idle_time_is_a_lower_bound with "idle for";
    WatchEndsAtOnce fails the_watch_wakes_on_each_change with "broke for no reason";
}
