//! Reading the records of the write-ahead log from its files, with no server. Every method blocks.
//!
//! Only the frame is read: page headers, a record's length, its link to the one before, and its
//! CRC. That has been the same since PostgreSQL 9.5, and it is what recovery finds the end by.

use std::fs::File;
use std::os::unix::fs::FileExt;

use ha_engine::{Entry, Position};

use super::wal::{Geometry, Lineage, WalDir};

const RECORD_HEADER: usize = 24;
/// Where the CRC is in a record's header. It covers the rest of the record, and then what precedes it.
const CRC_AT: usize = 20;
const LONGEST_RECORD: u32 = 1020 << 20;
/// A page's flag: it begins with the rest of a record.
const CONTINUES: u16 = 1;
/// The resource manager and the kind of the record that ends its segment early.
const SWITCH: (u8, u8) = (0, 0x40);

/// A whole record whose CRC is right.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Record {
    pub start: u64,
    /// Where PostgreSQL says that it has replayed to, after this record.
    pub end: u64,
    previous: u64,
    crc: u32,
}

impl Record {
    pub fn entry(self) -> Entry {
        Entry::new(Position(self.end), self.crc.into())
    }
}

/// The log of one lineage.
pub struct Records<'a> {
    wal: &'a WalDir,
    lineage: &'a Lineage,
    geometry: Geometry,
    /// The open segment, by the position of its first byte.
    segment: Option<(u64, File)>,
    /// The page that was read last, if it is sound.
    page: (Option<u64>, Vec<u8>),
}

fn field<const N: usize>(bytes: &[u8], at: usize) -> Option<[u8; N]> {
    bytes.get(at..)?.first_chunk().copied()
}

impl<'a> Records<'a> {
    pub fn new(wal: &'a WalDir, lineage: &'a Lineage, geometry: Geometry) -> Self {
        Self {
            wal,
            lineage,
            geometry,
            segment: None,
            page: (None, vec![0; geometry.page as usize]),
        }
    }

    /// The segment in which a timeline begins has a copy of what came before, so the latest is read.
    fn open(&self, start: u64) -> Option<File> {
        let lineage = self.lineage.up_to(Position(start.checked_add(self.geometry.segment)?));
        let own = lineage.forks.iter().rev().take_while(|fork| fork.at.0 > start);
        let mut timelines = [lineage.timeline].into_iter().chain(own.map(|fork| fork.ended));
        timelines.find_map(|timeline| {
            File::open(self.wal.segment_file(timeline, start, self.geometry)).ok()
        })
    }

    /// The page that begins at `start`, unless it is missing or left over from a recycled segment.
    fn page(&mut self, start: u64) -> Option<&[u8]> {
        if self.page.0 != Some(start) {
            let offset = start % self.geometry.segment;
            if self.segment.as_ref().is_none_or(|(first, _)| *first != start - offset) {
                self.segment = Some((start - offset, self.open(start - offset)?));
            }
            self.page.0 = None;
            self.segment.as_ref()?.1.read_exact_at(&mut self.page.1, offset).ok()?;
            let is_sound = field(&self.page.1, 8).map(u64::from_ne_bytes) == Some(start);
            self.page.0 = is_sound.then_some(start);
        }
        self.page.0.map(|_| &self.page.1[..])
    }

    /// How many bytes of an earlier record are still to come at the start of a page.
    fn remainder(&mut self, start: u64) -> Option<u32> {
        let page = self.page(start)?;
        let continues = u16::from_ne_bytes(field(page, 2)?) & CONTINUES != 0;
        Some(if continues { u32::from_ne_bytes(field(page, 16)?) } else { 0 })
    }

    /// The record that begins at `start`, or after the page header there.
    pub fn read(&mut self, start: Position) -> Option<Record> {
        let (size, start) =
            (self.geometry.page, self.geometry.past_header(start.0.min(u64::MAX >> 1)));
        let length =
            u32::from_ne_bytes(field(self.page(start - start % size)?, (start % size) as usize)?);
        if !(RECORD_HEADER as u32..=LONGEST_RECORD).contains(&length) {
            return None;
        }
        let (mut header, mut crc, mut at, mut left) = (Vec::new(), 0, start, length);
        while left > 0 {
            if at % size == 0 {
                (self.remainder(at)? == left).then_some(())?;
                at = self.geometry.past_header(at);
            }
            let piece = &self.page(at - at % size)?[(at % size) as usize..];
            let piece = &piece[..piece.len().min(left as usize)];
            let (head, body) = piece.split_at(piece.len().min(RECORD_HEADER - header.len()));
            header.extend_from_slice(head);
            crc = crc32c::crc32c_append(crc, body);
            (at, left) = (at + piece.len() as u64, left - piece.len() as u32);
        }
        let crc = crc32c::crc32c_append(crc, &header[..CRC_AT]);
        let is_switch = (header[17], header[16] & 0xF0) == SWITCH;
        let end = at.next_multiple_of(if is_switch { self.geometry.segment } else { 8 });
        let previous = u64::from_ne_bytes(field(&header, 8)?);
        (field(&header, CRC_AT) == Some(crc.to_ne_bytes())).then_some(Record {
            start,
            end,
            previous,
            crc,
        })
    }

