//! The report: from a look at a running server, or from the files of a stopped one.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use ha_engine::{Condition, Discard, Fields, Name, Position, Replica, Report, SyncRule, Timeline};
use serde_json::json;
use tokio_postgres::error::SqlState;

use super::control::{self, Control, State};
use super::data_dir::{Contents, STANDBY_SIGNAL};
use super::error::{Error, Result};
use super::files;
use super::look::Look;
use super::names::application_name;
use super::postmaster::PidFile;
use super::records::Record;
use super::run::{Enforcement, Line, Run};
use super::server::Server;
use super::sync_setting;
use super::wal::Lineage;

/// How long after its connections close a dying server may take to be reported gone.
const EXIT_DELAY: Duration = Duration::from_millis(250);
/// The first of these may be the memory from before the crash, so two prove nothing.
const CRASH_LOOP: usize = 3;

impl Server {
    pub async fn probe(&self) -> Report {
        let pinned = self.memory().pinned.clone();
        let mut report = match pinned {
            Some(report) => report,
            None => {
                let report =
                    self.examine().await.unwrap_or_else(|error| Report::new(failing(error)));
                // An action that began meanwhile may have been seen half done.
                self.memory().pinned.clone().unwrap_or(report)
            }
        };
        let context = self.context();
        let mut member_fields = Fields::clone(&report.member_fields);
        member_fields.extend(
            context.settings.proxy.as_ref().map(|proxy| ("proxy_url".into(), json!(proxy.url()))),
        );
        let options = &context.options;
        (report.can_rewind, report.member_fields) =
            (options.use_pg_rewind, Arc::new(member_fields));
        report.discard = match (options.remove_on_divergence, options.remove_on_rewind_failure) {
            _ if options.use_pg_rewind && self.memory().is_refused_by_source => Discard::Never,
            (true, _) => Discard::WhenDiverged,
            (false, true) => Discard::AfterFailedRewind,
            (false, false) => Discard::Never,
        };
        if report.sealed && report.condition == Condition::Standby {
            report.heard_of = self.last_heard_of(report.timeline).await;
        }
        report
    }

    /// PostgreSQL is promoted to the first number after its own that has no history file.
    async fn last_heard_of(&self, own: Timeline) -> Timeline {
        let wal = self.context().wal();
        let later = (own.0..u32::MAX).map(|number| Timeline(number + 1));
        self.on_disk(move || {
            later.take_while(|it| wal.history_file(*it).exists()).last().unwrap_or_default()
        })
        .await
    }

    async fn examine(&self) -> Result<Report> {
        let data = self.context().data();
        if self.known_run().is_none() {
            self.lock_data_dir().await?;
            if self.on_disk(move || data.unfinished()).await?.is_some() {
                return Ok(Report::new(Condition::Empty));
            }
        }
        let Some(run) = self.find_run().await? else { return self.stopped_report().await };
        let (trouble, is_shut_down) = {
            let state = run.state();
            (
                state.postmaster_trouble.clone().or(state.disk_trouble.clone()),
                state.shut_down_at.is_some(),
            )
        };
        if is_shut_down {
            return self.stopped_report().await;
        }
        if let Some(cause) = trouble {
            return Ok(self.last_report(&run, failing(cause)));
        }
        let error = match self.look(&run, Line::Probe).await {
            Ok(look) => return Ok(self.record(&run, look)),
            Err(error) => error,
        };
        let code = if let Error::Sql(error) = &error { error.code() } else { None };
        if code == Some(&SqlState::TOO_MANY_CONNECTIONS) {
            return self.crowded_report(&run).await;
        }
        if matches!(error, Error::NotReady) || code == Some(&SqlState::CANNOT_CONNECT_NOW) {
            self.expecting.notify_one();
            let mut report = self.starting_report(&run).await?;
            if self.keeps_crashing(&run).await? {
                report.condition = failing("its recovery keeps crashing");
            }
            return Ok(report);
        }
        match tokio::time::timeout(EXIT_DELAY, self.guard.exited()).await {
            Ok(Ok(_)) => self.stopped_report().await,
            _ => Ok(self.last_report(&run, failing(error))),
        }
    }

