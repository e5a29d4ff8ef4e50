//! Whether the last primary has certainly stopped, so that a promotion makes no second writer.

use dcs_core::bug;

use super::{Facts, Members, Reason, answer_of, answers};
use crate::records::{Claim, value_of};
use crate::{Name, Standing, Unfit};

#[derive(Debug)]
pub(super) struct Fencing<'a> {
    /// The last primary has released the lock, or says itself that it takes no writes.
    pub predecessor_stopped: bool,
    /// A member that leads, or has promised a primary not to race.
    witness: Option<&'a Name>,
    members: Members<'a>,
}

impl<'a> Fencing<'a> {
    pub fn new(facts: &Facts<'a>, members: Members<'a>, claim: Option<&Claim>) -> Self {
        let released = facts.predecessor.released || facts.handover;
        let last = answer_of(members, facts.predecessor.name);
        Self {
            members,
            predecessor_stopped: released || last.is_some_and(|its| its.vouches_for_stop(claim)),
            witness: answers(members)
                .find(|(_, its)| its.leads || (its.promised && !released))
                .map(|(name, _)| name),
        }
    }

    /// The lock's expiry stops the last primary, with two exceptions. Under a pause it has no
    /// deadline at all. In failsafe mode it lives on the promises of those in the `failsafe` record,
    /// so a member that is listed there can stop it by not promising, and one that is not cannot.
    pub fn check(
        &self,
        facts: &Facts<'_>,
        (name, standing): (&Name, &Standing),
        vouched_down: bool,
    ) -> Result<(), Reason> {
        if let Some(witness) = self.witness {
            return Err(Reason::PrimaryAlive(witness.clone()));
        }
        if self.predecessor_stopped || vouched_down {
            return Ok(());
        }
        let Facts { predecessor, cluster, settings, .. } = *facts;
        if let Some(primary) = predecessor.name.filter(|_| predecessor.unguarded) {
            return Err(Reason::PrimaryUnguarded(primary.clone()));
        }
        // Our leaders empty the record when the mode goes off; until then one may be relying on it.
        let ours = cluster.claim().filter(|claim| Some(&claim.member) == predecessor.name);
        let listed = match value_of(&cluster.failsafe) {
            Some(record) if !record.contains_key(name) => record.is_empty(),
            Some(record) if record.len() == 1 => true,
            Some(record) => {
                // The primary asks an address for its promise, and asks itself for none. Whoever only
                // shares a name with one of those needs the word of another that has made none.
                let is_asked = |name: &Name, its: &Standing| {
                    let Some(address) = record.get(name) else { return false };
                    let ids = ours.map(|claim| &claim.members).filter(|ids| !ids.is_empty());
                    let has_moved = ids.is_none_or(|ids| {
                        its.data_id.is_some() && ids.get(name) == Some(&its.data_id)
                    });
                    predecessor.name != Some(name)
                        && (has_moved || its.api_url.as_ref().is_none_or(|own| own == address))
                };
                is_asked(name, standing)
                    || answers(self.members).any(|(other, its)| {
                        is_asked(other, its) && its.unfit != Some(Unfit::HoldingOff)
                    })
            }
            // Since release 0.2, which records branches, every leader writes it: it was deleted.
            None => !settings.failsafe_mode || ours.is_none_or(|claim| claim.branches.is_empty()),
        };
        bug!("race-outside-failsafe", let listed = true);
        if (settings.failsafe_mode || ours.is_some()) && !listed {
            return Err(Reason::NotInFailsafe);
        }
        Ok(())
    }
}
