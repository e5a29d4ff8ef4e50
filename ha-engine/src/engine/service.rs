//! What the engine knows of its service, and the one action in flight.

use std::sync::Arc;
use std::time::Duration;

use dcs_core::{Mono, Ttl};

use super::outbox::Outbox;
use crate::{
    Abilities, Action, Condition, Effect, Id, LogEnd, Obstacle, Report, Settings, StopMode, timing,
};

#[derive(Debug, Default)]
pub(super) struct Service {
    report: Option<Arc<Report>>,
    /// The probe that `report` answers, and when that began.
    reported: (Id, Mono),
    probing: Option<(Id, Mono)>,
    probe_at: Mono,
    /// When the first probe began that has not found it working.
    doubted_since: Option<Mono>,
    /// Probes up to this mark began before the last action ended.
    acted_at: Id,
    acting: Option<(Id, Action, Mono)>,
    /// The action that ended with the input being handled.
    finished: Option<(Action, Result<(), Arc<str>>)>,
    failure: Option<Failure>,
    /// It was made a primary or seen as one, and has not been seen to stop.
    may_write: bool,
    /// Since this agent began, it has been seen as a primary, a standby or stopped.
    known: bool,
    /// Its log ends here for good, until it is told to stream or is promoted.
    sealed: Option<LogEnd>,
    /// A stamp is being written, which must not land in a directory that is being filled.
    pub is_being_stamped: bool,
}

#[derive(Debug)]
struct Failure {
    action: &'static str,
    cause: Arc<str>,
    made_data: bool,
    count: u32,
    retry_at: Mono,
}

fn patience(ttl: Ttl) -> Duration {
    ttl.percent(timing::UNRESPONSIVE)
}

pub(super) fn label(action: &Action) -> &'static str {
    match action {
        Action::Bootstrap => "bootstrap",
        Action::Clone { .. } => "clone",
        Action::Rewind { .. } => "rewind",
        Action::StartStandby { .. } | Action::StartPrimary { .. } => "start",
        Action::Follow { .. } => "follow",
        Action::Detach => "detach",
        Action::Promote { .. } => "promote",
        Action::SetSync(_) => "change of synchronous standbys",
        Action::Stop(_) => "stop",
    }
}

impl Service {
    pub fn new(may_write: bool) -> Self {
        Self { may_write, ..Self::default() }
    }

    /// The last report, which an action may have outdated.
    pub fn last_report(&self) -> Option<&Arc<Report>> {
        self.report.as_ref()
    }

    /// The last report, if it was taken after the last action ended.
    pub fn report(&self) -> Option<&Arc<Report>> {
        self.report.as_ref().filter(|_| self.acting.is_none() && self.reported.0 > self.acted_at)
    }

    /// Whether a report taken after the last action shows nothing of it running.
    pub fn is_down(&self) -> bool {
        self.report().is_some_and(|report| report.condition.is_down())
    }

    /// The probe behind the last report, and when it began.
    pub fn reported(&self) -> (Id, Mono) {
        self.reported
    }

    /// Whether the answer to this probe would be taken in.
    pub fn is_awaited(&self, probe: Id) -> bool {
        self.probing.is_some_and(|(probing, _)| probing == probe)
    }

    pub fn action(&self) -> Option<&Action> {
        self.acting.as_ref().map(|(_, action, _)| action)
    }

    pub fn finished(&self) -> Option<&(Action, Result<(), Arc<str>>)> {
        self.finished.as_ref()
    }

    pub fn may_write(&self) -> bool {
        self.may_write
    }

    /// Until it is, a service that is failing or starting may be a primary that no guard watches.
    pub fn is_known(&self) -> bool {
        self.known
    }

    /// Time in which the agent itself stood still says nothing against the service.
    pub fn agent_stalled(&mut self, now: Mono) {
        self.doubted_since = self.doubted_since.map(|_| now);
    }

    /// Notes that a former primary is a standby, with no promotion of ours outstanding.
    pub fn found_read_only(&mut self) {
        self.may_write = false;
    }

    pub fn sealed(&self) -> Option<LogEnd> {
        self.sealed
    }

    /// How the last action failed, if it was of the same kind as `next`.
    pub fn failed(&self, next: &Action) -> Option<Obstacle> {
        let Failure { action, cause, .. } =
            self.failure.as_ref().filter(|it| it.action == label(next))?;
        Some(Obstacle::ActionFailed { action, cause: cause.clone() })
    }

    /// Why it counts as not working, once that has lasted too long.
    pub fn unresponsive(&self, out: &mut Outbox) -> Option<Arc<str>> {
        let since = self.doubted_since?;
        out.due(since + patience(out.ttl)).then(|| match self.report.as_deref() {
            Some(Report { condition: Condition::Failing { cause }, .. }) => cause.clone(),
            _ => "it does not answer".into(),
        })
    }

    pub fn probe_by(&mut self, time: Mono) {
        self.probe_at = self.probe_at.min(time);
    }

