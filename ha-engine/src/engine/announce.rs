//! This member's entry in the store.

use std::sync::Arc;

use dcs_core::Mono;
use dcs_core::machine::Backoff;

use super::outbox::Outbox;
use super::{MemberContext, Role};
use crate::records::{Member, MemberRole, MemberState, ReplicationState};
use crate::{Action, Activity, Condition, Effect, Fields, Id, Obstacle, timing};

/// The most forks that a leader announces. A member that is older is rewound or started to find out.
const ANNOUNCED_FORKS: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Announcer {
    /// The last entry sent, unless that failed, and when.
    sent: Option<(Arc<Member>, Mono)>,
    calling: Option<(Id, Mono)>,
    backoff: Backoff,
}

impl Announcer {
    pub fn announced(&mut self, out: &Outbox, id: Id, succeeded: bool) {
        if self.calling.take_if(|(calling, _)| *calling == id).is_none() {
            return;
        }
        if succeeded {
            self.backoff.reset();
        } else {
            self.sent = None;
            self.backoff.fail(out.now, out.ttl);
        }
    }

    pub fn is_current(&self) -> bool {
        self.calling.is_none() && !self.backoff.is_failing()
    }
}

/// Whether two sets of fields differ in more than their numbers, which are positions and can wait.
pub(super) fn differ_in_kind(old: &Fields, new: &Fields) -> bool {
    use serde_json::Value;
    let differ = |old: &Value, new: &Value| match (old, new) {
        (Value::Number(_), Value::Number(_)) => false,
        (Value::Object(old), Value::Object(new)) => differ_in_kind(old, new),
        _ => old != new,
    };
    !std::ptr::eq(old, new)
        && (old.len() != new.len()
            || old.iter().any(|(key, old)| new.get(key).is_none_or(|new| differ(old, new))))
}

fn is_news(old: &Member, new: &Member) -> bool {
    (&old.state, &old.role, &old.replication_state, old.timeline, old.token, old.leader, old.pause)
        != (
            &new.state,
            &new.role,
            &new.replication_state,
            new.timeline,
            new.token,
            new.leader,
            new.pause,
        )
        || old.tags != new.tags
        || old.data_id != new.data_id
        || old.withheld != new.withheld
        || differ_in_kind(&old.other, &new.other)
}

impl MemberContext {
    pub(super) fn describe(&self, role: &Role) -> Member {
        let report = self.service.last_report();
        let condition = report.map(|report| &report.condition);
        let state = match (self.service.action(), condition) {
            (Some(Action::Bootstrap), _) => MemberState::Initializing,
            (Some(Action::Clone { .. }), _) => MemberState::CreatingReplica,
            _ if self.orders.reinitialize.is_some() => MemberState::CreatingReplica,
            (Some(Action::Rewind { .. }), _) => MemberState::Rewinding,
            _ if self.orders.restart.is_some() => MemberState::Restarting,
            (Some(Action::Stop(_)), _) => MemberState::Stopping,
            _ if self.provenance.flaw.is_some() => MemberState::Diverged,
            (Some(Action::StartPrimary { .. } | Action::StartStandby { .. }), _)
            | (_, Some(Condition::Starting)) => MemberState::Starting,
            _ => match (&self.activity, condition) {
                (Activity::Blocked(Obstacle::Diverged(_) | Obstacle::AheadOfLeader(_)), _) => {
                    MemberState::Diverged
                }
                (Activity::Ailing(crate::Ailment::Unresponsive(_)), _)
                | (Activity::Blocked(Obstacle::Failing(_)), _)
                | (_, None | Some(Condition::Failing { .. })) => MemberState::Unknown,
                (_, Some(Condition::Primary | Condition::Standby)) => MemberState::Running,
                (Activity::Blocked(Obstacle::ActionFailed { .. }), _) => MemberState::StartFailed,
                _ => MemberState::Stopped,
            },
        };
        let serving = report.filter(|it| it.condition == Condition::Primary);
        let (member_role, token) = match role {
            // The last report of a new leader may be from before its promotion.
            Role::Leader(_) if condition == Some(&Condition::Standby) => {
                (MemberRole::Promoted, None)
            }
            Role::Leader(leader) => (MemberRole::Primary, leader.token()),
            Role::Resigning(_) => (MemberRole::Demoted, None),
            _ if report.is_none_or(|it| !self.is_our_data(it)) => (MemberRole::Uninitialized, None),
            Role::Candidate(_) if self.service.may_write() => (MemberRole::Promoted, None),
            _ => (MemberRole::Replica, None),
        };
        let forks = serving.filter(|_| token.is_some()).map(|report| {
            match report.history.len().checked_sub(ANNOUNCED_FORKS) {
                Some(oldest) => report.history[oldest..].into(),
                None => report.history.clone(),
            }
        });
        let streaming = state == MemberState::Running
            && report.is_some_and(|it| it.streaming)
            && !matches!(self.activity, Activity::Connecting(_));
        Member {
            conn_url: Some(self.conn_url.clone()),
            api_url: Some(self.api_url.clone()),
            state,
            tags: self.tags.clone(),
            timeline: report.map(|report| report.timeline).unwrap_or_default(),
            position: report.and_then(|report| report.position),
            replayed: report.and_then(|report| report.replayed),
            replication_state: streaming.then_some(ReplicationState::Streaming),
            pause: self.settings.pause,
            leader: token.is_some(),
            withheld: token.is_some() && matches!(role, Role::Leader(it) if !it.is_offered()),
            token,
            forks,
            nonce: Some(self.nonce),
            data_id: self.stamping.id().filter(|_| member_role != MemberRole::Uninitialized),
            role: member_role,
            other: report.map(|report| report.member_fields.clone()).unwrap_or_default(),
        }
    }

    /// With another cluster's data, or another agent's name, this is no member of ours.
    pub(super) fn announces(&self) -> bool {
        self.service.last_report().is_some() && !self.has_foreign_data() && self.namesake.is_own()
    }

    pub(super) fn announce(&mut self, role: &Role) {
        if let Some((id, give_up_at)) = self.announcer.calling {
            if !self.out.due(give_up_at) {
                return;
            }
            self.announcer.announced(&self.out, id, false);
        }
        let listed = self.ledger.cluster().map(|cluster| cluster.members.contains_key(&self.name));
        let Some(listed) = listed.filter(|_| self.announces()) else { return };
        let member = self.describe(role);
        let due = match &self.announcer.sent {
            Some((old, at)) if !is_news(old, &member) => {
                let pause = if listed { timing::ANNOUNCEMENT } else { timing::ANNOUNCEMENT_RETRY };
                *at + self.out.ttl.percent(pause)
            }
            _ => self.announcer.backoff.ready_at(),
        };
        if self.out.due(due) {
            let (id, give_up_at, member) =
                (self.out.id(), self.out.call_deadline(), Arc::new(member));
            self.announcer.sent = Some((member.clone(), self.out.now));
            self.announcer.calling = Some((id, give_up_at));
            self.out.push(Effect::Announce { id, give_up_at, member, ttl: self.out.ttl });
        }
    }
}
