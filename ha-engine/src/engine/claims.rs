//! Making the `sync` record and the claim in it.

use std::collections::BTreeMap;
use std::sync::Arc;

use dcs_core::Token;

use super::MemberContext;
use crate::records::{Branch, Claim, MemberRole, SyncRecord};
use crate::sync_set::Cover;
use crate::{DataId, Fork, Name, Report, SyncMode, Timeline};

/// The most reserved timelines that a claim lists. A log on an earlier one is far behind any vote.
const BRANCHES: usize = 32;

impl MemberContext {
    /// The claim that follows `last`, to write on `timeline` from `fork` on. `report` shows the log.
    ///
    /// A member that is `counted_on` keeps the id that it was recorded with: the commits that were
    /// acknowledged under its name are in that data, and need not be in any other.
    pub(super) fn claim_after(
        &self,
        last: Option<&Claim>,
        token: Token,
        report: &Report,
        (timeline, fork): (Timeline, Option<Fork>),
        counted_on: impl Fn(&Name) -> bool,
    ) -> Claim {
        let mut branches = last.map(|claim| claim.branches.clone()).unwrap_or_default();
        if branches.is_empty() {
            branches.push(Branch {
                timeline: report.timeline,
                fork: report.history.last().copied(),
                by: None,
            });
        }
        branches.retain(|branch| branch.timeline != timeline);
        branches.push(Branch { timeline, fork, by: Some(self.name.clone()) });
        branches.drain(..branches.len().saturating_sub(BRANCHES));

        let others = self.peers.iter().filter_map(|(name, _)| {
            let recorded = last.and_then(|claim| claim.members.get(name)).copied();
            let id = match (recorded, self.announced_id(name)) {
                (Some(Some(old)), Some(Some(_))) if counted_on(name) => Some(Some(old)),
                (recorded, announced) => announced.or(recorded),
            };
            Some((name.clone(), id.or(counted_on(name).then_some(None))?))
        });
        let members: BTreeMap<_, _> =
            others.chain([(self.name.clone(), self.stamping.id())]).collect();
        let timeline = last.map_or(timeline, |claim| claim.timeline.max(timeline));
        Claim {
            api_url: Some(self.api_url.clone()),
            branches,
            members,
            ..Claim::new(self.name.clone(), token, timeline)
        }
    }

    /// What a member's entry says of its data: nothing, that it has no id, or the id.
    fn announced_id(&self, name: &str) -> Option<Option<DataId>> {
        let entry = self.ledger.cluster()?.member(name)?;
        let has_none = entry.nonce.is_none() || !self.abilities.durable;
        (entry.role != MemberRole::Uninitialized && (has_none || entry.data_id.is_some()))
            .then_some(entry.data_id)
    }

    /// Whether a member announces other data than `claim` has recorded for it.
    pub(super) fn has_other_data(&self, claim: Option<&Claim>, name: &str) -> bool {
        claim.is_some_and(|claim| claim.knows_other_data(name, self.announced_id(name).flatten()))
    }

    /// The next `sync` record, with this member as its leader. In asynchronous mode it has no cover.
    pub(super) fn sync_record(&self, cover: Cover, claim: Arc<Claim>) -> SyncRecord {
        let synchronous = self.settings.synchronous_mode != SyncMode::Off;
        let Cover { voters, quorum } = if synchronous { cover } else { Cover::default() };
        let latest = self.latest_serial();
        SyncRecord {
            leader: synchronous.then(|| self.name.clone()),
            voters,
            quorum,
            claim: Some(claim),
            serial: latest.count.saturating_add(1),
            accepted_at: latest.accepted_at,
            other: self.ledger.sync().map(|sync| sync.other.clone()).unwrap_or_default(),
        }
    }
}
