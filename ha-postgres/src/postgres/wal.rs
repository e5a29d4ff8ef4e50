//! The write-ahead log's files: positions, timeline histories and segments.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use ha_engine::{Fork, Position, Timeline};

use super::error::{At, Error, Result};
use super::files;

pub fn parse_lsn(text: &str) -> Result<Position> {
    let half = |digits: &str| {
        let is_hex = digits.len() <= 8 && digits.bytes().all(|byte| byte.is_ascii_hexdigit());
        u64::from_str_radix(digits, 16).ok().filter(|_| is_hex)
    };
    let lsn = text.split_once('/').and_then(|(high, low)| Some(half(high)? << 32 | half(low)?));
    lsn.map(Position).ok_or(Error::Malformed("a WAL position"))
}

pub fn format_lsn(position: Position) -> String {
    format!("{:X}/{:X}", position.0 >> 32, position.0 as u32)
}

pub fn history_name(timeline: Timeline) -> String {
    format!("{:08X}.history", timeline.0)
}

/// A timeline and how the log came to it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Lineage {
    pub timeline: Timeline,
    pub forks: Vec<Fork>,
}

impl Lineage {
    pub const FIRST: Self = Self { timeline: Timeline(1), forks: Vec::new() };

    /// Reads the history file of `timeline`.
    pub fn parse(timeline: Timeline, history: &[u8]) -> Result<Self> {
        let malformed = || Error::Malformed("a timeline's history file");
        let mut forks = Vec::<Fork>::new();
        for line in String::from_utf8_lossy(history).lines() {
            let mut words = line.split_whitespace();
            let Some(first) = words.next().filter(|word| !word.starts_with('#')) else { continue };
            let ended = Timeline(first.parse().map_err(|_| malformed())?);
            let at = parse_lsn(words.next().unwrap_or_default()).map_err(|_| malformed())?;
            if ended >= timeline || forks.last().is_some_and(|last| last.ended >= ended) {
                return Err(malformed());
            }
            forks.push(Fork { ended, at });
        }
        Ok(Self { timeline, forks })
    }

    /// The part of it that a log ending at `end` has reached. Ending at a fork is not passing it.
    pub fn up_to(&self, end: Position) -> Self {
        let passed = self.forks.iter().rposition(|fork| fork.at < end).map_or(0, |index| index + 1);
        let timeline = self.forks.get(passed).map_or(self.timeline, |fork| fork.ended);
        Self { timeline, forks: self.forks[..passed].to_vec() }
    }

    /// The last timeline that both were on and where the first of them left it. `None` if they are
    /// the same.
    pub fn parting(&self, other: &Self) -> Option<Fork> {
        let stretches = |lineage: &Self| {
            let open = Fork { ended: lineage.timeline, at: Position(u64::MAX) };
            lineage.forks.iter().copied().chain([open]).collect::<Vec<_>>()
        };
        let mut last_shared = Fork { ended: Timeline(1), at: Position(0) };
        for (own, its) in stretches(self).into_iter().zip(stretches(other)) {
            if own.ended != its.ended {
                return Some(last_shared);
            }
            last_shared = Fork { ended: own.ended, at: own.at.min(its.at) };
            if own.at != its.at {
                return Some(last_shared);
            }
        }
        None
    }
}

/// The sizes that a cluster's log was made with. Both are powers of two.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    pub page: u64,
    pub segment: u64,
}

impl Geometry {
    pub fn new(page: u64, segment: u64) -> Option<Self> {
        let fits =
            |size: u64, least, most| size.is_power_of_two() && (least..=most).contains(&size);
        (fits(page, 1 << 10, 1 << 16) && fits(segment, 1 << 20, 1 << 30))
            .then_some(Self { page, segment })
    }

    /// Skips the header, if `position` is the start of a page.
    pub fn past_header(self, position: u64) -> u64 {
        match (position % self.segment, position % self.page) {
            (0, _) => position + 40,
            (_, 0) => position + 24,
            _ => position,
        }
    }
}

/// A `pg_wal` directory. Every method blocks.
pub struct WalDir(pub PathBuf);

