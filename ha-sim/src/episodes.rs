//! Sequences of faults that leave one safeguard standing, and that chance alone rarely forms.

use std::ops::RangeInclusive;

use crate::{Cue, Fault, Target};

/// One fault of an episode: whom and what, then when and for how long, in percent of `ttl`.
pub struct Beat(pub Option<Cue>, pub Target, pub Fault, pub Share, pub Share);

type Share = RangeInclusive<u64>;

const PRIMARY: Target = Target::Primary;
const STANDBY: Target = Target::Standby(0);
const STANDBYS: Target = Target::Standbys;
const CUED: Target = Target::Cued;

pub const EPISODES: [&[Beat]; 9] = [
    // The last renewal is confirmed late, and then only the guard is left.
    &[
        Beat(None, PRIMARY, Fault::SlowReplies(15), 0..=0, 100..=200),
        Beat(None, PRIMARY, Fault::AgentFrozen, 40..=90, 120..=300),
    ],
    // Members that have promised forget it, and cannot ask the primary.
    &[
        Beat(None, PRIMARY, Fault::StoreCut, 0..=0, 300..=500),
        Beat(None, PRIMARY, Fault::KeysLinger, 0..=0, 300..=500),
        Beat(None, PRIMARY, Fault::ApiCut, 150..=160, 100..=300),
        Beat(None, STANDBYS, Fault::AgentKilled, 160..=170, 0..=10),
    ],
    // A member that was dropped from the records returns behind a primary's back.
    &[
        Beat(None, STANDBY, Fault::AgentKilled, 0..=0, 380..=420),
        Beat(None, STANDBY, Fault::ApiCut, 0..=0, 600..=700),
        Beat(None, PRIMARY, Fault::StoreCut, 320..=380, 250..=400),
    ],
    // The same, as the primary is writing it back in.
    &[
        Beat(None, STANDBY, Fault::AgentKilled, 0..=0, 340..=380),
        Beat(None, STANDBY, Fault::ApiCut, 0..=0, 600..=700),
        Beat(Some(Cue::FailsafeRecordWrite), CUED, Fault::StoreCut, 335..=335, 200..=400),
    ],
    // The winner's guard is slow, and its agent stops as soon as it leads.
    &[
        Beat(None, STANDBYS, Fault::GuardFrozen, 0..=50, 100..=150),
        Beat(None, PRIMARY, Fault::PowerOff, 0..=0, 100..=400),
        Beat(Some(Cue::Lead), CUED, Fault::AgentFrozen, 0..=0, 120..=300),
    ],
    // A second failover before the first has settled.
    &[
        Beat(None, STANDBY, Fault::SlowReplica, 0..=0, 50..=300),
        Beat(None, PRIMARY, Fault::PowerOff, 10..=50, 80..=300),
        Beat(Some(Cue::Promotion), CUED, Fault::Isolated, 0..=0, 80..=400),
    ],
    // The primary is lost in the middle of a change of its standbys.
    &[
        Beat(None, STANDBY, Fault::ReplicationCut, 0..=0, 60..=200),
        Beat(Some(Cue::SyncRecordWrite), CUED, Fault::LateWrites, 0..=200, 20..=100),
        Beat(Some(Cue::SetSync), CUED, Fault::PowerOff, 0..=200, 80..=400),
    ],
    // A paused primary wakes up beside a voter that has not heard of its successor.
    &[
        Beat(None, PRIMARY, Fault::StoreCut, 0..=0, 450..=700),
        Beat(None, PRIMARY, Fault::VmPaused, 0..=0, 100..=450),
        Beat(Some(Cue::Vote), CUED, Fault::StoreCut, 0..=0, 300..=700),
    ],
    // The same, with a voter that forgets its vote and reads the lock as it was.
    &[
        Beat(None, PRIMARY, Fault::StoreCut, 0..=0, 200..=300),
        Beat(None, PRIMARY, Fault::VmPaused, 0..=0, 80..=160),
        Beat(None, STANDBYS, Fault::StaleReads, 70..=110, 100..=200),
        Beat(Some(Cue::Promotion), STANDBYS, Fault::AgentKilled, 0..=0, 0..=10),
    ],
];

