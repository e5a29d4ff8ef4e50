//! The leader's care of its synchronous standbys and of the `sync` record.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use dcs_core::{Mono, RecordName, Token, bug};

use super::MemberContext;
use crate::records::{Claim, MemberState, RecordValue};
use crate::sync_set::{Cover, Standby, Step};
use crate::{Action, Id, Name, Position, Report, SyncMode, SyncRule, timing};

#[derive(Debug, Default)]
pub(super) struct Replication {
    /// The rule that was last put in force, or may have been.
    rule: SyncRule,
    /// The live rule may read differently from what commits really wait for.
    in_doubt: bool,
    /// The live rule, the end of the log when it was first seen in force, and when that was.
    barrier: Option<(SyncRule, Position, Mono)>,
    /// Standbys of the rule that have yet to connect to a primary that has just started, and since when.
    awaited: (BTreeSet<Name>, Mono),
    /// Each standby's position, and when it was last seen moving or up to date.
    progress: BTreeMap<Name, (Position, Mono)>,
    /// The last report taken in, and the primary's position in it.
    seen: (Id, Position),
}

impl Replication {
    pub fn started(now: Mono, rule: SyncRule) -> Self {
        Self { awaited: (rule.standbys.clone(), now), rule, ..Self::default() }
    }

    /// The agent before us may have been in the middle of a change.
    pub fn adopted(rule: SyncRule) -> Self {
        Self { in_doubt: rule.acks > 0, rule, ..Self::default() }
    }

    /// The rule to restart a crashed primary with: one that the record allows.
    pub fn rule(&self) -> &SyncRule {
        &self.rule
    }

    /// Gives the standbys time to connect again after a restart.
    pub fn await_standbys(&mut self, now: Mono) {
        *self = Self::started(now, std::mem::take(&mut self.rule));
    }

    /// Whether the standbys that the rule waits for have the log up to `position`.
    pub fn has_replicated(&self, report: &Report, position: Position) -> bool {
        let has_it = |name: &&Name| {
            report.replicas.iter().any(|it| it.name == **name && it.flushed >= position)
        };
        self.rule.standbys.iter().filter(has_it).count() >= self.rule.acks
    }

    /// Notes how a change of the rule ended.
    pub fn note_outcome(&mut self, cx: &MemberContext) {
        if let Some((Action::SetSync(_), result)) = cx.service.finished() {
            self.in_doubt = result.is_err();
            self.barrier = None;
        }
    }

    pub fn step(&mut self, cx: &mut MemberContext, report: &Report, token: Token, unguarded: bool) {
        self.take_in(cx, report);
        // An older record may allow the live rule, and yet be untrue of commits made since.
        let stored = cx.ledger.sync().filter(|_| !cx.is_store_behind());
        let ours = stored.filter(|sync| sync.leader.as_ref() == Some(&cx.name));
        let cover = ours.map_or_else(Cover::default, |it| Cover {
            voters: it.voters.iter().filter(|name| **name != cx.name).cloned().collect(),
            quorum: it.quorum,
        });
        // New data does not stream until its id is recorded. So what streams under a name until then
        // is the old data, whose agent may be dead, and it would go on confirming for the new.
        let counted_on = |name: &Name| {
            [&cover.voters, &report.sync.standbys, &self.rule.standbys]
                .iter()
                .any(|set| set.contains(name))
                || report.replicas.iter().any(|it| it.name == *name)
        };
        let branch = (report.timeline, report.history.last().copied());
        let claim = Claim {
            unguarded,
            ..cx.claim_after(cx.proof().claim, token, report, branch, counted_on)
        };
        let mode = cx.settings.synchronous_mode;
        let live = &report.sync;

        let header_is_current = stored.is_some_and(|sync| {
            sync.claim.as_deref() == Some(&claim)
                && sync.leader.as_ref() == (mode != SyncMode::Off).then_some(&cx.name)
        });
        let step = if !cover.allows(live)
            || (header_is_current && cx.ledger.is_settled(RecordName::Sync))
        {
            let standbys = self.standbys(cx, report);
            let target = cover.target(&cx.settings, &still_wanted(cx, live), standbys);
            let caught_up = |name: &Name| {
                let barrier = self.barrier.as_ref().map(|(_, position, _)| *position);
                report
                    .replicas
                    .iter()
                    .any(|it| it.name == *name && barrier.is_some_and(|at| it.flushed >= at))
            };
            match cover.next_step(live, &target, mode, &caught_up) {
                _ if self.in_doubt && cover.allows(live) => Step::Enforce(live.clone()),
                step => step,
            }
        } else {
            // Any write that is confirmed also shuts out those whose outcome is unknown.
            Step::Record(cover)
        };

        match step {
            Step::Record(cover) => {
                if cx.ledger.can_write(&mut cx.out, RecordName::Sync) {
                    let record = Arc::new(cx.sync_record(cover, Arc::new(claim)));
                    cx.ledger.write(&mut cx.out, RecordValue::Sync(record));
                }
            }
            Step::Enforce(rule) => {
                if cx.service.act(&mut cx.out, Action::SetSync(rule.clone())) {
                    (self.rule, self.in_doubt) = (rule, true);
                }
            }
            Step::AwaitStandbys => {
                let since = self.barrier.as_ref().map_or(cx.now(), |(.., since)| *since);
                cx.service.watch_closely(&cx.out, since);
            }
            Step::Done if self.rule != *live => self.rule = live.clone(),
            Step::Done => {}
        }
    }

