//! Deciding whether to try for a free lock.
//!
//! This is only a forecast, to keep hopeless members from taking the lock. The winner is judged again.

use dcs_core::Mono;
use dcs_core::machine::{Intent, LockState};

use super::MemberContext;
use super::comparison::Finding;
use super::peers::Round;
use crate::eligibility::{Ballot, Evidence, Facts, Reason, Unproven, Verdict};
use crate::records::MemberRole;
use crate::{Activity, Condition, LogEnd, Name, Question, Report, Source, Standing, Unfit, timing};

#[derive(Debug, Default)]
pub(super) struct Race {
    /// Since when the lock has been free, or its holder has looked dead.
    suspected_since: Option<Mono>,
    pub free_since: Option<Mono>,
    /// A member that has log which this one needs, and cannot be promoted itself.
    pub catch_up_from: Option<Source>,
    /// The standby has been sealed in this race, and has not been restarted since.
    knows_its_end: bool,
}

/// The kind of election to hold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Election {
    /// Before the lock is won.
    Forecast,
    /// With the lock.
    Final,
    /// By a leader that would give way.
    Failure,
    /// By a leader that was asked to hand over.
    Handover,
}

impl Race {
    /// If the lock is free, returns what to report, and whether to try for it or to wait and see.
    pub fn step(
        &mut self,
        cx: &mut MemberContext,
        report: &Report,
    ) -> Option<(Activity, Option<Intent>)> {
        self.catch_up_from = None;
        let now = cx.now();
        let state = cx.lock.state(now);
        let (resumable, known) = (state == LockState::Resumable, state != LockState::Unknown);
        let free = resumable || state == LockState::Free;
        // Peers are asked ahead of the expiry, so that nobody then waits for a dead host.
        let free_in = cx.lock.free_at() - now;
        let suspect_at = now + free_in.saturating_sub(cx.out.ttl.percent(timing::RACE_PREPARATION));
        let suspect = known && cx.out.due(suspect_at);
        if !free && !suspect {
            *self = Self::default();
            return None;
        }
        let since = *self.suspected_since.get_or_insert(now);
        self.free_since = free.then(|| self.free_since.unwrap_or(now));
        self.knows_its_end = report.condition == Condition::Standby
            && (self.knows_its_end || cx.service.sealed().is_some());
        if !cx.is_our_data(report) {
            let wanted = free && cx.may_create_cluster();
            return wanted.then_some((Activity::Racing, Some(Intent::Campaign)));
        }

        let round = Round { since, vote_in: None };
        let free_since = self.free_since;
        cx.peers.survey(&mut cx.out, round, &Question::Status, |out, last| match free_since {
            Some(since) => out.pace(since, last),
            None => out.ttl.percent(timing::RACE_POLL),
        });
        cx.service.watch_closely(&cx.out, free_since.unwrap_or(since));
        if !free {
            return None;
        }
        cx.out.due(cx.abstain_until.max(now));
        cx.out.due(cx.holds_off_until());
        cx.out.due(cx.voters_awaited_until());

        let standing = cx.standing_as(false);
        let looked = cx.service.sealed().is_some() || cx.service.reported().1 >= since;
        let intent = match cx.judge_self(Election::Forecast, round, report, &standing)? {
            Verdict::Eligible(_) if looked => Intent::Campaign,
            Verdict::Ineligible(Reason::Unfit(Unfit::Checking)) => Intent::Watch,
            Verdict::Ineligible(reason)
                if looked || matches!(reason, Reason::Unfit(_) | Reason::NoFailover) =>
            {
                self.catch_up_from = source_of_missing_log(cx, round, &standing, &reason);
                // After a restart it may have far more than it reports, and only sealing tells.
                cx.votes.must_detach |=
                    matches!(reason, Reason::Lagging { .. } | Reason::Contested(_))
                        && !self.knows_its_end;
                return Some((Activity::Ineligible(reason), None));
            }
            _ => Intent::Watch,
        };
        Some((Activity::Racing, Some(intent)))
    }
}

