//! Liveness: what must come about once the faults have stopped.
//!
//! Who is eligible is worked out here from the true logs and the stored records, without asking an
//! engine or calling its rules.

use ha_engine::records::{SyncRecord, value_of};
use ha_engine::{Activity, Obstacle, SyncMode};

use super::World;
use super::clock::Nanos;
use crate::log::Log;
use crate::{Member, Operation, Violation};

/// How many `ttl` after the last fault there must be a primary.
const PRIMARY_WITHIN: u64 = 3;
/// How many more until everyone must be streaming.
const STREAMING_WITHIN: u64 = 4;

type Unsettled = (Member, &'static str);

impl World {
    /// Stops the faults, and requires a primary and then rest, running until `earliest_end` at least.
    pub fn settle(&mut self, earliest_end: Nanos) {
        self.judge.calm = true;
        self.heal_where(|active| !active.for_good);
        for operation in [Operation::RepairConfig, Operation::Resume, Operation::CancelRequest] {
            self.operate(operation);
        }
        self.traffic = self.traffic.max(1000);
        let ttl = self.longest_ttl;
        self.run_until(self.now + PRIMARY_WITHIN * ttl);
        if self.judge.writers.len() == 0 {
            let eligible = self.present().find(|member| self.is_eligible(*member));
            match eligible {
                Some(member) => self.fail(Violation::NoPrimary(member)),
                None => self.tally.ended_with_nobody_eligible += 1,
            }
        }
        let deadline = self.now + STREAMING_WITHIN * ttl;
        self.run_until(earliest_end);
        self.await_rest(deadline);
        self.judge.calm = false;
    }

    pub fn await_rest(&mut self, deadline: Nanos) {
        while self.violation.is_none() {
            self.flow();
            match self.check_rest() {
                Ok(()) => return,
                Err(_) if self.now < deadline => self.run_until(self.now + self.ttl / 8),
                Err((member, what)) => self.fail(Violation::NotSettled(member, what)),
            }
        }
    }

    fn present(&self) -> impl Iterator<Item = Member> {
        self.members().filter(|member| self.hosts[*member].conditions.wants_agent())
    }

    pub fn activity(&self, member: Member) -> Option<&Activity> {
        self.hosts[member].agent.as_ref().map(|agent| agent.engine.activity())
    }

    /// The log of a member that is there, if it is of this cluster.
    fn usable_log(&self, member: Member) -> Option<Log> {
        let host = &self.hosts[member];
        let identity = value_of(&self.store.cluster.initialize);
        let log = host.service.log().filter(|_| host.conditions.wants_agent())?;
        let own = identity.is_none_or(|identity| **identity == *self.tree.branch(log).identity);
        (own || !self.blueprint.service.timelines).then_some(log)
    }

    fn is_eligible(&self, member: Member) -> bool {
        let cluster = &self.store.cluster;
        if self.hosts[member].tags.failover_priority == 0 {
            return false;
        }
        let Some(log) = self.usable_log(member) else { return cluster.initialize.is_none() };
        let record = value_of(&cluster.sync);
        let claim = record.and_then(|record| record.claim.as_ref());
        let claimant = claim.and_then(|claim| Member::named(&claim.member));
        let durable = self.blueprint.service.abilities.durable;
        let holds_all_of = |other: Option<Member>| {
            let theirs = other.and_then(|other| self.usable_log(other));
            durable && theirs.is_some_and(|theirs| self.tree.contains(log, theirs))
        };

        // Whatever the records say, the last primary can go on if nobody and nothing is missing.
        let intact =
            |it: Member| self.usable_log(it).is_some() && self.hosts[it].tags.failover_priority > 0;
        if durable
            && self.judge.last_primary == Some((member, log.branch))
            && self.members().all(intact)
        {
            return true;
        }
        let listed = value_of(&cluster.failsafe)
            .is_none_or(|listed| listed.is_empty() || listed.contains_key(member.name()));
        let heard = claimant.is_some_and(|claimant| self.present().any(|it| it == claimant));
        if !heard && (!listed || claim.is_some_and(|claim| claim.unguarded)) {
            return false;
        }
        let settings = self.settings();
        let leader = record.and_then(|record| Member::named(record.leader.as_ref()?));
        match record.filter(|_| leader.is_some() && settings.synchronous_mode != SyncMode::Off) {
            Some(record) => holds_all_of(leader) || self.has_votes(member, log, record),
            None => {
                let published = cluster.position();
                let lag = published.map_or(0, |published| published.0.saturating_sub(log.end));
                let current = self.tree.branch(log).timeline >= cluster.timeline();
                holds_all_of(claimant)
                    || (lag <= settings.maximum_lag_on_failover
                        && (current || !settings.check_timeline))
            }
        }
    }

    fn has_votes(&self, member: Member, log: Log, record: &SyncRecord) -> bool {
        let listed = self.present().filter(|other| record.lists(other.name()));
        let logs = listed.filter_map(|other| self.usable_log(other));
        record.lists(member.name())
            && logs.filter(|theirs| self.tree.contains(log, *theirs)).count() > record.quorum
    }

    fn check_rest(&self) -> Result<(), Unsettled> {
        // An agent that leaves during a pause leaves its primary running, and nobody to lead.
        let Some(primary) = self.present().find(|it| self.judge.writers.contains(*it)) else {
            return self.present().try_for_each(|member| match self.activity(member) {
                Some(Activity::Ineligible(_) | Activity::Blocked(_) | Activity::AwaitingLeader) => {
                    Ok(())
                }
                _ => Err((member, "does not say why there is no primary")),
            });
        };
        if !matches!(self.activity(primary), Some(Activity::Leading(_))) {
            return Err((primary, "accepts writes and does not say that it leads"));
        }
        for member in self.present().filter(|member| *member != primary) {
            self.check_standby(member, primary)?;
        }
        self.check_commits(primary)
    }

    fn check_standby(&self, member: Member, primary: Member) -> Result<(), Unsettled> {
        let (own, whole) = (self.hosts[member].service.log(), self.hosts[primary].service.log());
        let diverged = own.zip(whole).is_some_and(|(own, whole)| !self.tree.contains(whole, own));
        let mut chain = std::iter::successors(Some(member), |member| self.streams_from(*member));
        let streaming = chain.by_ref().take(Member::LIMIT).any(|upstream| upstream == primary);
        match self.activity(member) {
            Some(Activity::Following(_)) if streaming => Ok(()),
            Some(Activity::Following(_)) => Err((member, "says that it streams, and does not")),
            Some(Activity::StandingBy) if self.hosts[member].tags.nostream => Ok(()),
            Some(Activity::Blocked(Obstacle::Diverged(_)))
                if diverged && !self.blueprint.service.can_rewind =>
            {
                Ok(())
            }
            _ => Err((member, "does not stream from the primary")),
        }
    }

    fn check_commits(&self, primary: Member) -> Result<(), Unsettled> {
        let settings = self.settings();
        let synchronous = settings.synchronous_mode != SyncMode::Off
            && self.blueprint.service.abilities.synchronous;
        let can_wait_for = |member: &Member| {
            self.streams_from(*member) == Some(primary)
                && self.hosts[*member].tags.sync_priority > 0
        };
        // A standby that may never be promoted is not worth waiting for.
        let useful = |member: &Member| self.hosts[*member].tags.failover_priority > 0;
        let standbys = self.present().filter(can_wait_for).filter(useful).count();
        let wanted = if synchronous { standbys.min(settings.synchronous_node_count) } else { 0 };
        let acks = self.hosts[primary].service.rule.acks;
        if acks < wanted || (acks > 0 && !synchronous) {
            return Err((primary, "does not wait for as many standbys as the settings ask"));
        }
        let record = value_of(&self.store.cluster.sync);
        let voters = record.filter(|record| record.leader.as_deref() == Some(primary.name()));
        if synchronous && voters.is_none_or(|record| record.voters.len() < wanted) {
            return Err((primary, "has not recorded its synchronous standbys"));
        }
        let stalls = synchronous && settings.synchronous_mode_strict && standbys == 0;
        if !stalls && self.judge.last_commit.is_none_or(|(_, at)| at + self.ttl / 4 < self.now) {
            return Err((primary, "acknowledges no commits"));
        }
        Ok(())
    }
}
