//! Whose data this member has, and whom it may stream or copy from.

use std::sync::Arc;

use dcs_core::machine::LockState;
use dcs_core::{Token, bug};

use super::MemberContext;
use crate::records::{Member, MemberRole, MemberState, value_of};
use crate::stamp::Course;
use crate::{Action, Condition, Lineage, Name, Obstacle, Rejoin, Report, Source, Timeline, rejoin};

/// A leader that is ready to be followed.
#[derive(Debug)]
pub(super) struct Upstream {
    pub source: Source,
    pub member: Arc<Member>,
}

impl Upstream {
    /// Its timelines, if it announces them.
    pub fn course(&self) -> Option<Course> {
        Some(Course { timeline: self.member.timeline, forks: self.member.forks.clone()? })
    }
}

impl MemberContext {
    pub(super) fn has_foreign_data(&self) -> bool {
        self.service.last_report().is_some_and(|report| self.foreign_data(report).is_some())
    }

    /// The identities that differ, if the service holds another cluster's data.
    pub(super) fn foreign_data(&self, report: &Report) -> Option<Obstacle> {
        let expected = value_of(&self.ledger.cluster()?.initialize).filter(|it| !it.is_empty())?;
        let found = report.identity.as_ref().filter(|found| ***found != **expected)?;
        (!report.unused && report.condition != Condition::Empty && !self.is_accepted()).then(|| {
            Obstacle::ForeignData { found: found.clone(), expected: expected.as_str().into() }
        })
    }

    /// Whether the service has data, and that data is this cluster's.
    pub(super) fn is_our_data(&self, report: &Report) -> bool {
        let expected = self.ledger.cluster().and_then(|cluster| value_of(&cluster.initialize));
        report.condition != Condition::Empty
            && match (expected.filter(|it| !it.is_empty()), &report.identity) {
                (Some(expected), Some(found)) => **found == **expected || self.is_accepted(),
                _ => !report.unused,
            }
    }

    pub(super) fn is_copying(&self) -> bool {
        matches!(self.service.action(), Some(Action::Clone { .. } | Action::Rewind { .. }))
    }

    pub(super) fn is_stopping(&self) -> bool {
        matches!(self.service.action(), Some(Action::Stop(_)))
    }

    /// The other member that leads, once it has announced a running primary in its present term.
    pub(super) fn leader(&self) -> Option<Upstream> {
        let now = self.now();
        let (name, token) = match self.lock.state(now) {
            LockState::Held { name, token } => (name, token),
            LockState::Mine(_) | LockState::Resumable => return None,
            _ => (self.promises.promisee(now)?, None),
        };
        let member = self.peers.get(name)?.member.as_ref()?;
        let barred = member.token.is_some_and(|term| {
            self.votes.bars(now, term)
                || self.is_earlier_term(term)
                || (token.is_none() && self.is_superseded(name))
        });
        bug!("voter-returns-to-old-primary", let barred = false);
        let ready = member.role == MemberRole::Primary
            && member.state == MemberState::Running
            && (token.is_none() || member.token == token)
            && !barred;
        let source = source(name, member).filter(|_| ready)?;
        Some(Upstream { source, member: member.clone() })
    }

    /// Whether someone was promoted in a later term. Unlike the lock, the claim is never read stale.
    pub(super) fn is_earlier_term(&self, token: Token) -> bool {
        self.ledger.claim().is_some_and(|claim| claim.token > token)
    }

    /// The timelines of which the log has entries. One that the stamp says it has only reached the
    /// start of has left nothing in it to undo.
    pub(super) fn lineage<'a>(&self, report: &'a Report) -> Lineage<'a> {
        let end = report.position.filter(|_| self.provenance.is_numbered && report.sealed);
        let timeline = end.map_or(report.timeline, |end| report.timeline_at(end));
        let entered = report.history.partition_point(|fork| fork.ended < timeline);
        Lineage { timeline, forks: &report.history[..entered] }
    }

    /// Whether the service's log fits the leader's.
    pub(super) fn rejoin(&self, report: &Report, leader: &Member) -> Rejoin {
        let position = report.position.max(self.service.sealed().map(|log| log.position));
        let own = self.lineage(report);
        let judge = |forks| rejoin(own, position, Lineage { timeline: leader.timeline, forks });
        if let Some(forks) = &leader.forks {
            return judge(forks);
        }
        // Patroni's leaders publish their forks only in the history, a little after the promotion.
        let known = leader.timeline != Timeline::NONE;
        let history = self.ledger.cluster().filter(|it| known && it.timeline() == leader.timeline);
        match history.and_then(|cluster| value_of(&cluster.history)) {
            Some(rows) => judge(&rows.iter().map(|row| row.fork).collect::<Vec<_>>()),
            None => Rejoin::Follow,
        }
    }

    /// Where to stream from, by this member's tags.
    pub(super) fn stream_source(&self, leader: &Upstream) -> Option<Source> {
        if self.tags.nostream {
            return None;
        }
        // The chain of tags must reach the leader, not come back here.
        let next =
            |name: &&Name| self.peers.get(name)?.member.as_ref()?.tags.replicatefrom.as_ref();
        let chain = std::iter::successors(self.tags.replicatefrom.as_ref(), next);
        let circular = chain.take(self.peers.iter().count() + 1).any(|name| *name == self.name);
        let tagged = self.tags.replicatefrom.as_ref().filter(|_| !circular);
        let tagged = tagged.and_then(|name| self.standby_source(name, leader.member.timeline));
        Some(tagged.unwrap_or_else(|| leader.source.clone()))
    }

    /// Where to copy from. A member that elections count on must get every commit, so from the leader.
    pub(super) fn clone_source(&self, leader: &Upstream, from_leader: bool) -> Source {
        let counted_on = self.ledger.sync().is_some_and(|sync| sync.lists(&self.name));
        let offers = self.peers.iter().filter(|(_, peer)| {
            !from_leader && !counted_on && peer.member.as_ref().is_some_and(|it| it.tags.clonefrom)
        });
        let mut offers =
            offers.filter_map(|(name, _)| self.standby_source(name, leader.member.timeline));
        offers.next().unwrap_or_else(|| leader.source.clone())
    }

    /// A live member, if it is a running standby on `timeline`.
    pub(super) fn standby_source(&self, name: &Name, timeline: Timeline) -> Option<Source> {
        let member = self.ledger.cluster()?.member(name)?;
        let fit = (&member.role, &member.state) == (&MemberRole::Replica, &MemberState::Running);
        let shunned = self.peers.get(name).is_some_and(|peer| peer.is_shunned(&self.out));
        source(name, member).filter(|_| fit && member.timeline == timeline && !shunned)
    }
}

fn source(name: &Name, member: &Member) -> Option<Source> {
    Some(Source { name: name.clone(), conn_url: member.conn_url.clone()? })
}