    /// Updates the barrier and the standbys' progress from a new report.
    fn take_in(&mut self, cx: &MemberContext, report: &Report) {
        let (id, at) = cx.service.reported();
        let Some(position) = report.position.filter(|_| id != self.seen.0) else { return };
        if self.barrier.as_ref().is_none_or(|(rule, ..)| *rule != report.sync) {
            self.barrier = Some((report.sync.clone(), position, at));
        }
        self.progress.retain(|name, _| report.replicas.iter().any(|it| it.name == *name));
        for replica in &report.replicas {
            self.awaited.0.remove(&replica.name);
            let progress =
                self.progress.entry(replica.name.clone()).or_insert((replica.flushed, at));
            if replica.flushed > progress.0 || replica.flushed >= self.seen.1 {
                *progress = (replica.flushed, at);
            }
        }
        self.seen = (id, position);
    }

    /// The standbys that commits can wait for without stalling.
    fn standbys(&self, cx: &mut MemberContext, report: &Report) -> Vec<Standby> {
        let (_, reported_at) = cx.service.reported();
        let patience = cx.out.ttl.percent(timing::STANDBY_STALL);
        let (awaited, since) = &self.awaited;
        let in_time = !awaited.is_empty() && reported_at < *since + patience;
        if in_time {
            cx.service.probe_by(*since + patience);
        }
        let newest = report.replicas.iter().map(|it| it.flushed).max().unwrap_or_default();
        let near = |flushed: Position| {
            cx.settings
                .maximum_lag_on_syncnode
                .is_none_or(|limit| flushed.bytes_behind(newest) <= limit)
        };
        let streaming = self.progress.iter().filter_map(|(name, (flushed, moved_at))| {
            (reported_at < *moved_at + patience && near(*flushed)).then_some((name, Some(*flushed)))
        });
        let connecting = awaited.iter().filter(|_| in_time).map(|name| (name, None));
        let standbys = streaming.chain(connecting).filter_map(|(name, flushed)| {
            let member = cx.peers.get(name)?.present(&cx.out)?;
            let leaving = flushed.is_some() && member.state == MemberState::Stopping;
            // Without timelines of its own, a standby votes by its stamp, which must have this term.
            let is_stamped = !cx.provenance.is_numbered
                || flushed.is_none()
                || member.timeline == report.timeline;
            bug!("unstamped-standby-counts", let is_stamped = true);
            (!is_unwanted(cx, name) && !leaving && is_stamped).then(|| Standby {
                name: name.clone(),
                promotable: member.tags.failover_priority > 0,
                sync_priority: member.tags.sync_priority,
                flushed: flushed.unwrap_or_default(),
            })
        });
        standbys.collect()
    }
}

/// Whether commits must not wait for a member, even if they then have nobody to wait for.
fn is_unwanted(cx: &MemberContext, name: &Name) -> bool {
    let member = cx.peers.get(name).and_then(|peer| peer.member.as_ref());
    // A rule that was written by hand often lists every member, to be the same on all.
    *name == cx.name
        || member.is_some_and(|it| it.tags.sync_priority == 0 || it.state == MemberState::Diverged)
        || cx.has_other_data(cx.ledger.claim(), name)
        || cx.service.last_report().is_some_and(|report| report.is_name_shared(name))
}

fn still_wanted(cx: &MemberContext, live: &SyncRule) -> SyncRule {
    let standbys: BTreeSet<Name> =
        live.standbys.iter().filter(|it| !is_unwanted(cx, it)).cloned().collect();
    SyncRule { acks: live.acks.min(standbys.len()), standbys }
}
