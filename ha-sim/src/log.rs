//! Replicated logs, as paths through one tree of branches.
//!
//! Every run of a primary writes its own branch. Engines never see a branch, only its timeline, so
//! the judge can tell apart two logs that claim the same timeline and position.

use std::sync::Arc;

use ha_engine::{Fork, Position, Timeline};

/// A branch's number. A child's is greater than its parent's.
pub type BranchId = usize;

/// A whole log: everything from the root of the tree to `end` on `branch`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Log {
    pub branch: BranchId,
    pub end: u64,
}

#[derive(Debug)]
pub struct Branch {
    /// The log that this continues.
    parent: Option<Log>,
    pub root: BranchId,
    pub identity: Arc<str>,
    pub timeline: Timeline,
    pub history: Arc<[Fork]>,
    /// It was written by hand, and no agent has taken it for the cluster's.
    pub is_stray: bool,
}

#[derive(Debug, Default)]
pub struct Tree {
    branches: Vec<Branch>,
}

/// A branch opens with one entry, as a promotion or a recovery writes.
const OPENING: u64 = 8;

impl Tree {
    pub fn branch(&self, log: Log) -> &Branch {
        &self.branches[log.branch]
    }

    pub fn next_id(&self) -> BranchId {
        self.branches.len()
    }

    /// The log of a new cluster.
    pub fn plant(&mut self, timeline: Timeline) -> Log {
        let root = self.next_id();
        let identity = (7000 + root).to_string().into();
        self.branches.push(Branch {
            parent: None,
            root,
            identity,
            timeline,
            history: [].into(),
            is_stray: false,
        });
        Log { branch: root, end: OPENING }
    }

    /// Continues `log` on a new branch, which may be on the same timeline.
    pub fn fork(&mut self, log: Log, timeline: Timeline) -> Log {
        let old = self.branch(log);
        let fork = Fork { ended: old.timeline, at: Position(log.end) };
        let history = match timeline == old.timeline {
            true => old.history.clone(),
            false => old.history.iter().copied().chain([fork]).collect(),
        };
        let (root, identity) = (old.root, old.identity.clone());
        self.branches.push(Branch {
            parent: Some(log),
            root,
            identity,
            timeline,
            history,
            is_stray: false,
        });
        Log { branch: self.next_id() - 1, end: log.end + OPENING }
    }

    pub fn mark_stray(&mut self, log: Log, is_stray: bool) {
        self.branches[log.branch].is_stray = is_stray;
    }

    fn branches_of(&self, log: Log) -> impl Iterator<Item = Log> {
        std::iter::successors(Some(log), |log| self.branch(*log).parent)
    }

    /// Whether a log holds anything that was written by hand.
    pub fn is_stray(&self, log: Log) -> bool {
        self.branches_of(log).any(|part| self.branch(part).is_stray)
    }

    /// Makes all of a log the cluster's.
    pub fn adopt(&mut self, log: Log) {
        self.branches_of(log)
            .collect::<Vec<_>>()
            .into_iter()
            .for_each(|part| self.mark_stray(part, false));
    }

    /// How much two logs seem to have in common, to one who goes by their timelines alone.
    pub fn seemingly_common(&self, a: Log, b: Log) -> u64 {
        let stretches = |log: Log| {
            let branch = self.branch(log);
            branch
                .history
                .iter()
                .copied()
                .chain([Fork { ended: branch.timeline, at: Position(log.end) }])
        };
        let mut common = 0;
        for (ours, theirs) in stretches(a).zip(stretches(b)).take_while(|(a, b)| a.ended == b.ended)
        {
            common = ours.at.min(theirs.at).0;
            if ours != theirs {
                break;
            }
        }
        common
    }

    /// Whether any branch of the same cluster as `log` that an agent began is on `timeline`.
    pub fn has_timeline(&self, log: Log, timeline: Timeline) -> bool {
        let root = self.branch(log).root;
        self.branches
            .iter()
            .any(|branch| branch.root == root && !branch.is_stray && branch.timeline == timeline)
    }

    /// The first `end` bytes of `log`.
    pub fn prefix(&self, mut log: Log, end: u64) -> Log {
        while let Some(parent) = self.branch(log).parent.filter(|parent| end <= parent.end) {
            log = parent;
        }
        Log { end: end.min(log.end), ..log }
    }

    /// The longest log that begins both, if they are of one cluster.
    pub fn common(&self, mut a: Log, mut b: Log) -> Option<Log> {
        while a.branch != b.branch {
            let later = if a.branch > b.branch { &mut a } else { &mut b };
            *later = self.branch(*later).parent?;
        }
        Some(Log { end: a.end.min(b.end), ..a })
    }

    /// Whether `whole` begins with `part`.
    pub fn contains(&self, whole: Log, part: Log) -> bool {
        self.common(whole, part) == Some(part)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn logs_with_one_timeline_and_position_can_still_differ() {
        let mut tree = Tree::default();
        let trunk = Log { end: 100, ..tree.plant(Timeline(1)) };
        let (left, right) = (tree.fork(trunk, Timeline(2)), tree.fork(trunk, Timeline(2)));
        assert_eq!(left.end, right.end);
        assert!(tree.contains(left, trunk) && !tree.contains(left, right));
        assert!(!tree.contains(left, Log { end: 101, ..trunk }));
        assert_eq!(tree.common(left, right), Some(trunk));
        assert_eq!(tree.prefix(left, 100), trunk);
    }
}
