//! Who may be promoted.
//!
//! [`check_lag`], [`check_timeline`] and [`check_sync`] are the single rules. A [`Ballot`] applies
//! all of them to what is known of every member, and ranks those who pass.

mod rules;
mod verdict;

use dcs_core::{RecordName, bug};

use crate::records::{Cluster, FailoverRequest, SyncRecord, value_of};
use crate::{LogEnd, Name, Settings, Standing, SyncMode, Timeline, Unfit};
pub use rules::{check_lag, check_sync, check_timeline};
pub use verdict::{Grounds, Reason, Verdict};

/// What is known of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence<'a> {
    /// Its answer.
    Answered(&'a Standing),
    /// It was asked, and did not answer.
    Unreachable,
    /// Its answer may still come.
    Pending {
        /// Its failover priority, as it last announced it.
        failover_priority: u32,
    },
}

/// What is known of the last primary, besides its answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Predecessor<'a> {
    /// Who it was.
    pub name: Option<&'a Name>,
    /// It has released the lock, so it has stopped.
    pub released: bool,
    /// It was paused, and does not stop by itself.
    pub unguarded: bool,
}

/// Everything that one election is judged by.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    /// The settings in force.
    pub settings: &'a Settings,
    /// The records.
    pub cluster: &'a Cluster,
    /// An operator's request, if it is due.
    pub request: Option<&'a FailoverRequest>,
    /// The last primary.
    pub predecessor: Predecessor<'a>,
    /// Only sealed logs count as votes. Before the lock is won, any answer will do as a forecast.
    pub final_votes: bool,
    /// The primary is alive and would hand over, sending its whole log to the standbys first.
    pub handover: bool,
}

/// One election: every member's verdict, from one set of facts. Making it takes O(n log n).
#[derive(Debug)]
pub struct Ballot<'a> {
    facts: Facts<'a>,
    members: &'a [(&'a Name, Evidence<'a>)],
    /// The `sync` record, where its rule applies.
    sync: Option<&'a SyncRecord>,
    /// The logs of those who vote, in order.
    votes: Vec<LogEnd>,
    /// A log that is known to hold everything that the last primary wrote.
    whole_log: Option<LogEnd>,
    predecessor_stopped: bool,
    primary_alive: Option<&'a Name>,
    best: Option<(Rank, &'a Name)>,
}

/// The order among eligible members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    forced: bool,
    log: LogEnd,
    preference: u64,
}

impl<'a> Ballot<'a> {
    /// Judges `members`, which should be everyone known.
    pub fn new(mut facts: Facts<'a>, members: &'a [(&'a Name, Evidence<'a>)]) -> Self {
        // Patroni promotes without a claim, and in asynchronous mode leaves the last one standing.
        let claim = facts.cluster.claim();
        if claim.is_some_and(|claim| {
            facts.predecessor.name == Some(&claim.member)
                && claim.timeline < facts.cluster.timeline()
        }) {
            facts.predecessor = Predecessor::default();
        }
        let answers = || {
            members.iter().filter_map(|(name, evidence)| match evidence {
                Evidence::Answered(standing) => Some((*name, *standing)),
                _ => None,
            })
        };
        let answer_of = |wanted| answers().find(|(name, _)| Some(*name) == wanted).map(|(_, s)| s);
        // Settings that the store does not confirm may be from before the mode was turned on.
        let turned_off = facts.settings.synchronous_mode == SyncMode::Off
            && value_of(&facts.cluster.config).is_some();
        let sync = value_of(&facts.cluster.sync).filter(|it| !turned_off && it.leader.is_some());
        let counts = |standing: &Standing| standing.sealed || !facts.final_votes;
        let mut votes: Vec<LogEnd> = answers()
            .filter(|(name, standing)| counts(standing) && sync.is_none_or(|sync| sync.lists(name)))
            .filter_map(|(_, standing)| standing.log)
            .collect();
        votes.sort_unstable();

        let last_primary = sync.and_then(|sync| sync.leader.as_ref()).or(facts.predecessor.name);
        let released = facts.predecessor.released || facts.handover;
        let predecessor_stopped = released
            || answer_of(facts.predecessor.name).is_some_and(|its| !its.leads && !its.writable);
        let promise_binds = |its: &Standing| its.promised && !released;
        let mut ballot = Self {
            facts,
            members,
            sync,
            votes,
            whole_log: answer_of(last_primary).filter(|its| counts(its)).and_then(|its| its.log),
            predecessor_stopped,
            primary_alive: answers()
                .find(|(_, its)| its.leads || promise_binds(its))
                .map(|(n, _)| n),
            best: None,
        };
        ballot.best = answers()
            .filter(|(name, standing)| ballot.qualify(name, standing).is_ok())
            .filter_map(|(name, standing)| Some((ballot.rank(name, standing)?, name)))
            .max();
        ballot
    }

