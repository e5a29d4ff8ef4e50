//! The guard's private directory, by which a restarted agent finds its guard again.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};

/// In memory, and writable even in a container whose root is not.
const SHARED: &str = "/dev/shm";

pub struct RunDir(PathBuf);

impl RunDir {
    /// It is named after the data directory, so that two agents can never share one server.
    pub fn of(data_dir: &Path) -> anyhow::Result<Self> {
        let given = std::env::var_os("RUNTIME_DIRECTORY").unwrap_or_default();
        let base = std::env::split_paths(&given).find(|path| !path.as_os_str().is_empty());
        let data_dir: PathBuf = std::path::absolute(data_dir)?.components().collect();
        let user = rustix::process::geteuid().as_raw();
        let name = format!("ha-postgres-{user}-{:016x}", digest(&data_dir));
        let path = base.unwrap_or(SHARED.into()).join(name);
        let advice = "set RUNTIME_DIRECTORY to a directory of this user's, off the data disk";
        let made = DirBuilder::new().recursive(true).mode(0o700).create(&path);
        made.with_context(|| format!("cannot create {}; {advice}", path.display()))?;
        // The guard checks the owner and the mode, but of whatever a link leads to.
        ensure!(!path.is_symlink(), "{} is a symbolic link; {advice}", path.display());
        Ok(Self(path))
    }

    pub fn path(&self) -> &Path {
        &self.0
    }

    /// Call it only while attached to a guard that has no service.
    pub fn remove(self) {
        let _ = fs::remove_dir_all(self.0);
    }
}

/// FNV-1a. Unlike the standard library's hashes, it is the same in every release.
fn digest(path: &Path) -> u64 {
    let step = |hash: u64, byte: &u8| (hash ^ u64::from(*byte)).wrapping_mul(0x100_0000_01b3);
    path.as_os_str().as_encoded_bytes().iter().fold(0xcbf2_9ce4_8422_2325, step)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// With another digest, an upgraded agent would not find its guard.
    #[test]
    fn the_digest_never_changes() {
        assert_eq!(digest(Path::new("foobar")), 0x8594_4171_f739_67e8);
    }
}
