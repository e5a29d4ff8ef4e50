//! A smart pointer to a lock or a store is one too.

use std::sync::Arc;

use async_trait::async_trait;

use crate::{
    ClusterStore, Grant, LeaderLock, LeaseRecord, Observation, RecordName, Renewal, Snapshot,
    StoreError, Ttl, Version, Watch, WriteError,
};

macro_rules! forward_through {
    ($pointer:ident) => {
        #[async_trait]
        impl<T: LeaderLock + ?Sized> LeaderLock for $pointer<T> {
            async fn observe(&self) -> Result<Observation, StoreError> {
                T::observe(self).await
            }

            async fn watch(&self) -> Result<Watch, StoreError> {
                T::watch(self).await
            }

            async fn acquire(
                &self,
                expected: Option<&Version>,
                record: &LeaseRecord,
            ) -> Result<Grant, WriteError> {
                T::acquire(self, expected, record).await
            }

            async fn renew(
                &self,
                expected: &Version,
                record: &LeaseRecord,
                renewal: Renewal,
            ) -> Result<Version, WriteError> {
                T::renew(self, expected, record, renewal).await
            }

            async fn release(
                &self,
                expected: &Version,
                record: &LeaseRecord,
            ) -> Result<(), WriteError> {
                T::release(self, expected, record).await
            }
        }

        #[async_trait]
        impl<T: ClusterStore + ?Sized> ClusterStore for $pointer<T> {
            async fn load(&self) -> Result<Snapshot, StoreError> {
                T::load(self).await
            }

            async fn watch(&self) -> Result<Watch, StoreError> {
                T::watch(self).await
            }

            async fn write(
                &self,
                name: RecordName,
                value: &str,
                expected: Option<&Version>,
            ) -> Result<Version, WriteError> {
                T::write(self, name, value, expected).await
            }

            async fn delete(&self, name: RecordName, expected: &Version) -> Result<(), WriteError> {
                T::delete(self, name, expected).await
            }

            async fn announce(
                &self,
                member: &str,
                value: &str,
                ttl: Ttl,
            ) -> Result<(), StoreError> {
                T::announce(self, member, value, ttl).await
            }

            async fn withdraw(&self, member: &str) -> Result<(), StoreError> {
                T::withdraw(self, member).await
            }
        }
    };
}

forward_through!(Arc);
forward_through!(Box);
