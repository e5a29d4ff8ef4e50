//! Where the log ends, and which record is at a given place in it.

use ha_engine::{Entry, LogEnd, Position};

use super::control::Control;
use super::error::Result;
use super::observation::{Facts, Seen};
use super::records::{Record, Records};
use super::run::Run;
use super::server::Server;
use super::wal::{Geometry, Lineage};

/// What the files say of a running server's log.
#[derive(Clone, Copy, Default)]
pub struct Tail {
    pub last: Option<Record>,
    /// A record lies across the place that a standby has replayed to. The log that it was sent has
    /// overwritten its own, and is another.
    pub is_overwritten: bool,
}

/// The positions that a [`Tail`] was read for: flushed, replayed, and whether there may be more.
pub type TailKey = (Position, Option<Position>, bool);

impl Server {
    /// Positions that PostgreSQL reports may fall inside a record, or short of the last one.
    pub async fn tail(&self, run: &Run, role: &Seen, latest: &Lineage) -> Tail {
        let key = match role {
            Seen::Primary { flushed, .. } => (*flushed, None, false),
            Seen::Standby(standby) => (
                standby.received.max(standby.replayed).unwrap_or_default(),
                standby.replayed,
                !standby.is_streaming() && !standby.knows_its_end(),
            ),
        };
        let known = run.state().tail.filter(|(of, _)| *of == key);
        let (Some(geometry), None) = (run.facts.get().and_then(Facts::geometry), known) else {
            return known.map(|(_, tail)| tail).unwrap_or_default();
        };
        let (wal, latest) = (self.context().wal(), latest.clone());
        let tail = self.on_disk(move || {
            let (flushed, replayed, may_have_more) = key;
            let last = Records::new(&wal, &latest.up_to(flushed), geometry).last_by(flushed);
            let later = last
                .filter(|_| may_have_more)
                .and_then(|it| wal.last_record(&latest, Position(it.start), geometry));
            let across =
                replayed.filter(|at| last.is_none_or(|last| last.end != at.0)).and_then(|at| {
                    Records::new(&wal, &latest.up_to(at), geometry)
                        .holding(at)
                        .filter(|it| it.end != at.0)
                });
            Tail { last: later.or(last), is_overwritten: across.is_some() }
        });
        let tail = tail.await;
        run.state().tail = Some((key, tail));
        tail
    }

    /// The last record that recovery would find in the files, unless that starts from a backup label.
    pub async fn last_on_disk(
        &self,
        control: &Control,
        latest: &Lineage,
    ) -> Result<Option<Record>> {
        let (context, latest) = (self.context(), latest.clone());
        let Control { checkpoint, geometry, .. } = *control;
        self.on_disk(move || {
            let is_copy = context.data().backup_label()?.is_some();
            Ok((!is_copy)
                .then(|| context.wal().last_record(&latest, checkpoint, geometry))
                .flatten())
        })
        .await
    }

    pub async fn find_entry(&self, end: LogEnd) -> Option<Entry> {
        let geometry = self.geometry().await?;
        let wal = self.context().wal();
        let find = move || {
            // The segment with a fork is kept under the name of the timeline that began in it.
            let latest = wal.latest().ok()?;
            let own = wal.lineage(end.timeline).ok()?;
            let is_on_latest = latest.up_to(end.position).timeline == end.timeline;
            let found = [Some(&own), is_on_latest.then_some(&latest)].into_iter().flatten();
            found
                .into_iter()
                .find_map(|lineage| Records::new(&wal, lineage, geometry).holding(end.position))
        };
        self.on_disk(find).await.map(Record::entry)
    }

    async fn geometry(&self) -> Option<Geometry> {
        match self.known_run().and_then(|run| run.facts.get()?.geometry()) {
            Some(geometry) => Some(geometry),
            None => self.control().await.ok().map(|control| control.geometry),
        }
    }
}
