//! What `/proc` says about processes, and signals that cannot reach the wrong one.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::OwnedFd;

use rustix::io::Errno;
use rustix::process::{Pid, PidfdFlags, Signal, pidfd_open, pidfd_send_signal};

use crate::guard::ProcessId;
use crate::guard::protocol::Image;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stat {
    pub id: ProcessId,
    pub parent: u32,
    /// It has ended, and only waits to be reaped.
    pub dead: bool,
    pub stopped: bool,
    /// Where code and stack begin. The stack is 0 if we may not know.
    pub addresses: (u64, u64),
}

impl Stat {
    pub fn of(pid: u32) -> Option<Self> {
        let mut line = [0; 2048];
        let length = File::open(format!("/proc/{pid}/stat")).ok()?.read(&mut line).ok()?;
        Self::parse(pid, &line[..length])
    }

    /// The same process, if it is still there.
    pub fn again(id: ProcessId) -> Option<Self> {
        Self::of(id.pid).filter(|stat| stat.id == id)
    }

    pub fn all() -> io::Result<Vec<Self>> {
        let pids = fs::read_dir("/proc")?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
        Ok(pids.filter_map(Self::of).collect())
    }

    fn parse(pid: u32, line: &[u8]) -> Option<Self> {
        // The name before it is the process's own choice, and may hold anything.
        let name_end = line.iter().rposition(|&byte| byte == b')')?;
        let fields: Vec<_> =
            str::from_utf8(&line[name_end + 1..]).ok()?.trim().split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let number = |field: usize| fields.get(field - 3)?.parse::<u64>().ok();
        Some(Self {
            id: ProcessId { pid, started: number(22)? },
            parent: number(4)?.try_into().ok()?,
            // A process whose first thread has ended shows as a zombie while the others run.
            dead: matches!(fields[0], "Z" | "X") && number(20)? <= 1,
            stopped: matches!(fields[0], "T" | "t"),
            addresses: (number(26)?, number(28)?),
        })
    }

    pub fn image(&self) -> Option<Image> {
        // Reading the link, unlike following it, does not touch the directory's disk.
        let dir = fs::read_link(format!("/proc/{}/cwd", self.id.pid)).ok()?;
        // Spelled out, because guards of different releases must agree on it.
        let mix = |hash: u64, &byte| hash.wrapping_mul(0x100_0000_01b3) ^ u64::from(byte);
        let dir = dir.as_os_str().as_encoded_bytes().iter().fold(1, mix);
        (self.addresses.1 != 0).then_some(Image { addresses: self.addresses, dir })
    }
}

/// A descriptor for exactly that process, or `ESRCH`.
pub fn open(id: ProcessId) -> Result<OwnedFd, Errno> {
    let pid = i32::try_from(id.pid).ok().and_then(Pid::from_raw).ok_or(Errno::SRCH)?;
    let pidfd = pidfd_open(pid, PidfdFlags::empty())?;
    // It had the pid before the descriptor was opened and has it after, so the descriptor is its.
    Stat::again(id).map(|_| pidfd).ok_or(Errno::SRCH)
}

/// Whether the process got the signal, or is gone.
pub fn signal(id: ProcessId, signal: Signal) -> bool {
    let sent = open(id).and_then(|pidfd| pidfd_send_signal(pidfd, signal));
    matches!(sent, Ok(()) | Err(Errno::SRCH))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const AFTER_NAME: &[u8] = b") T 4 7 7 0 -1 0 0 0 0 0 0 0 0 0 20 0 1 0 99 0 0 0 26 27 28 0\n";

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn no_name_can_pose_as_other_fields(name in prop::collection::vec(any::<u8>(), 0..16)) {
            let line = [b"7 (", &name[..], b") Z 1 ", AFTER_NAME].concat();
            let id = ProcessId { pid: 7, started: 99 };
            let stat = Stat { id, parent: 4, dead: false, stopped: true, addresses: (26, 28) };
            prop_assert_eq!(Stat::parse(7, &line), Some(stat));
        }

        #[test]
        fn a_truncated_line_is_no_process(length in 0..AFTER_NAME.len() - 6) {
            prop_assert_eq!(Stat::parse(7, &AFTER_NAME[..length]), None);
        }
    }
}
