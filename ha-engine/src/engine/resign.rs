//! Giving up the lead: stop the service, let a successor get the rest of the log, then release.

use std::collections::BTreeSet;
use std::sync::Arc;

use dcs_core::machine::Intent;
use dcs_core::{Mono, bug};

use super::guard::Arming;
use super::peers::Round;
use super::{MemberContext, Turn, Wants};
use crate::eligibility::Evidence;
use crate::records::{Floor, RecordValue, SyncRecord};
use crate::{Action, Activity, Demotion, Name, Question, StopMode, SyncMode, timing};

#[derive(Debug)]
pub(super) struct Resigning {
    why: Demotion,
    /// The stop is clean, and the lock is renewed meanwhile.
    in_order: bool,
    /// The stop is clean although there is no lock to renew.
    unhurried: bool,
    stopped_at: Option<Mono>,
}

impl Resigning {
    pub fn at_once(cx: &mut MemberContext, why: Demotion) -> Self {
        cx.fail_restart("the member lost the lead");
        Self { unhurried: why == Demotion::Accepted, why, in_order: false, stopped_at: None }
    }

    pub fn in_order(cx: &mut MemberContext, why: Demotion) -> Self {
        Self { in_order: true, ..Self::at_once(cx, why) }
    }

    pub fn step(&mut self, cx: &mut MemberContext) -> Turn {
        let demoting = Activity::Demoting(self.why.clone());
        let tenure = cx.lock.tenure(cx.now());
        self.in_order &= tenure.is_some();
        let wants = match tenure.filter(|_| self.in_order) {
            Some(tenure) => Wants { lock: Intent::Campaign, guard: Arming::With(tenure.lease) },
            // If a forced stop hangs, the lease runs out and the guard finishes the job.
            None => Wants { lock: Intent::Watch, guard: Arming::Unchanged },
        };

        if cx.service.may_write() {
            let mode =
                if self.in_order || self.unhurried { StopMode::Clean } else { StopMode::Immediate };
            cx.service.act(&mut cx.out, Action::Stop(mode));
            cx.orders.resume_service = true;
            bug!("release-before-stop", let wants = Wants { lock: Intent::Release, ..wants });
            return Turn::Stay(demoting, wants);
        }
        let stopped_at = *self.stopped_at.get_or_insert(cx.now());
        if self.in_order
            && !cx.out.due(stopped_at + cx.out.ttl.percent(timing::HANDOVER))
            && !self.log_is_out(cx, stopped_at)
        {
            return Turn::Stay(demoting, wants);
        }

        if let Demotion::Ailing(_) | Demotion::TakeoverFailed(_) | Demotion::NoFencing = self.why {
            cx.abstain_until = cx.now() + cx.out.ttl.duration();
        }
        cx.tell(demoting);
        Turn::Release
    }

    /// Whether the successor has all that the stopped service wrote, or cannot get it.
    fn log_is_out(&self, cx: &mut MemberContext, since: Mono) -> bool {
        let Some(report) = cx.service.report() else { return false };
        let Some(log) = cx.service.sealed().filter(|_| cx.accepted_member().is_none()) else {
            return true;
        };
        cx.provenance.handed_over = cx.landmark(report);
        let own =
            cx.provenance.handed_over.map(|landmark| Floor { landmark, data_id: cx.stamping.id() });
        let proof = cx.proof();
        let floors = proof.floors().chain(own.map(|floor| (&cx.name, floor)));
        let floors = floors.map(|(name, floor)| (name.clone(), floor)).collect();
        cx.publish_position(log.position, floors);
        let round = Round { since, vote_in: None };
        cx.peers.survey(&mut cx.out, round, &Question::Status, |out, last| out.pace(since, last));
        let heirs = cx.peers.iter().filter(|(name, _)| match &self.why {
            Demotion::Switchover(successor) => *name == successor,
            _ => true,
        });
        let (mut level, mut behind, mut unheard) = (BTreeSet::new(), false, false);
        // A leader that leaves makes its heirs the voters, which a `nosync` member must never be.
        let vouches =
            self.why == Demotion::Shutdown && cx.settings.synchronous_mode != SyncMode::Off;
        bug!("leader-vouches-for-anyone", let vouches = false);
        let proof = cx.proof();
        for (name, peer) in heirs {
            match peer.evidence(&cx.out, round) {
                Evidence::Answered(its) if its.failover_priority == 0 => {}
                Evidence::Answered(its) if vouches && its.sync_priority == 0 => {}
                Evidence::Answered(its) if proof.check(name, its).is_err() => {}
                Evidence::Answered(its) if its.log == Some(log) => drop(level.insert(name.clone())),
                Evidence::Answered(its) => behind |= its.log.is_some_and(|its| its < log),
                Evidence::Pending { .. } => unheard = true,
                Evidence::Unreachable => {}
            }
        }
        match self.why {
            _ if level.is_empty() => !behind && !unheard,
            Demotion::Shutdown => vouch_for(cx, level, unheard),
            _ => true,
        }
    }
}

/// A leader that leaves cannot vote, so it records who has its whole log, unless those have enough
/// votes without it. Returns whether they have.
fn vouch_for(cx: &mut MemberContext, level: BTreeSet<Name>, more_may_answer: bool) -> bool {
    let Some(record) =
        cx.ledger.sync().filter(|it| it.leader.as_ref() == Some(&cx.name) && !cx.is_store_behind())
    else {
        return true;
    };
    let enough = record.voters.intersection(&level).count() > record.quorum;
    if !enough && !more_may_answer {
        let serial = record.serial.saturating_add(1);
        let record = SyncRecord { voters: level, quorum: 0, serial, ..record.clone() };
        cx.ledger.write(&mut cx.out, RecordValue::Sync(Arc::new(record)));
    }
    enough
}
