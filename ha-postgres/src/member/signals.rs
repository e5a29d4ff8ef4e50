//! The signals that a member acts on.

use tokio::signal::unix::{Signal, SignalKind, signal};

pub struct Signals {
    pub terminate: Signal,
    pub interrupt: Signal,
    pub reload: Signal,
    pub upgrade: Signal,
}

impl Signals {
    pub fn new() -> std::io::Result<Self> {
        Ok(Self {
            terminate: signal(SignalKind::terminate())?,
            interrupt: signal(SignalKind::interrupt())?,
            reload: signal(SignalKind::hangup())?,
            upgrade: signal(SignalKind::user_defined2())?,
        })
    }
}
