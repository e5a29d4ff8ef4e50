//! Archiving what a former primary had not. PostgreSQL archives nothing as a standby, and its
//! successor takes those segments for done, so every restore would end at the gap.

use std::fs;
use std::sync::{Arc, Weak};

use dcs_core::clock;
use dcs_core::machine::Backoff;
use ha_engine::{Fork, Position, Timeline};

use super::context::Context;
use super::error::{At, Error, Result};
use super::files::blocking;
use super::look::Look;
use super::run::Run;
use super::server::Server;
use super::start::config_file_flag;
use super::upkeep::Complaint;
use super::wal::Geometry;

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
            if is_done || look.standby().is_none() || clock::now() < backoff.ready_at() {
                continue;
            }
            let outcome = self.archive_as_standby(&run, &look).await;
            if outcome.is_ok() {
                (done, backoff) = (reached, Backoff::default());
            } else {
                backoff.fail(clock::now(), self.context().config.settings().ttl);
            }
            complaint.note("archive the WAL of this former primary", outcome);
        }
    }

    async fn archive_as_standby(&self, run: &Run, look: &Look) -> Result<()> {
        let geometry = run.facts.get().and_then(|facts| facts.geometry()).ok_or(Error::NotReady)?;
        self.archive_backlog(&look.lineage.forks, geometry, false).await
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
        let status = context.wal().0.join("archive_status");
        let dir = status.clone();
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
        let command = setting(&context, "archive_command").await?;
        if command.is_empty() {
            return Err(Error::Refused(format!(
                "archive_command is empty; copy the files that are marked ready in {} to the \
                 archive yourself",
                status.display()
            )));
        }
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

async fn archive(context: &Context, command: &str, name: &str) -> Result<()> {
    let fill = |piece: &str| piece.replace("%p", &format!("pg_wal/{name}")).replace("%f", name);
    let line = command.split("%%").map(fill).collect::<Vec<_>>().join("%");
    let shell = context.script("archive_command", &["sh".into(), "-c".into(), line]);
    let archiving = shell.current_dir(&context.settings.data_dir).run();
    let archived = tokio::time::timeout(context.options.pg_ctl_timeout, archiving).await;
    archived.map_err(|_| Error::TimedOut("archive_command"))??;
    let status = context.wal().0.join("archive_status");
    let [ready, done] = ["ready", "done"].map(|state| status.join(format!("{name}.{state}")));
    blocking(move || fs::rename(&ready, done).at(&ready)).await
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
