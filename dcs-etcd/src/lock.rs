//! The lock: a leader key on an etcd lease, and beside it the persistent lease record.

use std::time::Duration;

use async_trait::async_trait;
use dcs_core::layout::{KeyPath, check_value};
use dcs_core::{
    Grant, LeaderKey, LeaderLock, LeaseRecord, Observation, Renewal, StoreError, Token, Ttl,
    Version, Watch, WriteError,
};
use etcd_client::{Compare, CompareOp, KeyValue, Txn, TxnOp};

use crate::client::put_leased;
use crate::session::{KeptAlive, LeaseId, Outcome, RaftTerm, Session};
use crate::{Etcd, EtcdConfig};

/// Ties the record to one leader key. The name would not, as Patroni takes over a key by name.
const LEASE_FIELD: &str = "etcd_lease";

/// One [`LeaderLock`] in etcd.
#[derive(Clone, Debug)]
pub struct EtcdLock {
    etcd: Etcd,
    leader_key: String,
    record_key: String,
}

/// A lock's [`Version`]. A key that is absent has revision 0, also in etcd's comparisons.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Mark {
    record: i64,
    leader: i64,
    /// The leader key's lease, if that key belongs to the record.
    lease: Option<LeaseId>,
    /// The lease that the last holder left when it released the lock.
    bequest: Option<LeaseId>,
}

impl EtcdLock {
    /// Connects with default settings. Several locks should share one [`Etcd`] instead.
    pub async fn connect(
        endpoints: impl IntoIterator<Item = impl AsRef<str>>,
        path: &str,
    ) -> Result<Self, StoreError> {
        KeyPath::new(path)?;
        Etcd::connect(EtcdConfig::new(endpoints)).await?.lock(path)
    }

    pub(crate) fn new(etcd: Etcd, path: &KeyPath) -> Self {
        Self { etcd, leader_key: path.leader(), record_key: path.lease() }
    }

    /// Reads both keys at one revision. A key of ours is reported as just kept alive.
    async fn read(&self, session: &Session) -> Result<(Observation, RaftTerm), StoreError> {
        let reads = [TxnOp::get(&*self.leader_key, None), TxnOp::get(&*self.record_key, None)];
        let Outcome { found, term, .. } = session.txn(Txn::new().and_then(reads)).await?;
        let find = |key: &str| found.iter().find(|entry| entry.key() == key.as_bytes());
        Ok((self.interpret(find(&self.leader_key), find(&self.record_key))?, term))
    }

    fn interpret(
        &self,
        leader: Option<&KeyValue>,
        stored: Option<&KeyValue>,
    ) -> Result<Observation, StoreError> {
        let revision = |entry: Option<&KeyValue>| entry.map_or(0, KeyValue::mod_revision);
        let mut mark =
            Mark { record: revision(stored), leader: revision(leader), ..Mark::default() };
        let decoded = stored.map(|entry| LeaseRecord::decode(&self.record_key, entry.value()));
        let mut record = decoded.transpose()?;
        if let Some(record) = &mut record {
            record.token.get_or_insert(Token(mark.record.cast_unsigned()));
            let tie = record.extra.remove(LEASE_FIELD).and_then(|tie| unhex(tie.as_str()?));
            match leader {
                None if record.released => mark.bequest = tie,
                Some(key) if !record.released && key.value() == record.holder.name.as_bytes() => {
                    mark.lease = tie.filter(|tie| tie.0 == key.lease());
                }
                _ => {}
            }
        }
        let key = match (leader, mark.lease) {
            (None, _) => LeaderKey::Absent,
            (Some(_), Some(_)) => LeaderKey::KeptAlive { idle: Duration::ZERO },
            (Some(key), None) => {
                LeaderKey::Foreign { name: String::from_utf8_lossy(key.value()).into(), ttl: None }
            }
        };
        let version = (mark != Mark::default()).then(|| Version::new(mark));
        Ok(Observation::new(version, record, key))
    }

    async fn observe_on(&self, session: Session) -> Result<Observation, StoreError> {
        let (seen, term) = self.read(&session).await?;
        let lease = seen.version.as_ref().and_then(|version| version.get::<Mark>()?.lease);
        let Some(lease) = lease else { return Ok(seen) };
        let idle = session.idle(lease).await?;
        if idle == Some(Duration::ZERO) {
            return Ok(seen);
        }
        // A deposed etcd leader counts on while keep-alives go to its successor. Only a quorum read
        // in the same Raft term shows that there was no successor yet.
        let (again, term_again) = self.read(&session).await?;
        Ok(match idle.filter(|_| term_again == term && again.version == seen.version) {
            Some(idle) => {
                Observation::new(again.version, again.record, LeaderKey::KeptAlive { idle })
            }
            None => again,
        })
    }

    /// Runs `writes` if the lock is still at `expected`. Without any, it is a quorum read.
    async fn swap(&self, expected: Mark, writes: Vec<TxnOp>) -> Result<Outcome, WriteError> {
        let unchanged = [
            Compare::mod_revision(&*self.record_key, CompareOp::Equal, expected.record),
            Compare::mod_revision(&*self.leader_key, CompareOp::Equal, expected.leader),
        ];
        let outcome = self.etcd.txn(Txn::new().when(unchanged).and_then(writes)).await?;
        if outcome.succeeded { Ok(outcome) } else { Err(WriteError::Refused) }
    }

