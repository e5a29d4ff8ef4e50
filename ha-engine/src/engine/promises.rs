//! A standby's side of failsafe mode: its promises not to race.

use std::time::Duration;

use dcs_core::{Mono, Ttl, bug};

use super::{MemberContext, Role};
use crate::records::value_of;
use crate::{Name, PromiseRefusal};

/// Patroni raises a lower `ttl` to this for itself, and expects promises to last as long.
const PATRONI_LEAST_TTL: Duration = Duration::from_secs(20);

#[derive(Debug)]
pub(super) struct Promises {
    started_at: Mono,
    /// The primary that we last promised not to race.
    made_to: Option<Name>,
    /// When the last of our promises ends.
    until: Mono,
}

impl Promises {
    pub fn new(started_at: Mono) -> Self {
        Self { started_at, made_to: None, until: Mono::ZERO }
    }

    pub fn promisee(&self, now: Mono) -> Option<&Name> {
        self.made_to.as_ref().filter(|_| now < self.until)
    }
}

impl MemberContext {
    /// Promises `leader` not to race for its `ttl`, or says why not.
    pub(super) fn promise(
        &mut self,
        role: &Role,
        leader: Name,
        ttl: Option<Ttl>,
    ) -> Result<(), PromiseRefusal> {
        // Patroni's leaders give no `ttl`, and have no terms to compare.
        if ttl.is_some() && self.is_superseded(&leader) {
            return Err(PromiseRefusal::Superseded);
        }
        // A promise from a namesake binds the wrong agent.
        if self.namesake.obstacle().is_some() {
            return Err(PromiseRefusal::Superseded);
        }
        if !matches!(role, Role::Standby(_)) || self.lock.may_hold() || self.service.may_write() {
            return Err(PromiseRefusal::Leading);
        }
        if self.config_is_stored && !self.settings.failsafe_mode {
            return Err(PromiseRefusal::ModeOff);
        }
        let span = ttl.map_or(PATRONI_LEAST_TTL, Ttl::duration).max(self.settings.ttl.duration());
        bug!("promise-not-kept", return Ok(()));
        self.promises.made_to = Some(leader);
        self.promises.until = self.promises.until.max(self.now() + span);
        Ok(())
    }

    /// Until when this member may not race. A restarted agent assumes that it made a promise.
    pub(super) fn holds_off_until(&self) -> Mono {
        let made = self.promises.until;
        bug!("promise-forgotten-at-restart", return made);
        let record = self.ledger.cluster().and_then(|cluster| value_of(&cluster.failsafe));
        let foreign = self.succession.foreign(self.ledger.claim()).is_some();
        if record.is_none_or(|record| !record.contains_key(&self.name))
            || (foreign && !self.settings.failsafe_mode)
        {
            return made;
        }
        let ttl = self.longest_ttl().duration();
        made.max(self.promises.started_at + if foreign { ttl.max(PATRONI_LEAST_TTL) } else { ttl })
    }

    /// The last primary's release voids the promises made to it, but not those made to another.
    pub(super) fn has_promised_an_earlier_primary(&self) -> bool {
        self.promises.promisee(self.now()).is_some_and(|promisee| {
            let last = self.succession.predecessor(self.ledger.claim()).name;
            last.is_some_and(|last| last != promisee)
        })
    }
}
