//! Systems that have no pidfd, subreaper or parent-death signal, and so no guard.

use super::client::{GuardConfig, Session};
use super::{GuardError, ProcessId};

pub fn run_if_guard() {}

pub fn identify(_pid: u32) -> Result<ProcessId, GuardError> {
    Err(GuardError::Unsupported)
}

pub struct Attachment;

pub async fn attach(_config: GuardConfig, _session: Session) -> Result<Attachment, GuardError> {
    Err(GuardError::Unsupported)
}
