//! What the store holds, and its transactions.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dcs_core::machine::{Call, Reply};
use dcs_core::{
    Grant, LeaderKey, LeaseRecord, Observation, Renewal, StoreError, Token, Ttl, Version,
    WriteError,
};
use ha_engine::records::{self, Cluster, RecordValue, Stored, value_of};
use ha_engine::{Config, Name};

use super::Serial;
use super::clock::{NEVER, Nanos, SECOND, nanos};
use crate::{Member, Members, StoreKind};

/// So many earlier states of the lock are kept for stale reads.
const REMEMBERED: usize = 8;

#[derive(Clone)]
pub struct Store {
    pub cluster: Cluster,
    /// What the `config` record held before it was made malformed, or lost.
    spoiled_config: Option<Arc<Config>>,
    kind: StoreKind,
    /// Tells its versions from those of any other store.
    incarnation: Serial,
    revision: u64,
    lock: Observation,
    /// When the leader key's countdown began.
    kept_alive_at: Nanos,
    /// When the lock last changed in more than its counter.
    pub(super) term_changed_at: Nanos,
    /// Earlier states of the lock, and until when each stood.
    past: VecDeque<(Observation, Nanos)>,
    /// When each member last announced itself, and for how long.
    announced: [Option<(Nanos, Ttl)>; Member::LIMIT],
    /// Whether the lock, and the cluster, have changed since their watches were last woken.
    pub(super) unannounced: [bool; 2],
}

impl Store {
    pub(super) fn new(kind: StoreKind, incarnation: Serial) -> Self {
        Self {
            cluster: Cluster::default(),
            spoiled_config: None,
            kind,
            incarnation,
            revision: 0,
            lock: Observation::new(None, None, LeaderKey::Absent),
            kept_alive_at: 0,
            term_changed_at: 0,
            past: VecDeque::new(),
            announced: [None; Member::LIMIT],
            unannounced: [false; 2],
        }
    }

    pub fn lease(&self) -> Option<&LeaseRecord> {
        self.lock.record.as_ref()
    }

    /// The member that the lease record names, unless it has released the lock.
    pub fn holder(&self) -> Option<Member> {
        Member::named(&self.lease().filter(|record| !record.released)?.holder.name)
    }

    pub(super) fn is_lock_deleted(&self) -> bool {
        self.lock.version.is_none() && !self.past.is_empty()
    }

    fn next_version(&mut self) -> Version {
        self.revision += 1;
        Version::new((self.incarnation, self.revision))
    }

    fn set_lock(&mut self, now: Nanos, record: Option<LeaseRecord>, keyed: bool) -> Version {
        let term = |record: Option<&LeaseRecord>| record.map(|r| (r.token, r.ttl, r.released));
        if term(record.as_ref()) != term(self.lease()) {
            self.term_changed_at = now;
        }
        let key = match self.kind {
            _ if !keyed => LeaderKey::Absent,
            StoreKind::Etcd => LeaderKey::KeptAlive { idle: Duration::ZERO },
            _ => LeaderKey::Written,
        };
        let version = self.next_version();
        let lock = Observation::new(record.is_some().then(|| version.clone()), record, key);
        self.past.truncate(REMEMBERED);
        self.past.push_front((std::mem::replace(&mut self.lock, lock), now));
        self.kept_alive_at = now;
        self.unannounced[0] = true;
        version
    }

    /// Reads the lock as it stood at `as_of`. The countdown is never stale.
    fn observe(&self, now: Nanos, as_of: Nanos) -> Observation {
        if let Some((past, _)) = self.past.iter().take_while(|(_, until)| as_of < *until).last() {
            return past.clone();
        }
        let mut seen = self.lock.clone();
        if let LeaderKey::KeptAlive { idle } = &mut seen.key {
            *idle = Duration::from_secs((now - self.kept_alive_at) / SECOND);
        }
        seen
    }

    pub(super) fn lock_call(&mut self, now: Nanos, as_of: Nanos, call: Call) -> Reply {
        let current = self.lock.version.as_ref();
        match call {
            Call::Observe => Reply::Observed(Ok(self.observe(now, as_of))),
            Call::Acquire { expected, record } if expected.as_ref() == current => {
                let token = record.token.unwrap_or(Token(self.revision + 1));
                let record = record.with_token(token);
                Reply::Acquired(Ok(Grant::new(self.set_lock(now, Some(record), true), token)))
            }
            Call::Renew { expected, record, renewal }
                if Some(&expected) == current && self.lock.key != LeaderKey::Absent =>
            {
                if self.kind == StoreKind::Etcd && renewal == Renewal::MayBeSilent {
                    self.kept_alive_at = now;
                    return Reply::Renewed(Ok(expected));
                }
                Reply::Renewed(Ok(self.set_lock(now, Some(record), true)))
            }
            Call::Release { expected, record } if Some(&expected) == current => {
                self.set_lock(now, Some(record), false);
                Reply::Released(Ok(()))
            }
            Call::Acquire { .. } => Reply::Acquired(Err(WriteError::Refused)),
            Call::Renew { .. } => Reply::Renewed(Err(WriteError::Refused)),
            Call::Release { .. } => Reply::Released(Err(WriteError::Refused)),
        }
    }

