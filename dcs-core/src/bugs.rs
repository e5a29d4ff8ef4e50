//! Deliberate bugs, which prove that the simulator can fail.
//!
//! They exist only under `--cfg deliberate_bugs`, which no cargo feature can turn on. Each is a
//! statement of its own after the right line, so that no safety condition mentions one.

#[cfg(deliberate_bugs)]
thread_local! {
    static ACTIVE: std::cell::Cell<Option<&'static str>> = const { std::cell::Cell::new(None) };
}

/// Turns bugs on for this thread, by their names with commas between, or all of them off.
#[cfg(deliberate_bugs)]
pub fn activate(bug: Option<&'static str>) {
    ACTIVE.set(bug);
}

/// Whether the named bug is on.
#[cfg(deliberate_bugs)]
pub fn active(bug: &str) -> bool {
    ACTIVE.get().is_some_and(|names| names.split(',').any(|name| name == bug))
}

/// Whether any is.
#[cfg(deliberate_bugs)]
pub fn is_any_active() -> bool {
    ACTIVE.get().is_some()
}

/// Plants a bug: `bug!("name", let x = wrong)` shadows `x`, and `bug!("name", wrong)` runs `wrong`.
#[cfg(deliberate_bugs)]
#[doc(hidden)]
#[macro_export]
macro_rules! bug {
    ($name:literal, let $variable:ident = $wrong:expr) => {
        let $variable = if $crate::bugs::active($name) { $wrong } else { $variable };
    };
    ($name:literal, $wrong:expr) => {
        if $crate::bugs::active($name) {
            $wrong;
        }
    };
}

/// In a normal build a planted bug is no code at all.
#[cfg(not(deliberate_bugs))]
#[doc(hidden)]
#[macro_export]
macro_rules! bug {
    ($($planted:tt)*) => {};
}
