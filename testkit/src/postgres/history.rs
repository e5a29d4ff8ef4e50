//! What the clients saw, and what follows from that alone.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// A row whose commit a server acknowledged. It committed between `sent` and `acknowledged`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Write {
    /// The row, in the table `writes`.
    pub id: u64,
    /// The index of the server's member.
    pub member: usize,
    /// The server's timeline.
    pub timeline: u32,
    /// When the statement began.
    pub sent: Instant,
    /// When the client learnt of the commit.
    pub acknowledged: Instant,
}

/// All the writes that one server took on one timeline.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reign {
    /// The first to be acknowledged.
    pub first: Write,
    /// The last to be sent.
    pub last: Write,
}

/// Acknowledged writes.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// In the order of their acknowledgement.
    pub writes: Vec<Write>,
}

impl History {
    /// The writes that were sent after `time`.
    pub fn since(&self, time: Instant) -> Self {
        Self { writes: self.writes.iter().filter(|write| write.sent > time).copied().collect() }
    }

    /// The last write that `member` acknowledged.
    pub fn last_by(&self, member: usize) -> Option<Write> {
        self.writes.iter().rfind(|write| write.member == member).copied()
    }

    /// The reigns, in the order in which they began.
    pub fn reigns(&self) -> Vec<Reign> {
        let mut reigns: Vec<Reign> = Vec::new();
        let server = |write: Write| (write.member, write.timeline);
        for &write in &self.writes {
            match reigns.iter_mut().find(|reign| server(reign.first) == server(write)) {
                Some(reign) if write.sent > reign.last.sent => reign.last = write,
                Some(_) => {}
                None => reigns.push(Reign { first: write, last: write }),
            }
        }
        reigns
    }

    /// Fails if a server took a write that was sent after its successor had acknowledged one.
    /// An acknowledgement that merely arrives late is no such proof.
    pub fn check_one_writer(&self) -> Result<()> {
        let reigns = self.reigns();
        ensure!(!reigns.is_empty(), "nothing was acknowledged");
        for (index, Reign { last, .. }) in reigns.iter().enumerate() {
            let Some(Reign { first, .. }) = reigns.get(index + 1) else { break };
            ensure!(
                last.sent < first.acknowledged,
                "two writers: {last:?} was sent {:?} after {first:?} was acknowledged",
                last.sent - first.acknowledged,
            );
        }
        Ok(())
    }

    /// The longest time between two acknowledgements, by any servers.
    pub fn longest_gap(&self) -> Duration {
        let gaps = self.writes.windows(2).map(|pair| pair[1].acknowledged - pair[0].acknowledged);
        gaps.max().unwrap_or_default()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From member, timeline, and the milliseconds of sending and acknowledgement.
    fn history(writes: &[(usize, u32, u64, u64)]) -> History {
        let start = Instant::now();
        let at = |millis| start + Duration::from_millis(millis);
        let write = |&(member, timeline, sent, acknowledged): &(_, _, u64, u64)| Write {
            id: sent,
            member,
            timeline,
            sent: at(sent),
            acknowledged: at(acknowledged),
        };
        History { writes: writes.iter().map(write).collect() }
    }

    #[test]
    fn a_late_acknowledgement_and_a_second_reign_are_one_writer() {
        let history = history(&[(0, 1, 0, 1), (1, 2, 10, 11), (0, 1, 2, 12), (0, 3, 40, 42)]);
        history.check_one_writer().unwrap();
        assert_eq!(history.reigns().len(), 3);
        assert_eq!(history.longest_gap(), Duration::from_millis(30));
    }

    #[test]
    fn a_write_to_a_deposed_server_is_two_writers() {
        let history = history(&[(0, 1, 0, 1), (1, 2, 10, 11), (2, 3, 20, 21), (0, 1, 30, 31)]);
        assert!(history.check_one_writer().unwrap_err().to_string().starts_with("two writers"));
    }
}
