//! Closing the gaps that a change of primary leaves in the archive, at which every restore would end.
//!
//! PostgreSQL archives nothing as a standby, and its successor takes the backlog for done. And a
//! restore looks no further than the first timeline number that has no history file.

use std::fs;
use std::sync::{Arc, Weak};

use dcs_core::clock;
use dcs_core::machine::Backoff;
use ha_engine::{Fork, Position, Timeline};

use super::context::Context;
use super::error::{At, Error, Result};
use super::files::{self, blocking};
use super::look::Look;
use super::promote::PLACEHOLDER;
use super::run::Run;
use super::server::Server;
use super::start::config_file_flag;
use super::upkeep::Complaint;
use super::wal::{Geometry, Lineage, history_name};

/// Backups leave out what begins so.
const SCRATCH: &str = "pgsql_tmp.archive";
/// Barman refuses a history file with no entry. No log can follow this one, which forks at 0.
const SKIPPED_HISTORY: &[u8] = b"1\t0/0\tskipped\n";

impl Server {
    /// An archive may be slow or hang, so this has a task of its own.
    pub async fn keep_archived(self: Arc<Self>) {
        let (mut complaint, mut backoff) = (Complaint::default(), Backoff::default());
        let mut done: (Weak<Run>, Timeline) = Default::default();
        loop {
            self.archiving_due.notified().await;
            let Some((run, look)) = self.ours_to_tend() else { continue };
            // Only on its successor's timeline does it know which of its segments have survived.
            let reached = (Arc::downgrade(&run), look.lineage.timeline);
            let is_done = done.0.ptr_eq(&reached.0) && done.1 == reached.1;
            if is_done || clock::now() < backoff.ready_at() {
                continue;
            }
            let (what, outcome) = match look.standby() {
                Some(_) => (
                    "archive the WAL of this former primary",
                    self.archive_as_standby(&run, &look).await,
                ),
                None => (
                    "archive a skipped timeline's history",
                    self.archive_skipped(&look.lineage).await,
                ),
            };
            if outcome.is_ok() {
                (done, backoff) = (reached, Backoff::default());
            } else {
                backoff.fail(clock::now(), self.context().config.settings().ttl);
            }
            complaint.note(what, outcome);
        }
    }

    async fn archive_as_standby(&self, run: &Run, look: &Look) -> Result<()> {
        let geometry = run.facts.get().and_then(|facts| facts.geometry()).ok_or(Error::NotReady)?;
        self.archive_backlog(&look.lineage.forks, geometry, false).await
    }

    /// Gives each number that this server's promotions skipped a history file in the archive.
    ///
    /// They go in from the highest down, after the real one, so that no restore takes one for the
    /// latest timeline.
    async fn archive_skipped(&self, lineage: &Lineage) -> Result<()> {
        let context = self.context();
        let (wal, own) = (context.wal(), lineage.timeline);
        let (skipped, is_own_archived) = blocking(move || {
            let is_done = |timeline| files::exists(&wal.mark(&history_name(timeline), "done"));
            let mut skipped = Vec::new();
            for timeline in wal.list()?.1.into_iter().rev().filter(|it| *it < own) {
                let text = files::read(&wal.history_file(timeline))?;
                if text.as_deref() == Some(PLACEHOLDER) && !is_done(timeline)? {
                    skipped.push(history_name(timeline));
                }
            }
            Ok::<_, Error>((skipped, is_done(own)?))
        })
        .await?;
        if skipped.is_empty() || setting(&context, "archive_mode").await? == "off" {
            return Ok(());
        }
        if !is_own_archived {
            return Err(Error::NotReady);
        }
        let command = archive_command(&context).await?;
        for name in skipped {
            let (owner, path) = (context.settings.owner, format!("{SCRATCH}/{name}"));
            let (file, done) =
                (context.settings.data_dir.join(&path), context.wal().mark(&name, "done"));
            let dir = context.settings.data_dir.join(SCRATCH);
            blocking(move || owner.create_dir(&dir)).await?;
            // A member that was promoted and lost may have archived a real one, which some tools
            // would overwrite.
            let is_there = match context.options.restore_command() {
                Some(restore) => run(&context, "restore_command", restore, &path).await.is_ok(),
                None => false,
            };
            if !is_there {
                blocking(move || owner.write(&file, SKIPPED_HISTORY)).await?;
                run(&context, "archive_command", &command, &path).await?;
            }
            blocking(move || owner.write(&done, b"")).await?;
        }
        Ok(())
    }

