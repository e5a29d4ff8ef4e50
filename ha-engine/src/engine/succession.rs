//! Who was the primary last, and whether it is known to have stopped.

use dcs_core::{LeaderKey, Observation, Token};

use crate::Name;
use crate::eligibility::Predecessor;
use crate::records::Claim;

#[derive(Debug, Default)]
pub(super) struct Succession {
    /// The last holder that was another program's member, and the claim that it left standing.
    foreign: Option<(Name, Option<Claim>)>,
    /// The term of the last claim that was seen released.
    released: Option<Token>,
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
            if record.released {
                self.released = record.token;
            } else if lock.key != LeaderKey::Absent {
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
                released: self.released == Some(claim.token),
                unguarded: claim.unguarded,
            },
            (name, _) => Predecessor { name, ..Predecessor::default() },
        }
    }
}