    /// The first record that begins on a page.
    fn first_on(&mut self, page: u64) -> Option<Record> {
        let start =
            self.geometry.past_header(page) + u64::from(self.remainder(page)?).next_multiple_of(8);
        (start < page + self.geometry.page).then(|| self.read(Position(start)))?
    }

    fn after(&mut self, record: Record) -> Option<Record> {
        let mut next = self.read(Position(record.end));
        // A record that a crash cut off is left as it is, and the log goes on with the next page
        // that holds none of it.
        let mut page = (record.end + 1).next_multiple_of(self.geometry.page);
        let is_torn = next.is_none() && self.is_begun(record.end);
        while is_torn && next.is_none() {
            if self.remainder(page)? == 0 {
                next = Some(self.first_on(page)?);
            }
            page += self.geometry.page;
        }
        next.filter(|next| next.previous == record.start)
    }

    /// Whether a record begins at `start` that would go on beyond its page.
    fn is_begun(&mut self, start: u64) -> bool {
        let (size, start) = (self.geometry.page, self.geometry.past_header(start));
        let length =
            self.page(start - start % size).and_then(|page| field(page, (start % size) as usize));
        length.is_some_and(|length| u64::from(u32::from_ne_bytes(length)) > size - start % size)
    }

    /// The nearest record that is the first on its page and is `wanted`, going back from `before`.
    fn seek(&mut self, before: u64, wanted: impl Fn(&Record) -> bool) -> Option<Record> {
        let Geometry { page: size, segment } = self.geometry;
        let mut page = before.checked_sub(1)? / size * size;
        let mut checked = None;
        loop {
            // After a switch the rest of a segment is blank, but its first page never is.
            let first = page - page % segment;
            if checked.replace(first) != Some(first) {
                self.page(first)?;
            }
            if let Some(record) = self.first_on(page).filter(&wanted) {
                return Some(record);
            }
            page = page.checked_sub(size)?;
        }
    }

    /// Goes on from `record` for as long as the next one is `wanted`.
    fn walk(&mut self, mut record: Record, wanted: impl Fn(&Record) -> bool) -> Record {
        while let Some(next) = self.after(record).filter(&wanted) {
            record = next;
        }
        record
    }

    /// The last record that ends at or before `limit`.
    pub fn last_by(&mut self, Position(limit): Position) -> Option<Record> {
        let wanted = |record: &Record| record.end <= limit;
        self.seek(limit, wanted).map(|first| self.walk(first, wanted))
    }

    /// The record that holds the last byte before `end`.
    pub fn holding(&mut self, Position(end): Position) -> Option<Record> {
        let wanted = |record: &Record| record.start < end;
        let last = self.seek(end, wanted).map(|first| self.walk(first, wanted))?;
        (end <= last.end).then_some(last)
    }

    /// The last record of the log that goes through `known`.
    ///
    /// PostgreSQL flushes each segment before it writes to the next, so only the last can have a
    /// hole. That one is read record by record, and the others only at their first page.
    pub fn last(&mut self, known: Record) -> Record {
        let segment = self.geometry.segment;
        let mut start = known.start - known.start % segment;
        while self.page(start + segment).is_some() {
            start += segment;
        }
        let earlier = (start > known.end).then(|| self.seek(start, |_| true)).flatten();
        self.walk(earlier.filter(|record| record.start > known.start).unwrap_or(known), |_| true)
    }
}

impl WalDir {
    /// The last record on the disk, in a log that has a record beginning at `known`.
    pub fn last_record(
        &self,
        latest: &Lineage,
        known: Position,
        geometry: Geometry,
    ) -> Option<Record> {
        let mut records = Records::new(self, latest, geometry);
        let own = records.read(known).map(|known| records.last(known));
        // A standby copies a new timeline's first segment from its beginning. Until that copy has
        // passed the fork, the old timeline's file may have more.
        match latest.forks.last().filter(|fork| own.is_none_or(|own| own.end <= fork.at.0)) {
            Some(fork) if known < fork.at => {
                let parent = self.last_record(&latest.up_to(fork.at), known, geometry);
                own.into_iter().chain(parent).max_by_key(|record| record.end)
            }
            _ => own,
        }
    }
}
