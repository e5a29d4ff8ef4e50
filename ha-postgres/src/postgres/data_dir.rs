//! What is in the data directory, and making room in it. Every method blocks.

use std::fs::{self, File, TryLockError};
use std::os::unix::fs::{MetadataExt, PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use ha_runtime::STAMP_FILE;
use rustix::fs::{AtFlags, CWD, StatxAttributes, StatxFlags, XattrFlags};

use super::control::{self, Control, State};
use super::error::{At, Error, Result};
use super::files::{self, Owner, if_present, with_suffix};
use super::settings::PostgresSettings;
use super::wal::format_lsn;

pub const STANDBY_SIGNAL: &str = "standby.signal";
pub const RECOVERY_SIGNAL: &str = "recovery.signal";
const UNFINISHED: &str = ".unfinished";
/// The same mark as an extended attribute of the directory, which tools that fill it leave alone.
const UNFINISHED_ATTRIBUTE: &str = "user.ha-postgres.unfinished";
const UNUSED: &str = "ha-postgres.unused";

/// Work that leaves the data unusable until it has ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Work {
    /// A bootstrap, a clone or a deletion.
    Filling,
    Rewinding,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Contents {
    Nothing,
    Unfinished(Work),
    Postgres,
    Foreign,
}

/// What left a `backup_label`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Label {
    Copy,
    Rewind,
}

#[derive(Clone)]
pub struct DataDir {
    pub path: PathBuf,
    /// Stands in for the data directory's parent when that is not ours, as with a mount point.
    annex: PathBuf,
    owner: Owner,
}

impl DataDir {
    pub fn of(settings: &PostgresSettings) -> Self {
        let flat = settings.data_dir.to_string_lossy().trim_end_matches('/').replace('/', "-");
        let annex = settings.pgpass.with_file_name(format!("ha-postgres{flat}"));
        Self { path: settings.data_dir.clone(), annex, owner: settings.owner }
    }

    /// Makes something next to the data directory, where tools that want it empty do not mind.
    pub fn make_beside(&self, suffix: &str, make: impl Fn(&Path) -> Result<()>) -> Result<PathBuf> {
        let [near, far] = [&self.path, &self.annex].map(|place| with_suffix(place, suffix));
        match make(&near) {
            Ok(()) => Ok(near),
            Err(error) => make(&far).map(|()| far).map_err(|_| error),
        }
    }

    fn markers(&self) -> [PathBuf; 2] {
        [&self.path, &self.annex].map(|place| with_suffix(place, UNFINISHED))
    }

    pub fn unfinished(&self) -> Result<Option<Work>> {
        let mut text = vec![0; 64];
        let mut mark = rustix::fs::getxattr(&self.path, UNFINISHED_ATTRIBUTE, &mut text[..])
            .ok()
            .map(|_| text);
        for marker in self.markers() {
            mark = mark.or(files::read(&marker)?);
        }
        Ok(mark
            .map(|text| if text.starts_with(b"rewind") { Work::Rewinding } else { Work::Filling }))
    }

    /// Marks the data as unusable. The mark must last as long as the data, so if the directory is a
    /// volume of its own, as in a container, the mark goes on the directory itself.
    pub fn begin(&self, work: Work) -> Result<()> {
        self.owner.create_dir(&self.path)?;
        let what = if work == Work::Rewinding { "rewind" } else { "bootstrap or clone" };
        let text =
            format!("{what} not finished: ha-postgres will not use {}\n", self.path.display());
        let [near, far] = self.markers();
        let write = |marker: &Path| self.owner.write_durably(marker, text.as_bytes()).map(drop);
        if !self.is_volume() && write(&near).is_ok() {
            return Ok(());
        }
        match rustix::fs::setxattr(
            &self.path,
            UNFINISHED_ATTRIBUTE,
            what.as_bytes(),
            XattrFlags::empty(),
        ) {
            Ok(()) => files::sync(&self.path),
            // Half a rewind looks whole, while half a copy lacks `pg_control`.
            Err(cause) if work == Work::Rewinding => Err(Error::Refused(format!(
                "cannot mark {} as being rewound ({cause}): make postgresql.data_dir a subdirectory \
                 of its volume, or reinitialize this member",
                self.path.display()
            ))),
            Err(_) => write(&near).or_else(|_| write(&far)),
        }
    }

