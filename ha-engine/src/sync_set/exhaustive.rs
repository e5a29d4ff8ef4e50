//! Visits every state that the planner can lead a primary and four standbys into.
//!
//! Between any two of its steps, the settings may change, standbys may come and go or catch up, and
//! a commit may be acknowledged by any standbys that satisfy the live rule. A standby that has one
//! commit has all earlier ones, so it is enough to follow who has the latest.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::{Cover, Standby, Step};
use crate::{Name, Position, Settings, SyncMode, SyncRule};

const NAMES: [&str; 4] = ["b", "c", "d", "e"];
const EVERYONE: Set = 0b1111;

/// Standbys, one bit each.
type Set = u8;

/// A cover and a live rule: the voters and the quorum, the standbys and the acknowledgements.
type Agreement = ((Set, usize), (Set, usize));

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
struct State {
    agreement: Agreement,
    /// Who has the latest acknowledged commit.
    holders: Set,
    /// Who has all that was acknowledged under earlier rules, once the live one has passed a commit.
    caught_up: Option<Set>,
}

fn names(set: Set) -> BTreeSet<Name> {
    (0..NAMES.len()).filter(|bit| set >> bit & 1 == 1).map(|bit| NAMES[bit].into()).collect()
}

fn set(names: &BTreeSet<Name>) -> Set {
    (0..NAMES.len()).filter(|bit| names.contains(NAMES[*bit])).map(|bit| 1 << bit).sum()
}

fn unpack(((voters, quorum), (standbys, acks)): Agreement) -> (Cover, SyncRule) {
    (Cover { voters: names(voters), quorum }, SyncRule { standbys: names(standbys), acks })
}

/// Every choice of settings and of standbys that are streaming.
fn circumstances() -> Vec<(Settings, Set)> {
    let mut all = Vec::new();
    for mode in [SyncMode::On, SyncMode::Quorum] {
        for (count, streaming) in (1..=4).flat_map(|n| (0..=EVERYONE).map(move |set| (n, set))) {
            // Strict mode differs only with no standby.
            for strict in [false, true].into_iter().filter(|strict| !strict || streaming == 0) {
                let settings = Settings {
                    synchronous_mode: mode,
                    synchronous_node_count: count,
                    synchronous_mode_strict: strict,
                    ..Settings::default()
                };
                all.push((settings, streaming));
            }
        }
    }
    all
}

/// The agreement after the planner's next step, if it takes one.
fn step(
    now: Agreement,
    (settings, streaming): &(Settings, Set),
    caught_up: Set,
) -> Option<Agreement> {
    let (cover, live) = unpack(now);
    let standby = |name| Standby { name, promotable: true, sync_priority: 1, flushed: Position(0) };
    let target =
        cover.target(settings, &live, names(*streaming).into_iter().map(standby).collect());
    let caught_up = names(caught_up);
    match cover.next_step(&live, &target, settings.synchronous_mode, &|it| caught_up.contains(it)) {
        Step::Record(next) => Some(((set(&next.voters), next.quorum), now.1)),
        Step::Enforce(next) => Some((now.0, (set(&next.standbys), next.acks))),
        Step::AwaitStandbys | Step::Done => None,
    }
}

/// The states that `planner` can reach, or the first in which too many voters lack a commit.
fn explore(
    planner: impl Fn(Agreement, &(Settings, Set), Set) -> Option<Agreement>,
) -> Result<HashSet<State>, State> {
    let (circumstances, mut plans) = (circumstances(), HashMap::new());
    let (mut seen, mut pending) = (HashSet::new(), vec![State::default()]);
    while let Some(state) = pending.pop() {
        if !seen.insert(state) {
            continue;
        }
        let State { agreement, holders, .. } = state;
        let caught_up = state.caught_up.unwrap_or(holders);
        let ((voters, quorum), live @ (standbys, acks)) = agreement;
        if (voters & !holders).count_ones() as usize > quorum {
            return Err(state);
        }
        for some in 0..=EVERYONE {
            let further = state.caught_up.map(|caught_up| caught_up | some);
            pending.push(State { caught_up: further, ..state });
            pending.push(State { agreement, holders: holders | some, caught_up: further });
            if (some & standbys).count_ones() as usize >= acks {
                pending.push(State { agreement, holders: some, caught_up: Some(caught_up | some) });
            }
        }
        let steps: &BTreeSet<_> = plans.entry((agreement, caught_up)).or_insert_with(|| {
            circumstances.iter().filter_map(|it| planner(agreement, it, caught_up)).collect()
        });
        pending.extend(steps.iter().map(|&agreement| State {
            agreement,
            holders,
            caught_up: state.caught_up.filter(|_| agreement.1 == live),
        }));
    }
    Ok(seen)
}

#[test]
fn every_reachable_record_is_true_and_every_change_comes_to_its_end() {
    let states = explore(step).expect("the record promises a commit that its voters may lack");
    let agreements: BTreeSet<_> = states.iter().map(|state| state.agreement).collect();
    for (start, wanted) in
        agreements.iter().flat_map(|it| circumstances().into_iter().map(move |c| (it, c)))
    {
        let way = std::iter::successors(Some(*start), |now| step(*now, &wanted, EVERYONE));
        let way: Vec<_> = way.take(8).collect();
        assert!(way.len() < 8, "{way:?} towards {wanted:?}");

        let ((settings, streaming), ((voters, quorum), (standbys, acks))) =
            (&wanted, way[way.len() - 1]);
        if *streaming != 0 {
            assert_eq!(acks, settings.synchronous_node_count.min(streaming.count_ones() as usize));
            assert_eq!((voters, quorum + acks), (standbys, standbys.count_ones() as usize));
            assert_eq!(standbys & !streaming, 0, "commits wait for a standby that is gone");
        } else {
            assert_eq!(acks > 0, settings.synchronous_mode_strict);
        }
    }
}

#[test]
fn a_planner_that_takes_every_standby_to_have_caught_up_is_found_out() {
    assert!(explore(|now, circumstances, _| step(now, circumstances, EVERYONE)).is_err());
}
