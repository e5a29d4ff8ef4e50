//! Why an action failed.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

use ha_runtime::guard::{Exit, GuardError};

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("{}: {cause}", path.display())]
    File { path: PathBuf, cause: io::Error },
    #[error("cannot run {}: {cause}; check its path, or postgresql.bin_dir", program.display())]
    Launch { program: PathBuf, cause: io::Error },
    #[error("{name} failed ({status}): {output}")]
    Program { name: String, status: ExitStatus, output: String },
    #[error("{}", describe(.0))]
    Sql(#[from] tokio_postgres::Error),
    #[error("cannot set up TLS for PostgreSQL: {0}")]
    Tls(String),
    #[error(transparent)]
    Guard(#[from] GuardError),
    #[error("cannot understand {0}")]
    Malformed(&'static str),
    #[error("PostgreSQL is not running")]
    NotRunning,
    #[error("PostgreSQL is starting or stopping")]
    NotReady,
    #[error("PostgreSQL is running, and must be stopped first")]
    Running,
    #[error("PostgreSQL is not in recovery")]
    NotStandby,
    #[error("PostgreSQL exited{}; its log has the cause", .0.map(|exit| format!(" ({exit})")).unwrap_or_default())]
    Exited(Option<Exit>),
    #[error(
        "{} is not empty and is not a PostgreSQL data directory: empty it, or correct postgresql.data_dir",
        .0.display()
    )]
    NotPostgres(PathBuf),
    #[error("another agent is in charge of {}: stop it, or correct postgresql.data_dir", .0.display())]
    InUse(PathBuf),
    #[error("gave up waiting for {0}")]
    TimedOut(&'static str),
    /// Doing it would be unsafe, or the settings do not allow it.
    #[error("{0}")]
    Refused(String),
}

/// tokio-postgres keeps the cause out of its own message.
fn describe(error: &tokio_postgres::Error) -> String {
    match (error.as_db_error(), std::error::Error::source(error)) {
        (Some(refusal), _) => format!("PostgreSQL says: {}", refusal.message()),
        (None, Some(cause)) => format!("{error}: {cause}"),
        (None, None) => format!("PostgreSQL: {error}"),
    }
}

/// Names the file in an I/O error.
pub trait At<T> {
    fn at(self, path: &Path) -> Result<T>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T> {
        self.map_err(|cause| Error::File { path: path.to_owned(), cause })
    }
}
