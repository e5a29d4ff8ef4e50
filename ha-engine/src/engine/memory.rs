//! What a member remembers of the records, by which it knows a store that has lost them.
//!
//! A store that was restored, emptied or mixed up with another shows a lock that is free and a
//! `sync` record that is missing or out of date. Whoever believed that would be promoted beside a
//! running primary, or without the latest commits. So the record's serial only rises, and a member
//! that finds it lower than it has been takes the store for an empty meeting place until everyone
//! that it remembers has come.

use std::sync::Arc;

use dcs_core::{LeaderKey, Mono, bug};

use super::MemberContext;
use super::peers::Round;
use crate::eligibility::{Evidence, Proof};
use crate::records::{Claim, Serial};
use crate::stamp::{Bar, Memory};
use crate::{Name, Question, Report, Standing};

impl MemberContext {
    /// The latest records that this agent, or an earlier one with this data, has seen.
    pub(super) fn memory(&self) -> Option<&Memory> {
        bug!("store-is-believed", return None);
        let stamped = self.stamping.stamp().and_then(|stamp| stamp.memory.as_ref());
        let both = stamped.filter(|_| !self.has_foreign_data()).into_iter().chain(&self.seen);
        both.max_by_key(|memory| memory.serial)
    }

    /// The remembered claim, if the store's records are older.
    pub(super) fn lost_claim(&self) -> Option<&Arc<Claim>> {
        let stored = self.ledger.cluster()?.serial();
        self.memory().filter(|memory| memory.serial > stored).map(|memory| &memory.claim)
    }

    pub(super) fn is_store_behind(&self) -> bool {
        self.lost_claim().is_some()
    }

    /// Whether every other remembered member has an entry in the store, which is behind, and has
    /// said `since` then that it finds its store behind too, and knows of nothing later than this
    /// member does. The entry alone would not do: some stores keep one for ever.
    pub(super) fn has_everyone_come(&mut self, since: Mono) -> bool {
        let round = Round { since, vote_in: None };
        self.peers
            .survey(&mut self.out, round, &Question::Status, |out, last| out.pace(since, last));
        let Some((claim, cluster)) = self.lost_claim().zip(self.ledger.cluster()) else {
            return false;
        };
        let own = self.memory().map(|memory| memory.serial);
        // This member may not have heard that its last write landed.
        let is_own_reign = |its: &Standing| {
            its.serial.map(Serial::reign) == own.map(Serial::reign)
                && its.remembered.as_ref().is_some_and(|its| its.member == self.name)
        };
        let has_come =
            |name: &Name| match self.peers.get(name).map(|peer| peer.evidence(&self.out, round)) {
                Some(Evidence::Answered(its)) => {
                    cluster.members.contains_key(name)
                        && (its.remembered.is_some() || its.serial <= Some(cluster.serial()))
                        && (its.serial <= own || is_own_reign(its))
                }
                _ => false,
            };
        claim.members.keys().all(|name| *name == self.name || has_come(name))
    }

