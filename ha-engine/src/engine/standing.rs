//! How this member stands: all that an election needs to know of it.

use dcs_core::bug;
use dcs_core::machine::LockState;

use super::{MemberContext, Role};
use crate::{Condition, Standing, Unfit};

impl MemberContext {
    pub(super) fn standing(&self, role: &Role) -> Standing {
        self.standing_as(matches!(role, Role::Leader(_)))
    }

    pub(super) fn standing_as(&self, leads: bool) -> Standing {
        let now = self.now();
        let report = self.service.last_report().filter(|report| self.is_our_data(report));
        let replacing = self.orders.reinitialize.is_some() || self.is_copying();
        let sealed = self.service.sealed().filter(|_| report.is_some());
        let running = report.is_some_and(|report| report.condition == Condition::Standby);
        let unfit = if self.orders.shutdown.is_some() {
            Some(Unfit::Leaving)
        } else if now < self.abstain_until {
            Some(Unfit::Abstaining)
        } else if !running || replacing || self.is_stopping() {
            Some(Unfit::NotRunning)
        } else if self.lock.state(now) == LockState::Unknown || self.store_obstacle().is_some() {
            Some(Unfit::NoStore)
        } else if !self.guard.usable {
            Some(Unfit::NoFencing)
        } else if self.has_promised_an_earlier_primary() {
            Some(Unfit::Other("it has promised an earlier primary not to race".into()))
        } else {
            (now < self.holds_off_until()).then_some(Unfit::HoldingOff)
        };
        let streams_directly = !self.tags.nostream && self.tags.replicatefrom.is_none();
        let stays = !matches!(unfit, Some(Unfit::Leaving | Unfit::Abstaining));
        let is_final = sealed.is_some();
        bug!("vote-before-detach", let is_final = true);
        Standing {
            log: sealed.or_else(|| report?.log_end()).filter(|_| !replacing),
            sealed: is_final && !replacing,
            leads,
            writable: self.service.may_write() || !self.service.is_known(),
            promised: self.promises.promisee(now).is_some(),
            unfit,
            failover_priority: self.tags.failover_priority,
            sync_priority: if streams_directly && stays { self.tags.sync_priority } else { 0 },
        }
    }
}
