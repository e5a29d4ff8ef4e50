//! One engine among records and services that no simulated cluster produces.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use dcs_core::machine::{Call, Reply};
use dcs_core::{
    Grant, Holder, LeaderKey, LeaseRecord, Mono, Nonce, Observation, RecordName, StoreError, Token,
    Version,
};
use ha_engine::records::{Claim, Cluster, RecordValue, Stored, SyncRecord, value_of};
use ha_engine::{
    Abilities, Action, Activity, Command, Condition, Effect, Engine, Id, Input, Position, Replica,
    Report, Settings, Setup, StopMode, SyncMode, SyncRule, Timeline,
};

/// Member `a`, whose store always answers, whose peers never do, and whose service never changes.
pub struct Alone {
    pub engine: Engine,
    now: Mono,
    revision: u64,
    pub lock: Observation,
    pub cluster: Cluster,
    report: Report,
    /// Each of them failed, but for changes of the rule if it `takes_rules`.
    pub actions: Vec<Action>,
    takes_rules: bool,
}

impl Alone {
    pub fn new(mode: SyncMode, report: Report) -> Self {
        let holder = Holder::new("a", Nonce(1));
        let mut setup =
            Setup::new(holder, "http://a", "a", Abilities::NONE.synchronous().durable(), 1);
        let mut settings = Settings::default();
        settings.synchronous_mode = mode;
        setup.config = settings.into();
        setup.may_bootstrap = false;
        Self {
            engine: Engine::new(Mono::ZERO, setup),
            now: Mono::ZERO,
            revision: 0,
            lock: Observation::new(None, None, LeaderKey::Absent),
            cluster: Cluster::default(),
            report,
            actions: Vec::new(),
            takes_rules: false,
        }
    }

    fn store(&mut self, value: RecordValue) -> Version {
        self.revision += 1;
        self.cluster.set(value, Version::new(self.revision));
        Version::new(self.revision)
    }

    fn claimed_by(&mut self, member: &str, token: u64, mut record: SyncRecord) {
        let (member, timeline) = (member.into(), self.report.timeline);
        let claim = Some(Arc::new(Claim::new(member, Token(token), timeline)));
        record.claim = claim;
        self.store(RecordValue::Sync(Arc::new(record)));
    }

    fn write_lock(&mut self, record: LeaseRecord) -> Grant {
        self.revision += 1;
        let (version, token) =
            (Version::new(self.revision), record.token.unwrap_or(Token(self.revision)));
        let key = if record.released { LeaderKey::Absent } else { LeaderKey::Written };
        let record = Some(record.with_token(token));
        self.lock = Observation::new(Some(version.clone()), record, key);
        Grant::new(version, token)
    }

    fn perform(&mut self, effect: Effect) -> Option<Input> {
        Some(match effect {
            Effect::Lock(request) => Input::Lock(
                request.id,
                match request.call {
                    Call::Observe => Reply::Observed(Ok(self.lock.clone())),
                    Call::Acquire { record, .. } => Reply::Acquired(Ok(self.write_lock(record))),
                    Call::Renew { record, .. } => {
                        Reply::Renewed(Ok(self.write_lock(record).version))
                    }
                    Call::Release { record, .. } => {
                        self.write_lock(record);
                        Reply::Released(Ok(()))
                    }
                },
            ),
            Effect::Load { id, .. } => Input::Loaded {
                id,
                result: Ok(self.cluster.clone()),
                wall_clock: Default::default(),
            },
            Effect::Write { id, value, .. } => Input::Written(id, Ok(self.store(value))),
            Effect::Announce { id, .. } => Input::Announced(id, Ok(())),
            Effect::Probe(id) => Input::Probed(id, self.report.clone()),
            Effect::Act(id, Action::SetSync(rule)) if self.takes_rules => {
                self.report.sync = rule;
                Input::Acted(id, Ok(()))
            }
            Effect::Act(id, action) => {
                self.actions.push(action);
                Input::Acted(id, Err("it would not".into()))
            }
            Effect::Stamp(id, stamp) => {
                self.report.stamp = Some(stamp);
                Input::Stamped(id, Ok(()))
            }
            Effect::FindEntry(id, _) => Input::FoundEntry(id, None),
            Effect::Ask { id, .. } => Input::Answered(id, None),
            Effect::Guard(lease) => Input::Guarded(lease),
            Effect::Answer(..) | Effect::Finish(..) | Effect::Changed(_) => return None,
        })
    }

