//! Safety, judged by which services accept writes and what they acknowledge.

use std::time::Duration;

use dcs_core::{Lease, Token};
use ha_engine::eligibility::Grounds;
use ha_engine::records::{Serial, SyncRecord, value_of};
use ha_engine::{Activity, Demotion, Discard, Landmark, Settings, SyncMode};

use super::World;
use super::clock::Nanos;
use super::faults::Conditions;
use super::service::Run;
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
    pub(super) strict: bool,
    /// How many grants of the lock there have been, and which of them each member got last. Unlike
    /// tokens, these go on rising in a new store.
    grants: (u64, [Option<u64>; Member::LIMIT]),
    /// Commits under earlier grants are not protected: they were asynchronous, or an operator has
    /// accepted their loss.
    waived_before: Option<u64>,
    /// Logs that were put back or copied, and that no floor could tell from the real thing.
    pub(super) unnoticeable: Vec<Log>,
    /// Those that a floor could, for as long as the store has it.
    noticeable: Vec<Log>,
    /// Where each member was last promoted by hand.
    promoted_by_hand: [Option<Log>; Member::LIMIT],
    /// An operator has changed a disk, a service or the store behind the agents' backs.
    pub(super) saw_mistake: bool,
    /// The store has been replaced, or some member has used another.
    pub(super) store_was_lost: bool,
    /// How new the records were when it was last replaced.
    pub(super) latest_serial: Serial,
    /// The members that remember the cluster have had time to enter a lost store.
    pub(super) is_attended: bool,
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
            grants: (0, [None; Member::LIMIT]),
            unnoticeable: Vec::new(),
            noticeable: Vec::new(),
            promoted_by_hand: [None; Member::LIMIT],
            saw_mistake: false,
            store_was_lost: false,
            latest_serial: Serial::default(),
            is_attended: false,
            waived_before: None,
        }
    }

    pub(super) fn note_grant(&mut self, member: Member) {
        self.grants.0 += 1;
        self.grants.1[member.index()] = Some(self.grants.0);
    }

    pub(super) fn note_writes_by_hand(&mut self, member: Member, from: Log, is_promotion: bool) {
        self.promoted_by_hand[member.index()] = is_promotion.then_some(from);
        self.saw_mistake = true;
    }

    pub(super) fn note_unnoticeable(&mut self, log: Log) {
        self.unnoticeable.push(log);
        self.saw_mistake = true;
    }

    pub(super) fn note_lost_store(&mut self, latest: Serial) {
        (self.store_was_lost, self.saw_mistake) = (true, true);
        self.unnoticeable.append(&mut self.noticeable);
        self.latest_serial = self.latest_serial.max(latest);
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
            && !self.judge.store_was_lost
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
        let overtaken = self.is_stale_writer(member)
            && (claim.is_some_and(|it| it.member != self.hosts[member].name)
                || self.is_store_behind());
        if let Some(log) = self.hosts[member].service.log().filter(|_| !overtaken) {
            self.judge.last_primary = Some((member, log.branch));
            self.excuse_unnoticeable_restore(member, log);
            self.require_protected(member, log);
        }
    }

    /// A primary that was started by hand is judged like any other once its agent offers it.
    #[inline]
    pub(super) fn judge_adoption(&mut self, member: Member) {
        let host = &self.hosts[member];
        let is_offered =
            || host.agent.as_ref().is_some_and(|agent| agent.engine.status().lease.is_some());
        let Some(log) = host.service.log().filter(|_| host.service.by_hand && is_offered()) else {
            return;
        };
        // In a pause, a promotion by hand is an operator's consent to lose what no floor covers.
        let floors =
            value_of(&self.store.cluster.status).into_iter().flat_map(|it| it.floors.values());
        let least = floors.map(|floor| floor.landmark.position.0).min();
        let from = self.judge.promoted_by_hand[member.index()];
        self.judge.unnoticeable.extend(from.filter(|from| least <= Some(from.end)));
        self.tree.adopt(log);
        let service = &mut self.hosts[member].service;
        (service.by_hand, service.acknowledged) = (false, log.end);
        self.judge_writable(member, true);
    }

    pub(super) fn judge_restore(&mut self, member: Member, log: Log) {
        let floors = value_of(&self.store.cluster.status).map(|status| &status.floors);
        let floor = floors.and_then(|floors| floors.get(&self.hosts[member].name));
        self.judge.saw_mistake = true;
        let restored = (self.tree.branch(log).timeline, log.end);
        let is_above = |floor: Landmark| match self.blueprint.service.timelines {
            true => (floor.timeline, floor.position.0) <= restored || floor.position.0 <= log.end,
            false => floor.position.0 <= log.end,
        };
        if floor.is_none_or(|floor| is_above(floor.landmark)) || self.judge.store_was_lost {
            self.judge.unnoticeable.push(log);
        } else {
            self.judge.noticeable.push(log);
        }
    }

    /// The one exception to E7: a restore that is newer than the floor, while every member that
    /// knows better is silent. Only what came after that restore's snapshot may then be lost.
    fn excuse_unnoticeable_restore(&mut self, primary: Member, log: Log) {
        let Some(protected) = self.judge.protected else { return };
        let share = |log: Log| self.tree.common(log, protected).map_or(0, |common| common.end);
        let speaks_up = |member: Member| {
            let service = &self.hosts[member].service;
            service.run == Run::Standby
                && !self.hosts[primary].conditions.api_cut
                && !self.is_troubled(member)
                && service.log().is_some_and(|its| {
                    share(its) > share(log)
                        && !self.is_tainted(member)
                        && self.timeline_of(member) == self.timeline_of(primary)
                })
        };
        if share(log) < protected.end
            && self.judge.unnoticeable.iter().any(|restored| share(*restored) <= share(log))
            && !self.members().any(speaks_up)
        {
            self.tally.excused_losses += 1;
            self.waive_what_is_lacking(primary);
        }
    }

    fn waive_what_is_lacking(&mut self, member: Member) {
        let both = self.judge.protected.zip(self.hosts[member].service.log());
        self.judge.protected = both.and_then(|(all, kept)| self.tree.common(all, kept));
        self.judge.waived_before = self.judge.grants.1[member.index()];
    }

    /// E10: data that has been in use goes only by order or by the settings, and only once there is
    /// a leader to copy from.
    pub(super) fn judge_deletion(&mut self, member: Member) {
        let (now, patience) = (self.local_time(member), Duration::from_nanos(2 * self.longest_ttl));
        let Some(agent) = &mut self.hosts[member].agent else { return };
        let is_ordered = std::mem::take(&mut agent.is_to_reinitialize);
        if agent.heard_leader_at.is_none_or(|at| at + patience < now) {
            self.fail(Violation::Deleted(member, "without the leader's answer"));
        } else if !is_ordered && self.blueprint.service.discard == Discard::Never {
            self.fail(Violation::Deleted(member, "without an order"));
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
        let term = self.judge.grants.1[primary.index()];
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
            && self.store.holder() == Some(self.original(primary))
            && value_of(&self.store.cluster.sync)
                .is_some_and(|record| record.leader.as_ref() == Some(&self.hosts[primary].name))
    }

    pub(super) fn judge_sync_record(&mut self, record: &SyncRecord) {
        if record.leader.is_none() && self.judge.was_off {
            self.flow();
            (self.judge.binding, self.judge.protected) = (false, None);
        }
    }

    pub(super) fn judge_activity(&mut self, member: Member, activity: &Activity) {
        match activity {
            Activity::Promoting(_, grounds) => {
                self.flow();
                let is_named = self.judge.forced.contains(self.original(member));
                match (grounds, self.hosts[member].service.log()) {
                    (Grounds::Forced(_) | Grounds::Accepted, _) if is_named => {
                        self.waive_what_is_lacking(member)
                    }
                    (_, Some(log)) => self.excuse_unnoticeable_restore(member, log),
                    _ => {}
                }
            }
            Activity::Demoting(Demotion::Switchover(_) | Demotion::Shutdown) => {}
            Activity::Demoting(_) => {
                self.tally.demotions += 1;
                if !self.is_troubled(member)
                    && !self.judge.store_was_lost
                    && self.judge.writers.contains(member)
                {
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
