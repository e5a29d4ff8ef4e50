//! Keeping the log that a rewind would destroy.

use std::fs::File;

use ha_engine::{Fork, Timeline};

use super::context::Context;
use super::error::{At, Result};
use super::files;
use super::wal::Geometry;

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
