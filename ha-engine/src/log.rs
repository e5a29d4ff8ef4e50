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
