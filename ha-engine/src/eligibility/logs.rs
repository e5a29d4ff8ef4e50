//! Whether a member's log holds enough, by the votes of those whose data is proven.

use dcs_core::bug;

use super::{
    Evidence, Facts, Grounds, Members, Proof, Reason, Unproven, answer_of, answers, check_lag,
    check_sync, check_timeline,
};
use crate::records::{MemberRole, SyncRecord, value_of};
use crate::{Caution, LogEnd, Name, Standing, SyncMode, Timeline, Unfit};

#[derive(Debug)]
pub(super) struct Logs<'a> {
    facts: Facts<'a>,
    members: Members<'a>,
    pub proof: Proof<'a>,
    /// Some member has seen later records than the store has.
    pub store_is_behind: bool,
    /// The `sync` record, where its rule applies.
    pub sync: Option<&'a SyncRecord>,
    /// The logs of those who vote, in order.
    votes: Vec<LogEnd>,
    /// The same without those whose disks may have been put back unseen.
    sure_votes: Vec<LogEnd>,
    /// The logs of the standbys that run, and so can be promoted or caught up with, in order.
    running: Vec<(LogEnd, &'a Name)>,
    /// The last primary, if its log is believed to hold everything that it wrote.
    whole: Option<(&'a Name, &'a Standing)>,
}

impl<'a> Logs<'a> {
    pub fn new(facts: Facts<'a>, members: Members<'a>) -> Self {
        let cluster = facts.cluster;
        let latest = answers(members)
            .map(|(_, its)| its)
            .max_by_key(|its| (its.serial, its.remembered.is_some()));
        let latest = latest.filter(|its| its.serial > Some(cluster.serial()));
        let proof = match latest {
            Some(its) => Proof { claim: its.remembered.as_deref(), cluster: None },
            None => {
                let claim = cluster.current_claim().filter(|_| !facts.predecessor.foreign);
                Proof { claim, cluster: Some(cluster) }
            }
        };
        let store_is_behind = latest.is_some();
        // Settings that the store does not confirm may be from before the mode was turned on.
        let turned_off =
            facts.settings.synchronous_mode == SyncMode::Off && value_of(&cluster.config).is_some();
        let sync = value_of(&cluster.sync)
            .filter(|record| !turned_off && !store_is_behind && record.leader.is_some());

        let proven: Vec<_> =
            answers(members).filter(|(name, its)| proof.check(name, its).is_ok()).collect();
        let predecessor = facts.predecessor.name.filter(|_| !store_is_behind);
        let last_primary = sync.and_then(|sync| sync.leader.as_ref()).or(predecessor);
        // Nobody has more of a primary's own timeline than that primary, unless it has lost some.
        let on_its_timeline =
            |log: &LogEnd| proof.claim.is_some_and(|it| it.timeline == log.timeline);
        let furthest = proven.iter().filter_map(|(_, its)| its.log).filter(on_its_timeline).max();
        let running =
            proven.iter().filter(|(_, its)| its.unfit != Some(Unfit::NotRunning) && !its.writable);
        let mut running: Vec<_> =
            running.filter_map(|(name, its)| Some((its.log?, *name))).collect();
        running.sort_unstable();
        bug!("last-primary-is-believed", let furthest = None);
        let counted = proven.into_iter().filter(|(name, its)| {
            // Data without an id is not durable, and any crash may shorten it.
            let has_lost_log = Some(*name) == last_primary
                && its.data_id.is_some()
                && its.sealed
                && its.log < furthest;
            (its.sealed || !facts.final_votes) && !has_lost_log
        });
        let (mut votes, mut sure_votes, mut whole) = (Vec::new(), Vec::new(), None);
        for (name, its) in counted {
            let vote = its.log.filter(|_| sync.is_none_or(|sync| sync.lists(name)));
            votes.extend(vote);
            sure_votes.extend(vote.filter(|_| its.caution.is_none()));
            if Some(name) == last_primary && its.log.is_some() {
                whole = Some((name, its));
            }
        }
        votes.sort_unstable();
        sure_votes.sort_unstable();
        Self { facts, members, proof, store_is_behind, sync, votes, sure_votes, running, whole }
    }

    /// Judges the log of a member whose data holds nothing foreign.
    pub fn check(&self, name: &Name, standing: &Standing, log: LogEnd) -> Result<Grounds, Reason> {
        let flaw = self.proof.check(name, standing).err();
        match (self.count(name, standing, log), flaw) {
            // Others' votes prove what it holds, whatever became of its data before.
            (Ok(grounds), _) if grounds.is_proven() => Ok(grounds),
            (_, Some(flaw)) => Err(Reason::Unproven(flaw)),
            // The lag limit is for standbys that were following. It is no licence for a backup.
            (Ok(_), None) if !self.is_known(name) => Err(Reason::Unproven(Unproven::Unrecorded)),
            (judged, None) => judged,
        }
    }

    fn is_known(&self, name: &Name) -> bool {
        bug!("any-backup-leads", return true);
        self.proof.has_recorded(name)
    }

