//! The records and answers of a healthy cluster, for tests to spoil in one place.
//!
//! Its leader was promoted in term 5, on timeline 2 from position 50, and every log ends at 100.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use dcs_core::{Nonce, Token, Version};
use ha_engine::records::{
    Claim, Cluster, FailoverRequest, Member, MemberRole, MemberState, RecordValue, Serial,
    StatusRecord, SyncRecord, value_of,
};
use ha_engine::{
    DataId, Fork, Hex, Landmark, LogEnd, Name, Position, Settings, Standing, Timeline,
};
use serde_json::{Value, json};

pub const TERM: Token = Token(5);
pub const FORK: Fork = Fork { ended: Timeline(1), at: Position(50) };
pub const OTHER_DATA: Option<DataId> = Some(DataId(Hex(1)));

pub fn parsed<T: serde::de::DeserializeOwned>(json: Value) -> T {
    serde_json::from_value(json).unwrap()
}

pub fn new_version() -> Version {
    static LAST: AtomicU64 = AtomicU64::new(0);
    Version::new(LAST.fetch_add(1, Ordering::Relaxed))
}

pub fn names<T: FromIterator<Name>>(names: &str) -> T {
    names.split_whitespace().map(Name::from).collect()
}

pub fn url(name: &str) -> Arc<str> {
    format!("http://{name}").into()
}

pub fn data_of(name: &str) -> Option<DataId> {
    Some(DataId(Hex(name.as_bytes()[0].into())))
}

pub fn nonce_of(name: &str) -> Nonce {
    Nonce(name.as_bytes()[0].into())
}

pub fn log(position: u64) -> LogEnd {
    LogEnd { timeline: Timeline(2), position: Position(position) }
}

/// The cluster's entry that ends at `position`.
pub fn landmark(position: u64) -> Landmark {
    Landmark::new(log(position), Some(Hex(position)))
}

/// The answer of a sealed standby whose log ends at `position`.
pub fn standby(name: &str, position: u64) -> Standing {
    let mut standing = Standing::standby(log(position));
    standing.nonce = Some(nonce_of(name));
    standing.api_url = Some(url(name));
    standing.data_id = data_of(name);
    standing.landmark = Some(landmark(position));
    standing
}

pub fn failover_to(name: &str) -> FailoverRequest {
    parsed(json!({ "member": name }))
}

pub fn acceptance_of(name: &str) -> FailoverRequest {
    parsed(json!({ "member": name, "accepted_at": 1000 }))
}

/// Later than the records that [`led_by`] makes.
pub fn later_serial() -> Serial {
    parsed(json!({ "accepted_at": 0, "timeline": 2, "count": 20 }))
}

/// The records of `leader` and `voters`, of whom `quorum` may lack a commit.
pub fn led_by(leader: &str, voters: &str, quorum: usize) -> Cluster {
    let everyone: Vec<Name> = names(&format!("{leader} {voters}"));
    let mut claim = Claim::new(leader.into(), TERM, Timeline(2));
    claim.api_url = Some(url(leader));
    claim.branches =
        parsed(json!([{ "timeline": 1 }, { "timeline": 2, "fork": FORK, "by": leader }]));
    claim.members = everyone.iter().map(|name| (name.clone(), data_of(name))).collect();

    let mut cluster = Cluster::default();
    cluster.put(RecordValue::Initialize(Arc::new("ours".into())));
    cluster.put(RecordValue::Config(Arc::new(Settings::default().into())));
    cluster.put(RecordValue::History(Arc::new(vec![FORK.into()])));
    cluster.list_in_failsafe(&format!("{leader} {voters}"));
    cluster.edit_status(|status| status.position = Some(Position(100)));
    cluster.edit_sync(|sync| {
        (sync.leader, sync.voters, sync.quorum) = (Some(leader.into()), names(voters), quorum);
        (sync.claim, sync.serial) = (Some(Arc::new(claim)), 10);
    });
    everyone.iter().for_each(|name| cluster.edit_member(name, |_| {}));
    cluster.edit_member(leader, |member| {
        (member.role, member.leader, member.token) = (MemberRole::Primary, true, Some(TERM));
        member.forks = Some([FORK].into());
    });
    cluster
}

/// Writes to the records, as someone other than the engine under test.
pub trait Records {
    fn put(&mut self, value: RecordValue);
    fn sync_record(&self) -> SyncRecord;
    fn last_claim(&self) -> Claim;
    fn edit_sync(&mut self, edit: impl FnOnce(&mut SyncRecord));
    fn edit_claim(&mut self, edit: impl FnOnce(&mut Claim));
    fn edit_status(&mut self, edit: impl FnOnce(&mut StatusRecord));
    fn edit_settings(&mut self, edit: impl FnOnce(&mut Settings));
    /// A member without an entry first gets that of a running standby.
    fn edit_member(&mut self, name: &str, edit: impl FnOnce(&mut Member));
    fn list_in_failsafe(&mut self, members: &str);
    fn set_floor(&mut self, name: &str, landmark: Landmark);
}

impl Records for Cluster {
    fn put(&mut self, value: RecordValue) {
        self.set(value, new_version());
    }

    fn sync_record(&self) -> SyncRecord {
        value_of(&self.sync).cloned().unwrap_or_default()
    }

    fn last_claim(&self) -> Claim {
        Claim::clone(&self.sync_record().claim.expect("a claim"))
    }

    fn edit_sync(&mut self, edit: impl FnOnce(&mut SyncRecord)) {
        let mut record = self.sync_record();
        edit(&mut record);
        self.put(RecordValue::Sync(Arc::new(record)));
    }

    fn edit_claim(&mut self, edit: impl FnOnce(&mut Claim)) {
        self.edit_sync(|sync| edit(Arc::make_mut(sync.claim.as_mut().expect("a claim"))));
    }

    fn edit_status(&mut self, edit: impl FnOnce(&mut StatusRecord)) {
        let mut record = value_of(&self.status).cloned().unwrap_or_default();
        edit(&mut record);
        self.put(RecordValue::Status(Arc::new(record)));
    }

    fn edit_settings(&mut self, edit: impl FnOnce(&mut Settings)) {
        let stored = value_of(&self.config).map(|config| config.settings().clone());
        let mut settings = stored.unwrap_or_default();
        edit(&mut settings);
        self.put(RecordValue::Config(Arc::new(settings.into())));
    }

    fn edit_member(&mut self, name: &str, edit: impl FnOnce(&mut Member)) {
        let mut member = self.member(name).cloned().unwrap_or_else(|| {
            let mut member = Member::default();
            (member.conn_url, member.api_url) = (Some(name.into()), Some(url(name)));
            (member.role, member.state) = (MemberRole::Replica, MemberState::Running);
            (member.timeline, member.position) = (Timeline(2), Some(Position(100)));
            (member.nonce, member.data_id) = (Some(nonce_of(name)), data_of(name));
            member
        });
        edit(&mut member);
        self.members.insert(name.into(), Ok(Arc::new(member)));
    }

    fn list_in_failsafe(&mut self, members: &str) {
        let record = members.split_whitespace().map(|name| (name.into(), url(name)));
        self.put(RecordValue::Failsafe(Arc::new(record.collect())));
    }

    fn set_floor(&mut self, name: &str, landmark: Landmark) {
        let mut floor = json!(landmark);
        floor["data_id"] = json!(data_of(name));
        self.edit_status(|status| _ = status.floors.insert(name.into(), parsed(floor)));
    }
}
