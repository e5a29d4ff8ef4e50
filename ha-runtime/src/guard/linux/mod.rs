//! The guard on Linux. `link` and `session` run in the agent, the rest in the guard.

mod link;
mod peer;
mod procfs;
mod server;
mod session;
mod sys;
mod tree;
mod ward;

pub use session::{Attachment, attach};

use crate::guard::{GuardError, ProcessId, Refusal};

/// The guard's `argv[0]`, which is how it knows what it is, and its name in `ps`.
const NAME: &std::ffi::CStr = c"ha-guard";

fn started_as_guard() -> bool {
    std::env::args_os().next().is_some_and(|name| name.as_encoded_bytes() == NAME.to_bytes())
}

pub fn run_if_guard() {
    if started_as_guard() {
        std::process::exit(server::run().map_or(1, |()| 0));
    }
}

pub fn identify(pid: u32) -> Result<ProcessId, GuardError> {
    let process = procfs::Stat::of(pid).filter(|stat| !stat.dead);
    process.map(|stat| stat.id).ok_or(Refusal::Gone(pid).into())
}