    fn count(&self, name: &Name, standing: &Standing, log: LogEnd) -> Result<Grounds, Reason> {
        let Facts { cluster, settings, .. } = self.facts;
        let votes = self.votes.partition_point(|vote| *vote <= log);
        if self.store_is_behind {
            return self.check_all_voted(votes).map(|()| Grounds::EveryMember);
        }
        let published = cluster.position();
        // A service without timelines may have come back from a crash with less than it had.
        let intact = log.timeline != Timeline::NONE || published <= Some(log.position);
        let holds_all = self.whole.is_some_and(|(_, its)| its.log <= Some(log));
        if intact && holds_all && self.may_be_synchronous(name, standing) {
            return Ok(Grounds::WholeLog);
        }
        if self.facts.handover {
            let outside = self.sync.filter(|record| !record.lists(name));
            if let Some(leader) = outside.and_then(|record| record.leader.clone()) {
                return Err(Reason::NotInSyncSet { leader });
            }
        } else if let Some(record) = self.sync {
            let grounds = check_sync(name, settings.synchronous_mode, record, votes)?;
            return self
                .rival(name, log, record)
                .map_or(Ok(grounds), |it| Err(Reason::Contested(it.clone())));
        } else if settings.synchronous_mode != SyncMode::Off && cluster.claim().is_none() {
            self.check_all_voted(votes)?;
        }
        if settings.check_timeline {
            check_timeline(log.timeline, cluster.timeline())?;
        }
        let limit = settings.maximum_lag_on_failover;
        let lag = check_lag(log.position, published.unwrap_or_default(), limit)?;
        Ok(Grounds::WithinLag { lag })
    }

    /// A member with more of the timeline that `log` ends on, if the votes do not suffice without
    /// those that are in doubt. What it has beyond may be a commit that a restored voter once
    /// confirmed, and it costs little to let that member lead, or to catch up with it.
    fn rival(&self, name: &Name, log: LogEnd, record: &SyncRecord) -> Option<&'a Name> {
        bug!("restarted-voter-is-believed", return None);
        let (furthest, rival) =
            self.running.iter().rfind(|(its, _)| its.timeline == log.timeline)?;
        let is_sure = self.sure_votes.partition_point(|vote| *vote <= log) > record.quorum;
        (*furthest > log && *rival != name && !is_sure).then_some(*rival)
    }

    /// With the `sync` record lost, any member that has or had data may be the only holder of a commit.
    fn check_all_voted(&self, votes: usize) -> Result<(), Reason> {
        let has_data = |name: &Name| {
            let entry = self.facts.cluster.member(name);
            entry.is_none_or(|entry| entry.role != MemberRole::Uninitialized)
                || self.proof.claim.is_some_and(|claim| claim.members.contains_key(name))
        };
        // A restored store also lists members that have left since. Those are not waited for.
        let is_member = |name: &Name, evidence: &Evidence<'_>| {
            *evidence != Evidence::Unreachable || self.proof.has_recorded(name)
        };
        let needed = self
            .members
            .iter()
            .filter(|(name, its)| has_data(name) && is_member(name, its))
            .count();
        if votes < needed { Err(Reason::TooFewVotes { votes, needed }) } else { Ok(()) }
    }

    /// A remembered member that has not been heard through this store. It may hold commits that
    /// nobody else does, or be leading under the lock of the store that the cluster really uses.
    pub fn absentee(&self) -> Option<&'a Name> {
        if !self.store_is_behind {
            return None;
        }
        let stored = Some(self.facts.cluster.serial());
        let elsewhere = answers(self.members)
            .find(|(_, its)| its.writable || (its.serial > stored && its.remembered.is_none()));
        let claims = answers(self.members).filter_map(|(_, its)| its.remembered.as_deref());
        let mut remembered = claims.flat_map(|claim| claim.members.keys().chain([&claim.member]));
        elsewhere.map(|(name, _)| name).or_else(|| self.left_out()).or_else(|| {
            remembered.find(|name| {
                !self.facts.cluster.members.contains_key(*name)
                    || answer_of(self.members, Some(name)).is_none()
            })
        })
    }

    /// A member of the store's records that has not followed an acceptance which only memory holds.
    ///
    /// That may have been given under another scope or store, while this cluster went on
    /// acknowledging commits. It is no consent to lose those.
    fn left_out(&self) -> Option<&'a Name> {
        let accepted_at = |its: &Standing| its.serial.map(|serial| serial.accepted_at);
        let latest = answers(self.members).filter_map(|(_, its)| accepted_at(its)).max();
        let cluster = self.facts.cluster;
        let claim = cluster.claim().filter(|_| latest > Some(cluster.serial().accepted_at))?;
        let mut recorded = claim.members.keys().chain([&claim.member]);
        recorded.find(|name| answer_of(self.members, Some(name)).and_then(accepted_at) != latest)
    }

    /// In the synchronous modes, whether it is a member that commits could have waited for.
    pub fn may_be_synchronous(&self, name: &Name, standing: &Standing) -> bool {
        standing.sync_priority > 0 || self.sync.is_none_or(|record| record.lists(name))
    }

    /// Whether an answer that is still to come could show that the last primary has lost log.
    pub fn doubts_whole_log(&self, log: Option<LogEnd>) -> bool {
        bug!("last-primary-is-believed", return false);
        self.whole.is_some_and(|(_, its)| its.caution.is_some())
            || log.map(|log| log.position) < self.facts.cluster.position()
    }

    /// A voter that must be given time to start, before the word of the last primary decides.
    pub fn awaited_voter(&self, log: Option<LogEnd>) -> Option<&'a Name> {
        let (_, last) = self.whole.filter(|(_, its)| its.caution == Some(Caution::AwaitVoters))?;
        let record = self.sync?;
        let votes = self.votes.partition_point(|vote| Some(*vote) <= log);
        if votes.saturating_sub(usize::from(last.log <= log)) > record.quorum {
            return None;
        }
        record.voters.iter().find(|voter| {
            answer_of(self.members, Some(voter)).is_none_or(|its| {
                let is_final = its.log.is_some() && (its.sealed || !self.facts.final_votes);
                !is_final && its.unproven.is_none()
            })
        })
    }
}
