//! The lock's timings, in percent of the `ttl`, and the order that they must keep.

/// How far apart two members' clocks may drift in one `ttl`.
const DRIFT: u64 = 5;

/// The time between a holder's renewals.
pub const RENEWAL: u64 = 25;
/// The time that one call gets.
pub const CALL: u64 = 16;

/// After the last counted renewal was sent, the term ends.
pub const STOP: u64 = 75;
/// A guard stops a service that its agent has not stopped.
pub const FENCE: u64 = 82;
/// What still runs is killed.
pub const KILL: u64 = 88;
/// The kernel kills a guard that has not done its job.
pub const BACKSTOP: u64 = 91;

/// A keep-alive that leaves no trace in the record counts only if it is acknowledged by then.
pub const SILENT_RENEWAL: u64 = 46;
/// A lock that has been idle for this long has a holder that counts no more silent renewals.
pub const PROVEN_IDLE: u64 = 50;

/// The time between two reads of a lock that no watch has woken for.
pub const ROUTINE_READ: u64 = 50;
/// What was read longer ago than this tells nothing.
pub const READ_LIFETIME: u64 = 75;

/// The longest pause between two attempts.
pub const LONGEST_BACKOFF: u64 = 10;
/// The shortest pause of a holder whose term is about to end.
pub const SHORTEST_RETRY: u64 = 1;

const _: () = {
    // Each layer of fencing acts before the next, and the last before a successor on a fast clock.
    assert!(STOP < FENCE && FENCE < KILL && KILL < BACKSTOP && BACKSTOP < 100 - DRIFT);
    // A renewal gets three attempts.
    assert!(RENEWAL + 3 * CALL <= STOP);
    // The first of them can be silent.
    assert!(RENEWAL + CALL <= SILENT_RENEWAL);
    // No silent renewal counts once a rival on a fast clock has found the lock idle.
    assert!(SILENT_RENEWAL * 100 < PROVEN_IDLE * (100 - DRIFT));
    // A healthy store is never taken for unknown between two routine reads.
    assert!(ROUTINE_READ + CALL < READ_LIFETIME);
};
