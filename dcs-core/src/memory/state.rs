//! What the in-memory store holds, and its transactions.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use super::RenewalStyle;
use crate::layout::{check_member_name, check_value};
use crate::{
    Grant, LeaderKey, LeaseRecord, Mono, Observation, Record, RecordName, Renewal, Snapshot,
    StoreError, Token, Ttl, Version, WriteError,
};

#[derive(Debug, Default)]
pub(super) struct State {
    style: RenewalStyle,
    pub(super) outage: bool,
    /// Counts the changes of the lock. It outlives every deletion, so tokens only rise.
    pub(super) lock_revision: u64,
    /// Counts the changes of the records and members.
    pub(super) cluster_revision: u64,
    lease: Option<LeaseRecord>,
    key: Option<Key>,
    records: BTreeMap<RecordName, Record>,
    /// Each member's value, and when it expires.
    members: BTreeMap<String, (String, Mono)>,
}

#[derive(Debug)]
pub(super) enum Key {
    Written,
    KeptAlive { since: Mono, ttl: Ttl },
    Foreign { name: Arc<str>, ttl: Option<Duration> },
}

impl State {
    pub(super) fn new(style: RenewalStyle) -> Self {
        Self { style, ..Self::default() }
    }

    /// Removes what has expired.
    pub(super) fn sweep(&mut self, now: Mono) {
        if self.key_expiry() <= now {
            self.set_key(None);
        }
        let members = self.members.len();
        self.members.retain(|_, (_, expiry)| now < *expiry);
        self.cluster_revision += u64::from(self.members.len() != members);
    }

    pub(super) fn next_expiry(&self) -> Mono {
        self.members.values().map(|(_, expiry)| *expiry).fold(self.key_expiry(), Mono::min)
    }

    fn key_expiry(&self) -> Mono {
        match self.key {
            Some(Key::KeptAlive { since, ttl }) => since + ttl.duration(),
            _ => Mono::NEVER,
        }
    }

    pub(super) fn set_key(&mut self, key: Option<Key>) {
        self.lock_revision += u64::from(self.key.is_some() || key.is_some());
        self.key = key;
    }

    pub(super) fn clear(&mut self) {
        *self = Self {
            outage: self.outage,
            lock_revision: self.lock_revision + 1,
            cluster_revision: self.cluster_revision + 1,
            ..Self::new(self.style)
        };
    }

    fn lock_version(&self) -> Option<Version> {
        (self.lease.is_some() || self.key.is_some()).then(|| Version::new(self.lock_revision))
    }

    fn own_key(&self, now: Mono, ttl: Ttl) -> Option<Key> {
        Some(match self.style {
            RenewalStyle::Written => Key::Written,
            RenewalStyle::KeptAlive => Key::KeptAlive { since: now, ttl },
        })
    }

    fn store_lock(&mut self, record: LeaseRecord, key: Option<Key>) -> Result<Version, WriteError> {
        check_value(&record.encode())?;
        (self.lease, self.key) = (Some(record), key);
        self.lock_revision += 1;
        Ok(Version::new(self.lock_revision))
    }

    pub(super) fn observe(&self, now: Mono) -> Observation {
        let key = match &self.key {
            None => LeaderKey::Absent,
            Some(Key::Written) => LeaderKey::Written,
            // Whole seconds, as etcd reports them.
            Some(Key::KeptAlive { since, .. }) => {
                LeaderKey::KeptAlive { idle: Duration::from_secs((now - *since).as_secs()) }
            }
            Some(Key::Foreign { name, ttl }) => {
                LeaderKey::Foreign { name: name.clone(), ttl: *ttl }
            }
        };
        Observation { version: self.lock_version(), record: self.lease.clone(), key }
    }

    pub(super) fn acquire(
        &mut self,
        now: Mono,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError> {
        compare(self.lock_version().as_ref(), expected)?;
        let token = record.token.unwrap_or(Token(self.lock_revision + 1));
        let key = self.own_key(now, record.ttl);
        let version = self.store_lock(LeaseRecord { token: Some(token), ..record.clone() }, key)?;
        Ok(Grant { version, token })
    }

    pub(super) fn renew(
        &mut self,
        now: Mono,
        expected: &Version,
        record: &LeaseRecord,
        renewal: Renewal,
    ) -> Result<Version, WriteError> {
        compare(self.lock_version().as_ref(), Some(expected))?;
        match (&mut self.key, renewal) {
            (None | Some(Key::Foreign { .. }), _) => Err(WriteError::Refused),
            (Some(Key::KeptAlive { since, .. }), Renewal::MayBeSilent) => {
                *since = now;
                Ok(expected.clone())
            }
            _ => self.store_lock(record.clone(), self.own_key(now, record.ttl)),
        }
    }

    pub(super) fn release(
        &mut self,
        expected: &Version,
        record: &LeaseRecord,
    ) -> Result<(), WriteError> {
        compare(self.lock_version().as_ref(), Some(expected))?;
        self.store_lock(record.clone(), None).map(drop)
    }

    pub(super) fn load(&self) -> Snapshot {
        let members = self.members.iter().map(|(name, (value, _))| (name.clone(), value.clone()));
        Snapshot { records: self.records.clone(), members: members.collect() }
    }

    pub(super) fn write(
        &mut self,
        name: RecordName,
        value: &str,
        expected: Option<&Version>,
    ) -> Result<Version, WriteError> {
        check_value(value)?;
        compare(self.records.get(&name).map(|record| &record.version), expected)?;
        self.cluster_revision += 1;
        let version = Version::new(self.cluster_revision);
        self.records.insert(name, Record { value: value.into(), version: version.clone() });
        Ok(version)
    }

    pub(super) fn delete(
        &mut self,
        name: RecordName,
        expected: &Version,
    ) -> Result<(), WriteError> {
        compare(self.records.get(&name).map(|record| &record.version), Some(expected))?;
        self.cluster_revision += 1;
        self.records.remove(&name);
        Ok(())
    }

    pub(super) fn announce(
        &mut self,
        member: &str,
        value: &str,
        expiry: Mono,
    ) -> Result<(), StoreError> {
        check_member_name(member)?;
        check_value(value)?;
        let before = self.members.insert(member.into(), (value.into(), expiry));
        self.cluster_revision += u64::from(before.is_none_or(|(before, _)| before != value));
        Ok(())
    }

    pub(super) fn withdraw(&mut self, member: &str) -> Result<(), StoreError> {
        check_member_name(member)?;
        self.cluster_revision += u64::from(self.members.remove(member).is_some());
        Ok(())
    }
}

fn compare(current: Option<&Version>, expected: Option<&Version>) -> Result<(), WriteError> {
    if current == expected { Ok(()) } else { Err(WriteError::Refused) }
}
