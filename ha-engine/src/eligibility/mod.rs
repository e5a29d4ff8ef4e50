//! Who may be promoted.
//!
//! [`check_lag`], [`check_timeline`] and [`check_sync`] are the single rules. A [`Ballot`] applies
//! all of them to what is known of every member, and ranks those who pass.

mod ballot;
mod fencing;
mod logs;
mod loss;
mod proof;
mod rules;
mod verdict;

use crate::records::{Cluster, FailoverRequest};
use crate::{Name, Settings, Standing};
pub use ballot::Ballot;
pub use loss::{Loss, loss};
pub(crate) use proof::Proof;
pub use proof::Unproven;
pub use rules::{check_lag, check_sync, check_timeline};
pub use verdict::{Grounds, Reason, Verdict};

/// What is known of one member.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Evidence<'a> {
    /// Its answer.
    Answered(&'a Standing),
    /// It was asked, and did not answer.
    Unreachable,
    /// Its answer may still come.
    Pending {
        /// Its failover priority, as it last announced it.
        failover_priority: u32,
    },
}

/// What is known of the last primary, besides its answer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Predecessor<'a> {
    /// Who it was.
    pub name: Option<&'a Name>,
    /// It has released the lock, so it has stopped.
    pub released: bool,
    /// It was paused, and does not stop by itself.
    pub unguarded: bool,
    /// It was another program's member, so the claim says nothing of what it did.
    pub foreign: bool,
}

/// Everything that one election is judged by.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Facts<'a> {
    /// The settings in force.
    pub settings: &'a Settings,
    /// The records.
    pub cluster: &'a Cluster,
    /// An operator's request, if it is due.
    pub request: Option<&'a FailoverRequest>,
    /// The last primary.
    pub predecessor: Predecessor<'a>,
    /// Only sealed logs count as votes. Before the lock is won, any answer will do as a forecast.
    pub final_votes: bool,
    /// The primary is alive and would hand over, sending its whole log to the standbys first.
    pub handover: bool,
}

impl<'a> Facts<'a> {
    /// A forecast with no request, in which nothing is known of the last primary.
    pub fn new(settings: &'a Settings, cluster: &'a Cluster) -> Self {
        let predecessor = Predecessor::default();
        Self { settings, cluster, request: None, predecessor, final_votes: false, handover: false }
    }
}

/// Every member that is known, and what is known of it.
type Members<'a> = &'a [(&'a Name, Evidence<'a>)];

fn answers<'a>(members: Members<'a>) -> impl Iterator<Item = (&'a Name, &'a Standing)> {
    members.iter().filter_map(|(name, evidence)| match evidence {
        Evidence::Answered(standing) => Some((*name, *standing)),
        _ => None,
    })
}

fn answer_of<'a>(members: Members<'a>, wanted: Option<&Name>) -> Option<&'a Standing> {
    answers(members).find(|(name, _)| Some(*name) == wanted).map(|(_, standing)| standing)
}