/// The same for operators' mistakes.
pub const MISTAKES: [&[Beat]; 14] = [
    // Everything is off, and the primary comes back first, from a snapshot.
    &[
        Beat(None, PRIMARY, Fault::DiskRestored(30), 0..=0, 10..=50),
        Beat(None, STANDBYS, Fault::PowerOff, 0..=0, 100..=400),
    ],
    // The same, from one that is newer than the floor, and only just ahead of the others.
    &[
        Beat(None, PRIMARY, Fault::DiskRestored(0), 0..=0, 10..=20),
        Beat(None, STANDBYS, Fault::PowerOff, 0..=0, 10..=30),
    ],
    // The one standby that has the latest commits loses them, and then the primary goes.
    &[
        Beat(None, Target::Standby(1), Fault::SlowReplica, 0..=0, 200..=300),
        Beat(None, STANDBY, Fault::DiskRestored(20), 80..=100, 0..=20),
        Beat(None, PRIMARY, Fault::PowerOff, 100..=130, 200..=400),
    ],
    // The same, and it has caught up a little by then.
    &[
        Beat(None, STANDBYS, Fault::SlowReplica, 0..=0, 200..=300),
        Beat(None, STANDBY, Fault::DiskSwapped(5), 80..=100, 0..=0),
        Beat(None, PRIMARY, Fault::PowerOff, 100..=130, 200..=400),
    ],
    // A standby is promoted while its agent is away, and is back for the next election.
    &[
        Beat(None, STANDBY, Fault::AgentKilled, 0..=0, 100..=150),
        Beat(None, STANDBY, Fault::PromotedByHand, 5..=10, 0..=0),
        Beat(None, PRIMARY, Fault::PowerOff, 90..=200, 200..=400),
    ],
    // The same, on the timeline that it was on.
    &[
        Beat(None, STANDBY, Fault::AgentKilled, 0..=0, 150..=200),
        Beat(None, STANDBY, Fault::StartedWritable, 5..=10, 140..=250),
        Beat(None, PRIMARY, Fault::PowerOff, 90..=140, 200..=400),
    ],
    // The same, and nothing but the log itself shows it.
    &[
        Beat(None, STANDBY, Fault::AgentKilled, 0..=0, 100..=150),
        Beat(None, STANDBY, Fault::ReplicationCut, 0..=0, 100..=200),
        Beat(None, STANDBY, Fault::ForkedUnseen, 5..=10, 0..=0),
        Beat(None, PRIMARY, Fault::PowerOff, 60..=250, 200..=400),
    ],
    // The primary's old disk is started by hand.
    &[
        Beat(None, PRIMARY, Fault::AgentKilled, 0..=0, 120..=200),
        Beat(None, STANDBYS, Fault::AgentKilled, 0..=0, 150..=400),
        Beat(None, PRIMARY, Fault::DiskSwapped(10), 1..=5, 0..=0),
        Beat(None, PRIMARY, Fault::StartedWritable, 6..=20, 300..=400),
    ],
    // A standby is replaced while it is off, and is back when the primary goes.
    &[
        Beat(None, STANDBY, Fault::PowerOff, 0..=0, 30..=150),
        Beat(None, STANDBY, Fault::Twin, 1..=10, 30..=150),
        Beat(None, Target::Standby(1), Fault::SlowReplica, 0..=0, 200..=300),
        Beat(None, PRIMARY, Fault::PowerOff, 20..=150, 200..=400),
    ],
    // A standby is replaced while only its agent is dead, and its service goes on confirming.
    &[
        Beat(None, STANDBY, Fault::AgentKilled, 0..=0, 200..=400),
        Beat(None, STANDBY, Fault::Twin, 1..=10, 200..=400),
        Beat(None, Target::Standby(1), Fault::SlowReplica, 0..=0, 200..=300),
        Beat(None, PRIMARY, Fault::PowerOff, 50..=150, 200..=400),
    ],
    // A copy of the primary starts beside it.
    &[
        Beat(None, PRIMARY, Fault::CopiedTwin, 0..=0, 200..=400),
        Beat(None, PRIMARY, Fault::ApiCut, 0..=50, 100..=300),
    ],
    // A standby reads an empty store, and then loses sight of the primary.
    &[
        Beat(None, STANDBY, Fault::WrongStore, 0..=0, 500..=700),
        Beat(None, STANDBY, Fault::ApiCut, 100..=400, 100..=300),
    ],
    // The primary does.
    &[
        Beat(None, PRIMARY, Fault::WrongStore, 0..=0, 300..=600),
        Beat(None, PRIMARY, Fault::ApiCut, 0..=200, 200..=300),
    ],
    // The primary's disk is put back while its standbys are cut off.
    &[
        Beat(None, STANDBYS, Fault::ApiCut, 0..=0, 0..=100),
        Beat(None, PRIMARY, Fault::DiskSwapped(0), 5..=10, 0..=0),
    ],
];
