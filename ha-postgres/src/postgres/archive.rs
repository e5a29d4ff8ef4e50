//! Keeping the log that a rewind would destroy.

use std::fs::{self, File};
use std::sync::Arc;

use ha_engine::{Fork, Timeline};

use super::context::Context;
use super::error::{At, Error, Result};
use super::files::{self, blocking};
use super::wal::Geometry;

/// Runs `archive_command` on what the server had not archived when it lost the lead. Its successor
/// never will, and the archive would have a gap.
pub async fn archive_backlog(context: &Arc<Context>) -> Result<()> {
    let parameters = &context.options.parameters;
    let is_on = parameters
        .get("archive_mode")
        .is_some_and(|mode| ha_engine::spelling::boolean(&mode.as_str().into()) != Some(false));
    let Some(command) =
        parameters.get("archive_command").filter(|command| is_on && !command.is_empty())
    else {
        return Ok(());
    };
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
    names.sort();
    for name in names {
        let fill =
            |piece: &str| piece.replace("%p", &format!("pg_wal/{name}")).replace("%f", &name);
        let line = command.split("%%").map(fill).collect::<Vec<_>>().join("%");
        let shell = context.script("archive_command", &["sh".into(), "-c".into(), line]);
        let archiving = shell.current_dir(&context.settings.data_dir).run();
        let archived = tokio::time::timeout(context.options.pg_ctl_timeout, archiving).await;
        archived.map_err(|_| Error::TimedOut("archive_command"))??;
        let [ready, done] = ["ready", "done"].map(|state| status.join(format!("{name}.{state}")));
        blocking(move || fs::rename(&ready, done).at(&ready)).await?;
    }
    Ok(())
}

/// Copies the log that the rewind will destroy, with the commits that only this server has.
pub fn set_aside(
    context: &Context,
    own: Timeline,
    parting: Fork,
    geometry: Geometry,
) -> Result<()> {
    let (wal, owner) = (context.wal(), context.settings.owner);
    let (mut segments, _) = wal.list()?;
    segments.retain(|segment| {
        segment.timeline >= parting.ended && segment.reaches(parting.at, geometry)
    });
    if segments.is_empty() {
        return Ok(());
    }
    let all = context.data().make_beside(".diverged", |dir| owner.create_dir(dir))?;
    let dir = all.join(format!("timeline-{own}-from-{:016X}", parting.at.0));
    owner.create_dir(&dir)?;
    for segment in segments {
        let path = dir.join(segment.path.file_name().unwrap_or_default());
        let (mut from, mut to) =
            (File::open(&segment.path).at(&segment.path)?, owner.create(&path)?);
        std::io::copy(&mut from, &mut to).and_then(|_| to.sync_all()).at(&path)?;
    }
    [&dir, &all].into_iter().try_for_each(|dir| files::sync(dir))?;
    tracing::warn!("the log that the leader lacks is kept in {}", dir.display());
    Ok(())
}
