//! Who was the primary last, and whether it is known to have stopped.

use dcs_core::{LeaderKey, Observation, Token};

use crate::eligibility::Predecessor;
use crate::records::Claim;
use crate::{Name, Timeline};

#[derive(Debug, Default)]
pub(super) struct Succession {
    /// The last holder that was another program's member, and the claim that it left standing.
    foreign: Option<(Name, Option<Claim>)>,
    /// The term and the timeline of the last claim that was seen released.
    released: Option<(Token, Timeline)>,
}

impl Succession {
    pub fn observe(&mut self, lock: Option<&Observation>, claim: Option<&Claim>) {
        let Some(lock) = lock else { return };
        if let LeaderKey::Foreign { name, .. } = &lock.key {
            self.foreign = Some((name.clone(), claim.cloned()));
            return;
        }
        let Some((record, claim)) = lock.record.as_ref().zip(claim) else { return };
        if record.token == Some(claim.token) {
            // A new store may give the number of a released term to one that is running.
            self.released = record.released.then_some((claim.token, claim.timeline));
            if !record.released && lock.key != LeaderKey::Absent {
                self.foreign = None;
            }
        }
    }

    /// The last leader, if it was another program's member, which makes no claims.
    pub fn foreign(&self, claim: Option<&Claim>) -> Option<&Name> {
        self.foreign.as_ref().filter(|(_, left)| left.as_ref() == claim).map(|(name, _)| name)
    }

    pub fn predecessor<'a>(&'a self, claim: Option<&'a Claim>) -> Predecessor<'a> {
        match (self.foreign(claim), claim) {
            (None, Some(claim)) => Predecessor {
                name: Some(&claim.member),
                released: self.released == Some((claim.token, claim.timeline)),
                unguarded: claim.unguarded,
                foreign: false,
            },
            (name, _) => Predecessor { name, foreign: name.is_some(), ..Predecessor::default() },
        }
    }
}
