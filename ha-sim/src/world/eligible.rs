//! Who ought to be promoted, worked out from the true logs and the stored records, without asking an
//! engine or calling its rules.

use ha_engine::records::{Claim, SyncRecord, value_of};
use ha_engine::{Stamp, SyncMode};

use super::World;
use crate::Member;
use crate::log::Log;

impl World {
    fn claim(&self) -> Option<&Claim> {
        value_of(&self.store.cluster.sync)?.claim.as_deref()
    }

    /// Whether a member's data has been written to by hand, or sent a log that it could not apply.
    pub(super) fn is_tainted(&self, member: Member) -> bool {
        let service = &self.hosts[member].service;
        let is_barred =
            service.stamp.as_ref().is_some_and(|stamp| stamp.encode().contains("\"bar\""));
        service.data.is_some_and(|data| data.garbled || self.tree.is_stray(data.log))
            || (is_barred && self.judge.saw_mistake)
    }

    /// The log of a member that is there, if it is of this cluster and the one that the leader knew.
    fn usable_log(&self, member: Member) -> Option<Log> {
        let host = &self.hosts[member];
        let identity = value_of(&self.store.cluster.initialize);
        let log = host
            .service
            .log()
            .filter(|_| host.conditions.wants_agent() && !self.is_tainted(member))?;
        let own = identity.is_none_or(|identity| **identity == *self.tree.branch(log).identity);
        let recorded = self.claim().and_then(|claim| *claim.members.get(&host.name)?);
        let is_recorded =
            recorded.is_none_or(|id| host.service.stamp.as_deref().map(Stamp::id) == Some(id));
        let floor =
            value_of(&self.store.cluster.status).and_then(|status| status.floors.get(&host.name));
        let is_short = (self.judge.saw_mistake || !self.blueprint.service.timelines)
            && floor.is_some_and(|floor| floor.landmark.position.0 > log.end);
        // An acceptance begins the list of timelines anew.
        let timeline = self.tree.branch(log).timeline;
        let is_disowned = self.judge.saw_mistake
            && self.claim().is_some_and(|claim| {
                claim.branches.first().is_some_and(|oldest| oldest.timeline < timeline)
                    && claim.branches.iter().all(|branch| branch.timeline != timeline)
            });
        (!is_short && !is_disowned && (own || !self.blueprint.service.timelines) && is_recorded)
            .then_some(log)
    }

    pub(super) fn is_eligible(&self, member: Member) -> bool {
        let cluster = &self.store.cluster;
        let name = &self.hosts[member].name;
        if self.hosts[member].tags.failover_priority == 0 || self.is_store_behind() {
            return false;
        }
        let is_blank = self.hosts[member].service.data.is_none_or(|data| data.unused);
        let Some(log) = self.usable_log(member) else {
            return cluster.initialize.is_none() && is_blank && !self.judge.saw_mistake;
        };
        let (record, claim) = (value_of(&cluster.sync), self.claim());
        let claimant = claim.and_then(|claim| Member::named(&claim.member));
        let durable = self.blueprint.service.abilities.durable;
        let may_be_synchronous = self.hosts[member].tags.sync_priority > 0
            && self.hosts[member].tags.replicatefrom.is_none();
        let holds_all_of = |other: Option<Member>| {
            let theirs = other.and_then(|other| self.usable_log(other));
            // After a restore, it may have less than those who followed it.
            let is_whole = |theirs: Log| !self.judge.saw_mistake || theirs == log;
            durable
                && theirs.is_some_and(|theirs| self.tree.contains(log, theirs) && is_whole(theirs))
        };
        let holds_everyones = || {
            self.present().all(|it| {
                self.is_tainted(it)
                    || self.hosts[it].service.log().is_none_or(|its| self.tree.contains(log, its))
            })
        };

        // Whatever the records say, the last primary can go on if nobody and nothing is missing.
        let intact =
            |it: Member| self.usable_log(it).is_some() && self.hosts[it].tags.failover_priority > 0;
        let is_last = self.judge.last_primary == Some((member, log.branch));
        if durable
            && is_last
            && self.members().all(intact)
            && (!self.judge.saw_mistake || holds_everyones())
        {
            return true;
        }
        // After a mistake, logs that differ may rightly leave the choice to an operator.
        if self.judge.saw_mistake && !(holds_everyones() && self.is_undisputed()) {
            return false;
        }
        let listed = value_of(&cluster.failsafe)
            .map_or(claim.is_none(), |listed| listed.is_empty() || listed.contains_key(name));
        let heard = claimant.is_some_and(|claimant| self.present().any(|it| it == claimant))
            && claim.is_some_and(|claim| claim.api_url.as_ref() == Some(&claim.member));
        if !heard && (!listed || claim.is_some_and(|claim| claim.unguarded)) {
            return false;
        }
        let settings = self.settings();
        let leader = record.and_then(|record| Member::named(record.leader.as_ref()?));
        match record.filter(|_| leader.is_some() && settings.synchronous_mode != SyncMode::Off) {
            Some(record) => {
                (holds_all_of(leader) && (may_be_synchronous || record.lists(name)))
                    || self.has_votes(member, log, record)
            }
            None => {
                let lag =
                    cluster.position().map_or(0, |published| published.0.saturating_sub(log.end));
                let current = self.timeline_of(member) >= cluster.timeline();
                let is_known = claim.is_none_or(|claim| claim.members.contains_key(name));
                holds_all_of(claimant)
                    || (is_known
                        && lag <= settings.maximum_lag_on_failover
                        && (current || !settings.check_timeline))
            }
        }
    }

    /// Whether every tainted member is known to be, by a floor or by its own agent.
    fn is_undisputed(&self) -> bool {
        let says_so = |it: Member| {
            self.hosts[it]
                .agent
                .as_ref()
                .is_some_and(|agent| agent.engine.status().standing.log.is_none())
        };
        self.present().all(|member| !self.is_tainted(member) || says_so(member))
    }

    /// A service without timelines has the one that its agent announces.
    pub(super) fn timeline_of(&self, member: Member) -> ha_engine::Timeline {
        let host = &self.hosts[member];
        let own = host.service.log().filter(|_| self.blueprint.service.timelines);
        let announced = || Some(self.store.cluster.member(&host.name)?.timeline);
        own.map(|log| self.tree.branch(log).timeline).or_else(announced).unwrap_or_default()
    }

    fn has_votes(&self, member: Member, log: Log, record: &SyncRecord) -> bool {
        let listed = self.present().filter(|other| record.lists(&self.hosts[*other].name));
        let is_whole = |other: &Member| {
            record.leader.as_ref() != Some(&self.hosts[*other].name) || !self.judge.saw_mistake
        };
        let logs = listed.filter(is_whole).filter_map(|other| self.usable_log(other));
        record.lists(&self.hosts[member].name)
            && logs.filter(|theirs| self.tree.contains(log, *theirs)).count() > record.quorum
    }
}
