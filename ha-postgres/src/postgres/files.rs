//! Reading and writing files without holding up the agent's loop.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt, chown, fchown};
use std::path::{Path, PathBuf};

use super::error::{At, Result};

/// Runs file operations on a thread that may hang with the disk.
pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(value) => value,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and takes the caller with it.
        Err(Err(_)) => std::future::pending().await,
    }
}

/// `None` if there is no such file.
pub fn if_present<T>(outcome: io::Result<T>, path: &Path) -> Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some).at(path),
    }
}

pub fn read(path: &Path) -> Result<Option<Vec<u8>>> {
    if_present(fs::read(path), path)
}

pub fn exists(path: &Path) -> Result<bool> {
    path.try_exists().at(path)
}

/// Removes a file for good, if it is there.
pub fn remove(path: &Path) -> Result<()> {
    if_present(fs::remove_file(path), path)?.map_or(Ok(()), |()| sync_parent(path))
}

pub fn sync_parent(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), sync)
}

pub fn sync(path: &Path) -> Result<()> {
    File::open(path).and_then(|file| file.sync_all()).at(path)
}

pub fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.file_name().unwrap_or_default().to_owned();
    name.push(suffix);
    path.with_file_name(name)
}

/// The user that PostgreSQL runs as, if that is not the agent's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Owner(pub Option<(u32, u32)>);

impl Owner {
    pub fn create(self, path: &Path) -> Result<File> {
        if_present(fs::remove_file(path), path)?;
        let file =
            OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).at(path)?;
        self.0.map_or(Ok(()), |(uid, gid)| fchown(&file, Some(uid), Some(gid))).at(path)?;
        Ok(file)
    }

    /// Replaces a file in one step unless it has this content already, and says whether it did.
    /// A power cut may undo that.
    pub fn write(self, path: &Path, content: &[u8]) -> Result<bool> {
        self.replace(path, content, false)
    }

    /// As [`write`](Self::write), and safe from a power cut.
    pub fn write_durably(self, path: &Path, content: &[u8]) -> Result<bool> {
        self.replace(path, content, true)
    }

    fn replace(self, path: &Path, content: &[u8], durably: bool) -> Result<bool> {
        if read(path)?.is_some_and(|present| present == content) {
            return Ok(false);
        }
        // Backups skip this prefix. Members on one host may share a file, such as `~/pgpass`.
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        let draft = path.with_file_name(format!("pgsql_tmp.{}.{name}", std::process::id()));
        let mut file = self.create(&draft)?;
        let written =
            file.write_all(content).and_then(|()| if durably { file.sync_all() } else { Ok(()) });
        written.and_then(|()| fs::rename(&draft, path)).at(path).inspect_err(|_| {
            let _ = fs::remove_file(&draft);
        })?;
        if durably {
            sync_parent(path)?;
        }
        Ok(true)
    }

    /// Makes a private directory, and those above it.
    pub fn create_dir(self, path: &Path) -> Result<()> {
        if exists(path)? {
            return Ok(());
        }
        path.parent().map_or(Ok(()), |parent| self.create_dir(parent))?;
        match fs::DirBuilder::new().mode(0o700).create(path) {
            Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
            made => made
                .and_then(|()| {
                    self.0.map_or(Ok(()), |(uid, gid)| chown(path, Some(uid), Some(gid)))
                })
                .at(path),
        }
    }
}