    /// Becomes a new store with the contents of `backup`, or with none.
    pub(super) fn replace(&mut self, now: Nanos, incarnation: Serial, backup: Option<Self>) {
        let config = self.config().cloned().map(Arc::new);
        let old = std::mem::replace(self, Self::new(self.kind, incarnation));
        (self.spoiled_config, self.unannounced) = (config, [true; 2]);
        let Some(Self { cluster, revision, lock, announced, .. }) = backup else { return };
        self.cluster = cluster;
        (self.cluster.config, self.cluster.failover) = (old.cluster.config, old.cluster.failover);
        (self.revision, self.spoiled_config) = (revision, old.spoiled_config);
        self.announced = announced.map(|entry| entry.map(|(_, ttl)| (now, ttl)));
        self.set_lock(now, lock.record, lock.key != LeaderKey::Absent);
        self.past.clear();
    }

    pub(super) fn delete_lock(&mut self, now: Nanos) {
        self.set_lock(now, None, false);
    }

    pub(super) fn put(&mut self, value: RecordValue) -> Version {
        let version = self.next_version();
        self.cluster.set(value, version.clone());
        self.unannounced[1] = true;
        version
    }

    /// The last good `config` record.
    pub(super) fn config(&self) -> Option<&Config> {
        value_of(&self.cluster.config).or(self.spoiled_config.as_deref())
    }

    pub(super) fn spoil_config(&mut self) -> Option<()> {
        self.spoiled_config = Some(self.cluster.config.as_ref()?.value.clone().ok()?);
        let fault = StoreError::Malformed { key: "config".into(), cause: "a typo".into() };
        self.cluster.config = Some(Stored { value: Err(fault), version: self.next_version() });
        self.unannounced[1] = true;
        Some(())
    }

    pub(super) fn repair_config(&mut self) -> Option<()> {
        let config =
            self.spoiled_config.take().filter(|_| value_of(&self.cluster.config).is_none())?;
        self.put(RecordValue::Config(config));
        Some(())
    }

    pub(super) fn announce(
        &mut self,
        now: Nanos,
        (member, name): (Member, &Name),
        entry: Arc<records::Member>,
        ttl: Ttl,
    ) {
        self.announced[member.index()] = Some((now, ttl));
        if !matches!(self.cluster.members.get(name), Some(Ok(stored)) if *stored == entry) {
            self.cluster.members.insert(name.clone(), Ok(entry));
            self.unannounced[1] = true;
        }
    }

    pub(super) fn withdraw(&mut self, member: Member) {
        self.announced[member.index()] = None;
        self.unannounced[1] |= self.cluster.members.remove(member.name()).is_some();
    }

    /// The member whose leader key is there.
    fn key_owner(&self) -> Option<Member> {
        self.holder().filter(|_| self.lock.key != LeaderKey::Absent)
    }

    pub(super) fn drop_keys(&mut self, now: Nanos, member: Member) {
        self.withdraw(member);
        if self.key_owner() == Some(member) {
            self.set_lock(now, self.lock.record.clone(), false);
        }
    }

    pub(super) fn restart_countdown(&mut self, now: Nanos, member: Member) {
        if let Some((at, _)) = &mut self.announced[member.index()] {
            *at = now;
        }
        if self.key_owner() == Some(member) {
            self.kept_alive_at = now;
        }
    }

    fn expiry(&self, since: Nanos, ttl: Ttl) -> Nanos {
        match self.kind {
            StoreKind::Etcd => since + nanos(ttl.duration()),
            StoreKind::Consul => since + 2 * nanos(ttl.duration()),
            StoreKind::Kubernetes => NEVER,
        }
    }

    /// Removes the expired keys of `mortal` members, and returns when the next one expires.
    pub(super) fn sweep(&mut self, now: Nanos, mortal: Members) -> Nanos {
        let mut next = NEVER;
        for member in mortal.iter() {
            match self.announced[member.index()].map(|(at, ttl)| self.expiry(at, ttl)) {
                Some(expiry) if expiry <= now => self.withdraw(member),
                expiry => next = next.min(expiry.unwrap_or(NEVER)),
            }
        }
        let keyed = self.lease().filter(|_| self.key_owner().is_some_and(|m| mortal.contains(m)));
        match keyed.map(|record| self.expiry(self.kept_alive_at, record.ttl)) {
            Some(expiry) if expiry <= now => {
                self.set_lock(now, self.lock.record.clone(), false);
                next
            }
            expiry => next.min(expiry.unwrap_or(NEVER)),
        }
    }
}
