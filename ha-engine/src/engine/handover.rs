//! A leader's search for a successor, and the operator's requests that ask for one.

use std::sync::Arc;

use dcs_core::{Mono, RecordName, Version};

use super::MemberContext;
use super::peers::Round;
use super::race::Election;
use crate::eligibility::{Evidence, Reason};
use crate::records::{FailoverRequest, RecordValue};
use crate::{Name, Question, timing};

#[derive(Debug, Default)]
pub(super) struct Handover {
    /// Since when it has been looking for a successor.
    seeking_since: Option<Mono>,
    /// A request that is done with, and only has to be cleared.
    served_request: Option<Version>,
}

impl Handover {
    /// For a member that was just promoted: a request that is due has been met, whoever it named.
    pub fn after_promotion(cx: &MemberContext) -> Self {
        let due = cx.ledger.due_request(cx.now()).is_some();
        Self { seeking_since: None, served_request: request_version(cx).filter(|_| due).cloned() }
    }

    /// Asks the peers, and returns who could take over or why nobody can; `None` until that is known.
    pub fn seek_successor(
        &mut self,
        cx: &mut MemberContext,
        election: Election,
    ) -> Option<Result<Name, Reason>> {
        let since = *self.seeking_since.get_or_insert(cx.now());
        let round = Round { since, vote_in: None };
        cx.peers.survey(&mut cx.out, round, &Question::Status, |out, _| out.ttl.renew_interval());
        let request = cx.request().filter(|_| election == Election::Handover);
        let named = request.and_then(|request| request.candidate.as_ref());
        let evidence = |name: &Name| {
            cx.peers.get(name).map_or(Evidence::Unreachable, |it| it.evidence(&cx.out, round))
        };
        cx.elect(election, round, None, |ballot| {
            if let Some(winner) =
                ballot.winner().filter(|winner| named.is_none_or(|named| named == *winner))
            {
                return Some(Ok(winner.clone()));
            }
            let mut refusal = Reason::Unreachable;
            for (name, _) in
                cx.peers.iter().filter(|(name, _)| named.is_none_or(|named| named == *name))
            {
                match evidence(name) {
                    Evidence::Pending { .. } => return None,
                    Evidence::Answered(its) => {
                        refusal = ballot.qualify(name, its).err().unwrap_or(refusal)
                    }
                    Evidence::Unreachable => {}
                }
            }
            Some(Err(refusal))
        })?
    }

    /// Returns the member to hand over to, if an operator's request is due and can be met.
    pub fn consider_request(&mut self, cx: &mut MemberContext, healthy: bool) -> Option<Name> {
        let request = cx.ledger.request().map(|(request, due)| (request.clone(), due));
        let settled = cx.ledger.is_settled(RecordName::Failover);
        if healthy && (request.is_none() || !settled) {
            self.seeking_since = None;
        }
        let (request, due) = request?;
        if self.served_request.as_ref() != request_version(cx) {
            if !settled {
                return None;
            }
            if !is_void(cx, &request) {
                cx.out.due(due);
                let candidate = cx.request()?.candidate.clone();
                // The primary serves meanwhile, so the wait costs nothing.
                cx.peers.give_another_chance(candidate.as_ref());
                match self.seek_successor(cx, Election::Handover)? {
                    Ok(successor) => {
                        cx.refused_request = None;
                        return Some(successor);
                    }
                    // The member may have yet to read the request, or to start its service.
                    Err(_) if request.accepted_at.is_some() && !self.has_waited(cx) => return None,
                    Err(reason) => cx.refused_request = Some(reason),
                }
            }
            self.served_request = request_version(cx).cloned();
        }
        cx.ledger.write(&mut cx.out, RecordValue::Failover(Arc::default()));
        None
    }

    fn has_waited(&self, cx: &mut MemberContext) -> bool {
        let patience = cx.out.ttl.percent(timing::ACCEPTANCE);
        self.seeking_since.is_some_and(|since| cx.out.due(since + patience))
    }
}

impl MemberContext {
    /// An operator's request, if it is due. A pause suspends one that was scheduled.
    pub(super) fn request(&self) -> Option<&FailoverRequest> {
        let request = self.ledger.due_request(self.now())?;
        let is_suspended = request.scheduled_at.is_some() && self.settings.pause;
        (!is_suspended && !self.is_carried_out(request)).then_some(request)
    }

    /// Whether this is an acceptance that some claim has met already. A restored store may bring
    /// one back, and the operator's consent was for that day's data only.
    fn is_carried_out(&self, request: &FailoverRequest) -> bool {
        request.accepted_at.is_some_and(|at| {
            let stored = self.ledger.cluster().map(|cluster| cluster.serial());
            let known = stored.max(self.seen.as_ref().map(|memory| memory.serial));
            let stamped = self.stamping.stamp().and_then(|stamp| stamp.serial());
            known.max(stamped).is_some_and(|serial| serial.accepted_at >= at)
        })
    }
}

fn request_version(cx: &MemberContext) -> Option<&Version> {
    cx.ledger.cluster()?.version(RecordName::Failover)
}

/// Whether a request is for another leader, is met already, or has missed its time by far.
fn is_void(cx: &MemberContext, request: &FailoverRequest) -> bool {
    let late = request.scheduled_at.map(|time| cx.ledger.wall_clock().duration_since(time));
    request.leader.as_ref().is_some_and(|leader| *leader != cx.name)
        || request.candidate.as_ref() == Some(&cx.name)
        || cx.is_carried_out(request)
        || late.is_some_and(|late| {
            late.as_secs_f64() > cx.out.ttl.percent(timing::MISSED_SCHEDULE).as_secs_f64()
        })
}