    /// What this member's own data is held against.
    pub(super) fn proof(&self) -> Proof<'_> {
        let cluster = self.ledger.cluster().map(|cluster| &**cluster);
        match self.lost_claim() {
            Some(claim) => Proof { claim: Some(claim), cluster: None },
            None => {
                let claim = cluster.and_then(|cluster| cluster.current_claim());
                Proof { claim: claim.filter(|_| self.succession.foreign(claim).is_none()), cluster }
            }
        }
    }

    /// The latest serial that this member has heard of, from anywhere.
    pub(super) fn latest_serial(&self) -> Serial {
        let heard = self.peers.iter().filter_map(|(_, peer)| peer.lately(&self.out)??.serial);
        let stored = self.ledger.cluster().map(|cluster| cluster.serial());
        heard
            .chain(stored)
            .chain(self.memory().map(|memory| memory.serial))
            .max()
            .unwrap_or_default()
    }

    /// Takes in the records as they are now.
    pub(super) fn remember(&mut self) {
        if self.service.last_report().is_none() || self.has_foreign_data() {
            return;
        }
        let Some(cluster) = self.ledger.cluster() else { return };
        let before = self.memory().map(|memory| memory.serial);
        if self.is_led_by_another_program() {
            return self.forget();
        }
        let (serial, claim) =
            (cluster.serial(), self.ledger.sync().and_then(|it| it.claim.as_ref()));
        let latest = match claim.filter(|_| before <= Some(serial)) {
            Some(claim) => Some(Memory { serial, claim: claim.clone() }),
            None => self.memory().cloned(),
        };
        let acceptance = latest
            .as_ref()
            .filter(|it| it.serial.accepted_at > before.unwrap_or_default().accepted_at);
        let is_own = |it: &Memory| {
            it.claim.member == self.name
                && it.claim.members.get(&self.name) == Some(&self.stamping.id())
        };
        let is_accepted = acceptance.map(is_own);
        if let Some(stamp) = self.stamping.stamp_mut() {
            match is_accepted {
                Some(true) => stamp.bar = None,
                // The accepted data may have been written by hand on a timeline that this shares.
                Some(false) if before.is_some() && !self.abilities.checksums => {
                    stamp.bar = Some(Bar::Forked)
                }
                _ => {}
            }
            // The same serial stands for the same claim, and comparing claims costs more.
            if stamp.serial() != latest.as_ref().map(|memory| memory.serial) {
                stamp.memory.clone_from(&latest);
            }
        }
        self.seen = latest;
    }

    /// Gives up a memory of a later reign than that of a leader who is heard leading in this store.
    ///
    /// The cluster has then gone on without it, as when this data was accepted under another scope.
    /// Kept, the memory would make the next election doubt the records that protect the leader's
    /// commits. The data may have commits of its own, so only an operator may replace it.
    pub(super) fn yield_to_running_leader(&mut self, leader: &Name, since: Mono) {
        let round = Round { since, vote_in: None };
        self.peers
            .survey(&mut self.out, round, &Question::Status, |out, last| out.pace(since, last));
        let evidence = self.peers.get(leader).map(|peer| peer.evidence(&self.out, round));
        let Some(Evidence::Answered(its)) = evidence else { return };
        let is_passed_over = its.serial.zip(self.memory()).is_some_and(|(its, own)| {
            its.reign() < own.serial.reign()
                || (its.reign() == own.serial.reign() && own.claim.member != *leader)
        });
        // A leader that knows of more than this store has is leading through another.
        let stored = self.ledger.cluster().map(|cluster| cluster.serial());
        let leads_here =
            its.leads && its.remembered.is_none() && its.serial.is_some() && its.serial <= stored;
        let report = self.service.report().filter(|_| leads_here);
        // Without lasting data, its memory protects nothing that a running cluster has not settled.
        let is_outdated = |report: &&Arc<Report>| {
            is_passed_over || !self.abilities.durable || !self.is_our_data(report)
        };
        if let Some(timeline) = report.filter(is_outdated).map(|report| report.timeline) {
            self.forget();
            let bar = Some(Bar::Writable { timeline, precious: true });
            self.stamping.stamp_mut().into_iter().for_each(|stamp| stamp.bar = bar);
        }
    }

    pub(super) fn forget(&mut self) {
        self.seen = None;
        self.stamping.stamp_mut().into_iter().for_each(|stamp| stamp.memory = None);
    }

    /// Patroni keeps no serial. A restored store may show its key too, but on an earlier timeline.
    fn is_led_by_another_program(&self) -> bool {
        let Some(LeaderKey::Foreign { name, .. }) = self.lock.last_seen().map(|seen| &seen.key)
        else {
            return false;
        };
        let leader = self.ledger.cluster().and_then(|cluster| cluster.member(name));
        leader
            .zip(self.memory())
            .is_none_or(|(leader, memory)| leader.timeline >= memory.serial.timeline)
            && leader.is_some()
    }
}