    /// Keeps probing for something that has been awaited `since`.
    pub fn watch_closely(&mut self, out: &Outbox, since: Mono) {
        let last_look = self.probing.map_or(self.reported.1, |(_, began)| began);
        let pause = if last_look < since { Duration::ZERO } else { out.pace(since, last_look) };
        self.probe_by(last_look + pause);
    }

    /// Starts an action, unless one is running or the same kind has just failed. Returns whether it did.
    pub fn act(&mut self, out: &mut Outbox, action: Action) -> bool {
        let interrupts = match (self.action(), &action) {
            _ if action.makes_data() && self.is_being_stamped => return false,
            (None, _) => false,
            (Some(Action::Stop(running)), Action::Stop(mode)) if running == mode => return false,
            (Some(Action::Stop(StopMode::Immediate)), _) => return false,
            (Some(_), Action::Stop(_)) => true,
            (Some(_), _) => return false,
        };
        // A rewind and a clone that take turns at failing must not hurry each other.
        let is_alike =
            |it: &&Failure| it.action == label(&action) || (it.made_data && action.makes_data());
        let failure = self.failure.as_ref().filter(is_alike);
        if !interrupts && failure.is_some_and(|failure| !out.due(failure.retry_at)) {
            return false;
        }
        match action {
            Action::Stop(_) | Action::Detach | Action::StartStandby { upstream: None } => {}
            Action::Bootstrap | Action::StartPrimary { .. } | Action::Promote { .. } => {
                self.may_write = true;
                self.sealed = None;
            }
            _ => self.sealed = None,
        }
        let id = out.id();
        out.push(Effect::Act(id, action.clone()));
        self.acting = Some((id, action, out.now));
        true
    }

    pub fn acted(&mut self, out: &Outbox, id: Id, result: Result<(), Arc<str>>) {
        let Some((_, action, _)) = self.acting.take_if(|(acting, ..)| *acting == id) else {
            return;
        };
        self.failure = result.clone().err().map(|cause| {
            let count = self.failure.as_ref().map_or(0, |failure| failure.count + 1).min(16);
            let pause = Duration::from_millis(50) * ((1 << count) - 1);
            let retry_at = out.now + pause.min(out.ttl.duration());
            Failure {
                action: label(&action),
                cause,
                made_data: action.makes_data(),
                count,
                retry_at,
            }
        });
        if matches!(action, Action::Stop(_)) && result.is_ok() {
            (self.may_write, self.known) = (false, true);
            self.doubted_since = None;
        }
        self.finished = Some((action, result));
        self.acted_at = out.mark();
        self.probing = None;
        self.probe_at = out.now;
    }

    pub fn probed(&mut self, id: Id, report: Report, abilities: Abilities) {
        let Some(probe) = self.probing.take_if(|(probing, _)| *probing == id) else { return };
        if !matches!(report.condition, Condition::Failing { .. }) {
            self.doubted_since = None;
        }
        let unclear = matches!(report.condition, Condition::Failing { .. } | Condition::Starting);
        self.known |= !unclear || report.upstream.is_some();
        let read_only = report.condition != Condition::Primary;
        self.may_write |= !read_only;
        if self.acting.is_none() {
            if report.condition.is_down() {
                self.may_write = false;
            }
            // A durable log stays as it is through a restart, until the service streams again.
            let kept = abilities.durable
                && report.upstream.is_none()
                && report.condition != Condition::Empty;
            let sealed =
                if report.sealed { report.log_end() } else { self.sealed.filter(|_| kept) };
            // A promotion by the agent before us may still be on its way.
            self.sealed = sealed.filter(|_| !self.may_write);
            if report.streaming || !read_only {
                self.failure
                    .take_if(|failure| matches!(failure.action, "start" | "clone" | "rewind"));
            }
        }
        self.reported = probe;
        self.report = Some(Arc::new(report));
    }

    pub fn follow_up(&mut self, out: &mut Outbox, settings: &Settings) {
        let clean_stop = Action::Stop(StopMode::Clean);
        let limit = settings.primary_stop_timeout.unwrap_or(out.ttl.percent(timing::CLEAN_STOP));
        let failed =
            self.finished.take().is_some_and(|(it, result)| it == clean_stop && result.is_err());
        let running = self.acting.as_ref().filter(|(_, action, _)| *action == clean_stop);
        if failed || running.is_some_and(|(.., began)| out.due(*began + limit)) {
            // Nobody asks for this again, so it must not wait for earlier failures.
            self.failure.iter_mut().for_each(|failure| failure.retry_at = out.now);
            self.act(out, Action::Stop(StopMode::Immediate));
        }

        let next = self.probing.map_or(self.probe_at, |(_, began)| began + patience(out.ttl));
        if out.due(next) {
            let id = out.id();
            self.probing = Some((id, out.now));
            self.probe_at = out.now + out.ttl.renew_interval();
            self.doubted_since.get_or_insert(out.now);
            out.wake_by(out.now + patience(out.ttl));
            out.push(Effect::Probe(id));
        }
    }
}