    /// On a full disk the postmaster stays, and begins its crash recovery again and again.
    async fn keeps_crashing(&self, run: &Run) -> Result<bool> {
        let data_dir = self.context().settings.data_dir.clone();
        let file = self.on_disk(move || PidFile::read(&data_dir)).await?;
        let seen = &mut run.state().recoveries;
        if seen.len() < CRASH_LOOP {
            let own = file.filter(|file| file.pid == run.process.pid());
            seen.extend(own.map(|file| file.memory).filter(|memory| !memory.is_empty()));
        }
        Ok(seen.len() == CRASH_LOOP)
    }

    fn record(&self, run: &Run, look: Arc<Look>) -> Report {
        run.state().recoveries.clear();
        run.state().started_with = None;
        let before = run.state().seen.replace(look.clone());
        if before.as_deref().is_some_and(Look::is_streaming) && !look.is_streaming() {
            // Its upstream may be back in a moment, with commits that wait for it.
            self.expecting.notify_one();
        }
        if before.is_none_or(|before| before.seen.loaded != look.seen.loaded) {
            self.upkeep.notify_one();
        }
        self.running_report(run, &look)
    }

    fn running_report(&self, run: &Run, look: &Look) -> Report {
        let mut fields = Fields::new();
        let pending = run.state().pending_restart.0.clone();
        if !pending.is_empty() {
            fields.insert("pending_restart".into(), json!(true));
            fields.insert("pending_restart_reason".into(), json!(pending));
        }
        if look.lacks_checkpoint() {
            fields.insert("checkpoint_after_promote".into(), json!(false));
        }
        let mut report = report_on(Condition::Primary, &look.lineage);
        report.identity = run.facts.get().map(|facts| facts.identity.to_string().into());
        (report.position, report.last_entry) =
            (Some(look.position), look.tail.last.map(Record::entry));
        report.member_fields = Arc::new(fields);
        if let Some(standby) = look.standby() {
            (report.condition, report.sealed) = (Condition::Standby, look.sealed);
            (report.replayed, report.diverged) = (standby.replayed, look.tail.is_overwritten);
            report.upstream = self.upstream_of(run, standby).map(|upstream| upstream.conn_url);
            report.streaming = standby.is_streaming();
            return report;
        }
        let member = self.member_names();
        let rule = sync_setting::parse(&look.seen.sync);
        let rule =
            SyncRule { standbys: rule.standbys.iter().map(|name| member(name)).collect(), ..rule };
        if look.enforcement != Enforcement::Unproven {
            report.sync = rule;
        }
        let streaming =
            look.seen.senders.iter().filter(|it| it.state.as_deref() == Some("streaming"));
        report.replicas = streaming
            .filter_map(|it| Some(Replica::new(member(&it.application_name), it.flushed?)))
            .collect();
        report.status_fields = Arc::new(self.slot_fields(look));
        report
    }

    /// From an application name to the member that uses it. PostgreSQL compares them ignoring case.
    fn member_names(&self) -> impl Fn(&str) -> Name {
        let waited_for = self.memory().waited_for.clone();
        let heard_of = self.status().map(|status| status.peers.clone()).unwrap_or_default();
        let names =
            waited_for.into_iter().chain(heard_of.into_keys()).chain(self.peers().into_keys());
        let names: BTreeMap<_, _> = names.map(|name| (application_name(&name), name)).collect();
        move |used| {
            let alike = || {
                names.iter().find(|(its, _)| its.eq_ignore_ascii_case(used)).map(|(_, name)| name)
            };
            names.get(used).or_else(alike).cloned().unwrap_or_else(|| used.into())
        }
    }

    /// What was last seen, without any claim that it still holds.
    fn last_report(&self, run: &Run, condition: Condition) -> Report {
        let seen = run.state().seen.clone();
        let mut last =
            seen.map_or(Report::new(Condition::Starting), |look| self.running_report(run, &look));
        (last.condition, last.sealed, last.streaming) = (condition, false, false);
        last.replicas.clear();
        last
    }

    /// A server that has no connection left for the agent is alive.
    async fn crowded_report(&self, run: &Run) -> Result<Report> {
        let signal = self.context().settings.data_dir.join(STANDBY_SIGNAL);
        let is_standby = self.on_disk(move || files::exists(&signal)).await?;
        let condition = if is_standby { Condition::Standby } else { Condition::Primary };
        // Its log has grown since the start, and it may have been promoted.
        run.state().started_with = Some(None);
        let mut report = self.starting_report(run).await?;
        report.condition = condition;
        Ok(report)
    }

