//! Safety, judged by which services accept writes and what they acknowledge.

use dcs_core::{Lease, Token};
use ha_engine::eligibility::Grounds;
use ha_engine::records::{SyncRecord, value_of};
use ha_engine::{Activity, Demotion, Settings, SyncMode};

use super::World;
use super::clock::Nanos;
use super::faults::Conditions;
use crate::log::{BranchId, Log};
use crate::{Blueprint, Member, Members, Note, Violation};

pub struct Judge {
    /// The services that accept writes.
    pub writers: Members,
    /// The newest commit that any primary has acknowledged, and when.
    pub last_commit: Option<(Log, Nanos)>,
    /// The last to have become the primary under a sound lease, and its branch.
    pub(super) last_primary: Option<(Member, BranchId)>,
    /// Those whom an operator has named in a failover.
    pub(super) forced: Members,
    /// Faults have stopped.
    pub(super) calm: bool,
    last_term: Option<(Member, Token)>,
    /// Every commit that must never be lost.
    protected: Option<Log>,
    /// Acknowledged commits are protected.
    binding: bool,
    /// An operator has turned synchronous mode off at some time, so a leader may still be doing so.
    was_off: bool,
    /// Strict mode has been on from the start.
    strict: bool,
    /// The last token that the store granted to each member.
    pub(super) granted: [Option<Token>; Member::LIMIT],
    /// Commits of earlier terms are not protected: they were asynchronous, or an operator has
    /// accepted their loss.
    waived_before: Option<Token>,
}

impl Judge {
    pub(super) fn new(blueprint: &Blueprint) -> Self {
        let binding = blueprint.settings.synchronous_mode != SyncMode::Off
            && blueprint.service.abilities.synchronous
            && blueprint.service.abilities.durable;
        Self {
            writers: Members::default(),
            last_commit: None,
            last_primary: None,
            forced: Members::default(),
            calm: false,
            last_term: None,
            protected: None,
            binding,
            was_off: !binding,
            strict: binding && blueprint.settings.synchronous_mode_strict,
            granted: [None; Member::LIMIT],
            waived_before: None,
        }
    }

    pub(super) fn settings_changed(&mut self, settings: &Settings) {
        let off = settings.synchronous_mode == SyncMode::Off;
        self.strict &= settings.synchronous_mode_strict && !off;
        if off {
            (self.was_off, self.binding, self.protected) = (true, false, None);
        }
    }
}

impl World {
    /// Whether a lease may outlast the lock through no fault of the engine's.
    fn is_stale(&self, member: Member, lease: Option<Lease>) -> bool {
        let until = self.hosts[member].stale_until;
        lease.zip(until).is_some_and(|(lease, until)| lease.renewed_at <= until)
    }

    fn is_stale_writer(&self, member: Member) -> bool {
        self.is_stale(member, self.hosts[member].guard.as_ref().and_then(|guard| guard.lease))
    }

    /// An agent that first looks after the whole lock was deleted cannot know whom to wait for.
    pub(super) fn excuse_blind_start(&mut self) {
        if self.store.is_lock_deleted() {
            for member in self.members() {
                let until = Some(self.local_time(member)).max(self.hosts[member].stale_until);
                self.hosts[member].stale_until = until;
            }
        }
    }

    #[inline]
    pub(super) fn check_writers(&mut self) {
        if self.judge.writers.len() > 1 {
            let mut sound = self.judge.writers.iter().filter(|it| !self.is_stale_writer(*it));
            if let (Some(first), Some(second)) = (sound.next(), sound.next()) {
                drop(sound);
                self.fail(Violation::TwoWriters(first, second));
            }
        }
    }

    /// A member's running lease, and its token if it holds the lock.
    fn term_of(&self, member: Member) -> Option<Option<Token>> {
        let status = self.hosts[member].agent.as_ref()?.engine.status();
        let running = status.lease.is_some_and(|it| self.local_time(member) < it.kill_at());
        (running && !self.is_stale(member, status.lease)).then_some(status.token)
    }

