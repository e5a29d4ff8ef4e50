//! Writes the log on a thread of its own, so that a full pipe or a dead disk delays no renewal.

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::mpsc::{self, Receiver, SyncSender};
use std::time::Duration;

use super::files::Files;

const QUEUED_LINES: usize = 1_000;
const FLUSH_PATIENCE: Duration = Duration::from_secs(1);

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
