//! Linux's watchdog character device.

use std::fs::File;
use std::io::{self, Write};
use std::path::PathBuf;

/// Something that resets the host unless it is fed: the kernel's device, or a stand-in.
pub trait Device: Send + Sync {
    /// Whether it could be started, found out without starting it.
    fn probe(&self) -> io::Result<()>;

    /// Starts or restarts the countdown, and returns the timeout that was granted.
    fn start(&mut self, seconds: u64) -> io::Result<u64>;

    /// Restarts the countdown.
    fn feed(&mut self) -> io::Result<()>;

    /// Ends the countdown, if there is one.
    fn stop(&mut self) -> io::Result<()>;
}

/// Dropping it leaves the countdown running, as the agent's death does.
pub struct Kernel {
    pub path: PathBuf,
    pub file: Option<File>,
}

impl Device for Kernel {
    fn probe(&self) -> io::Result<()> {
        os::probe(&self.path)
    }

    fn start(&mut self, seconds: u64) -> io::Result<u64> {
        let file = match &mut self.file {
            Some(file) => file,
            closed => closed.insert(File::options().write(true).open(&self.path)?),
        };
        let granted = os::set_timeout(file, seconds)?;
        self.feed().map(|()| granted)
    }

    fn feed(&mut self) -> io::Result<()> {
        self.file.as_ref().ok_or(io::ErrorKind::NotConnected)?.write_all(b"1")
    }

    fn stop(&mut self) -> io::Result<()> {
        // The driver stops on a close only if this character came just before it.
        self.file.take().map_or(Ok(()), |mut file| file.write_all(b"V"))
    }
}

#[cfg(target_os = "linux")]
mod os {
    use std::ffi::c_int;
    use std::os::unix::fs::FileTypeExt;
    use std::path::Path;

    use rustix::ioctl::{self, Opcode, Updater};

    use super::{File, io};

    pub fn probe(path: &Path) -> io::Result<()> {
        if !path.metadata()?.file_type().is_char_device() {
            return Err(io::Error::other("it is not a character device"));
        }
        Ok(rustix::fs::access(path, rustix::fs::Access::WRITE_OK)?)
    }

    #[allow(unsafe_code)]
    pub fn set_timeout(file: &File, seconds: u64) -> io::Result<u64> {
        const WDIOC_SETTIMEOUT: Opcode = ioctl::opcode::read_write::<c_int>(b'W', 6);
        let mut seconds = c_int::try_from(seconds).map_err(io::Error::other)?;
        // SAFETY: this request reads and writes one `int`, as its number says.
        unsafe { ioctl::ioctl(file, Updater::<WDIOC_SETTIMEOUT, c_int>::new(&mut seconds)) }?;
        u64::try_from(seconds).map_err(io::Error::other)
    }
}

#[cfg(not(target_os = "linux"))]
mod os {
    use super::{File, io};

    pub fn probe(_path: &std::path::Path) -> io::Result<()> {
        Err(io::Error::other("watchdog devices are supported on Linux only"))
    }

    pub fn set_timeout(_file: &File, _seconds: u64) -> io::Result<u64> {
        Err(io::ErrorKind::Unsupported.into())
    }
}
