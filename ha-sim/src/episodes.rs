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
