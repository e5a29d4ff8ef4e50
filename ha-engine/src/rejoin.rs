//! Whether a member's log is a prefix of the leader's.

use dcs_core::bug;

use crate::{Fork, Position, Timeline};

/// A log, as far as its timelines tell.
#[derive(Clone, Copy, Debug)]
pub struct Lineage<'a> {
    /// The timeline of its last entry.
    pub timeline: Timeline,
    /// How it came there, oldest first. The oldest may be missing.
    pub forks: &'a [Fork],
}

/// What a member must do to follow the leader.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Rejoin {
    /// Nothing: its log is a prefix of the leader's.
    Follow,
    /// Undo some of its log.
    Rewind(Divergence),
    /// That depends on where its log ends, or on forks that the leader no longer lists.
    Unknown,
}

/// How a log is known to have left the leader's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Divergence {
    /// It went on along a timeline that the leader left.
    #[error("its log goes on after position {}, where the leader left timeline {}", .0.at, .0.ended)]
    PastFork(Fork),
    /// The leader's log never was on its timeline, or not on the same one by that number.
    #[error("its timeline {0} is not in the leader's history")]
    OtherBranch(Timeline),
    /// It crashed as the primary of an earlier timeline, so its log may end anywhere.
    #[error("it crashed as the primary of timeline {0}")]
    CrashedPrimary(Timeline),
    /// It is barred.
    #[error(transparent)]
    Unproven(crate::eligibility::Unproven),
}

/// Compares a member's log, which ends at `position` if that is known, with the leader's.
///
/// ```
/// use ha_engine::{Fork, Lineage, Position, Rejoin, Timeline, rejoin};
///
/// let forks = [Fork { ended: Timeline(1), at: Position(100) }];
/// let leader = Lineage { timeline: Timeline(2), forks: &forks };
/// let member = Lineage { timeline: Timeline(1), forks: &[] };
/// assert_eq!(rejoin(member, Some(Position(100)), leader), Rejoin::Follow);
/// assert!(matches!(rejoin(member, Some(Position(101)), leader), Rejoin::Rewind(_)));
/// ```
pub fn rejoin(member: Lineage<'_>, position: Option<Position>, leader: Lineage<'_>) -> Rejoin {
    let left_at = |timeline: Timeline| {
        let index = leader.forks.binary_search_by_key(&timeline, |fork| fork.ended);
        index.ok().and_then(|index| leader.forks.get(index))
    };
    let oldest = leader.forks.first().map_or(leader.timeline, |fork| fork.ended);
    let forgotten = |timeline| timeline < oldest;
    // Each timeline has one parent, so if the last forks agree, all do.
    let same_origin = member.forks.last().is_none_or(|own| {
        let later = leader.forks.iter().find(|fork| fork.ended > own.ended);
        let child = later.map_or(leader.timeline, |fork| fork.ended);
        forgotten(own.ended) || (left_at(own.ended) == Some(own) && child == member.timeline)
    });

    bug!("never-rewind", return Rejoin::Follow);
    match (left_at(member.timeline), position) {
        _ if !same_origin => Rejoin::Rewind(Divergence::OtherBranch(member.timeline)),
        _ if member.timeline == leader.timeline => Rejoin::Follow,
        (Some(fork), Some(end)) if end > fork.at => Rejoin::Rewind(Divergence::PastFork(*fork)),
        (Some(_), Some(_)) => Rejoin::Follow,
        (Some(_), None) => Rejoin::Unknown,
        (None, _) if forgotten(member.timeline) => Rejoin::Unknown,
        (None, _) => Rejoin::Rewind(Divergence::OtherBranch(member.timeline)),
    }
}
