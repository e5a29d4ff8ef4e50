//! Planning a promotion: its timeline, the standbys to wait for, and the record that allows both.

use std::sync::Arc;

use dcs_core::{Token, bug};

use super::MemberContext;
use super::peers::Round;
use super::race::Election;
use crate::eligibility::{Ballot, Evidence, Grounds};
use crate::records::{Claim, MemberState, SyncRecord, value_of};
use crate::stamp::Course;
use crate::sync_set::{self, Cover};
use crate::{Action, Activity, Fork, LogEnd, Name, Report, Standing, SyncRule, Timeline};

#[derive(Clone, Debug)]
pub(super) struct Plan {
    pub record: Arc<SyncRecord>,
    pub rule: SyncRule,
    /// For a service without timelines, what its stamp must say before it writes.
    pub course: Option<Course>,
    pub action: Action,
    pub activity: Activity,
}

impl Plan {
    /// For data that a bootstrap has just made.
    pub fn first_start(cx: &MemberContext, token: Token, report: &Report) -> Self {
        let rule = Cover::default().target(&cx.settings, &SyncRule::default(), Vec::new());
        let branch = (report.timeline, report.history.last().copied());
        let claim = cx.claim_after(None, token, report, branch, |_| false);
        let record = Arc::new(cx.sync_record(Cover::default(), Arc::new(claim)));
        let action = Action::StartPrimary { sync: rule.clone() };
        Self { record, rule, course: None, action, activity: Activity::StartingPrimary }
    }

    /// For a standby that is sealed at `log`, and has won the election of `round`.
    pub fn promotion(
        cx: &MemberContext,
        token: Token,
        (round, standing): (Round, &Standing),
        (report, log): (&Report, LogEnd),
        grounds: Grounds,
    ) -> Option<Self> {
        let accepted_at =
            cx.request().and_then(|it| it.accepted_at).filter(|_| grounds == Grounds::Accepted);
        let timeline = reserve_timeline(cx, report, log, accepted_at.is_some());
        let fork = Fork { ended: log.timeline, at: log.position };
        let numbers_itself = cx.provenance.is_numbered && timeline != Timeline::NONE;
        let course = numbers_itself.then(|| Course {
            timeline,
            forks: report.history.iter().copied().chain([fork]).collect(),
        });
        cx.elect(Election::Final, round, Some(standing), |ballot| {
            let last = ballot.last_claim().filter(|_| accepted_at.is_none());
            let (rule, cover) = match accepted_at {
                // Every other member has yet to be rewound or cloned.
                Some(_) => (
                    Cover::default().target(&cx.settings, &SyncRule::default(), Vec::new()),
                    Cover::default(),
                ),
                None => first_rule(cx, ballot, last, round, log, &grounds),
            };
            let counted_on =
                |name: &Name| cover.voters.contains(name) || rule.standbys.contains(name);
            let branch = (timeline, Some(fork).filter(|_| timeline != Timeline::NONE));
            let claim = cx.claim_after(last, token, report, branch, counted_on);
            let mut record = cx.sync_record(cover, Arc::new(claim));
            record.accepted_at = record.accepted_at.max(accepted_at.unwrap_or(0));
            let action = Action::Promote { sync: rule.clone(), timeline };
            Self {
                record: Arc::new(record),
                rule,
                course,
                action,
                activity: Activity::Promoting(token, grounds),
            }
        })
    }
}

/// A number that no log can have. Someone may have been promoted and lost before anyone followed,
/// and two different logs with one number would look alike to elections and to a rewind.
fn reserve_timeline(
    cx: &MemberContext,
    report: &Report,
    log: LogEnd,
    is_accepted: bool,
) -> Timeline {
    // Release 0.1 would take a numbered leader's first fork for the end of the common log.
    let all_number = || {
        cx.peers.iter().all(|(_, peer)| peer.present(&cx.out).is_none_or(|it| it.nonce.is_some()))
    };
    if log.timeline == Timeline::NONE && !(cx.provenance.is_numbered && all_number()) {
        return Timeline::NONE;
    }
    let stored = cx.ledger.cluster().and_then(|cluster| value_of(&cluster.initialize));
    let is_new_cluster = is_accepted
        && stored.zip(report.identity.as_ref()).is_some_and(|(old, new)| **old != **new);
    let heard = cx.peers.iter().filter_map(|(_, peer)| {
        let its = peer.lately(&cx.out)??;
        its.log.or(its.landmark.map(|it| it.end())).map(|log| log.timeline)
    });
    let others = heard.chain([cx.latest_serial().timeline]).filter(|_| !is_new_cluster);
    let highest = others.fold(log.timeline.max(report.heard_of), Ord::max);
    bug!("timeline-reused", let highest = log.timeline);
    Timeline(highest.0.saturating_add(1))
}

/// The standbys to wait for from the first commit, and the cover that is true under both reigns.
fn first_rule(
    cx: &MemberContext,
    ballot: &Ballot<'_>,
    last: Option<&Claim>,
    round: Round,
    log: LogEnd,
    grounds: &Grounds,
) -> (SyncRule, Cover) {
    let is_covered = matches!(grounds, Grounds::WholeLog | Grounds::Quorum { .. });
    let old = cx.ledger.sync().filter(|sync| is_covered && sync.leader.is_some());
    let cover = old.map_or_else(Cover::default, |old| Cover {
        voters: old
            .voters
            .iter()
            .chain(&old.leader)
            .filter(|it| **it != cx.name)
            .cloned()
            .collect(),
        quorum: old.quorum,
    });
    let vote = |name: &Name| match cx.peers.get(name)?.evidence(&cx.out, round) {
        Evidence::Answered(its) if its.sealed && ballot.is_proven(name) => its.log,
        _ => None,
    };

    let standbys = cx.peers.iter().filter_map(|(name, peer)| {
        // One that is not detached might stream before its stamp has this term.
        if cx.has_other_data(last, name) || (cx.provenance.is_numbered && vote(name).is_none()) {
            return None;
        }
        let (failover_priority, sync_priority, flushed) = match peer.lately(&cx.out) {
            Some(answer) => {
                let its = answer?;
                let fits = its.log.filter(|its| its.timeline == log.timeline && *its <= log)?;
                (its.failover_priority, its.sync_priority, fits.position)
            }
            None => {
                let member = peer.present(&cx.out).filter(|it| it.state == MemberState::Running)?;
                (member.tags.failover_priority, member.tags.sync_priority, Default::default())
            }
        };
        let promotable = failover_priority > 0;
        (sync_priority > 0).then(|| sync_set::Standby {
            name: name.clone(),
            promotable,
            sync_priority,
            flushed,
        })
    });
    let rule = cover.target(&cx.settings, &SyncRule::default(), standbys.collect());
    let cover =
        cover.bridge(&[&rule], cx.settings.synchronous_mode, &|name| vote(name) == Some(log));
    (rule, cover)
}
