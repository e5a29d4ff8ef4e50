//! `rejoin` against a model in which every log is spelled out, entry by entry.

use ha_engine::{Divergence, Fork, Lineage, Position, Rejoin, Timeline, rejoin};
use proptest::prelude::*;
use proptest::sample::Index;

#[derive(Clone, Debug)]
struct Log {
    timeline: Timeline,
    forks: Vec<Fork>,
    /// The timeline that wrote each entry.
    entries: Vec<Timeline>,
}

impl Log {
    fn lineage(&self) -> Lineage<'_> {
        Lineage { timeline: self.timeline, forks: &self.forks }
    }

    /// What a standby holds that has received `length` entries.
    fn prefix(&self, length: usize) -> Self {
        let entries = self.entries[..length].to_vec();
        let timeline = entries[length - 1];
        let forks = self.forks.iter().copied().filter(|fork| fork.ended < timeline).collect();
        Self { timeline, forks, entries }
    }

    fn end(&self) -> Position {
        Position(self.entries.len() as u64)
    }
}

/// A tree of timelines: each is promoted from some prefix of an earlier one, and writes on.
fn timelines() -> impl Strategy<Value = Vec<Log>> {
    prop::collection::vec(any::<(Index, Index)>(), 0..7).prop_map(|promotions| {
        let mut logs =
            vec![Log { timeline: Timeline(1), forks: vec![], entries: vec![Timeline(1); 3] }];
        for (parent, length) in promotions {
            let parent = parent.get(&logs);
            let mut log = parent.prefix(1 + length.index(parent.entries.len()));
            log.forks.push(Fork { ended: log.timeline, at: log.end() });
            log.timeline = Timeline(logs.len() as u32 + 1);
            log.entries.extend([log.timeline; 3]);
            logs.push(log);
        }
        logs
    })
}

proptest! {
    #![proptest_config(crate::seeded(2000))]

    #[test]
    fn follows_exactly_when_the_log_is_a_prefix_of_the_leaders(
        logs in timelines(), (leader, member, length, forgotten) in any::<(Index, Index, Index, Index)>()
    ) {
        let (leader, member) = (leader.get(&logs), member.get(&logs));
        let member = member.prefix(1 + length.index(member.entries.len()));
        let fits = leader.entries.starts_with(&member.entries);
        let verdict = rejoin(member.lineage(), Some(member.end()), leader.lineage());
        prop_assert_eq!(verdict == Rejoin::Follow, fits, "{:?}", verdict);

        // With less to go on it may not know, but it is never wrong.
        let oldest = forgotten.index(leader.forks.len() + 1);
        let trimmed = Lineage { forks: &leader.forks[oldest..], ..leader.lineage() };
        for position in [None, Some(member.end())] {
            match rejoin(member.lineage(), position, trimmed) {
                Rejoin::Follow => prop_assert!(fits),
                Rejoin::Rewind(_) => prop_assert!(!fits),
                Rejoin::Unknown => {}
            }
        }
    }
}

#[test]
fn one_number_for_two_timelines_is_told_by_their_forks() {
    let forked_at = |at| [Fork { ended: Timeline(1), at: Position(at) }];
    let (own, leaders) = (forked_at(100), forked_at(150));
    let lineage = |forks| Lineage { timeline: Timeline(2), forks };
    let verdict = rejoin(lineage(&own), Some(Position(120)), lineage(&leaders));
    assert_eq!(verdict, Rejoin::Rewind(Divergence::OtherBranch(Timeline(2))));
}
