//! A leader's watch over its primary: what ails it, and whether to restart it.

use std::sync::Arc;

use dcs_core::Mono;

use super::MemberContext;
use crate::{Action, Ailment, Condition, timing};

#[derive(Debug, Default)]
pub(super) struct Health {
    crashes: Vec<Mono>,
    starting_since: Option<Mono>,
    start_failure: Option<Arc<str>>,
    /// The last look was during an operator's restart, which may have ended since.
    seen_restarting: bool,
}

impl Health {
    pub fn is_starting(&self) -> bool {
        self.starting_since.is_some()
    }

    /// Takes in the service's condition, if that is known.
    pub fn observe(&mut self, cx: &mut MemberContext, condition: Option<&Condition>) {
        let now = cx.now();
        if let Some((Action::StartPrimary { .. }, Err(cause))) = cx.service.finished() {
            self.start_failure = Some(cause.clone());
        }
        if condition.is_some() {
            self.seen_restarting = cx.orders.restart.is_some();
        }
        match condition {
            Some(Condition::Primary) => (self.starting_since, self.start_failure) = (None, None),
            Some(Condition::Stopped { .. } | Condition::Starting) => {
                if self.starting_since.is_none() && cx.orders.restart.is_none() {
                    self.crashes
                        .retain(|crash| now < *crash + cx.out.ttl.percent(timing::CRASH_LOOP));
                    self.crashes.push(now);
                }
                cx.service.watch_closely(&cx.out, *self.starting_since.get_or_insert(now));
            }
            _ => {}
        }
    }

    /// Why the primary should give way, if a standby can take over.
    pub fn ailment(&self, cx: &mut MemberContext) -> Option<Ailment> {
        let ordered = self.seen_restarting || cx.orders.restart.is_some();
        if let Some(cause) = cx.service.unresponsive(&mut cx.out) {
            return Some(Ailment::Unresponsive(cause));
        }
        let since = self.starting_since?;
        let limit = cx.settings.primary_start_timeout;
        match &self.start_failure {
            Some(cause) => Some(Ailment::StartFailed(cause.clone())),
            None if ordered && limit.is_zero() => None,
            None if limit.is_zero() => Some(Ailment::Crashed),
            None if self.crashes.len() >= 3 && !ordered => Some(Ailment::CrashLoop),
            None => cx.out.due(since + limit).then_some(Ailment::SlowStart),
        }
    }
}
