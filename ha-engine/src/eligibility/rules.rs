//! The rules about what a member's log holds, each a plain function.

use dcs_core::bug;

use super::{Grounds, Reason};
use crate::records::SyncRecord;
use crate::{Position, SyncMode, Timeline};

/// The lag rule: `position` may be at most `limit` bytes behind the leader's last published one.
///
/// ```
/// use ha_engine::Position;
/// use ha_engine::eligibility::{Reason, check_lag};
///
/// assert_eq!(check_lag(Position(900), Position(1000), 100), Ok(100));
/// let refused = check_lag(Position(899), Position(1000), 100);
/// assert_eq!(refused, Err(Reason::Lagging { lag: 101, limit: 100 }));
/// ```
pub fn check_lag(position: Position, leader: Position, limit: u64) -> Result<u64, Reason> {
    let lag = position.bytes_behind(leader);
    if lag > limit { Err(Reason::Lagging { lag, limit }) } else { Ok(lag) }
}

/// The timeline rule: a member must have followed the last promotion.
pub fn check_timeline(own: Timeline, cluster: Timeline) -> Result<(), Reason> {
    if own < cluster { Err(Reason::OldTimeline { own, cluster }) } else { Ok(()) }
}

/// The sync rule, for a member other than the record's leader.
///
/// `votes` counts the members that the record [lists](SyncRecord::lists), `name` included, whose
/// sealed logs are not ahead of its own. One more than the record's `quorum` must include a holder
/// of each acknowledged commit.
pub fn check_sync(
    name: &str,
    mode: SyncMode,
    record: &SyncRecord,
    votes: usize,
) -> Result<Grounds, Reason> {
    let needed = record.quorum.saturating_add(1);
    bug!("one-vote-too-few", let needed = record.quorum);
    match &record.leader {
        Some(leader)
            if (mode == SyncMode::On || record.voters.is_empty()) && !record.lists(name) =>
        {
            Err(Reason::NotInSyncSet { leader: leader.clone() })
        }
        _ if votes < needed => Err(Reason::TooFewVotes { votes, needed }),
        _ => Ok(Grounds::Quorum { votes, needed }),
    }
}
