//! What `pg_control` says about a data directory.

use std::collections::BTreeMap;

use ha_engine::{Position, Timeline};

use super::error::{Error, Result};
use super::settings::parameters::LIMITS;
use super::wal::{Geometry, parse_lsn};

pub const FILE: &str = "global/pg_control";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// A primary's clean stop.
    ShutDown,
    /// Running as a primary, or crashed as one.
    Primary,
    /// A standby, running or not.
    Recovery,
}

impl State {
    /// Reads the file itself, in which the state has had the same place since PostgreSQL 9.0.
    pub fn of_file(bytes: &[u8]) -> Option<Self> {
        match u32::from_ne_bytes(bytes.get(16..20)?.try_into().ok()?) {
            1 => Some(Self::ShutDown),
            3 | 4 | 6 => Some(Self::Primary),
            2 | 5 => Some(Self::Recovery),
            _ => None,
        }
    }
}

/// The system identifier, with which the file begins.
pub fn identity(bytes: &[u8]) -> Option<u64> {
    Some(u64::from_ne_bytes(*bytes.first_chunk()?))
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Control {
    pub identity: u64,
    pub state: State,
    pub checkpoint: Position,
    pub checkpoint_timeline: Timeline,
    /// The latest timeline that the data files have seen.
    pub timeline: Timeline,
    pub geometry: Geometry,
    /// The primary's values for the limits that a standby must match.
    pub limits: BTreeMap<&'static str, u32>,
}

impl Control {
    /// Reads the output of `pg_controldata` in the C locale.
    pub fn parse(output: &str) -> Result<Self> {
        let lines = output.lines().filter_map(|line| line.split_once(':'));
        let fields: BTreeMap<_, _> =
            lines.map(|(label, value)| (label.trim(), value.trim())).collect();
        let number = |label: &str| fields.get(label)?.parse::<u32>().ok();
        let parse = || {
            let state = match *fields.get("Database cluster state")? {
                "shut down" => State::ShutDown,
                "in production" | "shutting down" | "in crash recovery" => State::Primary,
                "in archive recovery" | "shut down in recovery" => State::Recovery,
                _ => return None,
            };
            let timelines =
                ["Latest checkpoint's TimeLineID", "Min recovery ending loc's timeline"];
            let (page, segment) = (number("WAL block size")?, number("Bytes per WAL segment")?);
            Some(Self {
                identity: fields.get("Database system identifier")?.parse().ok()?,
                state,
                checkpoint: parse_lsn(fields.get("Latest checkpoint location")?).ok()?,
                checkpoint_timeline: Timeline(number(timelines[0])?),
                timeline: Timeline(number(timelines[0])?.max(number(timelines[1])?)),
                geometry: Geometry::new(page.into(), segment.into())?,
                limits: LIMITS
                    .iter()
                    .filter_map(|limit| Some((limit.name, number(limit.label)?)))
                    .collect(),
            })
        };
        // It prints what it finds even when the checksum is wrong or the release is another.
        let is_trusted = !output.to_ascii_lowercase().contains("warning:");
        parse().filter(|_| is_trusted).ok_or(Error::Malformed(
            "pg_control: it is damaged, or postgresql.bin_dir has another major release than the data",
        ))
    }
}
