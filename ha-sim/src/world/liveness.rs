//! Liveness: what must come about once the faults have stopped.

use ha_engine::records::value_of;
use ha_engine::{Activity, Obstacle, SyncMode};

use super::World;
use super::clock::{Nanos, SECOND};
use crate::{Fault, Member, Operation, Violation};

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
        if self.is_store_behind() {
            self.run_until(self.now + ttl);
            self.judge.is_attended = true;
        }
        self.start_held_back_agents();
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
        (self.judge.calm, self.judge.is_attended) = (false, false);
    }

    /// Does what the members' messages advise, and requires that it brings the whole cluster back.
    pub fn follow_advice(&mut self) {
        self.judge.calm = true;
        let is_fit = |member: &Member| self.hosts[*member].tags.failover_priority > 0;
        let logs = self.present().filter(is_fit).filter_map(|it| {
            Some((self.hosts[it].service.data.filter(|it| !it.unused && !it.garbled)?.log.end, it))
        });
        if let Some((_, best)) = logs.max().filter(|_| self.judge.writers.len() == 0) {
            let is_gone = |member: Member| !self.hosts[member].conditions.wants_agent();
            for member in self.members().filter(|it| is_gone(*it)).collect::<Vec<_>>() {
                self.inject(member.into(), Fault::PowerOff, true);
            }
            self.operate(Operation::AcceptData(best));
            self.run_until(self.now + PRIMARY_WITHIN * self.longest_ttl);
            if !self.judge.writers.contains(best) {
                self.fail(Violation::NotSettled(
                    best,
                    "does not lead although its data was accepted",
                ));
            }
        }
        if self.present().any(|member| self.judge.writers.contains(member)) {
            self.await_rest(self.now + STREAMING_WITHIN * self.longest_ttl);
            let is_blocked =
                |member: &Member| matches!(self.activity(*member), Some(Activity::Blocked(_)));
            let blocked: Vec<_> = self.present().filter(is_blocked).collect();
            blocked.iter().for_each(|member| _ = self.operate(Operation::Reinitialize(*member)));
            self.run_until(self.now + self.ttl * u64::from(!blocked.is_empty()));
            self.await_rest(self.now + STREAMING_WITHIN * self.longest_ttl);
            if let Some(member) = blocked.into_iter().find(|it| self.streams_from(*it).is_none()) {
                self.fail(Violation::NotSettled(
                    member,
                    "does not stream although it was reinitialized",
                ));
            }
        }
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

    pub(super) fn present(&self) -> impl Iterator<Item = Member> {
        self.members().filter(|member| {
            self.hosts[*member].conditions.wants_agent() && self.hosts[*member].agent.is_some()
        })
    }

    pub fn activity(&self, member: Member) -> Option<&Activity> {
        self.hosts[member].agent.as_ref().map(|agent| agent.engine.activity())
    }

    fn check_rest(&self) -> Result<(), Unsettled> {
        if let Some(member) = self.present().find(|it| self.hosts[*it].service.by_hand) {
            let is_foreign = matches!(
                self.activity(member),
                Some(Activity::Blocked(Obstacle::ForeignData { .. }))
            );
            is_foreign
                .then_some(())
                .ok_or((member, "lets a primary run that was started by hand"))?;
        }
        // An agent that leaves during a pause leaves its primary running, and nobody to lead.
        let Some(primary) = self.present().find(|it| self.judge.writers.contains(*it)) else {
            return self.present().try_for_each(|member| match self.activity(member) {
                Some(Activity::Ineligible(_) | Activity::Blocked(_) | Activity::AwaitingLeader) => {
                    Ok(())
                }
                _ => Err((member, "does not say why there is no primary")),
            });
        };
        // A store that has lost records is not filled again while a member is missing.
        if self.is_store_behind() && self.present().count() < self.members().count() {
            return Ok(());
        }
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
        // Without timelines, what it has streamed unseen by its agent looks like another log.
        let is_unaccounted = !self.blueprint.service.timelines;
        let mut chain = std::iter::successors(Some(member), |member| self.streams_from(*member));
        let streaming = chain.by_ref().take(Member::LIMIT).any(|upstream| upstream == primary);
        match self.activity(member) {
            Some(Activity::Following(_)) if streaming => Ok(()),
            Some(Activity::Following(_)) => Err((member, "says that it streams, and does not")),
            Some(Activity::StandingBy) if self.hosts[member].tags.nostream => Ok(()),
            Some(Activity::Blocked(Obstacle::Diverged(_)))
                if (diverged || is_unaccounted) && !self.blueprint.service.can_rewind =>
            {
                Ok(())
            }
            // Accepted data that had no identity yet is given a new one.
            Some(Activity::Blocked(Obstacle::ForeignData { .. }))
                if self.judge.saw_mistake && is_unaccounted =>
            {
                Ok(())
            }
            // No rewind undoes writes on a shared timeline, or helps with another cluster's data.
            Some(Activity::Blocked(_))
                if self.judge.saw_mistake && (diverged || self.is_tainted(member)) =>
            {
                Ok(())
            }
            _ => Err((member, "does not stream from the primary")),
        }
    }

    /// The exception for restores is only as narrow as the floors are fresh.
    fn check_floors(&self, primary: Member) -> Result<(), Unsettled> {
        let floors = value_of(&self.store.cluster.status).map(|status| &status.floors);
        let allowed = self.traffic.saturating_mul(self.longest_ttl / SECOND);
        let is_fresh = |member: Member| {
            let floor = floors.and_then(|floors| floors.get(&self.hosts[member].name));
            let end = self.hosts[member].service.log().map_or(0, |log| log.end);
            floor.is_some_and(|floor| floor.landmark.position.0 + allowed >= end)
        };
        let is_direct =
            |member: &Member| *member == primary || self.streams_from(*member) == Some(primary);
        let is_blocked =
            |member: &Member| matches!(self.activity(*member), Some(Activity::Blocked(_)));
        let stale = self.present().filter(is_direct).find(|it| !is_fresh(*it) && !is_blocked(it));
        stale
            .filter(|_| self.blueprint.service.abilities.durable)
            .map_or(Ok(()), |member| Err((member, "has no fresh floor")))
    }

    fn check_commits(&self, primary: Member) -> Result<(), Unsettled> {
        let settings = self.settings();
        let synchronous = settings.synchronous_mode != SyncMode::Off
            && self.blueprint.service.abilities.synchronous;
        let can_wait_for = |member: &Member| {
            self.streams_from(*member) == Some(primary)
                && !matches!(self.activity(*member), Some(Activity::Blocked(_)))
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
        let voters =
            record.filter(|record| record.leader.as_ref() == Some(&self.hosts[primary].name));
        if synchronous && voters.is_none_or(|record| record.voters.len() < wanted) {
            return Err((primary, "has not recorded its synchronous standbys"));
        }
        self.check_floors(primary)?;
        let stalls = synchronous && settings.synchronous_mode_strict && standbys == 0;
        if !stalls && self.judge.last_commit.is_none_or(|(_, at)| at + self.ttl / 4 < self.now) {
            return Err((primary, "acknowledges no commits"));
        }
        Ok(())
    }
}
