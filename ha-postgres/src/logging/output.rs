//! Writes the log on a thread of its own, so that a full pipe or a dead disk delays no renewal.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use serde_json::Value;

const QUEUED_LINES: usize = 1_000;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

/// `patroni.log`, and the older `patroni.log.1` and so on.
#[derive(Clone)]
pub struct Files {
    dir: PathBuf,
    mode: u32,
    size: u64,
    older: u64,
}

impl Files {
    pub fn read(log: &Value) -> Option<Self> {
        Some(Self {
            dir: log["dir"].as_str()?.into(),
            mode: log["mode"].as_u64().map_or(0o644, |mode| mode as u32),
            size: log["file_size"].as_u64().unwrap_or(25_000_000),
            older: log["file_num"].as_u64().unwrap_or(4),
        })
    }

    fn path(&self, age: u64) -> PathBuf {
        self.dir.join(if age == 0 { "patroni.log".into() } else { format!("patroni.log.{age}") })
    }

    /// Opened for each line, since lines are rare and other programs rotate logs too.
    fn open(&self) -> io::Result<File> {
        fs::create_dir_all(&self.dir)?;
        OpenOptions::new().append(true).create(true).mode(self.mode).open(self.path(0))
    }

    fn append(&self, line: &str) -> io::Result<()> {
        let length = fs::metadata(self.path(0)).map_or(0, |file| file.len());
        if self.size > 0 && length > 0 && length + line.len() as u64 > self.size {
            for age in (0..self.older).rev().filter(|age| self.path(*age).exists()) {
                fs::rename(self.path(age), self.path(age + 1))?;
            }
        }
        self.open()?.write_all(line.as_bytes())
    }
}

enum Job {
    Line(String),
    Reopen(Option<Files>),
    Flush(SyncSender<()>),
}

#[derive(Clone)]
pub struct Output {
    jobs: SyncSender<Job>,
    dropped: Arc<AtomicU64>,
}

impl Output {
    /// Writes to `files`, or to standard error if there are none or they fail.
    pub fn start(files: Option<Files>) -> io::Result<Self> {
        let (jobs, queue) = mpsc::sync_channel(QUEUED_LINES);
        let output = Self { jobs, dropped: Arc::default() };
        let dropped = output.dropped.clone();
        std::thread::Builder::new()
            .name("log".into())
            .spawn(move || work(queue, files, &dropped))?;
        Ok(output)
    }

    pub fn write(&self, line: String) {
        if self.jobs.try_send(Job::Line(line)).is_err() {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    pub fn reopen(&self, files: Option<Files>) {
        let _ = self.jobs.try_send(Job::Reopen(files));
    }

    pub fn flush(&self) {
        let (done, flushed) = mpsc::sync_channel(1);
        if self.jobs.try_send(Job::Flush(done)).is_ok() {
            let _ = flushed.recv_timeout(FLUSH_PATIENCE);
        }
    }
}

fn work(queue: Receiver<Job>, mut files: Option<Files>, dropped: &AtomicU64) {
    let mut failing = false;
    for job in queue {
        match job {
            Job::Line(line) => {
                let filed = files.as_ref().map(|files| (files.path(0), files.append(&line)));
                if !matches!(filed, Some((_, Ok(())))) {
                    let _ = io::stderr().write_all(line.as_bytes());
                }
                match filed {
                    Some((path, Err(cause))) if !failing => {
                        failing = true;
                        tracing::error!("cannot write the log to {}: {cause}", path.display());
                    }
                    Some((_, Err(_))) => {}
                    _ => failing = false,
                }
            }
            Job::Reopen(next) => (files, failing) = (next, false),
            Job::Flush(done) => drop(done.send(())),
        }
        if let lost @ 1.. = dropped.swap(0, Relaxed) {
            tracing::warn!("{lost} lines of the log were dropped, since its output was too slow");
        }
    }
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn a_full_file_is_rotated_and_the_oldest_goes() {
        let dir = tempfile::tempdir().unwrap();
        let files = Files { dir: dir.path().join("logs"), mode: 0o600, size: 4, older: 2 };
        (1..=7).for_each(|line| files.append(&format!("{line}\n")).unwrap());
        let kept = [0, 1, 2, 3].map(|age| fs::read_to_string(files.path(age)).unwrap_or_default());
        assert_eq!(kept, ["7\n", "5\n6\n", "3\n4\n", ""]);
        assert_eq!(fs::metadata(files.path(0)).unwrap().permissions().mode() & 0o777, 0o600);
    }
}