    /// Gives the engine `input`, and runs it for four seconds. Each input takes a millisecond.
    pub fn run(&mut self, input: Input) {
        let (end, mut inputs) = (self.now + Duration::from_secs(4), VecDeque::from([input]));
        while self.now < end {
            let input = inputs.pop_front().unwrap_or_else(|| {
                self.now = self.engine.next_deadline().clamp(self.now, end);
                Input::Tick
            });
            self.now = self.now + Duration::from_millis(1);
            for effect in self.engine.handle(self.now, input) {
                inputs.extend(self.perform(effect));
            }
        }
    }
}

pub fn running(condition: Condition, timeline: Timeline) -> Report {
    let sealed = condition == Condition::Standby;
    let mut report = Report::new(condition);
    report.timeline = timeline;
    report.position = Some(Position(100));
    report.sealed = sealed;
    report
}

#[test]
fn a_claim_from_a_store_with_higher_tokens_does_not_bar_promotion_for_ever() {
    let mut member = Alone::new(SyncMode::Off, running(Condition::Standby, Timeline(1)));
    member.claimed_by("b", 1_000_000, SyncRecord::default());
    member.run(Input::Tick);
    assert!(matches!(member.actions.first(), Some(Action::Promote { .. })));
}

#[test]
fn without_timelines_a_primary_found_running_leads_only_under_its_own_claim() {
    for (claimant, leads) in [("a", true), ("b", false)] {
        let mut member = Alone::new(SyncMode::Off, running(Condition::Primary, Timeline::NONE));
        member.claimed_by(claimant, 1, SyncRecord::default());
        member.run(Input::Tick);
        assert_eq!(matches!(member.engine.activity(), Activity::Leading(_)), leads);
        assert_eq!(member.actions.contains(&Action::Stop(StopMode::Immediate)), !leads);
    }
}

#[test]
fn a_malformed_config_does_not_turn_synchronous_replication_off() {
    let sync = SyncRule { standbys: ["b".into()].into(), acks: 1 };
    let voters = sync.standbys.clone();
    let mut report = running(Condition::Primary, Timeline(1));
    report.sync = sync;
    let mut member = Alone::new(SyncMode::Off, report);
    let mut record = SyncRecord::default();
    record.leader = Some("a".into());
    record.voters = voters;
    member.claimed_by("a", 1, record);
    let fault = StoreError::Malformed { key: "config".into(), cause: "a typo".into() };
    member.cluster.config = Some(Stored { value: Err(fault), version: Version::new(0_u64) });
    member.run(Input::Tick);
    assert!(matches!(member.engine.activity(), Activity::Leading(_)));
    assert!(value_of(&member.cluster.sync).is_some_and(|record| record.lists("b")));
    assert_eq!(member.actions, []);
}

#[test]
fn a_foreign_primary_that_will_not_stop_for_a_reinitialization_is_tried_again() {
    let mut report = running(Condition::Primary, Timeline(1));
    report.identity = Some("1".into());
    let mut member = Alone::new(SyncMode::Off, report);
    member.store(RecordValue::Initialize(Arc::new("2".into())));
    let leader = r#"{"conn_url":"b","role":"primary","state":"running"}"#;
    member.cluster.members.insert("b".into(), Ok(Arc::new(serde_json::from_str(leader).unwrap())));
    member.lock.key = LeaderKey::Foreign { name: "b".into(), ttl: None };
    member.run(Input::Tick);
    assert_eq!(member.actions, []);
    member.run(Input::Command(Id(1), Command::Reinitialize { force: false, from_leader: false }));
    assert!(member.actions.len() > 1);
    assert!(member.actions.iter().all(|action| matches!(action, Action::Stop(_))));
}

#[test]
fn a_rule_or_a_record_that_lists_the_primary_itself_is_put_right() {
    let everyone = SyncRule { standbys: ["a".into(), "b".into()].into(), acks: 1 };
    for is_recorded in [false, true] {
        let mut report = running(Condition::Primary, Timeline(1));
        report.sync = everyone.clone();
        report.replicas = vec![Replica::new("b".into(), Position(100))];
        let mut member = Alone::new(SyncMode::Quorum, report);
        let config = r#"{"synchronous_mode":"quorum","synchronous_mode_strict":true}"#;
        member.cluster = crate::records::cluster(RecordName::Config, config);
        member.cluster.members.clear();
        member.takes_rules = true;
        let mut record = SyncRecord::default();
        if is_recorded {
            (record.leader, record.quorum) = (Some("a".into()), 1);
            record.voters = everyone.standbys.clone();
        }
        member.claimed_by("a", 1, record);
        member.run(Input::Tick);
        let without_itself = SyncRule { standbys: ["b".into()].into(), acks: 1 };
        assert_eq!(member.report.sync, without_itself);
    }
}
