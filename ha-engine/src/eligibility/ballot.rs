//! One election: each member's verdict by every rule, and the order among those who pass.

use dcs_core::{RecordName, bug};

use super::fencing::Fencing;
use super::logs::Logs;
use super::{Evidence, Facts, Grounds, Members, Predecessor, Reason, Verdict, answer_of, answers};
use crate::records::{Claim, FailoverRequest, value_of};
use crate::{LogEnd, Name, Standing, Unfit};

/// One election: every member's verdict, from one set of facts.
#[derive(Debug)]
pub struct Ballot<'a> {
    facts: Facts<'a>,
    members: Members<'a>,
    logs: Logs<'a>,
    fencing: Fencing<'a>,
    absentee: Option<&'a Name>,
    best: Option<(Rank, &'a Name)>,
}

/// The order among eligible members.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    forced: bool,
    /// In the synchronous modes all who are eligible hold every acknowledged commit. So one that
    /// is tagged `nosync`, as a distant member often is, gains nothing by having more.
    may_be_synchronous: bool,
    log: LogEnd,
    preference: u64,
}

impl<'a> Ballot<'a> {
    /// Judges `members`, which should be everyone known.
    pub fn new(mut facts: Facts<'a>, members: &'a [(&'a Name, Evidence<'a>)]) -> Self {
        let passed = facts.cluster.claim().filter(|_| facts.cluster.current_claim().is_none());
        if passed.is_some_and(|claim| facts.predecessor.name == Some(&claim.member)) {
            facts.predecessor = Predecessor::default();
        }
        let logs = Logs::new(facts, members);
        if logs.store_is_behind {
            // What this store says of the last primary is out of date, and so is its lock. Only
            // that primary's own word, or an operator's, shows that it has stopped.
            let name = logs.proof.claim.map(|claim| &claim.member);
            facts.predecessor = Predecessor { name, unguarded: true, ..Predecessor::default() };
            // A failover in such a store may be one that was carried out long ago.
            facts.request = facts.request.filter(|request| request.accepted_member().is_some());
        }
        let (fencing, absentee) =
            (Fencing::new(&facts, members, logs.proof.claim), logs.absentee());
        let mut ballot = Self { facts, members, logs, fencing, absentee, best: None };
        ballot.best = answers(members)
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
        let doubted = self.logs.doubts_whole_log(standing.log);
        let matters = |other: &Name, priority: u32| match &verdict {
            Verdict::Eligible(Grounds::WholeLog) if !doubted => {
                !self.facts.final_votes && self.preference(other, priority) > own
            }
            Verdict::Eligible(_) => true,
            Verdict::Ineligible(Reason::Behind { .. } | Reason::Outranked(_)) => false,
            Verdict::Ineligible(
                Reason::NotInFailsafe | Reason::PrimaryUnguarded(_) | Reason::StoreBehind(_),
            ) => true,
            Verdict::Ineligible(reason) => reason.is_waived_by_failover(),
            Verdict::Undecided(_) => false,
        };
        let pending = self.members.iter().find(|(other, evidence)| {
            matches!(evidence, Evidence::Pending { failover_priority } if matters(other, *failover_priority))
        });
        let starting = match &verdict {
            Verdict::Eligible(grounds) if grounds.is_proven() => {
                self.logs.awaited_voter(standing.log)
            }
            _ => None,
        };
        let awaited = pending.map(|(other, _)| *other).or(starting);
        awaited.map_or(verdict, |other| Verdict::Undecided(other.clone()))
    }

    /// The last claim that anyone knows of, unless another program has led since.
    pub(crate) fn last_claim(&self) -> Option<&'a Claim> {
        self.logs.proof.claim
    }

    /// Whether nothing is known against the data of a member that has answered.
    pub(crate) fn is_proven(&self, name: &Name) -> bool {
        answer_of(self.members, Some(name))
            .is_some_and(|its| self.logs.proof.check(name, its).is_ok())
    }

    /// Whether a member passes every rule, leaving its rivals aside.
    pub(crate) fn qualify(&self, name: &Name, standing: &Standing) -> Result<Grounds, Reason> {
        if standing.failover_priority == 0 {
            return Err(Reason::NoFailover);
        }
        let accepted = self.facts.request.and_then(FailoverRequest::accepted_member);
        if let Some(other) = accepted.or(self.half_accepted()).filter(|other| *other != name) {
            return Err(Reason::OtherAccepted(other.clone()));
        }
        let flaw = self.logs.proof.check(name, standing).err();
        if let Some(why) = flaw.filter(|why| accepted.is_none() && why.is_foreign()) {
            return Err(Reason::Unproven(why));
        }
        let void =
            |unfit: &&Unfit| **unfit == Unfit::HoldingOff && self.fencing.predecessor_stopped;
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
        if let Some(absentee) = self.absentee.filter(|_| accepted.is_none()) {
            return Err(Reason::StoreBehind(absentee.clone()));
        }
        let vouched_down = request.is_some_and(|request| request.old_primary_is_down);
        self.fencing.check(&self.facts, (name, standing), vouched_down)?;
        if accepted.is_some() {
            return Ok(Grounds::Accepted);
        }
        match self.logs.check(name, standing, log) {
            Err(reason) if self.is_forced(name) => Ok(Grounds::Forced(Box::new(reason))),
            judged => judged,
        }
    }

    /// An accepted member that has made its claim, and has not led since: a leader clears the
    /// request. If its promotion failed, a longer log would win and undo what the operator chose.
    fn half_accepted(&self) -> Option<&'a Name> {
        let cluster = self.logs.proof.cluster?;
        let request = value_of(&cluster.failover)?;
        let is_claimed = request.accepted_at == Some(cluster.serial().accepted_at)
            && self.logs.sync.is_none_or(|record| record.voters.is_empty());
        let claimant = &self.logs.proof.claim?.member;
        request.accepted_member().filter(|member| is_claimed && *member == claimant)
    }

    fn is_forced(&self, name: &Name) -> bool {
        let named = self.facts.request.and_then(FailoverRequest::forced_candidate);
        bug!("switchover-waives-rules", let named = self.facts.request.and_then(|it| it.candidate.as_ref()));
        named == Some(name)
    }

    fn rank(&self, name: &Name, standing: &Standing) -> Option<Rank> {
        let preference = self.preference(name, standing.failover_priority);
        // In a handover the named candidate is given whatever it lacks.
        let forced = self.is_forced(name) || (self.facts.handover && preference == u64::MAX);
        let may_be_synchronous = self.logs.may_be_synchronous(name, standing);
        Some(Rank { forced, may_be_synchronous, log: standing.log?, preference })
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
