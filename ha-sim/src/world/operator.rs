//! What operators do, through the store's records and the agents' commands.

use std::sync::Arc;

use dcs_core::RecordName;
use ha_engine::records::{FailoverRequest, RecordValue, value_of};
use ha_engine::{Command, Input, Settings, SyncRule, Tags};

use super::World;
use super::calls::wall_clock;
use super::clock::{MS, nanos};
use crate::fault::variant_name;
use crate::{Member, Note, Operation};

impl World {
    /// Returns whether the operation applied.
    pub fn operate(&mut self, operation: Operation) -> bool {
        self.flow();
        let applied = self.try_operation(operation).is_some();
        if applied {
            self.note(None, || Note::Operation(operation));
            *self.tally.operations.entry(variant_name(&operation)).or_default() += 1;
            self.wake_watchers();
        }
        applied
    }

    fn try_operation(&mut self, operation: Operation) -> Option<()> {
        let name = |member: Member| Some(member.name().into());
        match operation {
            Operation::Switchover { to, after } => {
                let leader = self.store.holder().filter(|leader| Some(*leader) != to)?;
                let mut request = FailoverRequest::default();
                request.leader = name(leader);
                request.candidate = to.and_then(name);
                request.scheduled_at = after.map(|after| wall_clock(self.now + nanos(after)));
                self.request(request)
            }
            Operation::Failover(candidate) | Operation::FailoverVouched(candidate) => {
                let vouched = matches!(operation, Operation::FailoverVouched(_));
                if vouched && !self.is_old_primary_off() {
                    return None;
                }
                self.judge.forced.add(candidate);
                let mut request = FailoverRequest::default();
                request.candidate = name(candidate);
                request.old_primary_is_down = vouched;
                self.request(request)
            }
            Operation::CancelRequest => {
                value_of(&self.store.cluster.failover).filter(|request| !request.is_empty())?;
                self.request(FailoverRequest::default())
            }
            Operation::Pause => self.configure(|s| s.pause = true),
            Operation::Resume => self.configure(|s| s.pause = false),
            Operation::SetTtl(ttl) => self.configure(|s| s.ttl = ttl),
            Operation::SetSyncMode(mode) => self.configure(|s| s.synchronous_mode = mode),
            Operation::SetStrict(on) => self.configure(|s| s.synchronous_mode_strict = on),
            Operation::SetSyncCount(count) => self.configure(|s| s.synchronous_node_count = count),
            Operation::SetFailsafe(on) => self.configure(|s| s.failsafe_mode = on),
            Operation::SpoilConfig => self.store.spoil_config(),
            Operation::RepairConfig => self.store.repair_config(),
            Operation::SetFailoverPriority(member, priority) => {
                self.retag(member, |tags| tags.failover_priority = priority)
            }
            Operation::SetSyncPriority(member, priority) => {
                self.retag(member, |tags| tags.sync_priority = priority)
            }
            Operation::Restart(member) => self.order(member, Command::Restart),
            Operation::Reinitialize(member) => {
                let force = self.rng.bool();
                self.order(member, Command::Reinitialize { force, from_leader: false })
            }
            Operation::ClearSyncRule => {
                let primary = self.judge.writers.iter().next()?;
                self.hosts[primary].service.rule = SyncRule::default();
                Some(())
            }
            Operation::Join => (self.members().count() < Member::LIMIT).then(|| {
                let member = self.add_host(Tags::default());
                self.update_conditions(member);
            }),
            Operation::DeleteLock => {
                let seen_by_all = self.store.term_changed_at + self.longest_ttl < self.now
                    && self.members().all(|member| !self.is_troubled(member));
                seen_by_all.then(|| self.store.delete_lock(self.now))
            }
            Operation::EmptyStore => self.replace_store(None),
            Operation::RestoreStore(age) => self.replace_store(Some(age)),
            Operation::AcceptData(member) => {
                let name = self.hosts.0.get(member.index())?.name.clone();
                let mut request =
                    FailoverRequest::accept_data(name, &self.store.cluster, wall_clock(self.now));
                request.old_primary_is_down = self.is_old_primary_off();
                self.judge.forced.add(self.original(member));
                self.judge.saw_mistake = true;
                self.request(request)
            }
            Operation::Traffic(rate) => {
                self.traffic = rate;
                Some(())
            }
        }
    }

    fn request(&mut self, request: FailoverRequest) -> Option<()> {
        let candidate = request.candidate.as_deref().and_then(Member::named);
        candidate.is_none_or(|candidate| self.exists(candidate)).then(|| {
            self.store.put(RecordValue::Failover(Arc::new(request)));
        })
    }

    fn is_old_primary_off(&self) -> bool {
        let claim = value_of(&self.store.cluster.sync).and_then(|sync| sync.claim.as_ref());
        let is_off = |member: Member| self.hosts[member].conditions.off;
        let is_out = |member: Member| is_off(member) || self.hosts[member].agent.is_none();
        let is_down = match claim.filter(|_| !self.is_store_behind()) {
            Some(claim) => claim.api_url.as_deref().and_then(Member::named).is_some_and(is_off),
            None if self.judge.calm => self.members().any(is_out),
            None => self.judge.last_primary.is_some_and(|(member, _)| is_off(member)),
        };
        is_down && self.judge.writers.len() == 0
    }

    /// An operator who has vouched that a host is down takes that back before starting one.
    pub(super) fn withdraw_vouching(&mut self) {
        if value_of(&self.store.cluster.failover).is_some_and(|it| it.old_primary_is_down) {
            self.operate(Operation::CancelRequest);
        }
    }

    fn configure(&mut self, change: impl FnOnce(&mut Settings)) -> Option<()> {
        let is_malformed = self.store.cluster.fault(RecordName::Config).is_some();
        let before = self.store.config().filter(|_| !is_malformed)?.settings();
        let mut settings = before.clone();
        change(&mut settings);
        (settings != *before).then(|| {
            self.longest_ttl = self.longest_ttl.max(nanos(settings.ttl.duration()));
            self.judge.settings_changed(&settings);
            self.store.put(RecordValue::Config(Arc::new(settings.into())));
        })
    }

    fn retag(&mut self, member: Member, change: impl FnOnce(&mut Tags)) -> Option<()> {
        self.exists(member).then(|| {
            change(&mut self.hosts[member].tags);
            self.tell(member, MS, Input::Retagged(self.hosts[member].tags.clone()));
        })
    }

    fn order(&mut self, member: Member, command: Command) -> Option<()> {
        self.hosts.0.get_mut(member.index())?.agent.as_mut()?.finished = None;
        self.command(member, command);
        Some(())
    }
}
