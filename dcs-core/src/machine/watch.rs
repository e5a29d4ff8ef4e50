//! Noticing a watch that has gone silent.

/// Compares what reads find with what a watch announces.
#[derive(Debug, Default)]
pub struct WatchHealth {
    epoch: u64,
    woke: bool,
    /// A read found a change that the watch has not announced yet.
    owes_wake: bool,
}

impl WatchHealth {
    /// Which watch should be open. A new number asks for a new one.
    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    /// Notes a wake-up from the watch, or that it was opened.
    pub fn note_wake(&mut self) {
        (self.woke, self.owes_wake) = (true, false);
    }

    /// Asks for a new watch if a change that one read found is still unannounced at the next.
    pub fn note_read(&mut self, found_change: bool) {
        if self.owes_wake {
            self.epoch += 1;
        }
        self.owes_wake = found_change && !self.woke && !self.owes_wake;
        self.woke = false;
    }
}
