//! What must hold after every step, in release builds too.
//!
//! The roles decide these things one by one. Here they are stated once more, over the step's
//! effects, so that a mistake in a role stops the agent before anything is carried out.

use dcs_core::machine::Intent;

use super::guard::Arming;
use super::{Engine, Role, Wants};
use crate::records::RecordValue;
use crate::{Action, Effect};

impl Engine {
    pub(super) fn assert_invariants(&self, wants: Wants) {
        // The simulator's judge must find the planted bugs from outside, with no help from here.
        #[cfg(deliberate_bugs)]
        if dcs_core::bugs::is_any_active() {
            return;
        }
        let (member, now) = (&self.member, self.member.now());
        let foreign = member.has_foreign_data();
        if member.service.may_write() && !foreign {
            assert!(
                wants.lock != Intent::Release,
                "the lock is released while the service may write"
            );
            assert!(
                wants.guard != Arming::Off || matches!(self.role, Role::Leader(_)),
                "the guard is disarmed while the service may write"
            );
        }
        if let Some(lease) = self.role.lease() {
            assert!(now < lease.stop_at(), "a leader goes on after its lease");
            assert!(
                member.out.wake_at() <= lease.stop_at(),
                "a leader would sleep through its lease"
            );
        }
        member.out.effects().iter().for_each(|effect| self.assert_allowed(effect));
    }

    fn assert_allowed(&self, effect: &Effect) {
        let (member, now) = (&self.member, self.member.now());
        match effect {
            Effect::Act(_, Action::Promote { .. } | Action::Bootstrap) => {
                assert!(member.lock.tenure(now).is_some(), "a takeover without the lock");
                assert!(member.guard.is_armed(now), "a takeover without the guard");
            }
            Effect::Act(_, Action::StartPrimary { .. }) => assert!(
                member.guard.is_armed(now) || member.settings.pause,
                "a primary is started without the guard"
            ),
            Effect::Act(_, Action::Clone { .. } | Action::Rewind { .. }) => {
                assert!(matches!(self.role, Role::Standby(_)), "a leader's data is replaced");
            }
            Effect::Write { value: RecordValue::Sync(record), .. } => {
                let claimant = record.claim.as_ref().map(|claim| &claim.member);
                assert!(claimant.is_none_or(|it| *it == member.name), "a claim in another's name");
                assert!(!record.voters.contains(&member.name), "a leader is its own voter");
            }
            _ => {}
        }
    }
}
