//! The log's files, and their rotation.
//!
//! The crates that rotate cannot set a file's mode, or panic on a directory that they cannot create,
//! or bring a compression library for these few lines.

use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::PathBuf;

use serde_json::Value;

/// `patroni.log`, and the older `patroni.log.1` and so on.
#[derive(Clone)]
pub struct Files {
    dir: PathBuf,
    mode: Option<u32>,
    size: u64,
    older: u64,
}

impl Files {
    pub fn read(log: &Value) -> Option<Self> {
        Some(Self {
            dir: log["dir"].as_str()?.into(),
            mode: log["mode"].as_u64().map(|mode| mode as u32),
            size: log["file_size"].as_u64().unwrap_or(25_000_000),
            older: log["file_num"].as_u64().unwrap_or(4),
        })
    }

    pub fn path(&self, age: u64) -> PathBuf {
        self.dir.join(if age == 0 { "patroni.log".into() } else { format!("patroni.log.{age}") })
    }

    /// Opened for each line, since lines are rare and other programs rotate logs too.
    fn open(&self) -> io::Result<File> {
        fs::create_dir_all(&self.dir)?;
        let mut options = OpenOptions::new();
        options.append(true).create(true).mode(self.mode.unwrap_or(0o644));
        let file = options.open(self.path(0))?;
        // The umask narrows a new file's mode, and an old file has its own.
        if let Some(mode) = self.mode {
            file.set_permissions(Permissions::from_mode(mode))?;
        }
        Ok(file)
    }

    pub fn append(&self, line: &str) -> io::Result<()> {
        let length = fs::metadata(self.path(0)).map_or(0, |file| file.len());
        if self.size > 0 && length > 0 && length + line.len() as u64 > self.size {
            for age in (0..self.older).rev().filter(|age| self.path(*age).exists()) {
                fs::rename(self.path(age), self.path(age + 1))?;
            }
        }
        self.open()?.write_all(line.as_bytes())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_file_is_rotated_and_the_oldest_goes() {
        let dir = tempfile::tempdir().unwrap();
        let files = Files { dir: dir.path().join("logs"), mode: Some(0o662), size: 4, older: 2 };
        (1..=7).for_each(|line| files.append(&format!("{line}\n")).unwrap());
        let kept = [0, 1, 2, 3].map(|age| fs::read_to_string(files.path(age)).unwrap_or_default());
        assert_eq!(kept, ["7\n", "5\n6\n", "3\n4\n", ""]);
        assert_eq!(fs::metadata(files.path(0)).unwrap().permissions().mode() & 0o777, 0o662);
    }
}