/// A file of the log.
pub struct Segment {
    pub path: PathBuf,
    pub timeline: Timeline,
    /// The two halves of its number.
    number: (u64, u64),
}

impl Segment {
    /// Whether it holds log from `position` on. A file that was only recycled for later does not.
    pub fn reaches(&self, position: Position, geometry: Geometry) -> bool {
        let start = (self.number.0 << 32).wrapping_add(self.number.1 * geometry.segment);
        let mut address = [0; 8];
        start.saturating_add(geometry.segment) > position.0
            && File::open(&self.path).and_then(|file| file.read_exact_at(&mut address, 8)).is_ok()
            && u64::from_ne_bytes(address) == start
    }
}

impl WalDir {
    pub fn of(data_dir: &Path) -> Self {
        Self(data_dir.join("pg_wal"))
    }

    pub fn history_file(&self, timeline: Timeline) -> PathBuf {
        self.0.join(history_name(timeline))
    }

    /// The file which says that `name` is `ready` to be archived, or `done`.
    pub fn mark(&self, name: &str, state: &str) -> PathBuf {
        self.0.join(format!("archive_status/{name}.{state}"))
    }

    /// The file of the segment that begins at `start`.
    pub fn segment_file(&self, timeline: Timeline, start: u64, geometry: Geometry) -> PathBuf {
        let low = (start & 0xFFFF_FFFF) / geometry.segment;
        self.0.join(format!("{:08X}{:08X}{low:08X}", timeline.0, start >> 32))
    }

    pub fn lineage(&self, timeline: Timeline) -> Result<Lineage> {
        let path = self.history_file(timeline);
        Lineage::parse(timeline, &files::read(&path)?.unwrap_or_default())
    }

    /// The segments, and the timelines that have a history file.
    pub fn list(&self) -> Result<(Vec<Segment>, BTreeSet<Timeline>)> {
        let (mut segments, mut histories) = (Vec::new(), BTreeSet::new());
        for entry in fs::read_dir(&self.0).at(&self.0)? {
            let entry = entry.at(&self.0)?;
            let name = entry.file_name().into_string().unwrap_or_default();
            let field =
                |index: usize| u32::from_str_radix(name.get(index * 8..index * 8 + 8)?, 16).ok();
            match (field(0).map(Timeline), field(1).zip(field(2))) {
                (Some(timeline), Some((high, low))) if name.len() == 24 => {
                    segments.push(Segment {
                        path: entry.path(),
                        timeline,
                        number: (high.into(), low.into()),
                    });
                }
                (Some(timeline), _) if name == history_name(timeline) => {
                    histories.insert(timeline);
                }
                _ => {}
            }
        }
        Ok((segments, histories))
    }

    /// The latest timeline of which there is any log here, and not just a history file.
    pub fn latest(&self) -> Result<Lineage> {
        let (segments, histories) = self.list()?;
        let written: BTreeSet<_> = segments.iter().map(|segment| segment.timeline).collect();
        for &timeline in written.iter().rev() {
            let lineage = self.lineage(timeline)?;
            // `pg_resetwal` leaves a timeline without its history. A placeholder has no forks.
            let is_orphan = !histories.contains(&timeline) && written.first() == Some(&timeline);
            if !lineage.forks.is_empty() || is_orphan {
                return Ok(lineage);
            }
        }
        Ok(Lineage::FIRST)
    }

    /// The timelines after `own` that have a history file.
    pub fn heard_of(&self, own: Timeline) -> Result<Vec<Timeline>> {
        Ok(self.list()?.1.into_iter().filter(|timeline| *timeline > own).collect())
    }

    /// PostgreSQL aims for the latest timeline whose history file it has, and will not start, follow
    /// another branch or write a true history if that one was only heard of, or is a placeholder.
    pub fn forget_timelines_after(&self, own: Timeline) -> Result<()> {
        self.heard_of(own)?
            .into_iter()
            .rev()
            .try_for_each(|timeline| files::remove(&self.history_file(timeline)))
    }
}
