use std::collections::BTreeMap;
use std::sync::Arc;

use dcs_core::{Token, Version};
use ha_engine::eligibility::{Ballot, Evidence, Facts, Grounds, Reason, Verdict};
use ha_engine::records::{
    Claim, Cluster, FailoverRequest, HistoryRow, RecordValue, StatusRecord, SyncRecord,
};
use ha_engine::{Fork, LogEnd, Name, Position, Settings, Standing, SyncMode, Timeline, explain};
use proptest::prelude::*;

/// A cluster on timeline 2 whose primary `a` published position 10,000 and is lost.
struct Election {
    settings: Settings,
    cluster: Cluster,
    request: Option<FailoverRequest>,
    answers: BTreeMap<Name, Option<Standing>>,
}

impl Election {
    fn new(mode: SyncMode, voters: &[&str], quorum: usize) -> Self {
        let mut settings = Settings::default();
        settings.synchronous_mode = mode;
        settings.maximum_lag_on_failover = 100;
        let answers = voters.iter().chain(&["a"]).map(|name| (Name::from(*name), None)).collect();
        let mut sync = SyncRecord::default();
        sync.leader = (mode != SyncMode::Off).then(|| "a".into());
        sync.voters = voters.iter().map(|name| Name::from(*name)).collect();
        sync.quorum = quorum;
        sync.claim = Some(Arc::new(Claim::new("a".into(), Token(1), Timeline(2))));
        let mut status = StatusRecord::default();
        status.position = Some(Position(10_000));
        let row = HistoryRow::from(Fork { ended: Timeline(1), at: Position(5) });
        Self { settings, cluster: Cluster::default(), request: None, answers }
            .with(RecordValue::Sync(Arc::new(sync)))
            .with(RecordValue::Status(Arc::new(status)))
            .with(RecordValue::History(Arc::new(vec![row])))
    }

    fn with(mut self, record: RecordValue) -> Self {
        self.cluster.set(record, Version::new(1));
        self
    }

    fn answer(mut self, name: &str, standing: Standing) -> Self {
        self.answers.insert(name.into(), Some(standing));
        self
    }

    fn requested(mut self, leader: Option<&str>, candidate: &str) -> Self {
        let (leader, candidate) = (leader.map(Name::from), Some(candidate.into()));
        let mut request = FailoverRequest::default();
        request.leader = leader;
        request.candidate = candidate;
        self.request = Some(request);
        self
    }

    fn verdict(&self, name: &str) -> Verdict {
        explain(&self.settings, &self.cluster, self.request.as_ref(), &self.answers)[name].clone()
    }

    #[track_caller]
    fn refuses(&self, name: &str, reason: Reason) -> &Self {
        assert_eq!(self.verdict(name), Verdict::Ineligible(reason));
        self
    }

    #[track_caller]
    fn admits(&self, name: &str, grounds: Grounds) -> &Self {
        assert_eq!(self.verdict(name), Verdict::Eligible(grounds));
        self
    }
}

fn log(position: u64) -> LogEnd {
    LogEnd { timeline: Timeline(2), position: Position(position) }
}

fn at(position: u64) -> Standing {
    Standing::standby(log(position))
}

fn with_priority(failover_priority: u32, position: u64) -> Standing {
    let mut standing = at(position);
    standing.failover_priority = failover_priority;
    standing
}

#[test]
fn an_acceptance_that_only_a_memory_holds_does_not_set_the_stores_primary_aside() {
    let mut accepted = Standing::standby(LogEnd { timeline: Timeline(3), position: Position(50) });
    let serial = r#"{"accepted_at": 1, "timeline": 3, "count": 9}"#;
    accepted.serial = serde_json::from_str(serial).unwrap();
    accepted.remembered = Some(Arc::new(Claim::new("c".into(), Token(1), Timeline(3))));
    let mut election = Election::new(SyncMode::Quorum, &[], 0).answer("c", accepted);
    election.cluster.members.insert("c".into(), Ok(Arc::default()));
    election.refuses("c", Reason::StoreBehind("a".into()));
}

#[test]
fn asynchronously_lag_and_timeline_bar_and_then_position_beats_priority() {
    Election::new(SyncMode::Off, &[], 0)
        .answer("lagging", at(9_899))
        .answer("old", Standing::standby(LogEnd { timeline: Timeline(1), ..log(20_000) }))
        .answer("tagged", with_priority(0, 10_000))
        .answer("favoured", with_priority(9, 9_900))
        .answer("level", at(9_950))
        .answer("best", with_priority(2, 9_950))
        .refuses("lagging", Reason::Lagging { lag: 101, limit: 100 })
        .refuses("old", Reason::OldTimeline { own: Timeline(1), cluster: Timeline(2) })
        .refuses("tagged", Reason::NoFailover)
        .refuses("favoured", Reason::Behind { member: "best".into(), log: log(9_950) })
        .refuses("level", Reason::Outranked("best".into()))
        .admits("best", Grounds::WithinLag { lag: 50 });
}

