//! Places in a replicated log.

use std::fmt;

use serde::{Deserialize, Serialize};

/// An offset in the log, in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Position(pub u64);

impl Position {
    /// How far this is behind `other`; zero if it is not.
    pub fn bytes_behind(self, other: Self) -> u64 {
        other.0.saturating_sub(self.0)
    }
}

/// A branch of the log. Each promotion starts one, with a number that no other has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Timeline(pub u32);

impl Timeline {
    /// What a service without timelines always reports.
    pub const NONE: Self = Self(0);
}

/// Where a member's log ends. Of two ends, the one on the later timeline is ahead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct LogEnd {
    /// The timeline of the last entry.
    pub timeline: Timeline,
    /// The position after the last entry.
    pub position: Position,
}

/// The point at which a log left one of its earlier timelines.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fork {
    /// The timeline that ended.
    pub ended: Timeline,
    /// The first position that belongs to the next one.
    pub at: Position,
}

/// One whole entry of a log, as a service with [checksums](crate::Abilities::checksums) finds it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    /// The position after it.
    pub end: Position,
    /// The same on every member that has this entry, and almost never for another.
    pub checksum: u64,
}

impl Entry {
    /// The entry that ends at `end`.
    pub const fn new(end: Position, checksum: u64) -> Self {
        Self { end, checksum }
    }
}

/// The end of a whole entry, by which one log can be recognised in another.
///
/// A timeline and a position are only a member's word. Two logs can share both and still differ, as
/// when a standby has been started by hand as a primary. The checksum tells them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Landmark {
    /// The timeline of the entry.
    pub timeline: Timeline,
    /// The position after it.
    pub position: Position,
    /// Its checksum, if the service has them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub checksum: Option<Hex>,
}

impl Landmark {
    /// The entry that ends at `end`.
    pub fn new(LogEnd { timeline, position }: LogEnd, checksum: Option<Hex>) -> Self {
        Self { timeline, position, checksum }
    }

    /// Where it is.
    pub fn end(self) -> LogEnd {
        LogEnd { timeline: self.timeline, position: self.position }
    }
}

impl From<LogEnd> for Landmark {
    fn from(end: LogEnd) -> Self {
        Self::new(end, None)
    }
}

/// 64 bits that are stored as hexadecimal text, because many JSON readers round large integers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Hex(pub u64);

impl TryFrom<String> for Hex {
    type Error = std::num::ParseIntError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        u64::from_str_radix(&text, 16).map(Self)
    }
}

impl From<Hex> for String {
    fn from(Hex(bits): Hex) -> Self {
        format!("{bits:x}")
    }
}

impl Fork {
    /// Where the log ended when the next timeline began.
    pub fn end(self) -> LogEnd {
        LogEnd { timeline: self.ended, position: self.at }
    }
}

impl fmt::Display for Position {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for Timeline {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for LogEnd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.timeline {
            Timeline::NONE => write!(f, "position {}", self.position),
            timeline => write!(f, "position {} on timeline {timeline}", self.position),
        }
    }
}