    /// The member that should be promoted, of those who have answered.
    pub fn winner(&self) -> Option<&'a Name> {
        self.best.map(|(_, name)| name)
    }

    /// The verdict on one member, by every rule and against its rivals.
    pub fn judge(&self, name: &Name, evidence: Evidence<'_>) -> Verdict {
        let standing = match evidence {
            Evidence::Answered(standing) => standing,
            Evidence::Unreachable => return Verdict::Ineligible(Reason::Unreachable),
            Evidence::Pending { .. } => return Verdict::Undecided(name.clone()),
        };
        match (self.qualify(name, standing), self.rank(name, standing), self.best) {
            (Err(reason), ..) => Verdict::Ineligible(reason),
            (_, Some(own), Some((best, member))) if best.log > own.log && best > own => {
                Verdict::Ineligible(Reason::Behind { member: member.clone(), log: best.log })
            }
            // Once the lock is won, only more of the log or a forced candidate is worth a release.
            (_, Some(own), Some((best, member)))
                if best > own && (best.forced || !self.facts.final_votes) =>
            {
                Verdict::Ineligible(Reason::Outranked(member.clone()))
            }
            (Ok(grounds), ..) => Verdict::Eligible(grounds),
        }
    }

    /// The same, but undecided while an answer that is still to come could change it.
    pub fn decide(&self, name: &Name, standing: &Standing) -> Verdict {
        let verdict = self.judge(name, Evidence::Answered(standing));
        let own = self.preference(name, standing.failover_priority);
        // The last primary may have come back with less than it wrote, as from a backup.
        let short = standing.log.map(|log| log.position) < self.facts.cluster.position();
        let matters = |other: &Name, priority: u32| match &verdict {
            Verdict::Eligible(Grounds::WholeLog) if !short => {
                !self.facts.final_votes && self.preference(other, priority) > own
            }
            Verdict::Eligible(_) => true,
            Verdict::Ineligible(Reason::Behind { .. } | Reason::Outranked(_)) => false,
            Verdict::Ineligible(Reason::NotInFailsafe | Reason::PrimaryUnguarded(_)) => true,
            Verdict::Ineligible(reason) => reason.is_waived_by_failover(),
            Verdict::Undecided(_) => false,
        };
        let awaited = self.members.iter().find(|(other, evidence)| {
            matches!(evidence, Evidence::Pending { failover_priority } if matters(other, *failover_priority))
        });
        awaited.map_or(verdict, |(other, _)| Verdict::Undecided(Name::clone(other)))
    }

    /// Whether a member passes every rule, leaving its rivals aside.
    pub(crate) fn qualify(&self, name: &Name, standing: &Standing) -> Result<Grounds, Reason> {
        if standing.failover_priority == 0 {
            return Err(Reason::NoFailover);
        }
        let void = |unfit: &&Unfit| **unfit == Unfit::HoldingOff && self.predecessor_stopped;
        if let Some(unfit) = standing.unfit.as_ref().filter(|unfit| !void(unfit)) {
            return Err(Reason::Unfit(unfit.clone()));
        }
        let log = standing.log.ok_or(Reason::Unfit(Unfit::NotRunning))?;
        let request = self.facts.request.filter(|request| request.candidate.as_ref() == Some(name));
        if self.facts.settings.pause && request.is_none() {
            return Err(Reason::Paused);
        }
        use RecordName::{Failsafe, History, Status, Sync};
        let cluster = self.facts.cluster;
        if let Some(fault) =
            [Sync, Failsafe, Status, History].iter().find_map(|r| cluster.fault(*r))
        {
            return Err(Reason::BadRecord(fault.clone()));
        }
        self.check_fencing(name, request.is_some_and(|request| request.old_primary_is_down))?;
        match self.check_log(name, log) {
            Err(reason) if self.is_forced(name) => Ok(Grounds::Forced(Box::new(reason))),
            judged => judged,
        }
    }

    /// The lock's expiry stops the last primary, unless it leads on promises or under a pause.
    fn check_fencing(&self, name: &Name, vouched_down: bool) -> Result<(), Reason> {
        if let Some(witness) = self.primary_alive {
            return Err(Reason::PrimaryAlive(witness.clone()));
        }
        if self.predecessor_stopped || vouched_down {
            return Ok(());
        }
        let Facts { predecessor, cluster, settings, .. } = self.facts;
        if let Some(primary) = predecessor.name.filter(|_| predecessor.unguarded) {
            return Err(Reason::PrimaryUnguarded(primary.clone()));
        }
        // Our leaders empty the record when the mode goes off; until then one may be relying on it.
        let ours = cluster.claim();
        let binding =
            settings.failsafe_mode || ours.is_some_and(|c| Some(&c.member) == predecessor.name);
        let listed =
            value_of(&cluster.failsafe).is_none_or(|r| r.is_empty() || r.contains_key(name));
        bug!("race-outside-failsafe", let listed = true);
        if binding && !listed {
            return Err(Reason::NotInFailsafe);
        }
        Ok(())
    }

    fn check_log(&self, name: &Name, log: LogEnd) -> Result<Grounds, Reason> {
        let Facts { cluster, settings, .. } = self.facts;
        let published = cluster.position();
        // A service without timelines may have come back from a crash with less than it had.
        let intact = log.timeline != Timeline::NONE || published <= Some(log.position);
        if intact && self.whole_log.is_some_and(|whole| whole <= log) {
            return Ok(Grounds::WholeLog);
        }
        let votes = self.votes.partition_point(|vote| *vote <= log);
        if self.facts.handover {
            let outside = self.sync.filter(|record| !record.lists(name));
            if let Some(leader) = outside.and_then(|record| record.leader.clone()) {
                return Err(Reason::NotInSyncSet { leader });
            }
        } else if let Some(record) = self.sync {
            return check_sync(name, settings.synchronous_mode, record, votes);
        } else if settings.synchronous_mode != SyncMode::Off && cluster.claim().is_none() {
            // With the record lost, any member may be the only holder of a commit.
            let needed = self.members.iter().filter(|(other, _)| !self.has_no_data(other)).count();
            if votes < needed {
                return Err(Reason::TooFewVotes { votes, needed });
            }
        }
        if settings.check_timeline {
            check_timeline(log.timeline, cluster.timeline())?;
        }
        let limit = settings.maximum_lag_on_failover;
        let lag = check_lag(log.position, published.unwrap_or_default(), limit)?;
        Ok(Grounds::WithinLag { lag })
    }

    fn has_no_data(&self, name: &str) -> bool {
        let member = self.facts.cluster.member(name);
        member.is_some_and(|member| member.role == crate::records::MemberRole::Uninitialized)
    }

    fn is_forced(&self, name: &Name) -> bool {
        let named = self.facts.request.and_then(FailoverRequest::forced_candidate);
        bug!("switchover-waives-rules", let named = self.facts.request.and_then(|it| it.candidate.as_ref()));
        named == Some(name)
    }

    fn rank(&self, name: &Name, standing: &Standing) -> Option<Rank> {
        let preference = self.preference(name, standing.failover_priority);
        let log = standing.log?;
        // In a handover the named candidate is given whatever it lacks.
        let first = self.is_forced(name) || (self.facts.handover && preference == u64::MAX);
        Some(Rank { forced: first, log, preference })
    }

    /// Among level members, the named candidate comes first and the leader that hands over last.
    fn preference(&self, name: &Name, priority: u32) -> u64 {
        match self.facts.request {
            Some(request) if request.candidate.as_ref() == Some(name) => u64::MAX,
            Some(_) if self.facts.predecessor.name == Some(name) => 0,
            _ => u64::from(priority),
        }
    }
}
