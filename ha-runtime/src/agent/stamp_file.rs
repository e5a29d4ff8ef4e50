//! The file in which the engine's stamp lies with the data.

use std::fs::{self, File, OpenOptions};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ha_engine::Stamp;
use tokio::sync::Mutex;

use super::journal::Complaint;

/// The name of the file that the agent keeps in [`Resource::data_dir`](crate::Resource::data_dir).
/// While it is being replaced there is a second one, whose name begins with this.
pub const STAMP_FILE: &str = "ha-stamp.json";

/// A stamp holds one claim, which comes from a record.
const MOST_BYTES: u64 = 2 * dcs_core::layout::MAX_VALUE_BYTES as u64;

#[derive(Clone)]
pub(super) struct StampFile {
    path: PathBuf,
    /// One operation at a time, so that a hung disk takes one thread and no more.
    last: Arc<Mutex<LastRead>>,
}

#[derive(Default)]
struct LastRead {
    text: String,
    stamp: Option<Arc<Stamp>>,
    trouble: Complaint,
}

impl StampFile {
    pub fn in_dir(data_dir: &Path) -> Self {
        Self { path: data_dir.join(STAMP_FILE), last: Arc::default() }
    }

    /// One that cannot be read counts as none: the data then gets a new id, and must prove itself.
    pub async fn read(&self) -> Option<Arc<Stamp>> {
        let (path, mut last) = (self.path.clone(), self.last.clone().lock_owned().await);
        let read = tokio::task::spawn_blocking(move || {
            let stamp = last.read(&path);
            let trouble =
                stamp.as_ref().err().filter(|error| error.kind() != io::ErrorKind::NotFound);
            last.trouble
                .note(&format!("cannot read {}, and will replace it", path.display()), trouble);
            stamp.ok()
        });
        read.await.ok().flatten()
    }

    pub async fn write(&self, stamp: Arc<Stamp>) -> Result<(), Arc<str>> {
        let (path, turn) = (self.path.clone(), self.last.clone().lock_owned().await);
        let written =
            tokio::task::spawn_blocking(move || (replace(&path, &stamp.encode()), turn).0).await;
        let written = written.unwrap_or_else(|ended| Err(io::Error::other(ended)));
        written.map_err(|cause| format!("{}: {cause}", self.path.display()).into())
    }
}

impl LastRead {
    fn read(&mut self, path: &Path) -> io::Result<Arc<Stamp>> {
        let text = io::read_to_string(File::open(path)?.take(MOST_BYTES))?;
        if let Some(stamp) = self.stamp.as_ref().filter(|_| text == self.text) {
            return Ok(stamp.clone());
        }
        let stamp = Arc::new(Stamp::decode(&text).map_err(io::Error::other)?);
        (self.text, self.stamp) = (text, Some(stamp.clone()));
        Ok(stamp)
    }
}

/// The directory is never created: if it is gone, so is the data that the stamp describes.
fn replace(path: &Path, text: &str) -> io::Result<()> {
    let (dir, draft) =
        (File::open(path.parent().unwrap_or(path))?, path.with_extension("json.new"));
    let mut options = OpenOptions::new();
    // Whoever may read the data, as a backup tool may, must be able to read this too.
    #[cfg(unix)]
    {
        use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
        options.mode(dir.metadata()?.mode() & 0o640);
    }
    let _ = fs::remove_file(&draft);
    let mut file = options.write(true).create_new(true).open(&draft)?;
    file.write_all(text.as_bytes())?;
    file.sync_all()?;
    fs::rename(&draft, path)?;
    dir.sync_all()
}