fn source_of_missing_log(
    cx: &MemberContext,
    round: Round,
    own: &Standing,
    reason: &Reason,
) -> Option<Source> {
    if !reason.is_waived_by_failover()
        || matches!(reason, Reason::Behind { .. } | Reason::Outranked(_))
    {
        return None;
    }
    // Without timelines of its own, a log can take in only what its stamp accounts for.
    let fits = |log: &LogEnd| {
        !cx.provenance.is_numbered || own.log.is_some_and(|own| own.timeline == log.timeline)
    };
    let proof = cx.proof();
    let ahead = cx.peers.iter().filter_map(|(name, peer)| match peer.evidence(&cx.out, round) {
        Evidence::Answered(its)
            if its.log > own.log && !its.writable && proof.check(name, its).is_ok() =>
        {
            let stays_out = its.failover_priority == 0
                || matches!(reason, Reason::Contested(rival) if rival == name)
                || matches!(its.unfit, Some(Unfit::NoFencing | Unfit::NoStore));
            its.log.filter(|log| stays_out && fits(log)).map(|log| (log, name))
        }
        _ => None,
    });
    let (log, name) = ahead.max()?;
    cx.standby_source(name, log.timeline)
}

impl MemberContext {
    /// The verdict on this member, whose service and standing are as given.
    pub(super) fn judge_self(
        &mut self,
        election: Election,
        round: Round,
        report: &Report,
        standing: &Standing,
    ) -> Option<Verdict> {
        let verdict =
            self.elect(election, round, Some(standing), |it| it.decide(&self.name, standing))?;
        if !matches!(verdict, Verdict::Eligible(_)) || self.is_accepted() {
            return Some(verdict);
        }
        Some(match self.dispute(report, round) {
            Finding::Pending => Verdict::Undecided(self.name.clone()),
            Finding::Done(Some(member)) => {
                Verdict::Ineligible(Reason::Unproven(Unproven::Disputed { member }))
            }
            Finding::Done(None) => verdict,
        })
    }

    /// Judges the peers by their answers in `round`, and this member by `own` or as lost.
    pub(super) fn elect<T>(
        &self,
        election: Election,
        round: Round,
        own: Option<&Standing>,
        read: impl FnOnce(&Ballot<'_>) -> T,
    ) -> Option<T> {
        let mut predecessor = self.succession.predecessor(self.ledger.claim());
        predecessor.released |= election == Election::Failure;
        let facts = Facts {
            settings: &self.settings,
            cluster: self.ledger.cluster()?,
            request: self.request(),
            predecessor,
            final_votes: election == Election::Final,
            handover: election == Election::Handover,
        };
        let peers = self.peers.iter().map(|(name, peer)| (name, peer.evidence(&self.out, round)));
        let own = (&self.name, own.map_or(Evidence::Unreachable, Evidence::Answered));
        let members: Vec<(&Name, Evidence<'_>)> = peers.chain([own]).collect();
        Some(read(&Ballot::new(facts, &members)))
    }

    /// Whether nothing shows that a cluster exists already, and this member may create one.
    pub(super) fn may_create_cluster(&self) -> bool {
        let has_data = |role: &MemberRole| *role != MemberRole::Uninitialized;
        let mut others = self.peers.iter().filter_map(|(_, peer)| peer.member.as_ref());
        let had_data = self.abilities.durable && self.ledger.claim().is_some();
        self.may_bootstrap
            && !self.settings.pause
            && !self.is_store_behind()
            && !had_data
            && self.guard.usable
            && self.tags.failover_priority > 0
            && self.now() >= self.abstain_until
            && self.ledger.cluster().is_some_and(|cluster| {
                cluster.initialize.is_none() && cluster.members.values().all(Result::is_ok)
            })
            && !others.any(|member| has_data(&member.role))
    }
}
