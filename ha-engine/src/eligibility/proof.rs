//! Whether a member's word on its log can be believed.
//!
//! Elections compare timelines and positions. That proves something only if every log is a beginning
//! of the cluster's, and if each member still has all that it once acknowledged. Restores, copies and
//! promotions by hand break both, and leave the traces that are looked for here.

use dcs_core::bug;
use serde::{Deserialize, Serialize};

use crate::records::{Claim, Cluster, Floor, value_of};
use crate::{Landmark, LogEnd, Name, Standing, Timeline};

/// Why a member's data counts for nothing in an election.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "reason", rename_all = "snake_case")]
#[non_exhaustive]
pub enum Unproven {
    /// It has accepted writes outside any term.
    #[error("its data has taken writes on timeline {timeline} without being elected")]
    Writable {
        /// The timeline that it wrote on.
        timeline: Timeline,
    },
    /// No claim reserved its timeline, or not from the same fork.
    #[error("its timeline {timeline} did not begin with an election of this cluster")]
    OffTheLine {
        /// That timeline.
        timeline: Timeline,
    },
    /// It has less than it was seen to have.
    #[error("its data was put back: it ends at {log}, and had reached {floor}")]
    RolledBack {
        /// Where its log ends.
        log: LogEnd,
        /// Where it ended at least.
        floor: LogEnd,
    },
    /// The last leader knew other data under its name, or none.
    #[error("its data is new, restored or copied, and no leader has seen it catch up")]
    Unrecorded,
    /// It and another member have different entries at one place, and nothing shows who is right.
    #[error("its data and that of {member} differ on one timeline")]
    Disputed {
        /// The other member.
        member: Name,
    },
    /// It has an entry where the cluster's log has another. Also any reason of a newer version.
    #[error("its data holds changes that the cluster's does not, on the same timeline")]
    #[serde(other)]
    Forked,
}

impl Unproven {
    /// Whether the log may hold entries that are not the cluster's. Otherwise it is only short.
    pub fn is_foreign(&self) -> bool {
        !matches!(self, Self::RolledBack { .. } | Self::Unrecorded)
    }
}

/// What the records say that members' data must match.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Proof<'a> {
    /// The last claim, unless another program has led since.
    pub claim: Option<&'a Claim>,
    /// The records, unless they are older than that claim.
    pub cluster: Option<&'a Cluster>,
}

impl<'a> Proof<'a> {
    /// What is known against a member. Only a final log is held against its floor: a standby that
    /// has just started, or was asked a moment ago, may report less than it has.
    pub fn check(&self, name: &str, standing: &Standing) -> Result<(), Unproven> {
        if let Some(why) = &standing.unproven {
            return Err(why.clone());
        }
        let Some((claim, log)) = self.claim.zip(standing.log) else { return Ok(()) };
        let on_the_line = claim.admits(log.timeline, standing.fork);
        bug!("any-timeline-counts", let on_the_line = true);
        if !on_the_line {
            return Err(Unproven::OffTheLine { timeline: log.timeline });
        }
        let floor = self.floor(name).map(|floor| floor.landmark.end());
        if let Some(floor) = floor.filter(|floor| standing.sealed && log < *floor) {
            return Err(Unproven::RolledBack { log, floor });
        }
        // A commit that the old data acknowledged under this name need not be in the new.
        bug!("any-data-votes", return Ok(()));
        if claim.knows_other_data(name, standing.data_id) {
            return Err(Unproven::Unrecorded);
        }
        Ok(())
    }

    /// Whether the last leader knew this data at all. Without a list of members, all is known.
    pub fn has_recorded(&self, name: &str) -> bool {
        self.claim.is_none_or(|claim| claim.members.is_empty() || claim.members.contains_key(name))
    }

    /// An entry that a member must still have.
    pub fn floor(&self, name: &str) -> Option<Floor> {
        Some(self.lowered(*self.published()?.floors.get(name)?))
    }

    pub fn floors(&self) -> impl Iterator<Item = (&'a Name, Floor)> {
        let floors = self.published().into_iter().flat_map(|status| &status.floors);
        floors.map(|(name, floor)| (name, self.lowered(*floor)))
    }

    /// A leader of release 0.1 leaves the floors as it finds them, and its claim has no branches.
    fn published(&self) -> Option<&'a crate::records::StatusRecord> {
        bug!("no-floors", return None);
        self.claim.filter(|claim| !claim.branches.is_empty())?;
        value_of(&self.cluster?.status)
    }

    /// What lay beyond the last promotion's fork is rightly undone by a rewind, or was given up by
    /// an operator's failover. So a floor from before that promotion binds only up to the fork.
    fn lowered(&self, floor: Floor) -> Floor {
        let latest = self.claim.and_then(|claim| claim.branches.last());
        let start =
            latest.filter(|it| it.timeline != floor.landmark.timeline).and_then(|it| it.fork);
        match start.map(|fork| fork.end()).filter(|start| *start < floor.landmark.end()) {
            Some(start) => Floor { landmark: Landmark::from(start), ..floor },
            None => floor,
        }
    }
}