    /// Whether the directory is a mount point or a link, so that its parent may be on another disk.
    fn is_volume(&self) -> bool {
        let status = rustix::fs::statx(CWD, &self.path, AtFlags::empty(), StatxFlags::empty());
        let device = |path: &Path| fs::metadata(path).map(|it| it.dev()).ok();
        status.is_ok_and(|it| it.stx_attributes.contains(StatxAttributes::MOUNT_ROOT))
            || device(&self.path) != self.path.parent().and_then(device)
    }

    pub fn finish(&self) -> Result<()> {
        if rustix::fs::removexattr(&self.path, UNFINISHED_ATTRIBUTE).is_ok() {
            files::sync(&self.path)?;
        }
        // Removing what is not there fails on a read-only file system.
        self.markers()
            .iter()
            .filter(|marker| marker.exists())
            .try_for_each(|marker| files::remove(marker))
    }

    /// Locks the directory, if there is one, unless `held` is that lock already.
    pub fn lock(&self, held: &mut Option<File>) -> Result<()> {
        let Some(dir) = if_present(File::open(&self.path), &self.path)? else { return Ok(()) };
        let identity = |dir: &File| dir.metadata().map(|it| (it.dev(), it.ino())).ok();
        if held.as_ref().is_some_and(|held| identity(held) == identity(&dir)) {
            return Ok(());
        }
        // A file system that has no locks leaves it to the check of the member's name.
        if let Err(TryLockError::WouldBlock) = dir.try_lock() {
            return Err(Error::InUse(self.path.clone()));
        }
        *held = Some(dir);
        Ok(())
    }

    /// The agent's stamp describes data that is gone, or that of a copy's source.
    pub fn remove_stamp(&self) -> Result<()> {
        entries(&self.path)?
            .iter()
            .filter(|entry| is_stamp(entry))
            .try_for_each(|entry| files::remove(entry))
    }

    pub fn contents(&self) -> Result<Contents> {
        if let Some(work) = self.unfinished()? {
            return Ok(Contents::Unfinished(work));
        }
        Ok(match entries(&self.path)?.iter().all(|entry| is_stamp(entry)) {
            true => Contents::Nothing,
            false if self.has("PG_VERSION")? => Contents::Postgres,
            false => Contents::Foreign,
        })
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        files::exists(&self.path.join(name))
    }

    /// Removes the files that would make the next start a standby's or an archive recovery.
    pub fn remove_signals(&self) -> Result<()> {
        [STANDBY_SIGNAL, RECOVERY_SIGNAL]
            .iter()
            .try_for_each(|name| files::remove(&self.path.join(name)))
    }

    /// There is none once its recovery has begun.
    pub fn backup_label(&self) -> Result<Option<Label>> {
        let text = files::read(&self.path.join("backup_label"))?;
        let is_rewind = |text| String::from_utf8_lossy(text).contains("BACKUP METHOD: pg_rewind");
        Ok(text.as_deref().map(|text| if is_rewind(text) { Label::Rewind } else { Label::Copy }))
    }

    pub fn major_version(&self) -> Result<u32> {
        let path = self.path.join("PG_VERSION");
        let text = fs::read_to_string(&path).at(&path)?;
        text.trim()
            .split('.')
            .next()
            .and_then(|major| major.parse().ok())
            .ok_or(Error::Malformed("PG_VERSION"))
    }

    /// Any run of the server, by whatever program, moves the checkpoint and so voids the mark.
    pub fn mark_unused(&self, control: &Control) -> Result<()> {
        self.owner
            .write_durably(&self.path.join(UNUSED), format_lsn(control.checkpoint).as_bytes())
            .map(drop)
    }