    async fn starting_report(&self, run: &Run) -> Result<Report> {
        let context = self.context();
        let (file, wal) = (context.settings.data_dir.join(control::FILE), context.wal());
        let (bytes, latest) =
            self.on_disk(move || Ok::<_, Error>((files::read(&file)?, wal.latest()?))).await?;
        let upstream = match run.state().plan.as_ref().map(|plan| &plan.role) {
            Some(super::conf::Role::Following(upstream)) => Some(upstream.conn_url.clone()),
            _ => None,
        };
        let known = run.state().started_with;
        let last = match (known, self.control_if(known.is_none()).await) {
            (None, Some(control)) => self.last_on_disk(&control, &latest).await?,
            _ => known.flatten(),
        };
        run.state().started_with = Some(last);
        let lineage = last.map_or_else(|| latest.clone(), |last| latest.up_to(Position(last.end)));
        let mut report = self.last_report(run, Condition::Starting);
        report.identity =
            bytes.as_deref().and_then(control::identity).map(|it| it.to_string().into());
        (report.timeline, report.history) = (lineage.timeline, lineage.forks.into());
        (report.position, report.replayed, report.upstream) = (None, None, upstream);
        report.last_entry = last.map(Record::entry);
        Ok(report)
    }

    async fn control_if(&self, is_wanted: bool) -> Option<Control> {
        if is_wanted { self.control().await.ok() } else { None }
    }

    pub async fn stopped_report(&self) -> Result<Report> {
        let context = self.context();
        let data = context.data();
        let keeps_data = context
            .options
            .methods
            .iter()
            .flat_map(|(_, script)| script)
            .any(|script| script.keep_data);
        match self.on_disk(move || data.contents()).await? {
            Contents::Foreign if !keeps_data => {
                return Err(Error::NotPostgres(context.settings.data_dir.clone()));
            }
            Contents::Nothing | Contents::Unfinished(_) | Contents::Foreign => {
                return Ok(Report::new(Condition::Empty));
            }
            Contents::Postgres => {}
        }
        let control = self.control().await?;
        let (data, wal, read) = (context.data(), context.wal(), control.clone());
        let (was_primary, unused, latest) = self
            .on_disk(move || {
                // A base backup has the control file of a primary in production.
                let was_primary = read.state != State::Recovery && data.backup_label()?.is_none();
                let mut latest = wal.latest()?;
                if (was_primary && read.state == State::ShutDown) || read.timeline > latest.timeline
                {
                    latest = wal.lineage(read.timeline)?;
                }
                Ok::<_, Error>((was_primary, data.is_unused(&read)?, latest))
            })
            .await?;
        let last = self.last_on_disk(&control, &latest).await?;
        let position = last.map(|record| Position(record.end));
        let lineage = position.map_or_else(|| latest.clone(), |end| latest.up_to(end));
        let mut report = report_on(Condition::Stopped { was_primary }, &lineage);
        (report.identity, report.unused) = (Some(control.identity.to_string().into()), unused);
        (report.position, report.last_entry) = (position, last.map(Record::entry));
        report.sealed = was_primary && control.state == State::ShutDown && last.is_some();
        Ok(report)
    }

    /// Runs `pg_controldata` only if the file has changed.
    pub async fn control(&self) -> Result<Control> {
        let context = self.context();
        let file = context.settings.data_dir.join(control::FILE);
        let bytes = self.on_disk(move || super::error::At::at(std::fs::read(&file), &file)).await?;
        if let Some((_, control)) =
            self.memory().control.as_ref().filter(|(known, _)| *known == bytes)
        {
            return Ok(control.clone());
        }
        let program =
            context.tool("pg_controldata").data_dir(&context.settings.data_dir).untranslated();
        let control = Control::parse(&program.run().await?)?;
        self.memory().control = Some((bytes, control.clone()));
        Ok(control)
    }
}

fn report_on(condition: Condition, lineage: &Lineage) -> Report {
    let mut report = Report::new(condition);
    (report.timeline, report.history) = (lineage.timeline, lineage.forks.as_slice().into());
    report
}

fn failing(cause: impl ToString) -> Condition {
    Condition::Failing { cause: cause.to_string().into() }
}