    /// Called after each grant of the lock, since only that can start a term.
    pub(super) fn check_holder(&mut self, member: Member) {
        let stored = self.store.lease().and_then(|record| record.token);
        if self.judge.last_term.is_some() && self.judge.last_term == stored.map(|it| (member, it)) {
            return;
        }
        let Some(Some(token)) = self.term_of(member) else { return };
        if let Some(rival) = self.members().find(|it| *it != member && self.term_of(*it).is_some())
        {
            self.fail(Violation::TwoHolders(member, rival));
        }
        if let Some(last) = self.judge.last_term.replace((member, token))
            && last != (member, token)
            && token <= last.1
        {
            self.fail(Violation::TokenFell(member, token, last.1));
        }
    }

    pub(super) fn judge_writable(&mut self, member: Member, writable: bool) {
        if self.judge.writers.contains(member) == writable {
            return;
        }
        self.note(member, || Note::Writable(writable));
        if !writable {
            return self.judge.writers.remove(member);
        }
        self.judge.writers.add(member);
        let claim = value_of(&self.store.cluster.sync).and_then(|record| record.claim.as_ref());
        let overtaken =
            self.is_stale_writer(member) && claim.is_some_and(|it| *it.member != *member.name());
        if let Some(log) = self.hosts[member].service.log().filter(|_| !overtaken) {
            self.judge.last_primary = Some((member, log.branch));
            self.require_protected(member, log);
        }
    }

    fn require_protected(&mut self, primary: Member, log: Log) {
        if let Some(protected) = self.judge.protected.filter(|it| !self.tree.contains(log, *it)) {
            let kept = self.tree.common(log, protected).map_or(0, |common| common.end);
            self.fail(Violation::LostCommit(primary, protected.end - kept));
        }
    }

    pub(super) fn judge_commit(&mut self, primary: Member, acknowledged: Log) {
        self.judge.last_commit = Some((acknowledged, self.now));
        if self.judge.strict && self.hosts[primary].service.rule.acks == 0 {
            self.fail(Violation::UnreplicatedCommit(primary));
        }
        let term = self.judge.granted[primary.index()];
        if !self.judge.binding && self.has_turned_synchronous(primary, acknowledged) {
            (self.judge.binding, self.judge.waived_before) = (true, term);
        }
        // A primary that wakes up late may still acknowledge what its successor has kept.
        let kept = self.judge.protected.is_some_and(|all| self.tree.contains(all, acknowledged));
        if self.judge.binding && term >= self.judge.waived_before && !kept {
            self.require_protected(primary, acknowledged);
            self.judge.protected = Some(acknowledged);
        }
    }

    /// After an operator turns a synchronous mode on, it binds once the `sync` record shows it.
    fn has_turned_synchronous(&self, primary: Member, log: Log) -> bool {
        self.settings().synchronous_mode != SyncMode::Off
            && self.blueprint.service.abilities.durable
            && self.judge.last_primary == Some((primary, log.branch))
            && self.store.holder() == Some(primary)
            && value_of(&self.store.cluster.sync)
                .is_some_and(|record| record.leader.as_deref() == Some(primary.name()))
    }

    pub(super) fn judge_sync_record(&mut self, record: &SyncRecord) {
        if record.leader.is_none() && self.judge.was_off {
            self.flow();
            (self.judge.binding, self.judge.protected) = (false, None);
        }
    }

    pub(super) fn judge_activity(&mut self, member: Member, activity: &Activity) {
        match activity {
            Activity::Promoting(term, Grounds::Forced(_)) if self.judge.forced.contains(member) => {
                self.flow();
                let both = self.judge.protected.zip(self.hosts[member].service.log());
                self.judge.protected = both.and_then(|(all, kept)| self.tree.common(all, kept));
                self.judge.waived_before = Some(*term);
            }
            Activity::Demoting(Demotion::Switchover(_) | Demotion::Shutdown) => {}
            Activity::Demoting(_) => {
                self.tally.demotions += 1;
                if !self.is_troubled(member) && self.judge.writers.contains(member) {
                    self.tally.needless_demotions += 1;
                    self.detail(member, || "judge: a needless demotion".into());
                }
            }
            _ => {}
        }
    }

    /// Whether a fault is on a member, or was within the last `ttl`.
    pub(super) fn is_troubled(&self, member: Member) -> bool {
        let host = &self.hosts[member];
        (Conditions { drift: 0, ..host.conditions }) != Conditions::default()
            || host.troubled_at.is_some_and(|at| self.now < at + self.longest_ttl)
    }
}