    pub fn is_unused(&self, control: &Control) -> Result<bool> {
        let mark = files::read(&self.path.join(UNUSED))?;
        Ok(control.state == State::ShutDown
            && mark == Some(format_lsn(control.checkpoint).into_bytes()))
    }

    pub fn mark_used(&self) -> Result<()> {
        files::remove(&self.path.join(UNUSED))
    }

    /// PostgreSQL refuses a directory that others can enter, as a new volume's often is.
    pub fn make_private(&self) -> Result<()> {
        let mode = fs::metadata(&self.path).at(&self.path)?.permissions().mode();
        if mode & 0o027 != 0 {
            fs::set_permissions(&self.path, fs::Permissions::from_mode(0o700)).at(&self.path)?;
        }
        Ok(())
    }

    /// The links to the log's directory and to tablespaces, and where they lead.
    fn links(&self) -> Result<Vec<(PathBuf, PathBuf)>> {
        let mut links = entries(&self.path.join("pg_tblspc"))?;
        links.push(self.path.join("pg_wal"));
        links.retain(|link| link.is_symlink());
        Ok(links
            .into_iter()
            .filter_map(|link| Some((link.clone(), fs::canonicalize(link).ok()?)))
            .collect())
    }

    /// Deletes the data and keeps the directories, which may be mount points.
    pub fn wipe(&self) -> Result<()> {
        self.begin(Work::Filling)?;
        // Whatever is left if this is interrupted cannot be started.
        files::remove(&self.path.join(control::FILE))?;
        // A tablespace's directory may also hold those of other releases.
        let own = self.major_version().map_or("PG_".into(), |major| format!("PG_{major}_"));
        for (link, target) in self.links()? {
            let is_own = |entry: &PathBuf| {
                link.ends_with("pg_wal")
                    || entry
                        .file_name()
                        .is_some_and(|name| name.to_string_lossy().starts_with(&own))
            };
            entries(&target)?.into_iter().filter(is_own).try_for_each(|entry| delete(&entry))?;
        }
        entries(&self.path)?.iter().try_for_each(|entry| delete(entry))
    }

    /// Renames the data out of the way, with its log and tablespaces.
    pub fn move_aside(&self) -> Result<()> {
        let suffix = jiff::Timestamp::now().strftime(".old-%Y%m%dT%H%M%S%.3fZ").to_string();
        let rename = |dir: &Path| {
            let aside = with_suffix(dir, &suffix);
            fs::rename(dir, &aside).map_err(|cause| {
                Error::Refused(format!(
                    "cannot move {} aside ({cause}): move its contents yourself, or reinitialize this member",
                    dir.display()
                ))
            })?;
            files::sync_parent(dir)?;
            self.owner.create_dir(dir).map(|()| aside)
        };
        let (real, links) = (fs::canonicalize(&self.path).at(&self.path)?, self.links()?);
        let aside = rename(&real)?;
        tracing::warn!(
            "moved the old data to {}: delete it when it is no longer needed",
            aside.display()
        );
        for (link, target) in links.into_iter().filter(|(_, target)| !target.starts_with(&real)) {
            let link = aside.join(link.strip_prefix(&self.path).unwrap_or(&link));
            let moved = rename(&target)?;
            fs::remove_file(&link).and_then(|()| symlink(moved, &link)).at(&link)?;
        }
        Ok(())
    }

    /// Whether there is anything that a server could be started on.
    pub fn has_control_file(&self) -> Result<bool> {
        self.has(control::FILE)
    }
}

fn entries(dir: &Path) -> Result<Vec<PathBuf>> {
    let entries = if_present(fs::read_dir(dir), dir)?.into_iter().flatten();
    entries.map(|entry| entry.map(|entry| entry.path()).at(dir)).collect()
}

fn is_stamp(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(STAMP_FILE.as_bytes()))
}

fn delete(path: &Path) -> Result<()> {
    let is_dir = fs::symlink_metadata(path).at(path)?.is_dir();
    if is_dir { fs::remove_dir_all(path) } else { fs::remove_file(path) }.at(path)
}
