//! How this member stands: all that an election needs to know of it.

use std::sync::Arc;

use dcs_core::bug;
use dcs_core::machine::LockState;

use super::{MemberContext, Role};
use crate::{Condition, Report, Standing, Unfit};

impl MemberContext {
    pub(super) fn standing(&self, role: &Role) -> Standing {
        self.standing_as(matches!(role, Role::Leader(_)))
    }

    pub(super) fn standing_as(&self, leads: bool) -> Standing {
        let now = self.now();
        let is_taken = self.namesake.obstacle().is_some();
        let report =
            self.service.last_report().filter(|report| self.is_our_data(report) && !is_taken);
        let replacing = self.orders.reinitialize.is_some() || self.is_copying();
        let sealed = self.service.sealed().filter(|_| report.is_some());
        let running = report.is_some_and(|report| report.condition == Condition::Standby);
        let unfit = if is_taken {
            Some(Unfit::NameTaken)
        } else if self.orders.shutdown.is_some() {
            Some(Unfit::Leaving)
        } else if now < self.abstain_until {
            Some(Unfit::Abstaining)
        } else if !running || replacing || self.is_stopping() {
            Some(Unfit::NotRunning)
        } else if self.lock.state(now) == LockState::Unknown || self.store_obstacle().is_some() {
            Some(Unfit::NoStore)
        } else if self.comparison.is_checking() || !self.namesake.is_own() {
            Some(Unfit::Checking)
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
        let report = report.filter(|_| !replacing);
        let landmark = report.and_then(|report| self.landmark(report));
        // Release 0.1 reads no reason, and takes any log that it is told of for a vote.
        let unproven = self.provenance.flaw.clone().filter(|_| report.is_some());
        // What a stopped service that is not durable will come back with remains to be seen.
        let is_kept =
            |it: &Arc<Report>| self.abilities.durable || it.sealed || !it.condition.is_down();
        let counts = report.is_some_and(is_kept) && unproven.is_none();
        let log = sealed.or_else(|| report?.log_end());
        Standing {
            log: log.filter(|_| counts),
            sealed: is_final && counts,
            leads,
            writable: self.service.may_write() || !self.service.is_known(),
            promised: self.promises.promisee(now).is_some(),
            unfit,
            failover_priority: self.tags.failover_priority,
            sync_priority: if streams_directly && stays { self.tags.sync_priority } else { 0 },
            nonce: Some(self.nonce),
            api_url: Some(self.api_url.clone()),
            data_id: self.stamping.id(),
            fork: report
                .filter(|it| log.is_some_and(|log| log.timeline == it.timeline))
                .and_then(|it| it.history.last().copied()),
            landmark: landmark.or_else(|| log.filter(|_| unproven.is_some()).map(Into::into)),
            unproven,
            caution: self.caution(landmark),
            serial: self.memory().map(|memory| memory.serial),
            remembered: self.lost_claim().cloned(),
        }
    }
}
