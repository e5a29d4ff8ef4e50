//! An operator's commands to this member.

use dcs_core::Mono;

use super::{MemberContext, Role, service};
use crate::{Action, Command, CommandError, Effect, Id, StopMode, timing};

#[derive(Debug, Default)]
pub(super) struct Orders {
    pub restart: Option<Id>,
    /// The data is to be replaced, and whether only the leader will do as the source.
    pub reinitialize: Option<bool>,
    /// Who is waiting for the shutdown, and since when.
    pub shutdown: Option<(Vec<Id>, Mono)>,
    /// We stopped the service, so we start it again even in a pause.
    pub resume_service: bool,
    /// When a shutdown first had nothing left to do but tell the store.
    stopped_at: Option<Mono>,
}

impl MemberContext {
    pub(super) fn commanded(&mut self, role: &Role, id: Id, command: Command) {
        let result = match command {
            Command::Shutdown => {
                let now = self.now();
                return self.orders.shutdown.get_or_insert((Vec::new(), now)).0.push(id);
            }
            Command::Restart => match self.begin_restart(role) {
                Ok(()) => return self.orders.restart = Some(id),
                refused => refused,
            },
            Command::Reinitialize { force, from_leader } => {
                self.begin_reinitialize(role, force, from_leader)
            }
        };
        self.out.push(Effect::Finish(id, result));
    }

    fn check_idle(&self, role: &Role) -> Result<(), CommandError> {
        let busy = match (role, self.service.action()) {
            _ if self.orders.shutdown.is_some() => "shutdown",
            _ if self.orders.restart.is_some() => "restart",
            _ if self.orders.reinitialize.is_some() => "reinitialize",
            (Role::Candidate(_), _) => "promotion",
            (Role::Resigning(_), _) => "demotion",
            // These take a moment, and a stop may interrupt them.
            (_, None | Some(Action::Follow { .. } | Action::SetSync(_))) => return Ok(()),
            (_, Some(action)) => service::label(action),
        };
        Err(CommandError::Busy(busy))
    }

    fn begin_restart(&mut self, role: &Role) -> Result<(), CommandError> {
        self.check_idle(role)?;
        if self.service.last_report().is_none_or(|report| !self.is_our_data(report)) {
            return Err(CommandError::Failed("this member has none of the cluster's data".into()));
        }
        if !self.service.act(&mut self.out, Action::Stop(StopMode::Clean)) {
            return Err(CommandError::Busy("stop"));
        }
        self.orders.resume_service = true;
        Ok(())
    }

    fn begin_reinitialize(
        &mut self,
        role: &Role,
        force: bool,
        from_leader: bool,
    ) -> Result<(), CommandError> {
        if !matches!(role, Role::Standby(_)) {
            return Err(CommandError::IsLeader);
        }
        if self.leader().is_none() {
            return Err(CommandError::NoLeader);
        }
        if !force {
            self.check_idle(role)?;
        }
        self.fail_restart("the member is being reinitialized");
        self.service.act(&mut self.out, Action::Stop(StopMode::Immediate));
        (self.orders.reinitialize, self.orders.resume_service) = (Some(from_leader), true);
        Ok(())
    }

    pub(super) fn fail_restart(&mut self, why: &str) {
        if let Some(id) = self.orders.restart.take() {
            self.out.push(Effect::Finish(id, Err(CommandError::Failed(why.into()))));
        }
    }

    /// Reports a restart's end, once the service was started or something on the way failed.
    pub(super) fn finish_restart(&mut self) {
        let result = match self.service.finished() {
            Some((Action::StartPrimary { .. } | Action::StartStandby { .. }, result)) => {
                result.clone()
            }
            Some((Action::Rewind { .. } | Action::Stop(StopMode::Immediate), Err(cause))) => {
                Err(cause.clone())
            }
            _ => return,
        };
        self.orders.resume_service = false;
        if let Some(id) = self.orders.restart.take() {
            self.out.push(Effect::Finish(id, result.map_err(CommandError::Failed)));
        }
    }

    /// Whether a shutdown leaves the service as it is.
    pub(super) fn shutdown_spares_service(&self) -> bool {
        let foreign = self.has_foreign_data();
        self.settings.pause || foreign
    }

    pub(super) fn finish_shutdown(&mut self, role: &Role) {
        let Some((_, since)) = self.orders.shutdown else { return };
        let overdue = self.out.due(since + self.out.ttl.percent(timing::SHUTDOWN));
        let stopped = self.service.is_down();
        let spared = self.shutdown_spares_service();
        let done = match role {
            Role::Standby(_) => stopped || spared,
            Role::Leader(_) => spared && self.guard.is_disarmed(),
            _ => false,
        };
        if !done && !overdue {
            return;
        }
        let stopped_at = *self.orders.stopped_at.get_or_insert(self.out.now);
        let told = (spared || !self.lock.may_hold()) && self.announcer.is_current();
        if told || self.out.due(stopped_at + self.out.ttl.percent(timing::FAREWELL)) {
            self.fail_restart("the agent is shutting down");
            let result = if done {
                Ok(())
            } else {
                Err(CommandError::Failed("the service did not stop".into()))
            };
            for id in self.orders.shutdown.iter_mut().flat_map(|(ids, _)| ids.drain(..)) {
                self.out.push(Effect::Finish(id, result.clone()));
            }
            if !done {
                // The agent goes on, so it must look after its service again.
                (self.orders.shutdown, self.orders.stopped_at) = (None, None);
            }
        }
    }
}
