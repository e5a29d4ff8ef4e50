//! The engine's timings, in percent of the `ttl`, and the order that they must keep.

use std::time::Duration;

use dcs_core::Ttl;

// The lock's own timings, which some of these must outlast.
const RENEWAL: u64 = share(Ttl::MIN.renew_interval());
const CALL: u64 = share(Ttl::MIN.call_timeout());
const TERM: u64 = share(Ttl::MIN.term());

/// After the last renewal was sent, the primary starts asking for failsafe promises.
pub const RENEWAL_OVERDUE: u64 = 42;
/// A guard that has not confirmed a lease by then counts as unusable.
pub const GUARD_CONFIRMATION: u64 = 50;
/// An agent that runs this much later than it asked to was itself held up.
pub const AGENT_STALL: u64 = 50;

/// This long before a lock would expire, members start asking their peers how they stand.
pub const RACE_PREPARATION: u64 = 40;
/// The time between those questions.
pub const RACE_POLL: u64 = 5;
/// A question is answered by then, with or without a new look at the service.
pub const ANSWER: u64 = 10;
/// How long a vote bars the lock's earlier holders.
pub const VOTE: u64 = 200;
/// How long a winner that turned out not to be eligible leaves the lock alone.
pub const ABSTAIN_AFTER_REFUSAL: u64 = 5;
/// The same for one that got no verdict, or could not write its claim, within a `ttl`.
pub const ABSTAIN_AFTER_TIMEOUT: u64 = 25;
/// How long after its agent's start the last primary waits for voters that are silent.
pub const VOTERS_START: u64 = 100;
/// How long a leader waits for the member whose data an operator has accepted.
pub const ACCEPTANCE: u64 = 600;
/// The least time that a promotion gets.
pub const PROMOTION: u64 = 300;

/// How long a service may go without being seen to work.
pub const UNRESPONSIVE: u64 = 150;
/// Three crashes within this time are a crash loop.
pub const CRASH_LOOP: u64 = 600;
/// A standby that makes no progress for this long is no longer waited for.
pub const STANDBY_STALL: u64 = 50;
/// How long a standby that is already connecting may try, before it is sealed to find its end.
pub const STREAMING_ATTEMPT: u64 = 25;
/// How long a stopped standby waits for the leader's word, before it starts with no upstream.
pub const PROVING: u64 = 20;
/// The least time for which a standby that was of no use as a source is avoided.
pub const SHUNNING: u64 = 200;

/// How long a clean stop may take, unless the settings say.
pub const CLEAN_STOP: u64 = 300;
/// How long a stopped primary waits for its successor to get the rest of the log.
pub const HANDOVER: u64 = 50;
/// A shutdown fails if the service has not stopped by then.
pub const SHUTDOWN: u64 = 500;
/// How long an agent that is ready to exit tries to tell the store.
pub const FAREWELL: u64 = 35;
/// A scheduled switchover that is later than this is dropped.
pub const MISSED_SCHEDULE: u64 = 300;

/// The time between two announcements of an entry that has not changed.
pub const ANNOUNCEMENT: u64 = 25;
/// The same while the store does not list it.
pub const ANNOUNCEMENT_RETRY: u64 = 10;
/// The least time between two writes of the leader's position.
pub const PUBLICATION: u64 = 20;
/// The time between two reads of the records that no watch has woken for.
pub const ROUTINE_LOAD: u64 = 50;
/// A member that has no entry, and that no record names, is forgotten after this long.
pub const MEMBERSHIP: u64 = 300;

const fn share(of_least_ttl: Duration) -> u64 {
    (of_least_ttl.as_millis() * 100 / Ttl::MIN.duration().as_millis()) as u64
}

const _: () = {
    // A healthy store's first answer comes before any promise is sought, and there is still time
    // for two rounds of promises before the term ends.
    assert!(RENEWAL + CALL < RENEWAL_OVERDUE && RENEWAL_OVERDUE + 2 * CALL < TERM);
    // A guard that is silent is given up on while the lease that it last confirmed still runs.
    assert!(RENEWAL + GUARD_CONFIRMATION <= TERM);
    // A dead peer has been given up on by the time that the lock is free, and a holder that renews
    // on time causes no questions.
    assert!(CALL < RACE_PREPARATION && RENEWAL + CALL < 100 - RACE_PREPARATION);
    // An answer arrives before its asker gives up.
    assert!(ANSWER < CALL);
    // A leader that answers at all is heard before a standby starts without it.
    assert!(CALL < PROVING);
    // A vote outlasts any lease that an earlier holder can have.
    assert!(VOTE > 100);
    // Probes come a renewal apart: each is published, and it takes two to call a standby stalled.
    assert!(PUBLICATION < RENEWAL && 2 * RENEWAL <= STANDBY_STALL);
    // An entry, which lasts a `ttl`, survives two failed announcements.
    assert!(ANNOUNCEMENT + 3 * CALL < 100);
    // A shutdown has time for a clean stop and its handover, and then for two calls to the store.
    assert!(CLEAN_STOP + HANDOVER < SHUTDOWN && 2 * CALL < FAREWELL);
};
