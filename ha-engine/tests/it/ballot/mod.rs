//! Elections that differ from a sound one in a single fact.

mod fencing;
mod last_primary;
mod loss;
mod lost_records;
mod requests;
mod votes;

use std::collections::BTreeMap;

use ha_engine::eligibility::{
    Ballot, Evidence, Facts, Grounds, Predecessor, Reason, Unproven, Verdict,
};
use ha_engine::records::{Cluster, FailoverRequest, value_of};
use ha_engine::{Caution, Name, Standing, SyncMode, Timeline, Unfit};

use crate::fixtures::*;

const BY_BOTH_VOTERS: Grounds = Grounds::Quorum { votes: 2, needed: 2 };
const ONE_VOTE_SHORT: Reason = Reason::TooFewVotes { votes: 1, needed: 2 };

/// The final votes after the loss of `a`. Either of `b` and `c` may hold a commit alone.
struct Poll {
    cluster: Cluster,
    request: Option<FailoverRequest>,
    released: bool,
    final_votes: bool,
    answers: BTreeMap<Name, Option<Standing>>,
    /// A member whose answer is on its way.
    pending: Option<&'static str>,
}

impl Poll {
    /// Both voters have answered, and are level.
    fn new() -> Self {
        let answers = [("a", None), ("b", Some(standby("b", 100))), ("c", Some(standby("c", 100)))];
        Self {
            cluster: led_by("a", "b c", 1),
            request: None,
            released: false,
            final_votes: true,
            answers: answers.into_iter().map(|(name, its)| (name.into(), its)).collect(),
            pending: None,
        }
    }

    /// Has a member answer as a sealed standby, and returns that answer to be changed.
    fn answers(&mut self, name: &str, position: u64) -> &mut Standing {
        self.answers.entry(name.into()).or_default().insert(standby(name, position))
    }

    fn is_silent(&mut self, name: &str) {
        self.answers.insert(name.into(), None);
    }

    fn verdict(&self, name: &str) -> Verdict {
        let (settings, last) = (value_of(&self.cluster.config).unwrap().settings(), "a".into());
        let mut predecessor = Predecessor::default();
        (predecessor.name, predecessor.released) = (Some(&last), self.released);
        let mut facts = Facts::new(settings, &self.cluster);
        (facts.request, facts.predecessor) = (self.request.as_ref(), predecessor);
        facts.final_votes = self.final_votes;
        let members = self.answers.iter().map(|(name, its)| match its {
            _ if self.pending == Some(name) => (name, Evidence::Pending { failover_priority: 1 }),
            Some(standing) => (name, Evidence::Answered(standing)),
            None => (name, Evidence::Unreachable),
        });
        let own = self.answers[name].as_ref().expect("it has answered");
        Ballot::new(facts, &members.collect::<Vec<_>>()).decide(&name.into(), own)
    }

    #[track_caller]
    fn admits(&self, name: &str, grounds: Grounds) {
        assert_eq!(self.verdict(name), Verdict::Eligible(grounds));
    }

    #[track_caller]
    fn refuses(&self, name: &str, reason: Reason) {
        assert_eq!(self.verdict(name), Verdict::Ineligible(reason));
    }

    #[track_caller]
    fn awaits(&self, other: &str, before_judging: &str) {
        assert_eq!(self.verdict(before_judging), Verdict::Undecided(other.into()));
    }
}
