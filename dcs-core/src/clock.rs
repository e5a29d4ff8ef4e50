//! The monotonic clock that deadlines are measured on.

use std::time::Duration;

use crate::Mono;

/// The time now: `CLOCK_BOOTTIME`, which counts a suspend and is shared by a machine's processes.
#[cfg(target_os = "linux")]
pub fn now() -> Mono {
    let since_boot = rustix::time::clock_gettime(rustix::time::ClockId::Boottime);
    Mono::ZERO + Duration::try_from(since_boot).unwrap_or_default()
}

/// The time now, since this process first asked.
#[cfg(not(target_os = "linux"))]
pub fn now() -> Mono {
    static ORIGIN: std::sync::LazyLock<std::time::Instant> =
        std::sync::LazyLock::new(std::time::Instant::now);
    Mono::ZERO + ORIGIN.elapsed()
}

/// Waits until [`now`] has reached `deadline`.
pub async fn sleep_until(deadline: Mono) {
    // Tokio's timers stand still during a suspend, so a long wait looks at the clock on the way.
    const LONGEST_NAP: Duration = Duration::from_secs(5);
    while now() < deadline {
        tokio::time::sleep((deadline - now()).min(LONGEST_NAP)).await;
    }
}
