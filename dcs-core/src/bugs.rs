//! Deliberate bugs, which prove that the simulator can fail.
//!
//! They exist only under `--cfg deliberate_bugs`, which no cargo feature can turn on. In any other
//! build [`active`] is the constant `false` and the faulty branches compile away.

#[cfg(deliberate_bugs)]
thread_local! {
    static ACTIVE: std::cell::Cell<Option<&'static str>> = const { std::cell::Cell::new(None) };
}

/// Turns one bug on for this thread, or all of them off.
#[cfg(deliberate_bugs)]
pub fn activate(bug: Option<&'static str>) {
    ACTIVE.set(bug);
}

/// Whether the named bug is on.
#[cfg(deliberate_bugs)]
pub fn active(bug: &str) -> bool {
    ACTIVE.get() == Some(bug)
}

/// Whether the named bug is on.
#[cfg(not(deliberate_bugs))]
#[inline(always)]
pub const fn active(_bug: &str) -> bool {
    false
}