#[test]
fn the_lag_limit_does_not_bar_a_member_that_is_proven_complete() {
    Election::new(SyncMode::On, &["b"], 0)
        .answer("b", at(1_000))
        .answer("c", at(10_000))
        .refuses("c", Reason::NotInSyncSet { leader: "a".into() })
        .admits("b", Grounds::Quorum { votes: 1, needed: 1 });
}

#[test]
fn a_stale_standby_that_returns_alone_waits_unless_an_operator_accepts_the_loss() {
    let too_few = Reason::TooFewVotes { votes: 1, needed: 2 };
    let election = Election::new(SyncMode::Quorum, &["b", "c"], 1).answer("c", at(10_000));
    election.refuses("c", too_few.clone());
    let switchover = election.requested(Some("a"), "c");
    switchover.refuses("c", too_few.clone());
    switchover.requested(None, "c").admits("c", Grounds::Forced(Box::new(too_few)));
}

#[test]
fn a_failover_does_not_waive_the_fencing_of_the_old_primary() {
    let failsafe = [("a".into(), "http://a".into())].into();
    let mut election = Election::new(SyncMode::Off, &[], 0)
        .with(RecordValue::Failsafe(Arc::new(failsafe)))
        .answer("b", at(10_000))
        .requested(None, "b");
    election.refuses("b", Reason::NotInFailsafe);
    election.request.as_mut().unwrap().old_primary_is_down = true;
    election.admits("b", Grounds::WithinLag { lag: 0 });
}

#[test]
fn with_the_sync_record_lost_every_member_must_be_heard() {
    let mut election = Election::new(SyncMode::Quorum, &["b"], 0).answer("b", at(10_000));
    election.cluster.sync = None;
    election.refuses("b", Reason::TooFewVotes { votes: 1, needed: 2 });
    election.answer("a", at(9_990)).admits("b", Grounds::WithinLag { lag: 0 });
}

#[test]
fn an_emptied_sync_record_counts_as_lost() {
    Election::new(SyncMode::Quorum, &["b"], 0)
        .with(RecordValue::Sync(Arc::default()))
        .answer("b", at(10_000))
        .refuses("b", Reason::TooFewVotes { votes: 1, needed: 2 });
}

#[test]
fn only_the_stored_settings_set_the_sync_record_aside() {
    let mut election = Election::new(SyncMode::On, &["b"], 0).answer("c", at(10_000));
    election.settings.synchronous_mode = SyncMode::Off;
    election.refuses("c", Reason::TooFewVotes { votes: 0, needed: 1 });
    let stored = RecordValue::Config(Arc::new(election.settings.clone().into()));
    election.with(stored).admits("c", Grounds::WithinLag { lag: 0 });
}

#[test]
fn a_claim_that_the_history_has_passed_does_not_name_the_last_primary() {
    let election = Election::new(SyncMode::Off, &[], 0).answer("a", at(500));
    election.admits("a", Grounds::WholeLog);
    let row = HistoryRow::from(Fork { ended: Timeline(2), at: Position(500) });
    election
        .with(RecordValue::History(Arc::new(vec![row])))
        .refuses("a", Reason::OldTimeline { own: Timeline(2), cluster: Timeline(3) });
}

#[test]
fn a_primary_that_returns_with_less_than_it_published_waits_for_the_others() {
    let Election { settings, cluster, .. } = Election::new(SyncMode::On, &["b"], 0);
    let (a, b) = (Name::from("a"), Name::from("b"));
    let decide = |standing: Standing| {
        let mut facts = Facts::new(&settings, &cluster);
        facts.final_votes = true;
        let pending = Evidence::Pending { failover_priority: 1 };
        Ballot::new(facts, &[(&a, Evidence::Answered(&standing)), (&b, pending)])
            .decide(&a, &standing)
    };
    assert_eq!(decide(at(10_000)), Verdict::Eligible(Grounds::WholeLog));
    assert_eq!(decide(at(9_000)), Verdict::Undecided(b.clone()));
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn whoever_is_eligible_holds_every_acknowledged_commit(
        standbys in prop::collection::vec((0..6_u64, any::<bool>(), 0..3_u32), 1..7),
        acks in any::<prop::sample::Index>(),
    ) {
        let names: Vec<String> = (0..standbys.len()).map(|n| format!("s{n}")).collect();
        let voters: Vec<&str> = names.iter().map(String::as_str).collect();
        let acks = 1 + acks.index(voters.len());
        let mut election = Election::new(SyncMode::Quorum, &voters, voters.len() - acks);
        for (name, (position, reachable, failover_priority)) in voters.iter().zip(&standbys) {
            if *reachable {
                election = election.answer(name, with_priority(*failover_priority, *position));
            }
        }
        let mut positions: Vec<u64> = standbys.iter().map(|(position, ..)| *position).collect();
        positions.sort_unstable();
        let acknowledged = positions[positions.len() - acks];

        let eligible = |name: &&str| matches!(election.verdict(name), Verdict::Eligible(_));
        for (name, (position, ..)) in voters.iter().zip(&standbys) {
            prop_assert!(!eligible(name) || *position >= acknowledged);
        }
        if standbys.iter().all(|(_, reachable, priority)| *reachable && *priority > 0) {
            prop_assert!(voters.iter().any(eligible));
        }
    }
}