    async fn keep_alive(&self, lease: LeaseId) -> Result<Option<KeptAlive>, StoreError> {
        self.etcd.pool.call(|session| async move { session.keep_alive(lease).await }).await
    }

    /// A keep-alive comes first: whoever sees the new record must also see the new countdown.
    async fn swap_after(
        &self,
        kept: KeptAlive,
        expected: Mark,
        writes: Vec<TxnOp>,
    ) -> Result<Outcome, WriteError> {
        let outcome = self.swap(expected, writes).await?;
        if outcome.term != kept.term {
            // A deposed etcd leader acknowledges keep-alives that its successor never hears of.
            let doubt = StoreError::Unavailable("etcd changed its leader during the call".into());
            return Err(WriteError::Unknown(doubt));
        }
        Ok(outcome)
    }

    /// Restarts the lease that a release left, if it has `ttl`. Unlike a grant, that costs no write.
    async fn inherit(&self, mark: Mark, ttl: Ttl) -> Result<Option<KeptAlive>, StoreError> {
        let Some(lease) = mark.bequest else { return Ok(None) };
        Ok(self.keep_alive(lease).await?.filter(|kept| kept.ttl == ttl.duration()))
    }

    fn put_record(&self, record: &LeaseRecord, lease: Option<LeaseId>) -> TxnOp {
        let mut record = record.clone();
        record.extra.extend(lease.map(|lease| (LEASE_FIELD.into(), hex(lease).into())));
        TxnOp::put(&*self.record_key, record.encode(), None)
    }
}

#[async_trait]
impl LeaderLock for EtcdLock {
    async fn observe(&self) -> Result<Observation, StoreError> {
        self.etcd.pool.call(|session| self.observe_on(session)).await
    }

    async fn watch(&self) -> Result<Watch, StoreError> {
        let keys = [self.leader_key.clone(), self.record_key.clone()];
        let is_ours = move |key: &[u8]| keys.iter().any(|ours| ours.as_bytes() == key);
        // The record's key starts with the leader key.
        self.etcd.watch(&self.leader_key, is_ours).await
    }

    async fn acquire(
        &self,
        expected: Option<&Version>,
        record: &LeaseRecord,
    ) -> Result<Grant, WriteError> {
        let expected = expected.map(mark_of).transpose()?.unwrap_or_default();
        check_value(&record.encode())?;
        let writes = |lease| {
            let key = put_leased(&self.leader_key, &record.holder.name, lease);
            vec![key, self.put_record(record, Some(lease))]
        };
        let inherited = self.inherit(expected, record.ttl).await.map_err(WriteError::NotApplied)?;
        let (lease, Outcome { revision, .. }) = match inherited {
            Some(kept) => (kept.lease, self.swap_after(kept, expected, writes(kept.lease)).await?),
            None => {
                let granting =
                    self.etcd.pool.call(|session| async move { session.grant(record.ttl).await });
                let lease = granting.await.map_err(WriteError::NotApplied)?;
                let swapped = self.swap(expected, writes(lease)).await;
                if let Err(WriteError::Refused | WriteError::NotApplied(_)) = swapped {
                    self.etcd.discard(lease).await;
                }
                (lease, swapped?)
            }
        };
        let mark = Mark { record: revision, leader: revision, lease: Some(lease), bequest: None };
        let token = record.token.unwrap_or(Token(revision.cast_unsigned()));
        Ok(Grant::new(Version::new(mark), token))
    }

    async fn renew(
        &self,
        expected: &Version,
        record: &LeaseRecord,
        renewal: Renewal,
    ) -> Result<Version, WriteError> {
        let mark = mark_of(expected)?;
        let lease = mark.lease.ok_or(WriteError::Refused)?;
        let writes = match renewal {
            Renewal::MayBeSilent => Vec::new(),
            Renewal::MustWrite => {
                check_value(&record.encode())?;
                vec![self.put_record(record, Some(lease))]
            }
        };
        let kept = self.keep_alive(lease).await?.ok_or(WriteError::Refused)?;
        let outcome = self.swap_after(kept, mark, writes).await?;
        Ok(match renewal {
            Renewal::MayBeSilent => expected.clone(),
            Renewal::MustWrite => Version::new(Mark { record: outcome.revision, ..mark }),
        })
    }

    async fn release(&self, expected: &Version, record: &LeaseRecord) -> Result<(), WriteError> {
        let mark = mark_of(expected)?;
        check_value(&record.encode())?;
        let key = TxnOp::delete(&*self.leader_key, None);
        // The lease is left to the successor. Without one, it runs out.
        self.swap(mark, vec![key, self.put_record(record, mark.lease)]).await.map(drop)
    }
}

fn mark_of(version: &Version) -> Result<Mark, WriteError> {
    version.mark().copied()
}

/// As `etcdctl` prints it.
fn hex(lease: LeaseId) -> String {
    format!("{:016x}", lease.0)
}

fn unhex(text: &str) -> Option<LeaseId> {
    u64::from_str_radix(text, 16).ok().map(|id| LeaseId(id.cast_signed()))
}