    /// Runs `archive_command` on the files that are marked ready and lie before one of `forks`.
    /// One that fails holds up no other.
    pub async fn archive_backlog(
        &self,
        forks: &[Fork],
        geometry: Geometry,
        is_stopped: bool,
    ) -> Result<()> {
        let context = self.context();
        let dir = context.wal().0.join("archive_status");
        let mut names: Vec<_> = blocking(move || {
            let entries = fs::read_dir(&dir).at(&dir)?.flatten();
            let names = entries.filter_map(|entry| {
                Some(entry.file_name().to_str()?.strip_suffix(".ready")?.to_owned())
            });
            Ok::<_, Error>(names.collect())
        })
        .await?;
        names.retain(|name| has_survived(name, forks, geometry));
        names.sort();
        self.memory().unarchived = 0;
        if names.is_empty() {
            return Ok(());
        }
        match setting(&context, "archive_mode").await?.as_str() {
            "on" => {}
            "always" if is_stopped => {}
            _ => return Ok(()),
        }
        self.memory().unarchived = names.len();
        let command = archive_command(&context).await?;
        let mut outcome = Ok(());
        for name in names {
            match archive(&context, &command, &name).await {
                Ok(()) => self.memory().unarchived -= 1,
                // The next would hang too.
                Err(hung @ Error::TimedOut(_)) => return Err(hung),
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }
}

/// Whether a file of `pg_wal` holds only what led up to one of `forks`. The segment that has the
/// fork in it goes on with commits that were given up, and a restore would replay them.
fn has_survived(name: &str, forks: &[Fork], geometry: Geometry) -> bool {
    let field = |index: usize| u32::from_str_radix(name.get(index * 8..index * 8 + 8)?, 16).ok();
    let Some(fork) = forks.iter().find(|fork| Some(fork.ended.0) == field(0)) else { return false };
    match field(1).zip(field(2)).filter(|_| name.len() == 24) {
        Some((high, low)) => {
            let end =
                (u64::from(high) << 32).saturating_add((u64::from(low) + 1) * geometry.segment);
            Position(end) <= fork.at
        }
        // No restore replays a history file, a backup's label or a partial segment.
        None => true,
    }
}

/// A parameter as PostgreSQL's files have it, whichever of them sets it.
async fn setting(context: &Context, name: &str) -> Result<String> {
    let postgres = context.tool("postgres").args(["-C", name]).arg(config_file_flag(context));
    let mut value = String::new();
    let postgres = postgres.arg("-D").arg(&context.settings.data_dir);
    postgres.run_with(|line| line.clone_into(&mut value)).await?;
    Ok(value)
}

async fn archive_command(context: &Context) -> Result<String> {
    let command = setting(context, "archive_command").await?;
    let remedy =
        "archive_command is empty, and the agent cannot use an archive_library; take a new backup";
    if command.is_empty() { Err(Error::Refused(remedy.into())) } else { Ok(command) }
}

async fn archive(context: &Context, command: &str, name: &str) -> Result<()> {
    run(context, "archive_command", command, &format!("pg_wal/{name}")).await?;
    let [ready, done] = ["ready", "done"].map(|state| context.wal().mark(name, state));
    blocking(move || fs::rename(&ready, done).at(&ready)).await
}

/// Runs the command of the parameter `what` on a file in the data directory, as PostgreSQL would.
async fn run(context: &Context, what: &'static str, command: &str, path: &str) -> Result<()> {
    let name = path.rsplit('/').next().unwrap_or(path);
    let fill = |piece: &str| piece.replace("%p", path).replace("%f", name);
    let line = command.split("%%").map(fill).collect::<Vec<_>>().join("%");
    let shell = context.script(what, &["sh".into(), "-c".into(), line]);
    let running = shell.current_dir(&context.settings.data_dir).run();
    let ended = tokio::time::timeout(context.options.pg_ctl_timeout, running).await;
    ended.map_err(|_| Error::TimedOut(what))?.map(drop)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_ends_by_the_fork_has_survived() {
        let geometry = Geometry::new(8192, 16 << 20).unwrap();
        let forks = [(1, 0x300_0000), (3, 0x1_0500_00A0)]
            .map(|(ended, at)| Fork { ended: Timeline(ended), at: Position(at) });
        for (name, expected) in [
            ("000000010000000000000002", true),
            ("000000010000000000000003", false),
            ("000000020000000000000001", false),
            ("000000030000000100000004", true),
            ("000000030000000100000005", false),
            ("000000010000000000000003.partial", true),
            ("00000003.history", true),
            ("00000002.history", false),
            ("notes", false),
        ] {
            assert_eq!(has_survived(name, &forks, geometry), expected, "{name}");
        }
    }
}
