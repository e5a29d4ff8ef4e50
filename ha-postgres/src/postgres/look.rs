//! One look at a running server: what follows from its answer, its files and its past.

use std::sync::Arc;

use ha_engine::{Position, Source, Timeline};

use super::address::Address;
use super::conf::{Plan, Role};
use super::error::{Error, Result};
use super::files;
use super::log_end::Tail;
use super::observation::{Observation, Seen, Standby};
use super::run::{Enforcement, Line, Run};
use super::server::Server;
use super::wal::Lineage;

pub struct Look {
    pub seen: Observation,
    pub position: Position,
    /// Up to `position`.
    pub lineage: Lineage,
    pub tail: Tail,
    pub sealed: bool,
    pub enforcement: Enforcement,
}

impl Look {
    pub fn standby(&self) -> Option<&Standby> {
        match &self.seen.role {
            Seen::Standby(standby) => Some(standby),
            Seen::Primary { .. } => None,
        }
    }

    /// Whether it is a standby that streams.
    pub fn is_streaming(&self) -> bool {
        self.standby().is_some_and(Standby::is_streaming)
    }

    pub fn lacks_checkpoint(&self) -> bool {
        matches!(self.seen.role, Seen::Primary { timeline, checkpointed, .. } if checkpointed < timeline)
    }
}

impl Server {
    pub async fn look(&self, run: &Run, line: Line) -> Result<Arc<Look>> {
        loop {
            let (epoch, was_cut_off, known) = {
                let state = run.state();
                (state.epoch, state.cut_off, state.latest.clone())
            };
            // A promotion, or the end of the session, can overtake the query.
            let seen = match self.observe(run, line).await {
                Err(Error::Sql(_)) => self.observe(run, line).await?,
                seen => seen?,
            };
            let latest = self.latest_lineage(&seen, known.clone()).await?;
            if known.as_ref() != Some(&latest) {
                run.state().latest = Some(latest.clone());
                // Its positions may date from before the change of timeline.
                if matches!(seen.role, Seen::Standby(_)) {
                    continue;
                }
            }
            self.adopt_plan(run, &seen);
            let tail = self.tail(run, &seen.role, &latest).await;
            let (position, lineage) = match &seen.role {
                Seen::Primary { flushed, .. } => (*flushed, latest),
                Seen::Standby(standby) => {
                    // A sender that dies may leave part of a record, which would make a standby
                    // look as if it had gone past the next leader's fork.
                    let whole = tail.last.map(|record| Position(record.end));
                    let end = whole.or(standby.received).max(standby.replayed).unwrap_or_default();
                    (end, latest.up_to(end))
                }
            };
            let mut state = run.state();
            let is_current = state.epoch == epoch;
            if is_current && seen.sync.is_empty() {
                state.enforcement = Enforcement::Unproven;
            }
            let sealed = matches!(&seen.role, Seen::Standby(standby)
                if was_cut_off && state.cut_off && standby.has_no_source()
                    && (standby.knows_its_end() || state.sealed_at == Some(position)));
            if sealed {
                state.sealed_at = Some(position);
            }
            let enforcement = state.enforcement;
            return Ok(Arc::new(Look { seen, position, lineage, tail, sealed, enforcement }));
        }
    }

    async fn latest_lineage(&self, seen: &Observation, known: Option<Lineage>) -> Result<Lineage> {
        let wal = self.context().wal();
        match (&seen.role, known) {
            (Seen::Primary { timeline, .. }, Some(known)) if known.timeline == *timeline => {
                Ok(known)
            }
            (&Seen::Primary { timeline, .. }, _) => {
                self.on_disk(move || wal.lineage(timeline)).await
            }
            (Seen::Standby(_), known) => {
                // A standby finds later timelines only by counting up their history files.
                let next = |known: &Lineage| {
                    wal.history_file(Timeline(known.timeline.0.saturating_add(1)))
                };
                let next = known.as_ref().map(next);
                self.on_disk(move || match known.zip(next) {
                    Some((known, next)) if !files::exists(&next)? => Ok(known),
                    _ => wal.latest(),
                })
                .await
            }
        }
    }

    /// Takes an adopted server's job from its live settings, so that nothing about it changes.
    fn adopt_plan(&self, run: &Run, seen: &Observation) {
        if run.state().plan.is_some() {
            return;
        }
        let role = match &seen.role {
            Seen::Primary { .. } => Role::Primary,
            Seen::Standby(standby) => match self.upstream_of(run, standby) {
                Some(upstream) if !standby.conninfo.is_empty() => Role::Following(upstream),
                _ if standby.restores => Role::Restoring,
                _ => Role::Detached,
            },
        };
        let mut state = run.state();
        if state.plan.is_none() {
            state.cut_off = matches!(&seen.role, Seen::Standby(standby) if standby.has_no_source());
            state.plan = Some(Plan { role, sync: seen.sync.clone(), ..Plan::default() });
            self.upkeep.notify_one();
        }
    }

    /// The upstream, in the very words in which it was given or is announced.
    pub fn upstream_of(&self, run: &Run, standby: &Standby) -> Option<Source> {
        let address = standby.upstream(&self.context().settings.announced.database)?;
        let planned = match run.state().plan.as_ref().map(|plan| &plan.role) {
            Some(Role::Following(upstream)) if !upstream.name.is_empty() => Some(upstream.clone()),
            _ => None,
        };
        let announced = self.peers().into_iter();
        let announced = announced
            .filter_map(|(name, member)| Some(Source::new(name, member.conn_url.clone()?)));
        let is_it = |source: &Source| {
            Address::from_url(&source.conn_url).is_ok_and(|its| its.is_same_server(&address))
        };
        let known = planned.into_iter().chain(announced).find(is_it);
        Some(known.unwrap_or_else(|| Source::new("", address.url())))
    }
}
